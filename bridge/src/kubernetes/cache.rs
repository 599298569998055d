//! Recent events by sequence, within a fixed number of bytes, so that memory does not follow the size of objects.

use std::sync::Mutex;

use bytes::Bytes;
use hashlink::LinkedHashMap;

pub struct BodyCache {
    capacity: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    payloads: LinkedHashMap<u64, Bytes>,
    bytes: usize,
}

impl BodyCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, held: Mutex::default() }
    }

    pub fn put(&self, sequence: u64, payload: &[u8]) {
        if payload.len() > self.capacity / 8 {
            return;
        }
        let mut held = self.held.lock().expect("nothing panics under this lock");
        held.bytes += payload.len();
        // A copy has no spare capacity that the count would miss.
        held.payloads.insert(sequence, Bytes::copy_from_slice(payload));
        while held.bytes > self.capacity
            && let Some((_, oldest)) = held.payloads.pop_front()
        {
            held.bytes -= oldest.len();
        }
    }

    /// Removes it too: an event is the previous one only once.
    pub fn take(&self, sequence: u64) -> Option<Bytes> {
        let mut held = self.held.lock().expect("nothing panics under this lock");
        let payload = held.payloads.remove(&sequence)?;
        held.bytes -= payload.len();
        Some(payload)
    }
}
