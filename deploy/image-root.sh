#!/usr/bin/env bash
# image-root.sh PROGRAM FOLDER: fills FOLDER with all that an image holds: the program, the libraries that it loads, and
# the public certificate authorities.
set -euo pipefail
install -D -m 755 "$1" "$2/$(basename "$1")"
# A Dockerfile's entry point cannot hold a variable.
ln -s "$(basename "$1")" "$2/program"
# ldd fails on a static program, which needs nothing.
for file in $({ ldd "$1" 2>/dev/null || true; } | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt; do
  install -D -m 755 "$file" "$2$file"
done
