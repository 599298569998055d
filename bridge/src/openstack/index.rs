//! The resources that are live according to the log, with a digest of each, so that a poll need not read the log.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;
use strum::VariantArray;
use wakeline_bus::{
    log::{Result, Start},
    writer::StoredAt,
};
use wakeline_redaction::Digest;
use wakeline_schemas::{CloudChange, CloudData, Event, Subject, Topic, token};

use super::{
    Shared,
    classify_change::{self, ResourceState},
    observation::Observation,
};

pub struct Index<'a> {
    pub shared: &'a Shared<'a>,
    live: HashMap<Topic, Entry>,
    /// The digests of the redacted values last seen of live resources, by pointer.
    secrets: HashMap<Topic, HashMap<String, Digest>>,
    /// The sequence up to which `live` was read from the log.
    indexed: u64,
}

struct Entry {
    stored: StoredAt,
    /// Absent until the state has been read.
    digest: Option<String>,
}

pub fn digest(data: &CloudData) -> String {
    let mut object = Value::clone(&data.object);
    object["created_at"] = Value::Null;
    token::digest(object.to_string())
}

impl<'a> Index<'a> {
    pub async fn load(shared: &'a Shared<'a>) -> Result<Self> {
        let mut index = Self { shared, live: HashMap::new(), secrets: HashMap::new(), indexed: 0 };
        index.catch_up().await?;
        Ok(index)
    }

    /// Reads what others have stored: an event from the previous leader can arrive long after a takeover.
    pub async fn catch_up(&mut self) -> Result<()> {
        let start = if self.indexed == 0 { Start::LastOfEach } else { Start::Sequence(self.indexed + 1) };
        let Shared { log, settings, .. } = self.shared;
        let mut cursor = log.cursor([format!("openstack.{}.>", settings.name())], start).headers_only();
        while let Some(message) = cursor.next_stored().await? {
            let Ok(Subject { topic, last }) = message.checked_subject() else { continue };
            if self.live.get(&topic).is_some_and(|known| known.stored.sequence >= message.sequence) {
                continue;
            }
            let stored = StoredAt { sequence: message.sequence, time: message.time };
            match last.parse() {
                Ok(CloudChange::Noted) | Err(_) => None,
                Ok(CloudChange::Deleted) => self.live.remove(&topic),
                Ok(_) => self.live.insert(topic, Entry { stored, digest: None }),
            };
        }
        self.indexed = self.indexed.max(cursor.position().unwrap_or_default());
        Ok(())
    }

    pub fn live(&self) -> impl Iterator<Item = (&Topic, StoredAt)> {
        self.live.iter().map(|(topic, entry)| (topic, entry.stored))
    }

    pub fn contains(&self, topic: &Topic) -> bool {
        self.live.contains_key(topic)
    }

    /// Takes in a resource's last state. `stored` is `None` for one that was only read: that keeps its age, or if the
    /// index lacked it, counts as expiring.
    pub fn put(&mut self, topic: &Topic, (change, data): &ResourceState, sequence: u64, stored: Option<Timestamp>) {
        match change {
            CloudChange::Noted => {}
            CloudChange::Deleted => self.remove(topic),
            _ => {
                let known = self.live.get(topic).filter(|_| stored.is_none()).map(|entry| entry.stored);
                let stored = known.unwrap_or(StoredAt { sequence, time: stored.unwrap_or(Timestamp::UNIX_EPOCH) });
                self.live.insert(topic.clone(), Entry { stored, digest: Some(digest(data)) });
            }
        }
    }

    pub fn remove(&mut self, topic: &Topic) {
        self.live.remove(topic);
    }

    /// Whether the log has exactly what a poll found.
    pub async fn is_up_to_date(&mut self, observation: &Observation) -> Result<bool> {
        let topic = observation.topic(self.shared.settings.name());
        if self.live.get(&topic).is_some_and(|entry| entry.digest.is_none()) {
            let known = self.state(&topic).await?.map(|(_, data)| digest(&data));
            self.live.entry(topic.clone()).and_modify(|entry| entry.digest = known);
        }
        let found = digest(&classify_change::describe(None, observation, &self.shared.settings.redact_metadata));
        let is_up_to_date = self.live.get(&topic).is_some_and(|entry| entry.digest == Some(found))
            && self.changed_secrets(&topic, observation).is_empty();
        if is_up_to_date {
            self.put_secrets(&topic, observation);
        }
        Ok(is_up_to_date)
    }

    /// The pointers of the redacted values that differ from those last seen.
    pub fn changed_secrets(&self, topic: &Topic, observation: &Observation) -> Vec<String> {
        let Some(known) = self.secrets.get(topic) else { return Vec::new() };
        let found = classify_change::secrets(observation, &self.shared.settings.redact_metadata).into_iter();
        let changed = found.filter(|found| known.get(&found.pointer).is_some_and(|known| *known != found.digest));
        changed.map(|found| found.pointer).collect()
    }

    pub fn put_secrets(&mut self, topic: &Topic, observation: &Observation) {
        if !self.contains(topic) {
            self.secrets.remove(topic);
            return;
        }
        for found in classify_change::secrets(observation, &self.shared.settings.redact_metadata) {
            self.secrets.entry(topic.clone()).or_default().insert(found.pointer, found.digest);
        }
    }

    /// Reads a resource's state from the log.
    pub async fn state(&self, topic: &Topic) -> Result<Option<ResourceState>> {
        self.state_as_of(self.shared.log.latest(&topic.filter()).await?.event().as_ref()).await
    }

    /// The state in a topic's `last` event. A `noted` holds none, so then it is that of the last other event.
    pub async fn state_as_of(&self, last: Option<&Event>) -> Result<Option<ResourceState>> {
        let state = |event: &Event| event.cloud().map(|(change, data)| (change, data.clone()));
        let Some(last) = last else { return Ok(None) };
        if !matches!(last.cloud(), Some((CloudChange::Noted, _))) {
            return Ok(state(last));
        }
        let mut events = Vec::new();
        for change in CloudChange::VARIANTS.iter().filter(|change| **change != CloudChange::Noted) {
            events.extend(self.shared.log.latest(&last.topic().subject(change).to_string()).await?.event());
        }
        Ok(events.iter().max_by_key(|event| event.sequence).and_then(state))
    }
}
