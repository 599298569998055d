//! Publishes `listed` and `synced` again before retention or `max_bytes` drops the last event of a live object.

use std::collections::VecDeque;

use tokio::sync::watch;
use wakeline_bus::{log::LogState, writer::StoredAt};

use super::{changes::Job, classify_change::Trigger, index::Version, watcher_context::Scope, write_queue::WriteQueue};

pub struct Republisher {
    log: watch::Receiver<LogState>,
    /// The last `synced`.
    synced: Option<StoredAt>,
    due: VecDeque<(Box<str>, u64)>,
}

impl Republisher {
    pub fn new(scope: &Scope, synced: Option<StoredAt>) -> Self {
        Self { log: scope.shared.writer.log_state(), synced, due: VecDeque::new() }
    }

    /// Republishes what is due while the queue has room. Gives `other`'s result, or `None` if other work ended first.
    pub async fn republish_until<T>(
        &mut self,
        scope: &Scope,
        queue: &mut WriteQueue,
        other: impl Future<Output = T>,
    ) -> Option<T> {
        while queue.has_spare_room()
            && let Some((key, sequence)) = self.due.pop_front()
        {
            queue.submit(Job::unseen(key, Trigger::Expiring(sequence), Version::default()), None).await;
        }
        let either = async {
            tokio::select! {
                biased;
                Ok(()) = self.log.changed() => None,
                result = other => Some(result),
            }
        };
        let result = queue.progress_or(either).await?;
        if result.is_none() && self.due.is_empty() {
            self.find_due(scope, queue).await;
        }
        result
    }

    async fn find_due(&mut self, scope: &Scope, queue: &mut WriteQueue) {
        let writer = &scope.shared.writer;
        let expiring = writer.expiring(queue.index.iter().map(|(key, entry)| (key, entry.stored_at())));
        self.due = expiring.into_iter().map(|(key, stored)| (key.clone(), stored.sequence)).collect();
        if writer.must_republish(self.synced) {
            self.publish_synced(scope, queue).await;
        }
        let oldest = self.oldest(queue);
        queue.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.oldest = oldest);
    }

    pub async fn publish_synced(&mut self, scope: &Scope, queue: &mut WriteQueue) -> u64 {
        self.synced.insert(queue.during(scope.publish_synced(queue.index.len())).await).sequence
    }

    /// The earliest event that the log must keep.
    pub fn oldest(&self, queue: &WriteQueue) -> u64 {
        let sequences = queue.index.values().map(|entry| entry.sequence);
        sequences.chain(self.synced.map(|synced| synced.sequence)).min().unwrap_or_default()
    }
}
