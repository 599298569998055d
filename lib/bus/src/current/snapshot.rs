//! The snapshot of a cluster's live objects in the state bucket: a manifest, and the pages that it names.
//!
//! It is a cache. One that is missing, damaged or not of this log counts as absent, and the log is read instead.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wakeline_schemas::token;

use super::{KeyFilters, LiveObject, LiveObjects, pages::key_of};
use crate::log::{Log, LogState, Mark, Result};

const CHECK_EVERY: Duration = Duration::from_secs(10);
/// At one check in so many, every page is read too.
const VERIFY_EVERY: u64 = 60;
/// Fewer events than this are read faster than a new snapshot is written.
const SHORTEST_TAIL: u64 = 5000;
/// NATS lists all purged sequences in one answer.
const MOST_HOLES: u64 = 200_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The snapshot holds the log up to here.
    pub mark: Mark,
    objects: u64,
    /// Snapshots take turns in two slots, so that readers have a whole one while the next is written.
    slot: usize,
    /// How many pages each slot holds.
    slot_sizes: [usize; 2],
    pages: Vec<PageEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct PageEntry {
    first_key: String,
    last_key: String,
    digest: String,
}

/// Among the checkpoints, which the bridge alone may write.
fn key(cluster: &str, part: impl std::fmt::Display) -> String {
    format!("checkpoint.{cluster}._.snapshot.{part}")
}

impl Log {
    async fn manifest(&self, cluster: &str) -> Result<Option<Manifest>> {
        self.state_bucket().peek(&key(cluster, "manifest")).await
    }

    /// The manifest, if the log holds all that came after it.
    pub(super) async fn valid_manifest(&self, cluster: &str, log: &LogState) -> Result<Option<Manifest>> {
        let Some(manifest) = self.manifest(cluster).await? else { return Ok(None) };
        Ok(self.holds(&manifest.mark, log).await?.then_some(manifest))
    }

    /// The pages that may hold a matching key. `None` if one is missing or altered, or names a purged event.
    pub(super) async fn snapshot_pages(
        &self,
        cluster: &str,
        manifest: &Manifest,
        filters: &KeyFilters,
        log: &LogState,
    ) -> Result<Option<Vec<String>>> {
        let bucket = self.state_bucket();
        let mut pages = Vec::new();
        for (number, entry) in manifest.pages.iter().enumerate() {
            if filters.may_match_between(&entry.first_key, &entry.last_key) {
                let key = key(cluster, format!("{}-{number}", manifest.slot));
                let Some(page) = bucket.page(&key, &entry.digest).await? else { return Ok(None) };
                pages.push(page);
            }
        }
        let holes = (log.last_sequence + 1).saturating_sub(log.first_sequence + log.messages);
        if holes > MOST_HOLES {
            return Ok(None);
        }
        if holes > 0 && !pages.is_empty() {
            let purged = self.purged_sequences().await?;
            let mut objects = pages.iter().flat_map(|page| page.lines()).filter_map(LiveObject::parse);
            if objects.any(|object| purged.binary_search(&object.sequence).is_ok()) {
                return Ok(None);
            }
        }
        Ok(Some(pages))
    }

    /// Writes a new snapshot whenever the events after the last one have become many. For the active bridge.
    pub async fn keep_snapshot(&self, cluster: &str) -> ! {
        let mut round = 0_u64;
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let refreshing = async {
                let is_due = self.is_snapshot_due(cluster, round.is_multiple_of(VERIFY_EVERY)).await?;
                if is_due { self.save_snapshot(cluster).await } else { Ok(()) }
            };
            if let Err(error) = Box::pin(refreshing).await {
                tracing::debug!("could not save the snapshot of live objects: {error}");
            }
            round += 1;
        }
    }

    async fn is_snapshot_due(&self, cluster: &str, verifies: bool) -> Result<bool> {
        let log = self.state().await?;
        if log.messages < SHORTEST_TAIL {
            return Ok(false);
        }
        let all = KeyFilters::all();
        let manifest = match self.valid_manifest(cluster, &log).await? {
            Some(manifest) if verifies && self.snapshot_pages(cluster, &manifest, &all, &log).await?.is_none() => None,
            manifest => manifest,
        };
        let (mark, objects) = manifest.map_or((Mark::start(&log), 0), |manifest| (manifest.mark, manifest.objects));
        // So the work of writing stays in proportion to the events.
        let longest_tail = SHORTEST_TAIL.max(objects / 20);
        if log.last_sequence.saturating_sub(mark.sequence) < longest_tail {
            return Ok(false);
        }
        let mut tail = self.cursor_after(all.subjects(cluster), &mark).headers_only();
        Ok(tail.next_stored().await?.is_some() && tail.pending() >= longest_tail)
    }

    /// Writes a snapshot of the cluster's live objects now.
    pub async fn save_snapshot(&self, cluster: &str) -> Result<()> {
        let live = self.live_objects(cluster, &KeyFilters::all()).await?;
        let objects = live.count() as u64;
        let LiveObjects { pages, mark, is_ahead, .. } = live;
        if is_ahead {
            return Ok(());
        }
        let (slot, mut slot_sizes) =
            self.manifest(cluster).await?.map_or((0, [0; 2]), |old| (old.slot, old.slot_sizes));
        let slot = usize::from(slot == 0);
        let bucket = self.state_bucket();
        for number in 0..pages.len().max(slot_sizes[slot]) {
            bucket.put(&key(cluster, format!("{slot}-{number}")), &pages.get(number), None).await?;
        }
        slot_sizes[slot] = pages.len();
        let entry = |page: &String| PageEntry {
            first_key: key_of(page).to_owned(),
            last_key: key_of(page.lines().next_back().unwrap_or_default()).to_owned(),
            digest: token::digest(page),
        };
        let pages = pages.iter().map(entry).collect();
        let manifest = Manifest { mark, objects, slot, slot_sizes, pages };
        bucket.put(&key(cluster, "manifest"), &manifest, None).await.map(drop)
    }
}
