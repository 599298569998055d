//! Notices that the log has dropped events before a durable consumer got them.
//!
//! A consumer's own position stays behind while only other subjects are stored, and NATS keeps no trace of whether an
//! expired message matched it. So the state bucket records each consumer's progress.

use std::{sync::atomic::Ordering, time::Duration};

use wakeline_service::retry;

use super::{
    metadata::{FunctionConsumer, is_misplaced},
    registration::{Consumer, Gap},
};
use crate::log::{Log, LogError, Result};

const RECORD_EVERY: Duration = Duration::from_secs(30);

/// The sequence up to which a consumer needs nothing more.
fn done(stored: &FunctionConsumer, recorded: Option<u64>) -> u64 {
    match recorded.unwrap_or_default().max(stored.info.ack_floor.stream_sequence) {
        0 => stored.info.delivered.stream_sequence,
        done => done,
    }
}

impl Consumer {
    /// Publishes one `gap` if the log has dropped events that the consumer had yet to get, and records its progress.
    pub(super) async fn check_for_gap(&self, stored: &FunctionConsumer) -> Result<()> {
        let (progress, state) = tokio::try_join!(self.log.progress(&self.cluster, &self.name), self.log.state())?;
        let (recorded, recorded_at) = progress.unzip();
        if is_misplaced(&stored.info, state.last_sequence) {
            match self.log.reset_consumer(&self.name, state.last_sequence + 1).await {
                Err(LogError::Refused(_)) => tracing::warn!(
                    "{self} gets no events, as its consumer starts far beyond the end of the log: \
                     delete the consumer {}, and run `wakeline init`",
                    self.name
                ),
                // Without an answer, it may have been moved all the same.
                _ => retry(|| self.publish_gap(Gap::Misplaced, None)).await,
            }
            return Ok(());
        }
        let done = done(stored, recorded);
        let has_gap = done + 1 < state.first_sequence;
        if has_gap {
            self.publish_gap(Gap::Expired, recorded_at).await?;
        }
        // The `gap` stands for all that came before it.
        let done = if has_gap || stored.lag() == 0 { state.last_sequence } else { done };
        if recorded != Some(done) {
            self.log.record_own_progress(&self.name, done).await?;
        }
        Ok(())
    }

    /// Publishes a `gap` if the log has dropped `sequence`, unless it has dropped nothing since the last such `gap`.
    pub(super) async fn check_for_gap_at(&self, sequence: u64) -> Result<()> {
        let first = self.log.state().await?.first_sequence;
        if sequence < first && self.first_at_last_gap.swap(first, Ordering::Relaxed) != first {
            retry(|| self.publish_gap(Gap::Expired, None)).await;
        }
        Ok(())
    }
}

impl Log {
    /// Keeps recording the progress of a cluster's consumers that have nothing to do.
    ///
    /// While a function is scaled to zero, only a program that keeps running can tell that it has missed nothing.
    pub async fn track_idle_consumers(&self, cluster: &str) -> ! {
        // A consumer counts a message a moment after it is stored, so each round records the end of the one before.
        let mut counted = 0;
        loop {
            let mut period = Duration::from_secs(1);
            if let Ok(state) = self.state().await {
                if let Err(error) = self.record_idle_progress(cluster, counted.min(state.last_sequence)).await {
                    tracing::debug!("could not record the progress of idle consumers: {error}");
                }
                counted = state.last_sequence;
                period = state.retention.map_or(RECORD_EVERY, |retention| RECORD_EVERY.min(retention / 20));
            }
            tokio::time::sleep(period).await;
        }
    }

    async fn record_idle_progress(&self, cluster: &str, sequence: u64) -> Result<()> {
        let consumers = self.function_consumers(cluster).await?;
        // Read afterwards, since a message that expires also ends a consumer's lag.
        let first_sequence = self.state().await?.first_sequence;
        for stored in consumers.iter().filter(|stored| stored.lag() == 0 && !stored.registration.settings.is_empty()) {
            let recorded = self.progress(cluster, &stored.info.name).await?.map(|(recorded, _)| recorded);
            if recorded.unwrap_or_default() < sequence && done(stored, recorded) + 1 >= first_sequence {
                self.record_progress_as_bridge(cluster, &stored.info.name, sequence).await?;
            }
        }
        Ok(())
    }
}
