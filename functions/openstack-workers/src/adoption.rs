//! Takes over the servers, ports and floating IPs of an earlier pool of the same name.

use wakeline_sdk::{openstack::Service, prelude::*};

use crate::{
    cloud_writes::Resource,
    inventory::Inventory,
    pool::{Pool, UID_KEY, description},
};

/// Gives the pool's mark to all that has the mark of `spec.adoptFrom`. The servers come last, as they end the adoption.
pub async fn plan(pool: &Pool, inventory: &Inventory) -> Result<Vec<Step>> {
    let earlier = pool.spec.adopt_from.as_deref().unwrap_or_default();
    let servers: Vec<&Value> =
        inventory.adoptable_servers.iter().filter(|server| server["metadata"][UID_KEY] == earlier).collect();
    if servers.is_empty() {
        return Ok(Vec::new());
    }
    let old_mark = description(earlier);
    let reason = format!("The pool {} adopts it.", pool.object.name());
    let ports = inventory.cloud.list(Service::Network, "ports", &[("description", &old_mark)]).await?.items;
    let ports = ports.iter().map(|port| (Resource::Port, port));
    let addresses = inventory.floating_ips.iter().map(|address| (Resource::FloatingIp, address));
    let others = ports.chain(addresses).filter(|(_, item)| item["description"] == old_mark.as_str());
    let mark = json!({"description": description(pool.uid())});
    let others = others.map(|(resource, item)| inventory.adopt(resource, item, mark.clone(), &reason));
    let servers =
        servers.iter().map(|item| inventory.adopt(Resource::Server, item, json!({UID_KEY: pool.uid()}), &reason));
    Ok(others.chain(servers).map(Step::required).collect())
}
