//! The trait that answers a view's reads.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
use wakeline_kubernetes::Catalog;
use wakeline_openstack::CloudReader;
use wakeline_schemas::{Event, GroupKind, Object, PLUGIN_AGENT, Topic};

use super::{Index, LiveRead};
use crate::Result;

/// Events that are read as they are asked for, so that their number costs no memory.
pub type Events<'a> = BoxStream<'a, Result<Event>>;

/// Takes one event at a time. An error ends the reading.
pub type Visit<'a> = &'a mut (dyn FnMut(Event) -> Result<()> + Send);

/// Events that are in memory anyway.
pub(crate) fn stream_of(events: Vec<Event>) -> Events<'static> {
    Box::pin(futures::stream::iter(events.into_iter().map(Ok)))
}

/// What stands behind a [`View`](crate::View): the log and the cluster now, or events in memory for a test or a replay.
#[async_trait]
pub trait ClusterReader: Send + Sync {
    /// The cluster's name.
    fn cluster(&self) -> &str;
    /// The last event of a topic.
    async fn latest(&self, topic: &Topic) -> Result<Option<Event>>;
    /// The last event of each topic that matches `filter`.
    async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>>;
    /// The kept events of a topic, oldest first.
    async fn history<'a>(&'a self, topic: &Topic) -> Result<Events<'a>>;
    /// The topics that `index` has under `value`, as of `sequence` or later.
    async fn lookup(&self, index: &Index, value: &str, sequence: u64) -> Result<Vec<Topic>>;
    /// The resources that the cluster serves, read afresh if `with` is not among them.
    async fn catalog(&self, with: Option<&GroupKind>) -> Result<Arc<Catalog>>;
    /// The objects as they are. None only if the server says that there are none.
    async fn live(&self, read: &LiveRead) -> Result<Vec<Object>>;

    /// The time. A test and a replay have a clock of their own.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// The deletions since a time, of the topics that `topics` matches. It may give other events of theirs too, and
    /// leave out a deletion that is not its topic's last event.
    async fn deletions<'a>(&'a self, topics: &str, _since: Timestamp) -> Result<Events<'a>> {
        Ok(stream_of(self.latest_of_each(&format!("{topics}.*")).await?))
    }

    /// The last event of each object of a kind that exists. It may give deletions too.
    async fn living(&self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Event>> {
        self.latest_of_each(&format!("k8s.{}.{}.*", self.cluster(), kind.keys_in(namespace))).await
    }

    /// Like [`Self::living`], one event at a time and in any order.
    async fn visit_living(&self, kind: &GroupKind, namespace: Option<&str>, visit: Visit<'_>) -> Result<()> {
        self.living(kind, namespace).await?.into_iter().try_for_each(visit)
    }

    /// Fails where the present state of `system` has no bearing, as in a replay.
    fn reach(&self, _system: &str) -> Result<()> {
        Ok(())
    }

    /// What answers in the place of a real OpenStack cloud, as in the sandbox.
    fn simulated_cloud(&self) -> Option<Arc<dyn CloudReader>> {
        None
    }

    /// Whether a node's plugin agent is running. By default, whether it has ever said `synced`.
    async fn has_plugin_agent(&self, node: &str) -> Result<bool> {
        Ok(self.latest(&Topic::system(self.cluster(), PLUGIN_AGENT, node)).await?.is_some())
    }

    /// The object that a topic's last event stands for, or a later state that this process knows of.
    fn freshest(&self, _topic: &Topic, last: Option<&Event>) -> Option<Object> {
        last.and_then(Event::present_object).cloned()
    }
}
