//! What sources keep in the buckets, and under which keys: health, leases, checkpoints and heartbeats.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wakeline_schemas::{Notice, OPENSTACK, PLUGIN_AGENT, Span, Topic, token};

use crate::log::{Log, Result};

/// The bridge's component token in `sys` subjects.
pub const BRIDGE: &str = "bridge";
/// That of `wakeline audit import`.
pub const AUDIT_IMPORT: &str = "audit-import";

/// By the name of the resource.
pub type Sources = BTreeMap<String, Health>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "detail", rename_all = "lowercase")]
pub enum Health {
    Syncing,
    Watching,
    Forbidden(String),
    Missing(String),
    Failing(String),
    /// No fault, but the operator should know.
    Note(String),
}

/// The key of a cluster's [`Sources`].
pub fn sources_key(cluster: &str) -> String {
    format!("sources.{cluster}")
}

/// The key of the lease that picks a cluster's active bridge.
pub fn lease_key(cluster: &str) -> String {
    format!("{BRIDGE}.{cluster}")
}

/// The key of the bridge's checkpoint for a resource, in one namespace or in all.
pub fn checkpoint_key(cluster: &str, resource: &str, namespace: Option<&str>) -> String {
    format!("checkpoint.{cluster}.{}.{}", token::escape(resource), token::escape(namespace.unwrap_or_default()))
}

/// The same for a part of a cloud, such as its servers.
pub fn cloud_checkpoint_key(cloud: &str, part: &str) -> String {
    format!("checkpoint.{}.{part}", cloud_scope(cloud))
}

/// The key of the address at which a cluster's bridge reaches its API server. It is null for a bridge inside the cluster.
pub fn server_key(cluster: &str) -> String {
    format!("sources.{cluster}.server")
}

/// The key of the [`Stopped`] that a cluster's bridge stored at its last graceful shutdown.
pub fn stopped_key(cluster: &str) -> String {
    format!("sources.{cluster}.stopped")
}

/// A checkpoint moves only with a change or a bookmark. This says that the watches worked for longer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stopped {
    pub time: Timestamp,
    /// By their names in [`Sources`].
    pub watching: Vec<String>,
}

/// The name in [`Sources`] of a resource's watch, in one namespace or in all.
pub fn watch_name(resource: &str, namespace: Option<&str>) -> String {
    namespace.map_or_else(|| resource.to_owned(), |namespace| format!("{resource} in {namespace}"))
}

/// Takes the place of a cluster's name in [`sources_key`] and [`lease_key`], for a cloud.
pub fn cloud_scope(cloud: &str) -> String {
    format!("{OPENSTACK}.{cloud}")
}

/// The period of a plugin agent's heartbeat. It counts as gone after three times this.
pub const HEARTBEAT: Duration = Duration::from_secs(30);

impl Log {
    /// The uid of the cluster that the bridge last published events of under `name`.
    pub async fn cluster_uid(&self, name: &str) -> Result<Option<String>> {
        let latest = self.latest(&format!("sys.{name}.{BRIDGE}.*.*")).await?;
        Ok(latest.event().and_then(|event| event.envelope.clusteruid))
    }

    /// Records that `name` stands for another cluster from here on.
    pub async fn adopt_cluster(&self, name: &str, uid: &str) -> Result<()> {
        let reason = "The cluster was rebuilt, and adopted under its old name.".to_owned();
        let span = Span { from: None, to: Timestamp::now(), reason, namespace: None };
        self.publish(self.notice(&Topic::system(name, BRIDGE, ""), Notice::Gap, Some(uid), span)).await.map(drop)
    }

    /// Records that a node's plugin agent is running, or with `false`, that it is stopping. The key expires, since
    /// nobody is left to delete it when a node goes.
    pub async fn heartbeat(&self, cluster: &str, node: &str, running: bool) -> Result<()> {
        let lifetime = if running { 3 * HEARTBEAT } else { Duration::from_secs(1) };
        let beat = running.then(Timestamp::now);
        self.state_bucket().put_expiring(&heartbeat_key(cluster, node), &beat, lifetime).await.map(drop)
    }

    pub async fn has_plugin_agent(&self, cluster: &str, node: &str) -> Result<bool> {
        let beat = self.state_bucket().get::<Timestamp>(&heartbeat_key(cluster, node)).await?.value;
        Ok(beat.is_some_and(|time| time + 3 * HEARTBEAT > Timestamp::now()))
    }
}

fn heartbeat_key(cluster: &str, node: &str) -> String {
    format!("{PLUGIN_AGENT}.{cluster}.{}", token::escape(node))
}
