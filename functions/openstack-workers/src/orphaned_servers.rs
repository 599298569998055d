//! Deletes a server that appears after its pool has gone, which happens because a request to Nova cannot be cancelled.

use futures::TryStreamExt;
use wakeline_sdk::{openstack::Service, prelude::*, schemas::CloudData};

use crate::{
    OpenstackWorkers,
    cloud_writes::{self, Resource},
    nodes,
    pool::{self, NAME_KEY, UID_KEY},
};

/// Both times are cut to whole seconds.
const ROUNDING: SignedDuration = SignedDuration::from_secs(2);

/// Deletes a server that has no Node and was created after the deletion of its pool was asked for.
pub async fn plan(settings: &OpenstackWorkers, logged: &CloudData, view: &View) -> Result<Option<Step>> {
    let mark = |key: &str| logged.object["metadata"][key].as_str().unwrap_or_default();
    let [cluster, namespace, name] = mark(NAME_KEY).split('/').collect::<Vec<_>>()[..] else { return Ok(None) };
    if cluster != view.cluster() {
        return Ok(None);
    }
    let mut history = view.stream_history(&view.topic(&pool::kind().named(Some(namespace), name))).await?;
    let pool = &loop {
        let Some(event) = history.try_next().await? else { return Ok(None) };
        let deleted = event.object().filter(|_| event.change() == Some(Change::Deleted));
        if let Some(pool) = deleted.filter(|pool| pool.uid() == mark(UID_KEY)) {
            break pool.clone();
        }
    };
    let asked = pool.text("/metadata/deletionTimestamp").and_then(|time| time.parse::<Timestamp>().ok());
    let Some(asked) = asked.filter(|_| settings.manages(pool) && pool["spec"]["deletionPolicy"] != "Retain") else {
        return Ok(None);
    };

    let cloud = settings.cloud(view)?;
    let scope = cloud.scope().await?;
    let tag = pool::tag(mark(NAME_KEY));
    let listing = cloud.list(Service::Compute, "servers/detail", &[("tags", &tag)]).await?;
    let is_it = |server: &Value| server["id"] == logged.id() && server["metadata"][UID_KEY] == pool.uid();
    let Some(server) = listing.items.into_iter().find(is_it) else { return Ok(None) };
    let created = server["created"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    // Each span is measured on one clock.
    let since_asked = asked.duration_until(view.now());
    let is_late = created.is_some_and(|created| created.duration_until(listing.began) < since_asked + ROUNDING);
    if !is_late || server["OS-EXT-STS:task_state"] == "deleting" {
        return Ok(None);
    }
    let is_its_node =
        |node: &Object| nodes::server_of(node, &scope.region) == Some(logged.id()) || server["name"] == node.name();
    if view.live(LiveRead::all(nodes::kind(), None)).await?.iter().any(is_its_node) {
        return Ok(None);
    }
    let reason = format!("It was created after its pool {name} was deleted.");
    Ok(Some(cloud_writes::deletion(&scope.project, Resource::Server, logged.id(), reason)))
}
