#!/usr/bin/env bash
# configure.sh INSTALLED STATE BASE_PORT: writes the services' settings into STATE/etc.
set -euo pipefail
prefix=$1 state=$2 base=$3
keystone=http://127.0.0.1:$base/v3
cd "$state"

db() { echo "mysql+pymysql://os:os@127.0.0.1:$((base + 6))/$1"; }
auth() { printf '%s\n' "[$1]" auth_type=password "auth_url=$keystone" username=admin password=admin project_name=admin user_domain_id=default project_domain_id=default region_name=RegionOne; }
common() { cat <<E
[DEFAULT]
transport_url=rabbit://openstack:openstack@127.0.0.1:$((base + 7))/
[database]
connection=$(db "$1")
[oslo_concurrency]
lock_path=$state/tmp
[oslo_messaging_notifications]
driver=messagingv2
$(auth keystone_authtoken)
www_authenticate_uri=$keystone
service_token_roles=admin
service_token_roles_required=true
[DEFAULT]
E
}
{ common keystone; cat <<E
[fernet_tokens]
key_repository=$state/fernet
[fernet_receipts]
key_repository=$state/fernet
[credential]
key_repository=$state/credential
[identity]
password_hash_rounds=4
[cache]
enabled=true
backend=oslo_cache.dict
E
} > etc/keystone.conf
{ common placement; printf '%s\n' '[placement_database]' "connection=$(db placement)"; } > etc/placement.conf
{ common glance; cat <<E
enabled_backends=file:file
[glance_store]
default_backend=file
[file]
filesystem_store_datadir=$state/images
[os_glance_staging_store]
filesystem_store_datadir=$state/tmp/staging
[os_glance_tasks_store]
filesystem_store_datadir=$state/tmp/tasks
[paste_deploy]
flavor=keystone
config_file=$prefix/venv/etc/glance/glance-api-paste.ini
E
} > etc/glance-api.conf
cp "$prefix/venv/etc/nova/api-paste.ini" etc/api-paste.ini
{ common nova; cat <<E
host=compute1
my_ip=127.0.0.1
state_path=$state/nova
compute_driver=fake.FakeDriverWithoutFakeNodes
allow_resize_to_same_host=true
vif_plugging_is_fatal=false
vif_plugging_timeout=0
[api_database]
connection=$(db nova_api)
[conductor]
workers=1
[scheduler]
workers=1
[vnc]
enabled=false
[notifications]
notification_format=both
notify_on_state_change=vm_and_task_state
$(auth placement)
$(auth neutron)
$(auth cinder)
$(auth service_user)
send_service_user_token=true
E
} > etc/nova.conf
grep -v '^connection=' etc/nova.conf > etc/nova-compute.conf  # nova-compute may not see a database
{ common neutron; cat <<E
host=neutron
state_path=$state/neutron
core_plugin=ml2
service_plugins=router
api_paste_config=$prefix/venv/etc/neutron/api-paste.ini
api_workers=1
rpc_workers=0
dhcp_agent_notification=false
[ml2]
type_drivers=local,flat,vlan
tenant_network_types=local
project_network_types=local
mechanism_drivers=bindall
extension_drivers=port_security
$(auth nova)
$(auth placement)
E
} > etc/neutron.conf
{ common cinder; cat <<E
host=cinder
my_ip=127.0.0.1
state_path=$state/cinder
api_paste_config=$prefix/venv/etc/cinder/api-paste.ini
resource_query_filters_file=$prefix/venv/etc/cinder/resource_filters.json
auth_strategy=keystone
enabled_backends=fake
periodic_interval=5
periodic_fuzzy_delay=1
backend_stats_polling_interval=5
glance_api_servers=http://127.0.0.1:$((base + 2))
[fake]
volume_driver=imageless_volumes.Driver
target_helper=fake
target_ip_address=127.0.0.1
lvm_type=default
$(auth nova)
$(auth service_user)
send_service_user_token=true
E
} > etc/cinder.conf

for keys in fernet credential; do
  mkdir -p "$keys" && chmod 700 "$keys"
  for key in 0 1; do [ -f "$keys/$key" ] || head -c32 /dev/urandom | base64 | tr -d '\n' | tr '+/' '-_' >"$keys/$key"; done
done
