//! The one loop that stores a cloud's events: notifications first, then lists, and republished state at each period.

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};
use wakeline_bus::log::{LogError, Result};
use wakeline_schemas::Synced;
use wakeline_service::report_outage;

use super::{
    Shared, changes,
    deduplicate::{Deduplicator, Role},
    index::Index,
    lost_events, notification,
    polling::{Comparer, ListToCompare},
    queue_reader::Acker,
    system_events::Feed,
};

/// Never returns.
pub async fn run(
    mut index: Index<'_>,
    mut deliveries: UnboundedReceiver<(Vec<u8>, Acker)>,
    mut lists: UnboundedReceiver<ListToCompare>,
) {
    let shared = index.shared;
    let mut messages = Deduplicator::<Acker>::default();
    let mut comparer = Comparer::default();
    let mut next_republish = Instant::now();
    let mut saved = None;
    let report = |error: LogError| report_outage(&error.to_string());
    loop {
        if Instant::now() >= next_republish {
            republish_synced(shared, &index).await.unwrap_or_else(report);
            changes::republish_expiring(shared, &mut index).await;
            lost_events::save(shared, &mut saved, true).await.unwrap_or_else(report);
            next_republish = Instant::now() + shared.writer.check_period();
        }
        while let Ok((body, acker)) = deliveries.try_recv() {
            messages.push(notification::read(&body), acker);
        }
        if let Some((parsed, acker, role)) = messages.pop() {
            if acker.is_valid() {
                for mut observation in parsed.observations.into_iter().filter(|_| role != Role::Duplicate) {
                    observation.is_repeated = acker.redelivered;
                    observation.is_duplicate = role == Role::LateDuplicate;
                    comparer.notified(&changes::store(&mut index, observation).await);
                }
                acker.acknowledge().await;
            }
            continue;
        }
        tokio::select! {
            biased;
            Some((body, acker)) = deliveries.recv() => messages.push(notification::read(&body), acker),
            Some((list, done)) = lists.recv(), if messages.deadline().is_none() => {
                let resource = list.resource;
                comparer.compare(&mut index, list).await.unwrap_or_else(report);
                done.send(comparer.has_unconfirmed(resource)).ok();
            }
            () = sleep_until(messages.deadline().unwrap_or(next_republish).min(next_republish)) => {}
        }
    }
}

async fn republish_synced(shared: &Shared<'_>, index: &Index<'_>) -> Result<()> {
    if shared.settings.has_broker() && shared.health.is_watching(&shared.health_name("notifications")) {
        let synced = Synced { objects: index.live().count() as u64, ..Synced::default() };
        shared.publish_synced(Feed::Notifications, shared.last_synced(Feed::Notifications).await?, synced).await?;
    }
    Ok(())
}
