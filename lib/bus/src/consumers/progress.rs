//! Records how far a consumer has missed nothing. Its program and the bridge each have a key, so that no bridge needs
//! the right to write those of another cluster's functions.

use jiff::Timestamp;

use crate::{
    log::{Log, Result},
    source_state::sources_key,
};

/// A sequence up to which a consumer missed nothing, and when that was recorded. It outlives the consumer.
pub(super) type Progress = (u64, Timestamp);

fn own_key(consumer: &str) -> String {
    format!("bookmark.{consumer}")
}

fn bridge_key(cluster: &str, consumer: &str) -> String {
    format!("{}.idle.{consumer}", sources_key(cluster))
}

impl Log {
    /// The one that was written last. A higher one may be of a log that has since been made anew.
    pub(super) async fn progress(&self, cluster: &str, consumer: &str) -> Result<Option<Progress>> {
        let bucket = self.state_bucket();
        let keys = [own_key(consumer), bridge_key(cluster, consumer)];
        let (own, of_bridge) = tokio::try_join!(bucket.get(&keys[0]), bucket.get(&keys[1]))?;
        Ok(if own.revision > of_bridge.revision { own.value } else { of_bridge.value })
    }

    pub(super) async fn record_own_progress(&self, consumer: &str, sequence: u64) -> Result<()> {
        self.state_bucket().put(&own_key(consumer), &(sequence, Timestamp::now()), None).await.map(drop)
    }

    pub(super) async fn record_progress_as_bridge(&self, cluster: &str, consumer: &str, sequence: u64) -> Result<()> {
        self.state_bucket().put(&bridge_key(cluster, consumer), &(sequence, Timestamp::now()), None).await.map(drop)
    }
}
