//! The sandbox for a function that is made at run time, whose decisions may wait and whose mistakes are no panic.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use wakeline_schemas::{Change, DecodeError, Envelope, Event, Object, ObjectRef, Resource, Subject};

use super::{
    Sandbox,
    in_memory_cluster::{CLUSTER, Contents, Memory, Publisher},
};
use crate::{Error, Loaded};

impl Sandbox {
    /// The cluster's name in subjects.
    pub const CLUSTER: &str = CLUSTER;

    /// An empty cluster that serves `resources`. `publisher` does to each event what the bridge would.
    pub fn of(function: Loaded, resources: Vec<Resource>, now: Timestamp, publisher: Publisher) -> Self {
        let contents = Contents { now, resources, publisher: Some(publisher), ..Contents::default() };
        Self { function, cluster: Arc::new(Memory::new(contents)) }
    }

    /// Adds objects that exist already, with their own uids and versions.
    pub fn start_with(&self, objects: impl IntoIterator<Item = Object>) {
        for object in objects {
            let mut state = self.cluster.lock();
            state.version = state.version.max(object.resource_version().parse().unwrap_or_default());
            state.objects.insert(object.reference(), object.clone());
            drop(state);
            self.record(Change::Listed, object, false);
        }
    }

    /// Like [`Self::settle`], but it gives an error where that panics.
    pub async fn try_settle(&self) -> Result<(), Error> {
        let most = 1000 + 10 * self.cluster.lock().events.len();
        self.deliver(most, |_| Some((0, false))).await
    }

    /// Moves the clock to the first time that the function waits for, but no further than `limit`.
    pub fn advance_towards(&self, limit: Timestamp) {
        let mut state = self.cluster.lock();
        state.now = state.pending.iter().map(|(due, _)| *due).fold(limit, Timestamp::min).max(state.now);
    }

    /// An object as it is now.
    pub fn find(&self, object: &ObjectRef) -> Option<Object> {
        self.cluster.lock().objects.get(object).cloned()
    }

    /// Deletes an object. False if there is none.
    pub fn delete_named(&self, object: &ObjectRef) -> bool {
        let exists = self.cluster.lock().objects.contains_key(object);
        exists.then(|| self.remove(object, false)).is_some()
    }

    /// Stores an event that is not about a Kubernetes object.
    pub fn add_event(&self, subject: Subject, data: Value) -> Result<(), DecodeError> {
        let mut envelope = Envelope::new(&subject, "0".to_owned(), self.now(), data);
        if let Ok(cloud) = serde_json::from_value::<wakeline_schemas::CloudData>(envelope.data.clone()) {
            envelope = envelope.about(&cloud.reference(), None);
        }
        let event = Event::decode(0, subject, serde_json::json!(envelope).to_string().as_bytes())?;
        self.publish(event.subject, event.envelope.data, false);
        Ok(())
    }
}
