//! What the next event of an object is compared with: the previous object, and the digests of its redacted values.

use std::collections::HashMap;

use hashlink::LinkedHashMap;
use parking_lot::{Mutex, MutexGuard};
use serde_json::value::RawValue;
use wakeline_redaction::Digest;

use super::{
    index::{Entry, Version},
    managed_fields::Fingerprints,
    snapshot::Snapshot,
};

/// The objects of recent events by sequence, within a fixed number of bytes.
pub struct BodyCache {
    capacity: usize,
    lru: Mutex<Lru>,
    /// Never evicted: the log cannot give them back.
    pub digests: Digests,
}

pub struct Body {
    pub object: Box<RawValue>,
    pub fingerprints: Fingerprints,
}

#[derive(Default)]
struct Lru {
    objects: LinkedHashMap<u64, Body>,
    bytes: usize,
}

impl BodyCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, lru: Mutex::default(), digests: Digests::default() }
    }

    fn locked(&self) -> MutexGuard<'_, Lru> {
        self.lru.lock()
    }

    pub fn put(&self, sequence: u64, object: &RawValue, fingerprints: Fingerprints) {
        if object.get().len() > self.capacity / 8 {
            return;
        }
        let mut lru = self.locked();
        lru.bytes += object.get().len();
        lru.objects.insert(sequence, Body { object: object.to_owned(), fingerprints });
        while lru.bytes > self.capacity
            && let Some((_, oldest)) = lru.objects.pop_front()
        {
            lru.bytes -= oldest.object.get().len();
        }
    }

    /// Removes it too: an event is the previous one only once.
    pub fn take(&self, sequence: u64) -> Option<Body> {
        let mut lru = self.locked();
        let body = lru.objects.remove(&sequence)?;
        lru.bytes -= body.object.get().len();
        Some(body)
    }

    pub fn clear(&self) {
        *self.locked() = Lru::default();
    }
}

type ByUid = HashMap<u64, (Version, Box<[Digest]>)>;

/// Holds only objects with a redacted value.
#[derive(Default)]
pub struct Digests(Mutex<ByUid>);

impl Digests {
    fn locked(&self) -> MutexGuard<'_, ByUid> {
        self.0.lock()
    }

    /// Keeps those of the state that `entry` stands for.
    pub fn put(&self, entry: &Entry, snapshot: &Snapshot) {
        if entry.present && !snapshot.redactions.is_empty() {
            self.locked().insert(entry.uid, (entry.version, snapshot.digests()));
        } else {
            self.locked().remove(&entry.uid);
        }
    }

    pub fn get(&self, entry: &Entry) -> Option<Box<[Digest]>> {
        let by_uid = self.locked();
        let (version, digests) = by_uid.get(&entry.uid)?;
        (*version == entry.version).then(|| digests.clone())
    }
}
