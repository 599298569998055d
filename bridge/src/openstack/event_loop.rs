//! The one loop that stores a cloud's events: notifications first, then lists, and republished state at each period.

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};
use wakeline_bus::log::LogError;
use wakeline_schemas::Synced;
use wakeline_service::report_outage;

use super::{
    changes::{self, Delivery},
    deduplicate::{Deduplicator, Role},
    index::Index,
    lost_events, notification,
    polling::{Comparer, ListToCompare},
    queue_reader::Acker,
    system_events::{Feed, Shared},
};

/// Never returns.
pub async fn run(
    shared: &Shared<'_>,
    mut index: Index<'_>,
    mut deliveries: UnboundedReceiver<(Vec<u8>, Acker)>,
    mut lists: UnboundedReceiver<ListToCompare>,
) {
    let mut messages = Deduplicator::<Acker>::default();
    let mut comparer = Comparer::default();
    let mut next_republish = Instant::now();
    let mut newest = None;
    let report = |error: LogError| report_outage(&error.to_string());
    loop {
        if Instant::now() >= next_republish {
            republish_synced(shared, &index).await.unwrap_or_else(report);
            changes::republish_expiring(shared, &mut index).await;
            lost_events::save_newest(shared, &mut newest).await.unwrap_or_else(report);
            next_republish = Instant::now() + shared.writer.check_period();
        }
        while let Ok((body, acker)) = deliveries.try_recv() {
            messages.push(notification::read(&body), acker);
        }
        if let Some((parsed, acker, role)) = messages.pop() {
            if acker.is_valid() {
                let delivery = Delivery { is_repeated: acker.redelivered, is_duplicate: role == Role::LateDuplicate };
                for observation in parsed.observations.into_iter().filter(|_| role != Role::Duplicate) {
                    comparer.notified(&changes::store(shared, &mut index, observation, delivery).await);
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
                comparer.compare(shared, &mut index, list).await.unwrap_or_else(report);
                done.send(comparer.has_unconfirmed(resource)).ok();
            }
            () = sleep_until(messages.deadline().unwrap_or(next_republish).min(next_republish)) => {}
        }
    }
}

async fn republish_synced(shared: &Shared<'_>, index: &Index<'_>) -> Result<(), LogError> {
    if shared.settings.has_broker() && shared.health.is_watching(&shared.health_name("notifications")) {
        let synced = Synced { objects: index.live().count() as u64, ..Synced::default() };
        shared.publish_synced(Feed::Notifications, shared.last_synced(Feed::Notifications).await?, synced).await?;
    }
    Ok(())
}
