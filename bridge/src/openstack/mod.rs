//! The OpenStack source.
//!
//! On the leader, [`queue_reader`] receives notifications and [`polling`] fetches lists. The [`event_loop`] turns both
//! into [`observation`]s and stores their [`changes`], in order. [`classify_change`] derives each event from the resource's
//! last state in the log, so notifications and polls agree. A message is acknowledged only once its event is stored.

mod amqp;
mod changes;
mod classify_change;
mod deduplicate;
mod event_loop;
mod fields;
mod index;
mod list_resources;
mod lost_events;
mod notification;
mod nova;
mod observation;
mod polling;
mod queue_reader;
mod system_events;
#[cfg(test)]
mod tests;
mod unreported_deletions;

use async_trait::async_trait;
use futures::{FutureExt, future::join_all};
use tokio::sync::mpsc;
use wakeline_bus::{
    log::Log,
    source_state::{cloud_checkpoint_key, cloud_scope},
    writer::Writer,
};
use wakeline_openstack::Cloud;
use wakeline_service::retry;
use wakeline_settings::{OpenstackSettings, Settings};

use self::index::Index;
use crate::{
    health::HealthBoard,
    source::{Context, Source, Term},
};

pub fn source(settings: &Settings) -> Option<Box<dyn Source + '_>> {
    Some(Box::new(Openstack(settings.bridge.openstack.as_ref()?)))
}

/// What the source's tasks share, for one term of its lease.
pub struct Shared<'a> {
    pub writer: &'a Writer,
    pub log: &'a Log,
    pub health: &'a HealthBoard,
    pub settings: &'a OpenstackSettings,
    pub cloud: Cloud,
}

impl Shared<'_> {
    /// Never returns.
    async fn follow(&self, brokers: usize) {
        let index = retry(|| Index::load(self)).await;
        let (deliver, deliveries) = mpsc::unbounded_channel();
        let (compare, lists) = mpsc::unbounded_channel();
        let mut tasks = Vec::new();
        for position in 0..brokers {
            tasks.push(queue_reader::follow(self, position, deliver.clone()).boxed_local());
        }
        if let Some(pause) = self.settings.polling() {
            let poll = |resource: &_| polling::poll(self, *resource, pause.0, compare.clone()).boxed_local();
            tasks.extend(self.settings.resources.iter().map(poll));
        } else if unreported_deletions::can_be_found(self) {
            let look_for = |kind: &_| unreported_deletions::look_for(self, *kind, compare.clone()).boxed_local();
            tasks.extend(self.settings.resources.iter().map(look_for));
        }
        tasks.push(event_loop::run(index, deliveries, lists).boxed_local());
        join_all(tasks).await;
    }

    pub fn health_name(&self, part: &str) -> String {
        format!("{} {part}", self.settings.name())
    }

    pub fn checkpoint_key(&self, part: &str) -> String {
        cloud_checkpoint_key(self.settings.name(), part)
    }
}

struct Openstack<'a>(&'a OpenstackSettings);

#[async_trait(?Send)]
impl Source for Openstack<'_> {
    fn name(&self) -> &'static str {
        "the OpenStack source"
    }

    fn scope(&self) -> Option<String> {
        Some(cloud_scope(self.0.name()))
    }

    async fn check(&self) -> anyhow::Result<()> {
        self.0.brokers()?;
        if self.0.polling().is_some() {
            self.cloud().check()?;
        }
        Ok(())
    }

    async fn run(&self, context: Context<'_>) -> anyhow::Result<()> {
        self.check().await?;
        let brokers = self.0.brokers()?.len();
        let work = async |Term { writer, health, follows_loss }: &Term, ()| {
            let shared = Shared { writer, log: writer.log(), health, settings: self.0, cloud: self.cloud() };
            let stop = &context.program.stop;
            if stop.run_until_cancelled(retry(|| lost_events::report(&shared, *follows_loss))).await.is_some() {
                // Stopping at any moment is safe: what was not acknowledged is delivered again.
                stop.run_until_cancelled(shared.follow(brokers)).await;
                lost_events::save(&shared, &mut None, false).await.ok();
            }
            Ok(())
        };
        context.lead(&cloud_scope(self.0.name()), async || Ok(Some(())), work).await
    }
}

impl Openstack<'_> {
    fn cloud(&self) -> Cloud {
        Cloud::new(self.0.cloud.as_deref(), self.0.region.as_deref())
    }
}
