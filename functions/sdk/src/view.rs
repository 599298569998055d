//! What a function may read.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use wakeline_bus::{
    cluster::Catalog,
    settings::{ResourceName, Selector},
};
use wakeline_schemas::{Event, GroupKind, Object, ObjectRef, Resource, Topic, token};

use crate::{Result, Source};

/// Finds objects by something inside them. It is built on first use and then follows the log; it holds only names.
#[derive(Clone, Debug)]
pub struct Index {
    /// Tells it from the function's other indexes.
    pub name: &'static str,
    /// The objects in it. The function's triggers must name them too.
    pub sources: Vec<Source>,
    /// The values under which an object is found.
    pub values: fn(&Object) -> Vec<String>,
}

/// A request to an API server.
#[derive(Clone, Debug)]
pub struct LiveRead {
    /// The kind to read.
    pub kind: GroupKind,
    /// By default all namespaces.
    pub namespace: Option<String>,
    /// By default all names.
    pub name: Option<String>,
    /// The labels to match.
    pub selector: Selector,
    /// The Secret with the kubeconfig of a workload cluster, to read there.
    pub kubeconfig: Option<ObjectRef>,
}

impl LiveRead {
    /// Every object of a kind, in one namespace or in all.
    pub fn all(kind: GroupKind, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { kind, namespace, name: None, selector: Selector::default(), kubeconfig: None }
    }

    /// One object.
    pub fn one(object: &ObjectRef) -> Self {
        Self { name: Some(object.name.clone()), ..Self::all(object.group_kind(), object.namespace.as_deref()) }
    }

    /// Only objects whose labels match.
    pub fn matching(mut self, selector: Selector) -> Self {
        self.selector = selector;
        self
    }

    /// In the workload cluster whose kubeconfig is in this Secret.
    pub fn through(mut self, kubeconfig: &ObjectRef) -> Self {
        self.kubeconfig = Some(kubeconfig.clone());
        self
    }
}

/// What stands behind a [`View`]: the log and the cluster now, or events in memory for a test or a replay.
#[async_trait]
pub trait World: Send + Sync {
    /// The cluster's name.
    fn cluster(&self) -> &str;
    /// The time.
    fn now(&self) -> Timestamp;
    /// The last event of a topic.
    async fn latest(&self, topic: &Topic) -> Result<Option<Event>>;
    /// The last event of each topic that matches `filter`.
    async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>>;
    /// The kept events of a topic, oldest first.
    async fn history(&self, topic: &Topic) -> Result<Vec<Event>>;
    /// The topics that `index` has under `value`, as of `sequence` or later.
    async fn lookup(&self, index: &Index, value: &str, sequence: u64) -> Result<Vec<Topic>>;
    /// The resources that the cluster serves.
    async fn catalog(&self) -> Result<Arc<Catalog>>;
    /// The objects as they are. None only if the server says that there are none.
    async fn live(&self, read: &LiveRead) -> Result<Vec<Object>>;

    /// The object that a topic's last event stands for, or a later state that this process knows of.
    fn freshest(&self, _topic: &Topic, last: Option<&Event>) -> Option<Object> {
        last.and_then(Event::present_object).cloned()
    }
}

/// A read-only view of the cluster. It reads the log, never behind the event in hand, and so costs the API server
/// nothing. Values that the bridge redacts are blank in it.
pub struct View {
    world: Arc<dyn World>,
    sequence: u64,
    /// Most events need no write, and the object in the event is enough to tell. The runtime checks it before it acts.
    trusted: Option<Event>,
}

impl View {
    /// A view that holds the log up to `sequence` at least.
    pub fn new(world: Arc<dyn World>, sequence: u64) -> Self {
        Self { world, sequence, trusted: None }
    }

    pub(crate) fn trusting(world: Arc<dyn World>, event: &Event) -> Self {
        Self { trusted: Some(event.clone()), ..Self::new(world, event.sequence) }
    }

    /// The time: in a replay, that of the event.
    pub fn now(&self) -> Timestamp {
        self.world.now()
    }

    /// The event's object as it is now, unless it is gone.
    pub async fn current(&self, event: &Event) -> Result<Option<Object>> {
        self.state(event.topic()).await
    }

    /// An object, if the log has it.
    pub async fn get(&self, object: &ObjectRef) -> Result<Option<Object>> {
        self.state(&self.topic(object)).await
    }

    /// The objects of a kind, in one namespace or in all. It reads them all; prefer [`Self::find`] on a hot path.
    pub async fn list(&self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Object>> {
        let namespace = namespace.map_or_else(|| "*".to_owned(), token::escape);
        let filter = format!("k8s.{}.{}.{namespace}.*.*", self.world.cluster(), kind.key());
        let events = self.world.latest_of_each(&filter).await?;
        Ok(events.iter().filter_map(|event| self.world.freshest(event.topic(), Some(event))).collect())
    }

    /// The objects that `index` has under `value`.
    pub async fn find(&self, index: &Index, value: &str) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        for topic in self.world.lookup(index, value, self.sequence).await? {
            let object = self.state(&topic).await?;
            found.extend(object.filter(|object| (index.values)(object).iter().any(|held| held == value)));
        }
        Ok(found)
    }

    /// The last event about a name, be it a deletion.
    pub async fn last_event(&self, object: &ObjectRef) -> Result<Option<Event>> {
        self.world.latest(&self.topic(object)).await
    }

    /// The kept events about a name, oldest first.
    pub async fn history(&self, object: &ObjectRef) -> Result<Vec<Event>> {
        self.world.history(&self.topic(object)).await
    }

    /// The resources that a name from the settings or an annotation stands for; none if the cluster has no such.
    pub async fn resolve(&self, name: &ResourceName) -> Result<Vec<Resource>> {
        Ok(self.world.catalog().await?.resolve(name).unwrap_or_default().into_iter().cloned().collect())
    }

    /// Asks the API server. Do so before every deletion: the log can lag. An error is never taken for absence.
    pub async fn live(&self, read: LiveRead) -> Result<Vec<Object>> {
        self.world.live(&read).await
    }

    /// [`Self::live`] for one object.
    pub async fn live_get(&self, object: &ObjectRef) -> Result<Option<Object>> {
        Ok(self.live(LiveRead::one(object)).await?.pop())
    }

    fn topic(&self, object: &ObjectRef) -> Topic {
        Topic::object(self.world.cluster(), object)
    }

    async fn state(&self, topic: &Topic) -> Result<Option<Object>> {
        Ok(match self.trusted.as_ref().filter(|event| event.topic() == topic) {
            Some(event) => self.world.freshest(topic, Some(event)),
            None => self.world.freshest(topic, self.world.latest(topic).await?.as_ref()),
        })
    }
}
