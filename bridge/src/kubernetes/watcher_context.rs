//! What one resource watcher covers, what all watchers share, and the `sys` events that they publish.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use wakeline_bus::{
    current::KeyFilters,
    log::Log,
    source_state::{BRIDGE, Health, watch_name},
    writer::{StoredAt, Writer},
};
use wakeline_kubernetes::Cluster;
use wakeline_schemas::{Change, Family, Notice, ObjectRef, Span, Synced, Topic};
use wakeline_service::{
    metrics::{Counter, CounterSeries},
    retry,
};
use wakeline_settings::{ConditionError, Settings};

use super::{
    cache::BodyCache,
    index::{self, Index},
    watch_set::Watch,
};
use crate::health::HealthBoard;

static EVENTS: Counter<2> = Counter::new("bridge_events", "Changes stored", ["resource", "action"]);
static NOTICES: Counter<2> = Counter::new("bridge_notices", "`sys` events stored", ["resource", "what"]);

/// Lives as long as one term of the lease on one stream.
pub struct Shared {
    pub settings: Arc<Settings>,
    pub log: Log,
    pub cluster: Cluster,
    pub cluster_uid: Option<String>,
    pub writer: Writer,
    pub cache: BodyCache,
    pub health: HealthBoard,
    /// The runner is then about to say what that Function needs.
    pub function_changed: tokio::sync::Notify,
}

impl Shared {
    /// Returns once a `sys` event about `resource` is stored.
    pub async fn publish_notice(&self, resource: &str, what: Notice, data: impl Serialize) -> StoredAt {
        let topic = Topic::system(&self.settings.cluster, BRIDGE, resource);
        let notice = self.log.notice(&topic, what, self.cluster_uid.as_deref(), data);
        NOTICES.add([resource, what.into()], 1);
        StoredAt::now(retry(|| self.writer.publish(notice.clone())).await)
    }
}

/// One resource, in all namespaces or in one.
pub struct Scope {
    pub shared: Arc<Shared>,
    pub watch: Watch,
    pub namespace: Option<String>,
    /// The resource's full name.
    pub resource: String,
    /// The objects on which a `when` failed, and how.
    failures: Mutex<BTreeMap<String, ConditionError>>,
    own_events: Mutex<OwnEvents>,
    /// Its series of [`EVENTS`], since finding one by its labels costs a hundredth of an event.
    counters: Mutex<Vec<(Change, CounterSeries)>>,
}

/// The changes that a watcher has stored since its start or its last list.
#[derive(Clone, Copy, Default)]
pub struct OwnEvents {
    pub count: u64,
    pub newest: u64,
}

impl Scope {
    pub fn new(shared: &Arc<Shared>, watch: &Watch, namespace: Option<String>) -> Arc<Self> {
        let resource = watch.resource.full_name();
        // Prometheus sees no increase in a counter that first appears at one.
        NOTICES.add([&resource, Notice::Gap.into()], 0);
        Arc::new(Self {
            shared: shared.clone(),
            watch: watch.clone(),
            namespace,
            resource,
            failures: Mutex::default(),
            own_events: Mutex::default(),
            counters: Mutex::default(),
        })
    }

    pub fn own_events(&self) -> OwnEvents {
        *self.own_events.lock()
    }

    pub fn note_own_event(&self, change: Change, sequence: u64) {
        let mut counters = self.counters.lock();
        match counters.iter().find(|(counted, _)| *counted == change) {
            Some((_, counter)) => counter.inc(),
            None => counters.push_mut((change, EVENTS.series([&self.resource, change.into()]))).1.inc(),
        };
        let mut own = self.own_events.lock();
        *own = OwnEvents { count: own.count + 1, newest: own.newest.max(sequence) };
    }

    pub fn forget_own_events(&self) {
        *self.own_events.lock() = OwnEvents::default();
    }

    /// Its name in logs and in `wakeline status`.
    pub fn name(&self) -> String {
        watch_name(&self.resource, self.namespace.as_deref())
    }

    /// The name under which the failures of its `when` are reported.
    fn condition_name(&self) -> String {
        format!("{} (when)", self.name())
    }

    /// Reports a failing `when` for as long as it fails on any object.
    pub fn report_condition(&self, object: &ObjectRef, failure: Option<ConditionError>) {
        let mut failures = self.failures.lock();
        match failure {
            Some(error) => drop(failures.insert(object.to_string(), error)),
            None if failures.is_empty() => return,
            None => drop(failures.remove(&object.to_string())),
        }
        match failures.first_key_value() {
            Some((object, error)) => {
                self.shared.health.set(&self.condition_name(), Health::Failing(format!("for {object}, {error}")));
            }
            None => self.shared.health.remove(&self.condition_name()),
        }
    }

    /// A list evaluates every object again.
    pub fn clear_conditions(&self) {
        self.failures.lock().clear();
        self.shared.health.remove(&self.condition_name());
    }

    pub fn path(&self) -> String {
        self.watch.resource.path(self.namespace.as_deref())
    }

    /// The topic of one of its objects.
    pub fn topic(&self, key: &str) -> Topic {
        Topic { family: Family::K8s, origin: self.shared.settings.cluster.to_string(), key: key.to_owned() }
    }

    /// Matches the keys of its objects.
    fn keys(&self) -> String {
        self.watch.resource.group_kind().keys_in(self.namespace.as_deref())
    }

    /// Matches all its events.
    pub fn subjects(&self) -> String {
        self.topic(&self.keys()).filter()
    }

    pub async fn load_index(&self) -> wakeline_bus::log::Result<(Index, u64)> {
        index::load(&self.shared.log, &self.shared.settings.cluster, &KeyFilters::new([self.keys()])).await
    }

    pub fn system_topic(&self) -> Topic {
        Topic::system(&self.shared.settings.cluster, BRIDGE, &self.resource)
    }

    pub async fn publish_synced(&self, objects: usize) -> StoredAt {
        let synced = Synced {
            resource: Some(self.watch.resource.clone()),
            filters: self.watch.filter.describe(),
            namespace: self.namespace.clone(),
            objects: objects as u64,
            ..Synced::default()
        };
        self.shared.publish_notice(&self.resource, Notice::Synced, synced).await
    }

    /// Publishes a `gap` or `resumed` that ends now: a server may answer a list long after the request.
    pub async fn publish_span(&self, what: Notice, from: Option<Timestamp>, reason: &str) {
        let span = Span { from, to: Timestamp::now(), reason: reason.to_owned(), namespace: self.namespace.clone() };
        self.shared.publish_notice(&self.resource, what, span).await;
    }
}
