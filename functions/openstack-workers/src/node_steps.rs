//! Plans the labels that a Node gets, and its removal once its server is gone.

use std::{collections::BTreeMap, future::ready};

use futures::TryStreamExt;
use wakeline_sdk::{
    openstack::Service,
    prelude::*,
    schemas::{CloudChange, Family, Topic},
    settings::labels::LabelValue,
};

use crate::{
    OpenstackWorkers,
    nodes::{POOL, POOL_UID, by_server, provider, server_of},
    pool::Pool,
    worker::Worker,
};

const TOPOLOGY: [&str; 3] =
    ["node.kubernetes.io/instance-type", "topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

/// Those that the Node lacks. A flavor's name need not be a valid label.
fn topology_labels(node: &Object, server: &Value, region: &str) -> BTreeMap<String, String> {
    let values =
        [server["flavor"]["original_name"].as_str(), server["OS-EXT-AZ:availability_zone"].as_str(), Some(region)];
    let known = TOPOLOGY.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?)));
    let is_label = |value: &str| !value.is_empty() && value.parse::<LabelValue>().is_ok();
    let lacking = known.filter(|(key, value)| node.label(key).is_none() && is_label(value));
    lacking.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The spec's labels and taints are set once, so that a controller may take a startup taint off.
pub fn claim(pool: &Pool, worker: &Worker, node: &Object, region: &str) -> Option<Step> {
    let mut labels = topology_labels(node, &worker.server, region);
    let mut taints = node.items("/spec/taints").to_vec();
    if node.annotation(POOL).is_none() && worker.is_current {
        labels.extend(pool.spec.labels.clone());
        // Those of a Node that registered with our label came with it, and may have been taken off since.
        for taint in pool.spec.taints.iter().filter(|_| node.label(POOL_UID).is_none()) {
            if !taints.iter().any(|held| held["key"] == taint.key.as_str() && held["effect"] == taint.effect.as_str()) {
                taints.push(json!(taint));
            }
        }
    }
    labels.extend(pool.node_labels());
    labels.retain(|key, value| node.label(key) != Some(value));
    if labels.is_empty() && node.annotation(POOL) == Some(pool.uid()) {
        return None;
    }
    let mut patch = json!({"metadata": {"labels": labels, "annotations": {POOL: pool.uid()}}});
    if taints != node.items("/spec/taints") {
        patch["spec"] = json!({"taints": taints});
    }
    Some(Step::patch(node, patch, format!("It is the server {} of the pool {}.", worker.name, pool.object.name())))
}

/// For a Node of no pool.
pub async fn unpooled(settings: &OpenstackWorkers, event: &Event, view: &View) -> Result<Vec<Step>> {
    let Some(node) = view.current(event).await?.filter(|node| provider(node).is_some()) else { return Ok(Vec::new()) };
    let lacks_labels = settings.label_other_nodes && TOPOLOGY.iter().any(|key| node.label(key).is_none());
    if !lacks_labels && !settings.remove_other_nodes {
        return Ok(Vec::new());
    }
    let cloud = settings.cloud(view)?;
    let scope = cloud.scope().await?;
    let Some(id) = server_of(&node, &scope.region) else { return Ok(Vec::new()) };
    let mut steps = removals(settings, id, None, view).await?;
    if lacks_labels
        && steps.is_empty()
        && let Some(found) = cloud.find(Service::Compute, "servers", id).await?
    {
        let labels = topology_labels(&node, &found["server"], &scope.region);
        if !labels.is_empty() {
            let reason = "No cloud controller has said its flavor, zone and region.";
            steps.push(Step::patch(&node, json!({"metadata": {"labels": labels}}), reason));
        }
    }
    Ok(steps)
}

/// Nova's 404 is also its answer about another project's server, so the log too must have seen this one go.
pub async fn removals(settings: &OpenstackWorkers, id: &str, pool: Option<&Object>, view: &View) -> Result<Vec<Step>> {
    let is_pooled = pool.is_some_and(|pool| settings.manages(pool));
    if !is_pooled && !settings.remove_other_nodes {
        return Ok(Vec::new());
    }
    let mut steps = Vec::new();
    for node in view.find(&by_server(), id).await? {
        let cloud = settings.cloud(view)?;
        let scope = cloud.scope().await?;
        let topic = Topic::new(Family::Openstack, &settings.name, &["compute", "server", &scope.project, id]);
        let is_deletion = |event: Event| ready(matches!(event.cloud(), Some((CloudChange::Deleted, _))));
        if view.stream_history(&topic).await?.try_any(is_deletion).await?
            && cloud.find(Service::Compute, "servers", id).await?.is_none()
            && let Some(node) = view.live_get(&node.reference()).await?
            && server_of(&node, &scope.region) == Some(id)
            && !node.is_deleting()
        {
            let budget = Budget { setting: "removal_budget", rate: settings.removal_budget };
            steps.push(if is_pooled { removal(&node) } else { removal(&node).within(budget) });
        }
    }
    Ok(steps)
}

pub fn removal(node: &Object) -> Step {
    Step::delete(node, Propagation::Background, "Its server is gone.")
}
