//! Publishes `gap` when NATS has lost a cloud's newest events. Their notifications were acknowledged, and are not sent again.

use jiff::Timestamp;
use wakeline_bus::log::LogError;
use wakeline_schemas::Notice;

use super::system_events::{Feed, Shared};

/// The sequence of the cloud's newest event, and when NATS stored it.
pub type Newest = Option<(u64, Timestamp)>;

const KEY: &str = "newest";

/// `is_known` if this process has seen the loss already.
pub async fn report(shared: &Shared<'_>, is_known: bool) -> Result<(), LogError> {
    let (sequence, time) = shared.log.state_bucket().get(&shared.checkpoint_key(KEY)).await?.value.unwrap_or_default();
    if is_known || shared.log.has_lost(sequence, |found| found.time == time).await? {
        let reason = "NATS lost the newest events, which it had acknowledged.";
        tracing::warn!("the cloud {}: {reason}", shared.settings.name());
        shared.publish_span(Feed::Notifications, Notice::Gap, None, reason).await?;
        shared.log.state_bucket().put(&shared.checkpoint_key(KEY), &(), None).await?;
    }
    Ok(())
}

/// Stores what the next leader needs to notice a loss.
pub async fn save_newest(shared: &Shared<'_>, saved: &mut Newest) -> Result<(), LogError> {
    let last = shared.log.last_message(&format!("openstack.{}.>", shared.settings.name())).await?;
    let newest = last.map(|last| (last.sequence, last.time));
    if newest != *saved {
        shared.log.state_bucket().put(&shared.checkpoint_key(KEY), &newest, None).await?;
        *saved = newest;
    }
    Ok(())
}
