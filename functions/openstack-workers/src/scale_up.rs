//! Plans new servers with their tokens, and floating IPs for the servers that lack one.

use std::{collections::HashSet, time::Duration};

use wakeline_sdk::{openstack::Service, prelude::*};

use crate::{
    OpenstackWorkers,
    cloud_writes::{CloudWrite, Resource},
    inventory::Inventory,
    kubeadm_join::{self, Discovery},
    pool::{Pool, description},
    problem::CreateResult,
    server_template::{ServerTemplate, additional_networks, external_network},
    user_data::JoinParameters,
    worker::{ServerStatus, Worker},
};

/// A token outlives `join_timeout` by this much, so that one whose server was turned down can serve the next attempt.
const TOKEN_MARGIN: Duration = Duration::from_secs(120);

/// A worker that should have a floating IP and has none, with its ports.
pub type Lacking<'a> = (&'a Worker, Vec<Value>);

pub async fn plan(
    settings: &OpenstackWorkers,
    pool: &Pool,
    inventory: &Inventory,
    serials: &[u64],
    lacking: &[Lacking<'_>],
    view: &View,
) -> CreateResult<Vec<Step>> {
    let mut steps = if lacking.is_empty() { Vec::new() } else { addresses(pool, inventory, lacking).await? };
    if serials.is_empty() {
        return Ok(steps);
    }
    pool.check()?;
    let discovery = &Discovery::read(settings.api_server.as_deref(), view).await?;
    let template = ServerTemplate::resolve(pool, inventory).await?;
    if let Some(name) = &pool.spec.server.floating_ip_pool {
        external_network(inventory, name).await?;
    }
    let deadline = view.now() + settings.join_timeout.0;
    for serial in serials.iter().copied() {
        let token = match inventory.tokens.iter().find(|secret| secret.name() == pool.token_name(serial)) {
            Some(secret) if let Some(token) = kubeadm_join::token_in(secret, deadline) => token,
            Some(stale) => {
                let deletion = Step::delete(stale, Propagation::Background, "It would expire too soon.");
                steps.push(deletion.then_decide_again());
                break;
            }
            None => {
                let (token, step) = kubeadm_join::create_token(pool, serial, deadline + TOKEN_MARGIN)?;
                steps.push(step);
                token
            }
        };
        let name = &pool.server_name(serial);
        let joining =
            JoinParameters { pool, name, token: &token, discovery, cloud_controller: settings.cloud_controller };
        let (server, port) = template.server(name, serial);
        let reason = format!("The pool {} wants {}.", pool.object.name(), pool.wanted());
        let boot = CloudWrite::Boot { server, port, user_data: joining.user_data()?.expose().to_owned() };
        steps.push(boot.into_step(&inventory.project, name, reason).required());
    }
    Ok(steps)
}

pub async fn lacking_ips<'a>(pool: &Pool, inventory: &Inventory, staying: &[&'a Worker]) -> Result<Vec<Lacking<'a>>> {
    let is_due = |worker: &&Worker| {
        pool.spec.server.floating_ip_pool.is_some() && worker.status == ServerStatus::Built && worker.is_current
    };
    let taken: HashSet<&Value> = inventory.floating_ips.iter().map(|address| &address["port_id"]).collect();
    let mut lacking = Vec::new();
    // So many ids fit into a URL.
    for workers in staying.iter().copied().filter(is_due).collect::<Vec<_>>().chunks(40) {
        let query: Vec<(&str, &str)> = workers.iter().map(|worker| ("device_id", worker.id.as_str())).collect();
        let ports = inventory.cloud.list(Service::Network, "ports", &query).await?.items;
        for worker in workers {
            let own: Vec<Value> =
                ports.iter().filter(|port| port["device_id"] == worker.id.as_str()).cloned().collect();
            if !own.is_empty() && !own.iter().any(|port| taken.contains(&port["id"])) {
                lacking.push((*worker, own));
            }
        }
    }
    Ok(lacking)
}

/// Neutron gives a port only one, so a repeated creation does no harm.
async fn addresses(pool: &Pool, inventory: &Inventory, lacking: &[Lacking<'_>]) -> CreateResult<Vec<Step>> {
    let network = external_network(inventory, pool.spec.server.floating_ip_pool.as_deref().unwrap_or_default()).await?;
    let additional = additional_networks(&pool.spec.server, inventory).await?;
    let step = |(worker, ports): &Lacking| {
        let port =
            ports.iter().min_by_key(|port| (additional.contains(&port["network_id"]), port["created_at"].as_str()))?;
        let fields =
            json!({"floating_network_id": network, "port_id": port["id"], "description": description(pool.uid())});
        let reason = format!("The server {} has none.", worker.name);
        let create = CloudWrite::Create { resource: Resource::FloatingIp, fields };
        Some(create.into_step(&inventory.project, &worker.name, reason))
    };
    Ok(lacking.iter().filter_map(step).collect())
}
