//! What a function may read.

mod cluster_reader;
mod index;
mod live_read;

use std::{borrow::Cow, future::ready, sync::Arc};

pub(crate) use cluster_reader::stream_of;
pub use cluster_reader::{ClusterReader, Events, Visit};
use futures::TryStreamExt;
pub use index::Index;
use jiff::Timestamp;
pub use live_read::{Detail, LiveRead};
use parking_lot::Mutex;
use wakeline_kubernetes::Catalog;
use wakeline_openstack::{Cloud, CloudReader};
use wakeline_schemas::{Change, Data, Event, GroupKind, Object, ObjectRef, PluginData, Topic, token};
use wakeline_settings::ResourceName;

use crate::{Result, Source};

/// A read-only view of the cluster. It reads the log, never behind the event in hand, and so costs the API server
/// nothing. Values that the bridge redacts are blank in it.
pub struct View {
    reader: Arc<dyn ClusterReader>,
    sequence: u64,
    in_hand: Option<Event>,
    /// Most events need no write, and the object in the event is enough to tell. The runtime checks it before it acts.
    trusts_event: bool,
    /// If set, it gets each object that may hold a secret which the log hides, so that outcomes can hide that too.
    pub(crate) unredacted: Option<Mutex<Vec<Object>>>,
}

pub(crate) fn is_secret(object: &Object) -> bool {
    object.kind() == "Secret" && object.api_version() == "v1"
}

impl View {
    /// A view that holds the log up to `sequence` at least.
    pub fn new(reader: Arc<dyn ClusterReader>, sequence: u64) -> Self {
        Self { reader, sequence, in_hand: None, trusts_event: false, unredacted: None }
    }

    pub(crate) fn at(reader: Arc<dyn ClusterReader>, event: &Event, sequence: u64) -> Self {
        Self { in_hand: Some(event.clone()), ..Self::new(reader, sequence) }
    }

    pub(crate) fn trusting(reader: Arc<dyn ClusterReader>, event: &Event, sequence: u64) -> Self {
        Self { trusts_event: true, ..Self::at(reader, event, sequence) }
    }

    /// The same view, holding the log up to `sequence` too.
    #[doc(hidden)]
    pub fn through(&self, sequence: u64) -> Self {
        Self::new(self.reader.clone(), self.sequence.max(sequence))
    }

    /// The time: in a replay, that of the event.
    pub fn now(&self) -> Timestamp {
        self.reader.now()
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
        let events = self.reader.living(kind, namespace).await?;
        Ok(events.iter().filter_map(|event| self.freshest(event.topic(), Some(event))).collect())
    }

    /// The last event of each object of a kind that the log shows to exist.
    pub async fn existing(&self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Event>> {
        let mut events = self.reader.living(kind, namespace).await?;
        events.retain(|event| event.present_object().is_some());
        Ok(events)
    }

    /// Like [`Self::existing`], one event at a time and in any order, so that their number costs no memory.
    pub async fn visit_existing(&self, kind: &GroupKind, namespace: Option<&str>, visit: Visit<'_>) -> Result<()> {
        let mut if_present = |event: Event| if event.present_object().is_some() { visit(event) } else { Ok(()) };
        self.reader.visit_living(kind, namespace, &mut if_present).await
    }

    /// What a node's agent last said of each plugin socket.
    pub async fn plugins(&self, node: &str) -> Result<Vec<PluginData>> {
        let filter = format!("plugin.{}.{}.*.*.*", self.reader.cluster(), token::escape(node));
        Ok(self.reader.latest_of_each(&filter).await?.iter().filter_map(Event::plugin).cloned().collect())
    }

    /// Whether that is still being kept up to date.
    pub async fn has_plugin_agent(&self, node: &str) -> Result<bool> {
        self.reader.has_plugin_agent(node).await
    }

    /// The objects that `index` has under `value`.
    pub async fn find(&self, index: &Index, value: &str) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        for topic in self.reader.lookup(index, value, self.sequence).await? {
            if let Some(object) = self.state(&topic).await?
                && (index.values)(&object).iter().any(|held| held == value)
                // A name that the cluster did not know when the index was built matches subjects widely.
                && self.is_among(&object.group_kind(), &index.sources).await?
            {
                found.push(object);
            }
        }
        Ok(found)
    }

    /// The topics that `index` may have under `value`. Unlike [`Self::find`], it neither reads nor checks their objects.
    pub async fn lookup(&self, index: &Index, value: &str) -> Result<Vec<Topic>> {
        self.reader.lookup(index, value, self.sequence).await
    }

