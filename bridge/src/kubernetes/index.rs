//! The last event of each live object, reduced to a few numbers and rebuilt from message headers.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use wakeline_bus::{
    log::{Latest, Log, Message, Result, Start},
    writer::StoredAt,
};
use wakeline_schemas::{Change, Event, Subject, escaping::attribute};

/// The object's uid.
pub const UID_HEADER: &str = "Wakeline-Uid";
/// The resourceVersion as of which the event is the current state of its name.
pub const VERSION_HEADER: &str = "Wakeline-Version";
/// The id of the list that the event's watch began from.
pub const LIST_HEADER: &str = "Wakeline-List";
/// Present where the event holds only the object's metadata.
pub const EXTENT_HEADER: &str = "Wakeline-Extent";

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
}

impl Entry {
    pub fn new(sequence: u64, change: Change, uid: u64, version: Version, stored: Timestamp) -> Self {
        let stored_millis = stored.as_millisecond();
        let present = change.is_present();
        Self { sequence, fence: sequence, version, uid, stored_millis, present, metadata_only: false, listed: false }
    }

    pub fn stored_at(&self) -> StoredAt {
        StoredAt { sequence: self.sequence, time: Timestamp::from_millisecond(self.stored_millis).unwrap_or_default() }
    }

    fn of_message(message: &Message, change: Change, uid: &str, version: &str) -> Self {
        let entry = Self::new(message.sequence, change, hash(uid), Version::of(version), message.time);
        Self { metadata_only: message.header(EXTENT_HEADER).is_some(), ..entry }
    }

    pub fn hash_uid(uid: &str) -> u64 {
        hash(&attribute(uid))
    }

    /// From the end of a topic, with the event found there.
    pub fn from_latest(latest: Latest) -> (Self, Option<Event>) {
        let entry = latest.found.as_ref().and_then(|(message, event)| {
            let version = message.header(VERSION_HEADER).or(event.resourceversion.as_deref())?;
            Some(Self::of_message(message, event.change()?, event.uid.as_deref()?, version))
        });
        (Self { fence: latest.fence, ..entry.unwrap_or_default() }, latest.event())
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

/// Also gives the sequence of the last message that it read.
pub async fn load(log: &Log, subjects: &str) -> Result<(Index, u64)> {
    let mut index = Index::new();
    let mut unreadable = HashSet::new();
    let mut cursor = log.cursor([subjects], Start::LastOfEach).headers_only();
    while let Some(message) = cursor.next_stored().await? {
        let Ok(subject) = message.subject.parse::<Subject>() else { continue };
        match (subject.last.parse(), message.header(UID_HEADER), message.header(VERSION_HEADER)) {
            (Ok(change), Some(uid), Some(version)) if message.checked_subject().is_ok() => {
                put(&mut index, &subject.topic.key, Entry::of_message(&message, change, uid, version));
            }
            _ => drop(unreadable.insert(subject.topic)),
        }
    }
    for topic in unreadable {
        put(&mut index, &topic.key, Entry::from_latest(log.latest(&topic.filter()).await?).0);
    }
    Ok((index, cursor.position().unwrap_or_default()))
}

pub fn put(index: &mut Index, key: &str, entry: Entry) {
    match index.get_mut(key) {
        _ if !entry.present => drop(index.remove(key)),
        Some(held) => *held = entry,
        None => drop(index.insert(key.into(), entry)),
    }
}
