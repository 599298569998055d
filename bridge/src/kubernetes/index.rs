//! The last event of each live object, reduced to a few numbers and rebuilt from the log.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use wakeline_bus::{
    current::{EXTENT_HEADER, KeyFilters, VERSION_HEADER},
    log::{Latest, Log, Result},
    writer::StoredAt,
};
use wakeline_schemas::{Change, Event, escaping::attribute};

/// The id of the list that the event's watch began from.
pub const LIST_HEADER: &str = "Wakeline-List";

/// By the topic's key. Objects that are gone are left out; the fence finds them when a name comes back.
pub type Index = HashMap<Box<str>, Entry>;

/// A resourceVersion. Those of etcd are ordered numbers; any other can only be told equal or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version(pub u64);

impl Version {
    const OPAQUE: u64 = 1 << 63;

    pub fn of(text: &str) -> Self {
        Self(text.parse().unwrap_or_else(|_| hash(text) | Self::OPAQUE))
    }

    pub fn is_before(self, other: Self) -> bool {
        (self.0 | other.0) & Self::OPAQUE == 0 && self.0 < other.0
    }

    pub fn covers(self, other: Self) -> bool {
        self == other || other.is_before(self)
    }

    pub fn just_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// The last event of one object. The default stands for a topic with nothing in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub sequence: u64,
    /// The topic's last message, which is another only when someone has published junk there.
    pub fence: u64,
    pub version: Version,
    pub uid: u64,
    pub stored_millis: i64,
    pub present: bool,
    pub metadata_only: bool,
    /// Set on each object that the running list has returned.
    pub listed: bool,
    /// This watcher stored it, and so under today's redaction.
    pub is_own: bool,
}

impl Entry {
    pub fn new(sequence: u64, change: Change, uid: u64, version: Version, stored: Timestamp) -> Self {
        let stored_millis = stored.as_millisecond();
        let present = change.is_present();
        Self { sequence, fence: sequence, version, uid, stored_millis, present, ..Self::default() }
    }

    pub fn stored_at(&self) -> StoredAt {
        StoredAt { sequence: self.sequence, time: Timestamp::from_millisecond(self.stored_millis).unwrap_or_default() }
    }

    pub fn hash_uid(uid: &str) -> u64 {
        hash(&attribute(uid))
    }

    /// From the end of a topic, with the event found there.
    pub fn from_latest(latest: Latest) -> (Self, Option<Event>) {
        let entry = latest.found.as_ref().and_then(|(message, event)| {
            let version = message.header(VERSION_HEADER).or(event.resourceversion.as_deref())?;
            let uid = hash(event.uid.as_deref()?);
            let entry = Self::new(message.sequence, event.change()?, uid, Version::of(version), message.time);
            Some(Self { metadata_only: message.header(EXTENT_HEADER).is_some(), ..entry })
        });
        (Self { fence: latest.fence, ..entry.unwrap_or_default() }, latest.event())
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

/// Also gives the sequence up to which it holds the log.
pub async fn load(log: &Log, cluster: &str, keys: &KeyFilters) -> Result<(Index, u64)> {
    let objects = log.live_objects(cluster, keys).await?;
    let end = objects.mark.sequence;
    let mut index = Index::with_capacity(objects.count());
    objects.drain(|object| {
        let entry = Entry {
            sequence: object.sequence,
            fence: object.sequence,
            version: Version::of(object.version),
            uid: hash(object.uid),
            stored_millis: object.stored_millis,
            present: true,
            metadata_only: object.metadata_only,
            ..Entry::default()
        };
        index.insert(object.key.into(), entry);
    });
    Ok((index, end))
}

pub fn put(index: &mut Index, key: &str, entry: Entry) {
    match index.get_mut(key) {
        _ if !entry.present => drop(index.remove(key)),
        Some(held) => *held = entry,
        None => drop(index.insert(key.into(), entry)),
    }
}
