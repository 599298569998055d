# shellcheck shell=sh
# run-nats.sh CONFIG [FILE...]: runs nats-server, and has it reload whenever CONFIG or another of these files changes.
# So new permissions and renewed certificates need no restart.

seen=$(sha256sum "$@")
while sleep 2 && kill -0 $$ 2>/dev/null; do
  now=$(sha256sum "$@")
  if [ "$now" != "$seen" ]; then
    seen=$now
    kill -HUP $$
  fi
done &
exec nats-server --config "$1"
