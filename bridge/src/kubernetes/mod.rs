//! The Kubernetes source.
//!
//! On the leader, the [`supervisor`] runs one [`resource_watcher`] for each resource. A watcher lists and watches, and
//! hands each observation to its [`write_queue`], which stores many objects' events at once and each object's in order.
//!
//! [`changes`] compares an observation with the object's last event, as the [`index`] remembers it. If the fenced
//! writer finds that the index was stale, it reads the log, and [`classify_change`] runs again.

mod burst_delay;
mod cache;
mod changes;
mod checkpoint;
mod classify_change;
mod clean_object;
pub(crate) mod data_digest;
mod filter;
mod index;
mod late_events;
mod listing;
mod managed_fields;
mod object_copies;
mod redacted_patch;
mod republish_expiring;
mod resource_watcher;
mod served_object;
mod supervisor;
mod text_diff;
mod unwatched;
mod watch_set;
mod watch_stream;
mod watcher_context;
mod write_queue;

use async_trait::async_trait;
use wakeline_kubernetes::{Cluster, IdentityError};
use wakeline_service::report_outage;
use wakeline_settings::Settings;

pub use self::watch_set::resolve_watches;
use crate::source::{Context, Source, Term};

pub fn source(settings: &Settings) -> Option<Box<dyn Source + '_>> {
    settings.needs_cluster().then(|| Box::new(Kubernetes(settings)) as _)
}

struct Kubernetes<'a>(&'a Settings);

#[async_trait(?Send)]
impl Source for Kubernetes<'_> {
    fn name(&self) -> &'static str {
        "the bridge"
    }

    fn scope(&self) -> Option<String> {
        Some(self.0.cluster.to_string())
    }

    async fn check(&self) -> anyhow::Result<()> {
        Cluster::connect(&self.0.kubernetes, crate::PROGRAM).await?;
        Ok(())
    }

    async fn run(&self, context: Context<'_>) -> anyhow::Result<()> {
        let name = &self.0.cluster;
        let cluster = Cluster::connect(&self.0.kubernetes, crate::PROGRAM).await?;
        let identify = async || match cluster.verified_uid(context.log, name).await {
            Err(error @ IdentityError::OtherCluster { .. }) => Err(error.into()),
            uid => Ok(uid.inspect_err(|error| report_outage(&error.to_string())).ok()),
        };
        let work = async |term: &Term, uid: Option<String>| {
            tracing::info!(cluster = %name, server = cluster.url(), "the bridge is active");
            if uid.is_none() {
                tracing::warn!("events will lack `clusteruid`: grant `get` on the namespace kube-system to add it");
            }
            supervisor::run(&context, term, &cluster, uid).await
        };
        context.lead(name, identify, work).await
    }
}
