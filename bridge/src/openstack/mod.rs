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
use wakeline_bus::sources::cloud_scope;
use wakeline_openstack::Cloud;
use wakeline_service::retry;
use wakeline_settings::{OpenstackSettings, Settings};

use self::{index::Index, system_events::Shared};
use crate::source::{Context, Source, Term};

pub fn source(settings: &Settings) -> Option<Box<dyn Source + '_>> {
    Some(Box::new(Openstack(settings.bridge.openstack.as_ref()?)))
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
        let work = async |term: &Term, ()| {
            // Stopping at any moment is safe: what was not acknowledged is delivered again.
            context.program.stop.run_until_cancelled(self.follow(term, brokers)).await;
            Ok(())
        };
        context.lead(&cloud_scope(self.0.name()), async || Ok(Some(())), work).await
    }
}

impl Openstack<'_> {
    fn cloud(&self) -> Cloud {
        Cloud::new(self.0.cloud.as_deref(), self.0.region.as_deref())
    }

    /// Never returns.
    async fn follow(&self, Term { writer, health, follows_loss }: &Term, brokers: usize) {
        let settings = self.0;
        let shared = &Shared { writer, log: writer.log(), health, settings, cloud: self.cloud() };
        retry(|| lost_events::report(shared, *follows_loss)).await;
        let index = retry(|| Index::load(shared.log, settings)).await;
        let (deliver, deliveries) = mpsc::unbounded_channel();
        let (compare, lists) = mpsc::unbounded_channel();
        let mut tasks = Vec::new();
        for position in 0..brokers {
            tasks.push(queue_reader::follow(shared, position, deliver.clone()).boxed_local());
        }
        if let Some(pause) = settings.polling() {
            let poll = |resource: &_| polling::poll(shared, *resource, pause.0, compare.clone()).boxed_local();
            tasks.extend(settings.resources.iter().map(poll));
        } else if unreported_deletions::can_be_found(shared) {
            let look_for = |kind: &_| unreported_deletions::look_for(shared, *kind, compare.clone()).boxed_local();
            tasks.extend(settings.resources.iter().map(look_for));
        }
        tasks.push(event_loop::run(shared, index, deliveries, lists).boxed_local());
        join_all(tasks).await;
    }
}
