//! Notices that the log has dropped events before a durable consumer got them.

use jiff::Timestamp;

use crate::{
    consumers::FunctionConsumer,
    log::{Log, LogError},
};

/// A sequence up to which a consumer was done, and when it was there.
type Bookmark = (u64, Timestamp);

fn key(consumer: &str) -> String {
    format!("bookmark.{consumer}")
}

impl Log {
    /// The time up to which a consumer was known to be whole. It outlives the consumer.
    pub async fn bookmarked_at(&self, consumer: &str) -> Result<Option<Timestamp>, LogError> {
        Ok(self.state_bucket().get::<Bookmark>(&key(consumer)).await?.value.map(|(_, time)| time))
    }
}

impl FunctionConsumer {
    /// Calls `report` once for each such loss, with the time up to which the consumer was known to be whole.
    pub async fn check_for_loss<F: Future<Output = Result<(), LogError>>>(
        &self,
        log: &Log,
        report: impl FnOnce(Option<Timestamp>) -> F,
    ) -> Result<(), LogError> {
        // A consumer's own place stays behind while only other subjects are stored, so a bookmark keeps it.
        let (bucket, key) = (log.state_bucket(), key(&self.info.name));
        let (bookmark, state) = tokio::try_join!(bucket.get::<Bookmark>(&key), log.state())?;
        let (marked, from) = bookmark.value.unzip();
        let done = marked.unwrap_or_default().max(self.info.ack_floor.stream_sequence);
        let unread_from = if done == 0 { self.info.delivered.stream_sequence } else { done };
        let overtaken = unread_from + 1 < state.first_sequence;
        if overtaken {
            report(from).await?;
        }
        // The report stands for all that came before it.
        let done = if overtaken || self.lag() == 0 { state.last_sequence } else { unread_from };
        if marked != Some(done) {
            bucket.put(&key, &(done, Timestamp::now()), None).await?;
        }
        Ok(())
    }
}
