//! The objects of recent events by sequence, within a fixed number of bytes, so that memory does not follow the size of objects.

use std::sync::{Mutex, MutexGuard};

use hashlink::LinkedHashMap;
use serde_json::value::RawValue;

pub struct BodyCache {
    capacity: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    objects: LinkedHashMap<u64, Box<RawValue>>,
    bytes: usize,
}

impl BodyCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, held: Mutex::default() }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().expect("nothing panics under this lock")
    }

    pub fn put(&self, sequence: u64, object: &RawValue) {
        if object.get().len() > self.capacity / 8 {
            return;
        }
        let mut held = self.held();
        held.bytes += object.get().len();
        held.objects.insert(sequence, object.to_owned());
        while held.bytes > self.capacity
            && let Some((_, oldest)) = held.objects.pop_front()
        {
            held.bytes -= oldest.get().len();
        }
    }

    /// Removes it too: an event is the previous one only once.
    pub fn take(&self, sequence: u64) -> Option<Box<RawValue>> {
        let mut held = self.held();
        let object = held.objects.remove(&sequence)?;
        held.bytes -= object.get().len();
        Some(object)
    }

    pub fn clear(&self) {
        *self.held() = Held::default();
    }
}