    pub(crate) async fn is_among(&self, kind: &GroupKind, sources: &[Source]) -> Result<bool> {
        for source in sources {
            let is_it = match source {
                Source::Kind(wanted) => wanted == kind,
                Source::Group(group) => *group == kind.group,
                Source::Named(name) => self.is_named(kind, name).await?,
                Source::Watched => true,
            };
            if is_it {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The last event about a name, be it a deletion.
    pub async fn last_event(&self, object: &ObjectRef) -> Result<Option<Event>> {
        self.latest(&self.topic(object)).await
    }

    /// The last event about the object of `event`. Unlike [`Self::current`], it never holds what the log redacts.
    pub async fn current_event(&self, event: &Event) -> Result<Option<Event>> {
        Ok(self.trusted_or_latest(event.topic()).await?.map(Cow::into_owned))
    }

    /// Whether this process has written to the event's object since, so that a later event is on its way.
    pub fn is_outdated(&self, event: &Event) -> bool {
        let known = self.reader.freshest(event.topic(), Some(event));
        known.as_ref().map(Object::resource_version) != event.present_object().map(Object::resource_version)
    }

    /// The last event of an OpenStack server, in any cloud.
    pub async fn server(&self, id: &str) -> Result<Option<Event>> {
        let filter = format!("openstack.*.compute.server.*.{}.*", token::escape(id));
        Ok(self.reader.latest_of_each(&filter).await?.into_iter().max_by_key(|event| event.sequence))
    }

    /// The last event of any topic, such as that of a cloud's server.
    pub async fn latest(&self, topic: &Topic) -> Result<Option<Event>> {
        let logged = self.reader.latest(topic).await?;
        // While NATS changes its leader, one server can deliver an event that the server which answers does not have yet.
        let is_ahead = |event: &&Event| logged.as_ref().is_none_or(|logged| logged.sequence < event.sequence);
        Ok(self.in_hand(topic).filter(is_ahead).cloned().or(logged))
    }

    /// The kept events of any topic, oldest first, however many they are.
    pub async fn stream_history(&self, topic: &Topic) -> Result<Events<'_>> {
        self.reader.history(topic).await
    }

    /// The deletions of a kind since a time, in one namespace or in all. Where a name has a later event, its deletion
    /// may be left out.
    pub async fn deletions(&self, kind: &GroupKind, namespace: Option<&str>, since: Timestamp) -> Result<Events<'_>> {
        let topics = format!("k8s.{}.{}", self.cluster(), kind.keys_in(namespace));
        let counts = move |event: &Event| ready(event.change() == Some(Change::Deleted) && event.time >= since);
        Ok(Box::pin(self.reader.deletions(&topics, since).await?.try_filter(counts)))
    }

    /// The cluster's name.
    pub fn cluster(&self) -> &str {
        self.reader.cluster()
    }

    /// Call this before reading from a system that the view does not know. In a replay it fails, and says so.
    pub fn reach(&self, system: &str) -> Result<()> {
        self.reader.reach(system)
    }

    /// Reads from the OpenStack cloud that `clouds.yaml` has under `name`. It fails in a replay.
    pub fn cloud(&self, name: Option<&str>, region: Option<&str>) -> Result<Arc<dyn CloudReader>> {
        self.reach("OpenStack")?;
        // The client is made here and not in a `ClusterReader`, so that only the programs that call this contain its code.
        Ok(self.reader.simulated_cloud().unwrap_or_else(|| Cloud::shared(name, region)))
    }

    /// The kept events about a name, oldest first. It holds them all in memory, which [`Self::stream_history`] does not.
    pub async fn history(&self, object: &ObjectRef) -> Result<Vec<Event>> {
        self.stream_history(&self.topic(object)).await?.try_collect().await
    }

    /// Whether a name from the settings or an annotation stands for this kind, as it would in kubectl.
    pub async fn is_named(&self, kind: &GroupKind, name: &ResourceName) -> Result<bool> {
        let catalog = self.reader.catalog(Some(kind)).await?;
        let mut found = catalog.find(name).unwrap_or_default().into_iter();
        // The second form still holds once the kind's CRD has gone.
        Ok(found.any(|resource| resource.group_kind() == *kind)
            || kind.to_string().eq_ignore_ascii_case(&name.to_string()))
    }

    /// The resources that the cluster serves, read afresh if `with` is not among them.
    pub async fn catalog(&self, with: Option<&GroupKind>) -> Result<Arc<Catalog>> {
        self.reader.catalog(with).await
    }

    /// Asks the API server. Do so before every deletion: the log can lag. An error is never taken for absence.
    /// A kind that the cluster does not serve has no objects; where discovery is stale, that is an error.
    pub async fn live(&self, read: LiveRead) -> Result<Vec<Object>> {
        let objects = self.reader.live(&read).await?;
        if let Some(unredacted) = &self.unredacted {
            // Looking up each object of a list would cost more than the decision.
            unredacted.lock().extend(objects.iter().filter(|object| read.name.is_some() || is_secret(object)).cloned());
        }
        Ok(objects)
    }

    /// [`Self::live`] for one object.
    pub async fn live_get(&self, object: &ObjectRef) -> Result<Option<Object>> {
        Ok(self.live(LiveRead::one(object)).await?.pop())
    }

    fn freshest(&self, topic: &Topic, last: Option<&Event>) -> Option<Object> {
        let object = self.reader.freshest(topic, last)?;
        if let Some(unredacted) = &self.unredacted
            && let Some(Data::Change(logged)) = last.map(|event| &event.data)
            && (is_secret(&object) || !logged.redacted.is_empty())
            && object.is_newer_than(&logged.object)
        {
            unredacted.lock().push(object.clone());
        }
        Some(object)
    }

    /// The topic of the events about a name.
    pub fn topic(&self, object: &ObjectRef) -> Topic {
        Topic::object(self.reader.cluster(), object)
    }

    fn in_hand(&self, topic: &Topic) -> Option<&Event> {
        self.in_hand.as_ref().filter(|event| event.topic() == topic)
    }

    async fn trusted_or_latest(&self, topic: &Topic) -> Result<Option<Cow<'_, Event>>> {
        Ok(match self.in_hand(topic).filter(|_| self.trusts_event) {
            Some(trusted) => Some(Cow::Borrowed(trusted)),
            None => self.latest(topic).await?.map(Cow::Owned),
        })
    }

    async fn state(&self, topic: &Topic) -> Result<Option<Object>> {
        Ok(self.freshest(topic, self.trusted_or_latest(topic).await?.as_deref()))
    }
}
