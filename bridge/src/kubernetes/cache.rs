//! What the next event of an object is compared with: the previous object, and the digests of its redacted values.

use std::collections::HashMap;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use wakeline_json::Fields;
use wakeline_redaction::Digest;

use super::{
    clean_object::CleanObject,
    index::{Entry, Version},
    managed_fields::Fingerprints,
};

/// The objects of recent events by sequence, within a fixed number of bytes.
pub struct BodyCache {
    capacity: usize,
    lru: Mutex<Lru>,
    /// By uid, of the objects that have a redacted value. Never evicted: the log cannot give them back.
    digests: Mutex<HashMap<u64, Digests>>,
}

type Digests = (Version, Box<[Digest]>);

pub struct Body {
    pub object: Fields,
    pub fingerprints: Fingerprints,
}

#[derive(Default)]
struct Lru {
    objects: LinkedHashMap<u64, Body>,
    bytes: usize,
}

impl BodyCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, lru: Mutex::default(), digests: Mutex::default() }
    }

    pub fn put(&self, sequence: u64, object: &Fields, fingerprints: Fingerprints) {
        let bytes = object.bytes();
        if bytes > self.capacity / 8 {
            return;
        }
        let mut lru = self.lru.lock();
        lru.bytes += bytes;
        // A copy, since keeping the original would fragment the heap and hold twice its size.
        lru.objects.insert(sequence, Body { object: object.clone(), fingerprints });
        while lru.bytes > self.capacity
            && let Some((_, oldest)) = lru.objects.pop_front()
        {
            lru.bytes -= oldest.object.bytes();
        }
    }

    /// Removes it too: an event is the previous one only once.
    pub fn take(&self, sequence: u64) -> Option<Body> {
        let mut lru = self.lru.lock();
        let body = lru.objects.remove(&sequence)?;
        lru.bytes -= body.object.bytes();
        Some(body)
    }

    /// Keeps the digests of the state that `entry` stands for.
    pub fn put_digests(&self, entry: &Entry, clean: &CleanObject) {
        if entry.present && !clean.redactions.is_empty() {
            self.digests.lock().insert(entry.uid, (entry.version, clean.digests()));
        } else {
            self.digests.lock().remove(&entry.uid);
        }
    }

    pub fn digests(&self, entry: &Entry) -> Option<Box<[Digest]>> {
        let by_uid = self.digests.lock();
        by_uid.get(&entry.uid).filter(|(version, _)| *version == entry.version).map(|(_, digests)| digests.clone())
    }

    pub fn clear(&self) {
        *self.lru.lock() = Lru::default();
    }
}
