//! Publishes `gap` when NATS has lost a cloud's newest events. Their notifications were acknowledged, and are not sent again.

use jiff::Timestamp;
use wakeline_bus::log::Result;
use wakeline_schemas::Notice;

use super::{Shared, system_events::Feed};

/// Holds the sequence of the cloud's newest event, and when NATS stored it.
const NEWEST: &str = "newest";
/// Holds the run of NATS that the leader last wrote to, unless it has stopped gracefully.
const SERVER_RUN: &str = "server-run";

/// What is under those two keys.
pub type Saved = (Option<(u64, Timestamp)>, Option<String>);

/// `is_known` if this process has seen the loss already.
pub async fn report(shared: &Shared<'_>, is_known: bool) -> Result<()> {
    let bucket = shared.log.state_bucket();
    let (sequence, time) = bucket.get(&shared.checkpoint_key(NEWEST)).await?.value.unwrap_or_default();
    let run = bucket.get::<String>(&shared.checkpoint_key(SERVER_RUN)).await?.value;
    let reason = if is_known || shared.log.has_lost(sequence, |found| found.time == time).await? {
        "NATS lost the newest events, which it had acknowledged."
    } else if run.is_some() && run != Some(shared.log.server_run().await?) {
        // A power failure can take the bucket back as far as the log, and then nothing shows the loss.
        "NATS restarted, and the bridge that was active is gone. If NATS lost power, it may have lost the newest events."
    } else {
        return Ok(());
    };
    tracing::warn!("the cloud {}: {reason}", shared.settings.name());
    shared.publish_span(Feed::Notifications, Notice::Gap, None, reason).await?;
    save(shared, &mut None, true).await
}

/// Stores what the next leader needs to notice a loss.
pub async fn save(shared: &Shared<'_>, saved: &mut Option<Saved>, is_running: bool) -> Result<()> {
    // Without a broker, the next poll makes up for a loss.
    let run = if is_running && shared.settings.has_broker() { Some(shared.log.server_run().await?) } else { None };
    let last = shared.log.last_message(&format!("openstack.{}.>", shared.settings.name())).await?;
    let current = (last.map(|last| (last.sequence, last.time)), run);
    if saved.as_ref() != Some(&current) {
        shared.log.state_bucket().put(&shared.checkpoint_key(NEWEST), &current.0, None).await?;
        shared.log.state_bucket().put(&shared.checkpoint_key(SERVER_RUN), &current.1, None).await?;
        *saved = Some(current);
    }
    Ok(())
}
