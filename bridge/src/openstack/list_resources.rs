//! Lists a cloud's resources through its APIs.
//!
//! Always whole lists: Nova's `changes-since` misses tags and addresses, and Neutron and Cinder show no deletions.

use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_openstack::{ApiMessage, Cloud, CloudError, Method, Service};
use wakeline_settings::Polled;

use super::{
    fields::{Kind, each, server_status},
    notification::network_resource,
    observation::{Observation, Reported},
};

pub struct List {
    pub resource: Polled,
    /// Absent where it covers every project.
    pub project: Option<String>,
    pub began: Timestamp,
    pub observations: Vec<Observation>,
}

/// The service, its collection, and the kind of its members.
pub fn api_of(resource: Polled) -> (Service, &'static str, Kind) {
    match resource {
        Polled::Servers => (Service::Compute, "servers", Kind::new("compute", "server")),
        Polled::Ports => (Service::Network, "ports", Kind::new("network", "port")),
        Polled::Floatingips => (Service::Network, "floatingips", Kind::new("network", "floatingip")),
        Polled::Volumes => (Service::Volume, "volumes", Kind::new("volume", "volume")),
    }
}

pub async fn fetch(cloud: &Cloud, resource: Polled, all_projects: bool) -> Result<List, CloudError> {
    let own = cloud.login().await?.project.clone();
    let (service, collection, kind) = api_of(resource);
    if all_projects && service != Service::Compute {
        // Neutron and Cinder answer a mere member as if other projects' resources were gone. Nova says 403.
        cloud.call(Service::Compute, Method::GET, "servers?all_tenants=1&limit=1", None).await?;
    }
    let listing = match (service, all_projects) {
        (Service::Network, true) => cloud.list(service, collection, &[]).await?,
        // Without the filter, an administrator's or a network owner's list has other projects' ports.
        (Service::Network, false) => cloud.list(service, collection, &[("project_id", &own)]).await?,
        (_, true) => cloud.list(service, &format!("{collection}/detail"), &[("all_tenants", "1")]).await?,
        (_, false) => cloud.list(service, &format!("{collection}/detail"), &[]).await?,
    };
    let observation = |item: &Value| match service {
        Service::Compute => server(kind.clone(), item),
        Service::Network => network_resource(&kind.resource, item, None, Reported::Found),
        _ => {
            let project = item.get("os-vol-tenant-attr:tenant_id").cloned().unwrap_or_else(|| json!(own));
            let servers = json!({"servers": each(&item["attachments"], "/server_id")});
            Observation::new(kind.clone(), &project, &item["id"], Reported::Found).with(item).with(&servers)
        }
    };
    // A cell that is down gives bare ids, whose state is not known.
    let items = listing.items.iter().filter(|item| item["status"] != "UNKNOWN" && item["id"].is_string());
    let observations = items.map(|item| Observation { time: listing.began, ..observation(item) }).collect();
    Ok(List { resource, project: (!all_projects).then_some(own), began: listing.began, observations })
}

fn server(kind: Kind, item: &Value) -> Observation {
    let addresses = item["addresses"].as_object().into_iter().flatten().flat_map(|(_, list)| list.as_array()).flatten();
    let fixed = addresses.filter(|address| address["OS-EXT-IPS:type"] != "floating").map(|address| &address["addr"]);
    let renamed = json!({
        "status": item["OS-EXT-STS:vm_state"].as_str().map_or_else(|| item["status"].clone(), |state| server_status(state).into()),
        "flavor": item["flavor"]["original_name"],
        "image_id": item["image"]["id"],
        "availability_zone": item["OS-EXT-AZ:availability_zone"],
        "addresses": fixed.collect::<Vec<_>>(),
        "created_at": item["created"],
    });
    let mut observation =
        Observation::new(kind, &item["tenant_id"], &item["id"], Reported::Found).with(item).with(&renamed);
    observation.fault = item["fault"]["message"].as_str().map(|message| ApiMessage::of(message).words.to_owned());
    observation
}
