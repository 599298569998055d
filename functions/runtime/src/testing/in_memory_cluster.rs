//! A cluster and its log in memory.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use wakeline_kubernetes::Catalog;
use wakeline_openstack::CloudReader;
use wakeline_schemas::{
    Change, ChangeData, Event, GroupKind, Object, ObjectRef, Refusal, Resource, Step, Subject, Topic,
};

use super::cloud::MemoryCloud;
use crate::{ClusterReader, Error, Events, Index, LiveRead, Result, WriteError, view::stream_of};

pub const CLUSTER: &str = "test";

/// Does to an event's data what the bridge would. It also gets the object as it was before.
pub type Publisher = fn(&mut ChangeData, Option<&Object>);

pub type Memory = Mutex<Contents>;

#[derive(Default)]
pub struct Contents {
    pub now: Timestamp,
    pub events: Vec<Event>,
    /// What live reads see. It runs ahead of the log after [`super::Sandbox::put_unlogged`].
    pub objects: BTreeMap<ObjectRef, Object>,
    pub resources: Vec<Resource>,
    pub version: u64,
    /// Events that are not done, each with the time from which it is due.
    pub pending: Vec<(Timestamp, Event)>,
    pub writes: Vec<Step>,
    pub refusals: Vec<Refusal>,
    pub cloud: MemoryCloud,
    /// What external steps end with.
    pub effect_error: Option<WriteError>,
    /// What live reads of a kind fail with.
    pub failing: BTreeMap<GroupKind, Error>,
    /// Kinds whose events have only metadata.
    pub metadata_only: Vec<GroupKind>,
    pub publisher: Option<Publisher>,
    /// Each object as it was at its last event, before the publisher changed it.
    pub published: BTreeMap<ObjectRef, Object>,
}

impl Contents {
    /// Does what an API server would.
    pub fn store(&mut self, mut object: Value) -> (Change, Object) {
        self.version += 1;
        let shape = Object::from(object.clone());
        let old = self.objects.get(&shape.reference());
        let stamps = old.map_or_else(
            || json!({"uid": format!("uid-{}", self.version), "creationTimestamp": shape.created().filter(|_| self.publisher.is_some()).unwrap_or(self.now)}),
            |old| json!({"uid": old.uid(), "creationTimestamp": old["metadata"]["creationTimestamp"]}),
        );
        json_patch::merge(&mut object["metadata"], &stamps);
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let without_status = |object: &Value| {
            let mut rest = object.clone();
            json_patch::merge(&mut rest, &json!({"status": null, "metadata": {"resourceVersion": null}}));
            rest
        };
        let change = match old {
            None => Change::Created,
            Some(old) if without_status(old) == without_status(&object) => Change::StatusUpdated,
            Some(_) => Change::Updated,
        };
        self.serve_kind_of(&shape);
        let object = Object::from(object);
        self.objects.insert(shape.reference(), object.clone());
        (change, object)
    }

    pub fn serve_kind_of(&mut self, object: &Object) {
        if self.catalog().kind(&object.group_kind()).is_none() {
            self.resources.push(resource_of(object));
        }
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.resources.clone())
    }

    pub fn latest_of_each(&self, filter: &str) -> Vec<Event> {
        let matching = self.events.iter().filter(|event| Subject::covers(filter, &event.subject.to_string()));
        matching.map(|event| (event.topic(), event)).collect::<BTreeMap<_, _>>().into_values().cloned().collect()
    }
}

fn resource_of(object: &Object) -> Resource {
    let kind = object.group_kind();
    let singular = object.kind().to_lowercase();
    let plural = format!("{singular}{}", if singular.ends_with('s') { "es" } else { "s" });
    let version = object.api_version().rsplit('/').next().unwrap_or_default().to_owned();
    let short_names = Vec::new();
    let categories = Vec::new();
    let namespaced = object.namespace().is_some();
    Resource { group: kind.group, version, kind: kind.kind, plural, singular, short_names, categories, namespaced }
}

#[async_trait]
impl ClusterReader for Memory {
    fn cluster(&self) -> &str {
        CLUSTER
    }

    fn now(&self) -> Timestamp {
        self.lock().now
    }

    async fn latest(&self, topic: &Topic) -> Result<Option<Event>> {
        Ok(self.lock().events.iter().rfind(|event| event.topic() == topic).cloned())
    }

    async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>> {
        Ok(self.lock().latest_of_each(filter))
    }

    async fn history<'a>(&'a self, topic: &Topic) -> Result<Events<'a>> {
        Ok(stream_of(self.lock().events.iter().filter(|event| event.topic() == topic).cloned().collect()))
    }

    /// Like the real log, it also gives those that a later event has superseded.
    async fn deletions<'a>(&'a self, topics: &str, _since: Timestamp) -> Result<Events<'a>> {
        let is_of_them = |event: &&Event| Subject::covers(topics, &event.topic().to_string());
        Ok(stream_of(self.lock().events.iter().filter(is_of_them).cloned().collect()))
    }

    async fn lookup(&self, index: &Index, value: &str, _sequence: u64) -> Result<Vec<Topic>> {
        let state = self.lock();
        let holds = |object: &Object| (index.values)(object).iter().any(|held| held == value);
        let filters = index.filters(CLUSTER, &state.catalog());
        let events = filters.iter().flat_map(|filter| state.latest_of_each(filter));
        Ok(events.filter(|event| event.present_object().is_some_and(holds)).map(|event| event.subject.topic).collect())
    }

    async fn catalog(&self, _: Option<&GroupKind>) -> Result<Arc<Catalog>> {
        Ok(self.lock().catalog().into())
    }

    fn simulated_cloud(&self) -> Option<Arc<dyn CloudReader>> {
        let state = self.lock();
        Some(Arc::new(MemoryCloud { now: state.now, ..state.cloud.clone() }))
    }

    async fn live(&self, read: &LiveRead) -> Result<Vec<Object>> {
        let state = self.lock();
        if let Some(error) = state.failing.get(&read.kind) {
            return Err(error.clone());
        }
        Ok(state.objects.values().filter(|object| read.covers(object)).cloned().collect())
    }
}
