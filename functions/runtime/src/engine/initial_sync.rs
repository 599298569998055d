//! Finds out whether the log holds all that a function reads, so that no decision rests on a half-filled view.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;
use wakeline_bus::{
    Lease,
    source_state::{self, BRIDGE, Health, Sources},
};
use wakeline_schemas::{Notice, Topic};

use super::Engine;
use crate::{ClusterReader, Result};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct InitialSync {
    synced_at: Option<u64>,
    last_asked: Option<Instant>,
}

impl Engine {
    /// A sequence at which the first sync of everything that the function reads was over. Before that, a missing
    /// object proves nothing. It does not wait for a resource that the bridge cannot watch, or for an absent bridge.
    pub(super) async fn synced_at(&self) -> Result<Option<u64>> {
        let Self { reader, function, .. } = self;
        let mut known = self.initial_sync.lock().await;
        if known.synced_at.is_some() || known.last_asked.is_some_and(|at| at.elapsed() < ASK_AGAIN_AFTER) {
            return Ok(known.synced_at);
        }
        let log = &reader.log;
        let cluster = reader.cluster();
        let catalog = reader.catalog(None).await?;
        let health: Sources =
            log.state_bucket().get(&source_state::sources_key(cluster)).await?.value.unwrap_or_default();
        let names = function.needs().into_iter().filter_map(|need| need.resource.parse().ok());
        let resources: HashSet<String> =
            names.flat_map(|name| catalog.find(&name).unwrap_or_default()).map(|found| found.full_name()).collect();
        for resource in resources {
            let synced = Topic::system(cluster, BRIDGE, &resource).subject(Notice::Synced).to_string();
            let underway = match health.get(&resource) {
                Some(Health::Syncing) => true,
                Some(_) => false,
                None => log.last_message(&synced).await?.is_none(),
            };
            if underway && Lease::holder(log, &source_state::lease_key(cluster)).await?.is_some() {
                known.last_asked = Some(Instant::now());
                return Ok(None);
            }
        }
        known.synced_at = Some(log.state().await?.last_sequence);
        Ok(known.synced_at)
    }
}
