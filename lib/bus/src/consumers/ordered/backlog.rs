//! Reads from the log the events that the objects' queues do not hold, and saves how far they have come.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use wakeline_schemas::{Data, Family, Subject, Topic, token};

use super::object_queue::Position;
use crate::{
    consumers::registration::Consumer,
    log::{Message, Result},
};

/// A save that NATS does not permit takes seconds to fail, and must not slow each event.
const AFTER_FAILED_SAVE: Duration = Duration::from_secs(60);

/// Messages with the same key are handled in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// `retried` is the topic of the event that a `retry` asks for.
    Event { topic: Topic, retried: Option<Topic> },
    /// A message that is no event waits for no other.
    Unreadable { sequence: u64 },
}

impl Key {
    pub fn of(message: &Message) -> Self {
        let Ok(Subject { topic, .. }) = message.checked_subject() else {
            return Self::Unreadable { sequence: message.sequence };
        };
        let notice = (topic.family == Family::Sys).then(|| message.decode().ok()).flatten();
        let retried = notice.and_then(|event| match &event.data {
            Data::Retry(retry) => retry.cause.topic(),
            _ => None,
        });
        Self::Event { topic, retried }
    }

    /// Its name in the saved record.
    pub fn digest(&self) -> String {
        token::digest(match self {
            Self::Event { topic, retried: Some(retried) } => format!("{topic} {retried}"),
            Self::Event { topic, retried: None } => format!("{topic} "),
            Self::Unreadable { sequence } => format!("{sequence} "),
        })
    }
}

pub struct Backlog<'a> {
    pub consumer: &'a Consumer,
    /// The consumer's, with the prefix.
    filters: Vec<String>,
    record: String,
    positions: Mutex<Positions>,
    /// Held during a save, so that one write serves all who waited for it.
    last_save: tokio::sync::Mutex<LastSave>,
}

#[derive(Default)]
struct Positions {
    by_key: HashMap<Key, Position>,
    version: u64,
}

#[derive(Default)]
struct LastSave {
    version: u64,
    failed_at: Option<Instant>,
}

impl<'a> Backlog<'a> {
    pub fn new(consumer: &'a Consumer, filters: Vec<String>) -> Self {
        let record = format!("backlog.{}", consumer.name);
        Self { consumer, filters, record, positions: Mutex::default(), last_save: tokio::sync::Mutex::default() }
    }

    /// What the last leader saved, by [`Key::digest`]. The next save replaces it.
    pub async fn load(&self) -> Result<HashMap<String, Position>> {
        let saved: HashMap<_, _> = self.consumer.log.state_bucket().peek(&self.record).await?.unwrap_or_default();
        self.positions.lock().version += u64::from(!saved.is_empty());
        Ok(saved)
    }

    pub fn set_position(&self, key: &Key, position: Option<Position>) {
        let mut positions = self.positions.lock();
        let previous = match position {
            Some(position) => positions.by_key.insert(key.clone(), position),
            None => positions.by_key.remove(key),
        };
        positions.version += u64::from(previous != position);
    }

    /// Saves the positions. A failure costs only repeats after a crash, so deliveries go on.
    pub async fn save(&self) {
        let wanted = self.positions.lock().version;
        let mut last = self.last_save.lock().await;
        if last.version >= wanted || last.failed_at.is_some_and(|time| time.elapsed() < AFTER_FAILED_SAVE) {
            return;
        }
        let (version, record) = {
            let Positions { by_key, version } = &*self.positions.lock();
            (*version, by_key.iter().map(|(key, position)| (key.digest(), *position)).collect::<HashMap<_, _>>())
        };
        match self.consumer.log.state_bucket().put(&self.record, &record, None).await {
            Ok(_) => last.version = version,
            Err(error) => {
                tracing::warn!("cannot save the key {}, so a restart may repeat events: {error}", self.record);
                last.failed_at = Some(Instant::now());
            }
        }
    }

    /// The first message of `key` between two sequences that the consumer's filters match.
    pub async fn first_between(&self, key: &Key, mut after: u64, before: u64) -> Result<Option<Message>> {
        let Key::Event { topic, .. } = key else { return Ok(None) };
        let log = &self.consumer.log;
        let filters = narrowed(self.filters.iter().filter_map(|filter| log.unprefixed(filter)), topic);
        while after + 1 < before {
            let found = try_join_all(filters.iter().map(|filter| log.next_message(filter, after + 1)));
            match found.await?.into_iter().flatten().min_by_key(|message| message.sequence) {
                Some(message) if message.sequence >= before => break,
                Some(message) if Key::of(&message) == *key => return Ok(Some(message)),
                Some(other) => after = other.sequence,
                None => break,
            }
        }
        Ok(None)
    }
}

/// Filters for those subjects of `topic` that `filters` match.
fn narrowed<'a>(filters: impl Iterator<Item = &'a str>, topic: &Topic) -> BTreeSet<String> {
    let narrow = |filter: &str| {
        let last = filter.rsplit('.').next().filter(|last| *last != ">").unwrap_or("*");
        Some(topic.subject(last).to_string()).filter(|narrow| Subject::covers(filter, narrow))
    };
    filters.filter_map(narrow).collect()
}
