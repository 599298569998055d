//! Publishes `unwatched` for a resource that is in the log and no longer watched, such as one whose CRD was removed.
//!
//! Nothing shows what becomes of its objects, so their last events stay in the log until they expire.

use std::collections::BTreeMap;

use jiff::Timestamp;
use wakeline_bus::{
    current::KeyFilters,
    log::Result,
    source_state::{self, BRIDGE, Stopped},
};
use wakeline_kubernetes::Catalog;
use wakeline_schemas::{GroupKind, Notice, Resource, Span, Topic};
use wakeline_service::retry;

use super::{checkpoint::Checkpoint, watcher_context::Shared};

/// The resources that the log may hold objects of.
pub struct LoggedResources(BTreeMap<GroupKind, Resource>);

impl LoggedResources {
    pub async fn load(shared: &Shared) -> Self {
        let logged = retry(|| Catalog::from_log(&shared.log, &shared.settings.cluster)).await;
        Self(logged.kinds().filter_map(|kind| Some((kind.clone(), logged.kind(&kind)?.clone()))).collect())
    }

    pub fn extend<'a>(&mut self, resources: impl Iterator<Item = &'a Resource>) {
        self.0.extend(resources.map(|resource| (resource.group_kind(), resource.clone())));
    }

    pub async fn report(&mut self, shared: &Shared, catalog: &Catalog, is_followed: impl Fn(&GroupKind) -> bool) {
        for (kind, resource) in self.0.extract_if(.., |kind, _| !is_followed(kind)).collect::<Vec<_>>() {
            retry(|| publish_unwatched(shared, &resource, catalog.kind(&kind).is_some())).await;
        }
    }
}

/// Publishes it once, however often it is called.
async fn publish_unwatched(shared: &Shared, resource: &Resource, is_served: bool) -> Result<()> {
    let Shared { log, settings, .. } = shared;
    let topic = Topic::system(&settings.cluster, BRIDGE, &resource.full_name());
    let Some(last) = log.last_message(&topic.filter()).await? else { return Ok(()) };
    let is_last = |what: Notice| last.subject == topic.subject(what).to_string();
    if is_last(Notice::Unwatched) {
        return Ok(());
    }
    let from = watched_until(shared, resource).await?.unwrap_or(last.time);
    let publish = async |what: Notice, reason: &str| {
        let span = Span { from: Some(from), to: Timestamp::now(), reason: reason.to_owned(), namespace: None };
        shared.publish_notice(&resource.full_name(), what, span).await;
    };
    if is_served {
        publish(Notice::Unwatched, "Neither `bridge.watch` nor a function names this resource any more.").await;
        return Ok(());
    }
    let keys = KeyFilters::new([resource.group_kind().keys_in(None)]);
    if !is_last(Notice::Gap) && log.live_objects(&settings.cluster, &keys).await?.count() > 0 {
        publish(Notice::Gap, "The cluster no longer serves this resource, and its objects were not seen to go.").await;
    }
    publish(Notice::Unwatched, "The cluster no longer serves this resource.").await;
    Ok(())
}

async fn watched_until(shared: &Shared, resource: &Resource) -> Result<Option<Timestamp>> {
    let bucket = shared.log.state_bucket();
    let cluster = &shared.settings.cluster;
    let name = resource.full_name();
    let checkpoint = bucket.peek::<Checkpoint>(&source_state::checkpoint_key(cluster, &name, None)).await?;
    let reached = checkpoint.map(|checkpoint| checkpoint.position.time);
    let stopped = bucket.peek::<Stopped>(&source_state::stopped_key(cluster)).await?;
    Ok(reached.max(stopped.filter(|stopped| stopped.watching.contains(&name)).map(|stopped| stopped.time)))
}
