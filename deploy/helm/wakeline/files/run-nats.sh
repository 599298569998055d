# run-nats.sh CONFIG [FILE...]: runs nats-server, and has it reload whenever CONFIG or another of these files changes.
# So new permissions and renewed certificates need no restart.

# The server would start an empty log beside the one that the volume has in the other account.
shared=$STORE_DIR/jetstream/\$G/streams
separate=$STORE_DIR/accounts/jetstream/WAKELINE/streams
if [ "$ACCOUNT" = WAKELINE ]; then own=$separate other=$shared value=false; else own=$shared other=$separate value=true; fi
if [ -n "$(ls "$other" 2>/dev/null)" ] && [ -z "$(ls "$own" 2>/dev/null)" ]; then
  if [ -z "$CAN_MOVE_LOG" ]; then
    echo "The volume has its log in $other: set nats.accounts to $value, and delete this Pod. See docs/nats.md." >&2
    exit 1
  fi
  echo "Moving the log from $other to $own." >&2
  mkdir -p "$own" && rmdir "$own" && mv "$other" "$own" || exit 1
  # For a rollback to a chart without this script. The server would remove a link to the whole folder.
  mkdir "$other" && ln -s "$own"/* "$other"
fi

seen=$(sha256sum "$@")
while sleep 2 && kill -0 $$ 2>/dev/null; do
  now=$(sha256sum "$@")
  if [ "$now" != "$seen" ]; then
    seen=$now
    kill -HUP $$
  fi
done &
exec nats-server --config "$1"
