#!/usr/bin/env bash
# install.sh FOLDER: installs OpenStack from PyPI and MySQL from conda-forge. It takes 1.2 GB.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$1
cmp -s "$here/requirements.txt" "$prefix/installed" && exit

installer=$(command -v micromamba || command -v mamba || command -v conda) ||
  { echo "MySQL comes from conda-forge, which takes micromamba (https://mamba.readthedocs.io) or conda." >&2 && exit 1; }
"$installer" create -q -y -p "$prefix/mysql" --override-channels -c conda-forge mysql-server=9.6.0
python3 -m venv "$prefix/venv"
"$prefix/venv/bin/pip" install --quiet uv
UV_NATIVE_TLS=1 "$prefix/venv/bin/uv" pip install --quiet --no-cache --compile-bytecode --python "$prefix/venv" \
  --requirement "$here/requirements.txt"

# On import, oslo.utils would look for its own address by connecting a socket to an outside one.
cat >>"$(echo "$prefix"/venv/lib/python3*/site-packages/oslo_utils/netutils.py)" <<'PYTHON'

get_my_ipv4 = lambda: "127.0.0.1"
get_my_ipv6 = lambda: "::1"
PYTHON
cp "$here/requirements.txt" "$prefix/installed"
