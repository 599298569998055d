# shellcheck shell=sh
# run-nats.sh CONFIG [FILE...]: runs nats-server, and has it reload whenever CONFIG or another of these files changes.
# So new permissions and renewed certificates need no restart.

# The server would start an empty log beside the one that the volume has in the other account.
shared=$STORE_DIR/jetstream/\$G/streams
separate=$STORE_DIR/accounts/jetstream/WAKELINE/streams
if [ "$ACCOUNT" = WAKELINE ]; then own=$separate other=$shared value=false; else own=$shared other=$separate value=true; fi
# A stream that was deleted through a link leaves a folder without this file.
is_stream() { [ ! -L "$1" ] && [ -e "$1/meta.inf" ]; }
for stream in "$other"/*; do
  target=$own/${stream##*/}
  if ! is_stream "$stream"; then continue; fi
  if is_stream "$target"; then
    echo "Using $target. The volume also has $stream: to use that, set nats.accounts to $value. See docs/nats.md." >&2
    continue
  fi
  if [ -z "$CAN_MOVE_LOG" ]; then
    echo "The volume has its log in $other: set nats.accounts to $value, and delete this Pod. See docs/nats.md." >&2
    exit 1
  fi
  echo "Moving $stream to $own." >&2
  mkdir -p "$own" && rm -rf "$target" && mv "$stream" "$target" || exit 1
done
for link in "$own"/* "$other"/*; do
  if [ -L "$link" ] && [ ! -e "$link/meta.inf" ]; then rm "$link"; fi
done
# For a rollback to a chart without this script. The server would remove a link to the whole folder.
for stream in "$separate"/*; do
  if [ -n "$CAN_MOVE_LOG" ] && is_stream "$stream" && [ ! -e "$shared/${stream##*/}" ]; then
    mkdir -p "$shared" && ln -s "$stream" "$shared"
  fi
done

seen=$(sha256sum "$@")
while sleep 2 && kill -0 $$ 2>/dev/null; do
  now=$(sha256sum "$@")
  if [ "$now" != "$seen" ]; then
    seen=$now
    kill -HUP $$
  fi
done &
exec nats-server --config "$1"
