# shellcheck shell=sh
# move-log.sh COMMAND...: moves the volume's log to the account $ACCOUNT, and then runs COMMAND. Otherwise the server
# would start an empty log beside it.

shared=$STORE_DIR/jetstream/\$G/streams
separate=$STORE_DIR/accounts/jetstream/WAKELINE/streams
if [ "$ACCOUNT" = WAKELINE ]; then
  own=$separate other=$shared remedy="set nats.keepGlobalAccount to true"
else
  own=$shared other=$separate remedy="set nats.keepGlobalAccount to false, and leave out nats.accounts"
fi
# A stream that was deleted through a link leaves a folder without this file.
is_stream() { [ ! -L "$1" ] && [ -e "$1/meta.inf" ]; }
for stream in "$other"/*; do
  target=$own/${stream##*/}
  if ! is_stream "$stream"; then continue; fi
  if is_stream "$target"; then
    echo "Using $target. The volume also has $stream: to use that, $remedy. See docs/nats.md." >&2
    continue
  fi
  if [ -z "$CAN_MOVE_LOG" ]; then
    echo "The volume has its log in $other: $remedy, and delete this Pod. See docs/nats.md." >&2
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
exec "$@"
