//! What a pool's servers leave behind, and what an earlier pool of its name left.

use wakeline_sdk::{openstack::Service, prelude::*};

use crate::{
    effects::Resource,
    join, nodes,
    pool::{Pool, UID_KEY, description},
    survey::Survey,
    worker::State,
};

/// `upcoming` numbers the servers that are yet to be created.
pub fn leftovers(pool: &Pool, survey: &Survey, upcoming: &[u64]) -> Vec<Step> {
    let mut steps: Vec<Step> = survey.strays.iter().filter(|node| !node.is_deleting()).map(nodes::removal).collect();

    let booting = survey
        .workers
        .iter()
        .filter(|worker| !worker.has_joined() && matches!(worker.state, State::Building | State::Built));
    let needed: Vec<String> = booting
        .map(|worker| &worker.serial)
        .chain(upcoming)
        .map(|serial| join::token_name(&pool.token_id(*serial)))
        .collect();
    // kubeadm still uses the token for a moment after the Node has appeared.
    let is_joining = |secret: &Object| {
        let mut unready = survey.workers.iter().filter(|worker| worker.state == State::Built && !worker.is_ready());
        unready.any(|worker| secret.name() == join::token_name(&pool.token_id(worker.serial)))
    };
    for secret in
        survey.tokens.iter().filter(|secret| !needed.iter().any(|name| name == secret.name()) && !is_joining(secret))
    {
        steps.push(Step::delete(secret, Propagation::Background, "No server needs it to join any more."));
    }

    for port in survey.ports.iter().filter(|port| port["device_id"] == "") {
        if !survey.workers.iter().any(|worker| worker.state == State::Building && port["name"] == worker.name.as_str())
        {
            steps.push(survey.delete(Resource::Port, port, "No server uses it."));
        }
    }
    let mark = description(pool.uid());
    for address in survey
        .floating_ips
        .iter()
        .filter(|address| address["description"] == mark.as_str() && address["port_id"].is_null())
    {
        steps.push(survey.delete(Resource::FloatingIp, address, "No server uses it."));
    }
    steps
}

/// Gives the pool's mark to all that has the mark of `spec.adoptFrom`. The servers come last, as they end the adoption.
pub async fn adoption(pool: &Pool, survey: &Survey) -> Result<Vec<Step>> {
    let earlier = pool.spec.adopt_from.as_deref().unwrap_or_default();
    let servers: Vec<&Value> =
        survey.namesakes.iter().filter(|server| server["metadata"][UID_KEY] == earlier).collect();
    if servers.is_empty() {
        return Ok(Vec::new());
    }
    let (old_mark, reason) = (description(earlier), format!("The pool {} adopts it.", pool.object.name()));
    let ports = survey.cloud.list(Service::Network, "ports", &[("description", &old_mark)]).await?.items;
    let marked = ports
        .iter()
        .map(|port| (Resource::Port, port))
        .chain(survey.floating_ips.iter().map(|address| (Resource::FloatingIp, address)));
    let others = marked.filter(|(_, item)| item["description"] == old_mark.as_str());
    let others = others
        .map(|(resource, item)| survey.mark(resource, item, json!({"description": description(pool.uid())}), &reason));
    let servers =
        servers.into_iter().map(|server| survey.mark(Resource::Server, server, json!({UID_KEY: pool.uid()}), &reason));
    Ok(others.chain(servers).map(Step::required).collect())
}
