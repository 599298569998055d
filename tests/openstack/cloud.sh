#!/usr/bin/env bash
# cloud.sh INSTALLED STATE BASE_PORT COMMAND...: runs COMMAND while a real OpenStack is up on loopback. No guest runs.
# Ports from the base: Keystone, Placement, Glance, Nova, Neutron, Cinder, MySQL, AMQP, and two for Erlang.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$1 state=$2 base=$3
shift 3

groups=()
stop() {
  for group in "${groups[@]}"; do kill -KILL -- "-$group" 2>/dev/null || true; done
}
trap stop EXIT

say() { echo "cloud: [${SECONDS}s] $*" >&2; }
fail() { say "$1 failed" && tail -20 "$state/log/$1.log" >&2 && exit 1; }
inside=(env -C "$state" "HOME=$state" "TMPDIR=$state/tmp" "PATH=$prefix/venv/bin:$prefix/mysql/bin:$PATH"
  "PYTHONPATH=$here/drivers" PYTHONWARNINGS=ignore PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1 no_proxy=127.0.0.1
  OS_{KEYSTONE,PLACEMENT,GLANCE,NOVA,NEUTRON}_CONFIG_DIR="$state/etc" OS_NEUTRON_CONFIG_FILES=neutron.conf
  OS_NOVA_DISABLE_EVENTLET_PATCHING=true)
start() {
  setsid "${inside[@]}" "${@:2}" >"$state/log/$1.log" 2>&1 </dev/null &
  groups+=($!)
  disown
}
step() { "${inside[@]}" "${@:2}" >>"$state/log/$1.log" 2>&1 || fail "$1"; }
await() {
  local deadline=$((SECONDS + 400))
  until "${@:2}" &>/dev/null; do
    [ $SECONDS -lt $deadline ] || fail "$1"
    sleep 0.3
  done
}
logged() { await "$1" grep -q "$2" "$state/log/$1.log"; }
answers() { await "$1" curl -s -m 60 --noproxy '*' "http://127.0.0.1:$((base + $2))/"; }
api() { start "$1" python "$here/serve.py" "$2" $((base + $3)) "${@:4}"; }
config() { echo "--config-file=$state/etc/$1.conf"; }

mkdir -p "$state"/{etc,log,tmp,images,nova/instances,cinder,neutron}
"$here/configure.sh" "$prefix" "$state" "$base"
start rabbitmq "$here/../fixtures/rabbitmq.sh" "$state/rabbitmq" $((base + 7)) $((base + 8)) $((base + 9))

mysql=(mysqld --no-defaults "--user=$(id -un)" "--datadir=$state/mysql" --skip-log-bin --performance-schema=OFF
  --innodb-flush-log-at-trx-commit=0 --innodb-flush-method=nosync --innodb-doublewrite=OFF --innodb-file-per-table=OFF)
step mysql "${mysql[@]}" --initialize-insecure
{
  echo "CREATE USER os@'127.0.0.1' IDENTIFIED BY 'os'; GRANT ALL ON *.* TO os@'127.0.0.1';"
  printf 'CREATE DATABASE %s CHARACTER SET utf8mb3;\n' keystone placement glance nova_api nova_cell0 nova neutron cinder
} >"$state/etc/init.sql"
start mysql "${mysql[@]}" --bind-address=127.0.0.1 "--port=$((base + 6))" --socket=mysql.sock --mysqlx=OFF \
  --skip-name-resolve --max-connections=500 "--init-file=$state/etc/init.sql" --restrict-fk-on-non-standard-key=OFF
logged mysql "ready for connections.*port: $((base + 6))"
logged rabbitmq "Server startup complete"
say "MySQL and RabbitMQ are up"

keystone_schema() {
  local url=http://127.0.0.1:$base/v3
  step keystone keystone-manage "$(config keystone)" db_sync
  step keystone keystone-manage "$(config keystone)" bootstrap --bootstrap-password admin \
    --bootstrap-region-id RegionOne --bootstrap-public-url "$url" --bootstrap-internal-url "$url"
}
nova_schema() {
  local manage=(step nova-manage nova-manage "$(config nova)")
  "${manage[@]}" api_db sync
  "${manage[@]}" cell_v2 map_cell0 --database_connection "mysql+pymysql://os:os@127.0.0.1:$((base + 6))/nova_cell0"
  "${manage[@]}" cell_v2 create_cell --name cell1
  "${manage[@]}" db sync
}
schemas=()
keystone_schema & schemas+=($!)
nova_schema & schemas+=($!)
step neutron neutron-db-manage "$(config neutron)" upgrade heads & schemas+=($!)
step placement placement-manage "$(config placement)" db sync & schemas+=($!)
step glance glance-manage "$(config glance-api)" db sync & schemas+=($!)
step cinder cinder-manage "$(config cinder)" db sync & schemas+=($!)
for schema in "${schemas[@]}"; do wait "$schema"; done
say "the databases are ready"

api keystone keystone.wsgi.api 0
api placement placement.wsgi.api 1
api glance glance.wsgi.api 2
api neutron neutron.wsgi.api 4
api cinder cinder.wsgi.api 5 "$(config cinder)"
answers keystone 0
step seed python "$here/seed.py" catalog "$base"
answers placement 1
api nova nova.wsgi.osapi_compute 3
for service in nova-conductor nova-scheduler; do start $service $service "$(config nova)"; done
start cinder-scheduler cinder-scheduler "$(config cinder)"
logged nova-conductor "Starting conductor node"
start nova-compute nova-compute "$(config nova-compute)"
logged cinder-scheduler "Starting cinder-scheduler node"
start cinder-volume cinder-volume "$(config cinder)"
answers glance 2 && answers nova 3 && answers neutron 4 && answers cinder 5
step seed python "$here/seed.py" resources "$base"
logged nova-compute "Looking for unclaimed instances"
step seed python "$here/seed.py" wait "$base"
step nova-manage nova-manage "$(config nova)" cell_v2 discover_hosts --strict
say "ready: Keystone at http://127.0.0.1:$base/v3 (admin, admin), logs in $state/log"

LAB_OPENSTACK_PORT=$base "$@"
