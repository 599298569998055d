//! Turns the names in `spec.server` into the ids that Nova and Neutron want.

use wakeline_sdk::{openstack::Service, prelude::*, schemas::crds::ServerSpec};

use crate::{
    inventory::Inventory,
    pool::{NAME_KEY, Pool, REVISION_KEY, SERIAL_KEY, UID_KEY, description, tag},
    problem::{CreateResult, Problem},
};

/// What all new servers of a pool share.
pub struct ServerTemplate {
    server: Value,
    /// The port that each needs first, if any.
    port: Option<Value>,
}

impl ServerTemplate {
    pub async fn resolve(pool: &Pool, inventory: &Inventory) -> CreateResult<Self> {
        let spec = &pool.spec.server;
        let flavor = named(inventory, Service::Compute, "flavors", "flavor", &spec.flavor, &[]).await?;
        let image = named(inventory, Service::Image, "images", "image", &spec.image, &[("name", &spec.image)]).await?;
        let mut network = match &spec.network {
            Some(name) => Some(network_id(inventory, "network", name).await?),
            None => None,
        };
        let mut subnet = None;
        if let Some(name) = &spec.subnet {
            let within = network.as_ref().and_then(Value::as_str).map(|id| ("network_id", id));
            let query: Vec<_> = within.into_iter().chain([("name", name.as_str())]).collect();
            let mut found = named(inventory, Service::Network, "subnets", "subnet", name, &query).await?;
            if *network.get_or_insert_with(|| found["network_id"].clone()) != found["network_id"] {
                return Err(Problem::invalid("`spec.server.subnet` is not in `spec.server.network`.").into());
            }
            subnet = Some(found["id"].take());
        }
        let network = match network {
            Some(network) => network,
            None => only_network(inventory).await?,
        };
        let mut security_groups = Vec::new();
        for name in &spec.security_groups {
            let query = [("name", name.as_str()), ("project_id", &inventory.project)];
            let group = named(inventory, Service::Network, "security-groups", "securityGroups", name, &query).await?;
            security_groups.push(group["id"].clone());
        }
        let mut server = json!({"flavorRef": flavor["id"], "imageRef": image["id"], "tags": [tag(&pool.full_name)],
            "metadata": spec.tags});
        if let Some(name) = &spec.server_group {
            let group = named(inventory, Service::Compute, "os-server-groups", "serverGroup", name, &[]).await?;
            server["os:scheduler_hints"] = json!({"group": group["id"]});
        }
        let additional = additional_networks(spec, inventory).await?;
        server["networks"] = [&network].into_iter().chain(&additional).map(|id| json!({"uuid": id})).collect();
        for (key, value) in [(UID_KEY, pool.uid()), (NAME_KEY, &pool.full_name), (REVISION_KEY, &pool.revision.full)] {
            server["metadata"][key] = value.into();
        }
        if let Some(size) = spec.root_disk_size_gb {
            server["imageRef"] = "".into();
            server["block_device_mapping_v2"] = json!([{"boot_index": 0, "source_type": "image", "uuid": image["id"],
                "destination_type": "volume", "volume_size": size, "delete_on_termination": true}]);
        }
        spec.availability_zone.iter().for_each(|zone| server["availability_zone"] = json!(zone));
        if spec.config_drive {
            server["config_drive"] = true.into();
        }
        let mut port = subnet.map(|subnet| {
            json!({"description": description(pool.uid()), "network_id": network, "fixed_ips": [{"subnet_id": subnet}]})
        });
        if !security_groups.is_empty() {
            port.iter_mut().for_each(|port| port["security_groups"] = json!(security_groups));
            // Nova gives these to the ports that it makes itself.
            if port.is_none() || !additional.is_empty() {
                server["security_groups"] = security_groups.iter().map(|id| json!({"name": id})).collect();
            }
        }
        Ok(Self { server, port })
    }

    /// A server without its user data, and its port.
    pub fn server(&self, name: &str, serial: u64) -> (Value, Option<Value>) {
        let mut server = self.server.clone();
        let mut port = self.port.clone();
        port.iter_mut().chain([&mut server]).for_each(|resource| resource["name"] = name.into());
        server["metadata"][SERIAL_KEY] = serial.to_string().into();
        (server, port)
    }
}

pub async fn additional_networks(spec: &ServerSpec, inventory: &Inventory) -> CreateResult<Vec<Value>> {
    let mut ids = Vec::new();
    for name in &spec.additional_networks {
        ids.push(network_id(inventory, "additionalNetworks", name).await?);
    }
    Ok(ids)
}

async fn network_id(inventory: &Inventory, field: &str, name: &str) -> CreateResult<Value> {
    Ok(named(inventory, Service::Network, "networks", field, name, &[("name", name)]).await?["id"].take())
}

pub async fn external_network(inventory: &Inventory, name: &str) -> CreateResult<Value> {
    let query = [("name", name), ("router:external", "true")];
    Ok(named(inventory, Service::Network, "networks", "floatingIpPool", name, &query).await?["id"].take())
}

/// The one member with this name, or else the one with this id.
async fn named(
    inventory: &Inventory,
    service: Service,
    collection: &str,
    field: &str,
    name: &str,
    query: &[(&str, &str)],
) -> CreateResult<Value> {
    let mut found = inventory.cloud.list(service, collection, query).await?.items;
    found.retain(|item| item["name"] == name);
    let invalid = |problem: String| Problem::invalid(format!("`spec.server.{field}`: {problem}"));
    match found.as_slice() {
        [] => {}
        [only] => return Ok(only.clone()),
        several => return Err(invalid(format!("{} are named {name:?}, so give an id.", several.len())).into()),
    }
    let missing = || invalid(format!("the cloud has no {name:?}. Check its spelling and letter case."));
    let by_id = match inventory.cloud.find(service, collection, name).await {
        // Glance's 404 is not JSON, and some services call a name a malformed id.
        Err(error) if matches!(error.code(), Some(400 | 404)) => None,
        answer => answer?,
    };
    let unwrapped = |answer: Value| {
        if service == Service::Image { Some(answer) } else { answer.as_object()?.values().next().cloned() }
    };
    Ok(by_id.and_then(unwrapped).filter(|item| item["id"] == name).ok_or_else(missing)?)
}

/// Nova's own `auto` would make a network and a router that nothing cleans up.
async fn only_network(inventory: &Inventory) -> CreateResult<Value> {
    let mut networks = inventory.cloud.list(Service::Network, "networks", &[]).await?.items;
    networks.retain(|network| {
        network["router:external"] != true
            && (network["project_id"] == inventory.project.as_str() || network["shared"] == true)
    });
    let [only] = networks.as_slice() else {
        let message = format!("Set `spec.server.network`: the project can use {} networks.", networks.len());
        return Err(Problem::invalid(message).into());
    };
    Ok(only["id"].clone())
}
