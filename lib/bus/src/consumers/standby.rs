//! Decides whether a replica whose settings were superseded stands by or goes back to them.
//!
//! A rolling upgrade and a rollback look alike: replicas with two settings run side by side. They differ in which of the
//! two are stopped. So the settings in force stay for as long as a replica runs with them, and no longer.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use wakeline_service::Part;

use super::{metadata::FunctionConsumer, registration::Consumer};
use crate::log::Result;

/// A third of the time for which the lease bucket keeps a key.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Long enough for a replica to restart, or to reconnect after an outage.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(10);
/// A Deployment that rolls back stops the newer replicas only once this one is ready.
const READY_FOR: Duration = Duration::from_secs(60);

/// One replica's claim to a consumer. Until it is dropped, other replicas can see that its settings have a replica.
pub struct Standby<'a> {
    consumer: &'a Consumer,
    started: Instant,
    /// Whether this replica's settings have been in force since it started.
    has_worked: bool,
    /// The other settings that it last saw a replica of.
    seen_running: Option<String>,
    _heartbeat: AbortOnDropHandle<()>,
}

fn heartbeat_key(consumer: &Consumer, settings: &str) -> String {
    format!("work.{}.replica.{settings}", consumer.name)
}

impl<'a> Standby<'a> {
    pub fn new(consumer: &'a Consumer) -> Self {
        let bucket = consumer.log.lease_bucket();
        let key = heartbeat_key(consumer, &consumer.settings);
        let heartbeat = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                // The replica's own work reports an outage.
                bucket.put(&key, &true, None).await.ok();
                tokio::time::sleep(HEARTBEAT_EVERY).await;
            }
        }));
        Self { consumer, started: Instant::now(), has_worked: false, seen_running: None, _heartbeat: heartbeat }
    }

    /// Waits until this replica may work, and gives the stored consumer. That may still have other settings.
    pub async fn wait(&mut self, ready: &Part) -> Result<Option<FunctionConsumer>> {
        let Consumer { name, settings, .. } = self.consumer;
        let mut last_seen = Instant::now();
        let mut reported = None;
        loop {
            let stored = self.consumer.stored().await?;
            let superseding = stored.as_ref().filter(|stored| stored.registration.superseded.contains(settings));
            let Some(in_force) = superseding.map(|stored| &stored.registration.settings) else {
                self.has_worked = true;
                self.seen_running = None;
                return Ok(stored);
            };
            // `init` registers new settings before their replicas start. Those that it displaced must not undo that.
            let may_take_over = !self.has_worked || self.seen_running.as_ref() == Some(in_force);
            if self.is_running(in_force).await? {
                last_seen = Instant::now();
                self.seen_running = Some(in_force.clone());
            } else if may_take_over && last_seen.elapsed() >= TAKE_OVER_AFTER {
                tracing::warn!("{name}: no replica has the newer settings any more, so these return");
                self.has_worked = true;
                self.seen_running = Some(in_force.clone());
                return Ok(stored);
            }
            let is_ready = !self.has_worked && self.started.elapsed() < READY_FOR;
            if reported.replace(is_ready) != Some(is_ready) {
                let state = if is_ready { "standing by" } else { "standing by, and not ready" };
                tracing::warn!(
                    "{name}: {state}, because newer settings are in force. It takes over when their replicas have \
                     stopped. To go back to its settings now, run `wakeline init` with them, or your own function \
                     with `--init`"
                );
            }
            ready.set(is_ready);
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    async fn is_running(&self, settings: &str) -> Result<bool> {
        let key = heartbeat_key(self.consumer, settings);
        // The hash is empty while other settings are being registered.
        Ok(!settings.is_empty() && self.consumer.log.lease_bucket().peek::<bool>(&key).await?.is_some())
    }
}
