//! What this process last wrote or read after a conflict, so that it does not decide again on the log's older state.

use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use wakeline_schemas::{Event, Object};

const MOST: usize = 256;
const KEPT_FOR: Duration = Duration::from_secs(10);

/// Forgetting costs only a write that meets its precondition, and another decision.
#[derive(Default)]
pub struct RecentWrites(Mutex<LinkedHashMap<String, (Instant, Known)>>);

enum Known {
    Present(Object),
    /// The object with this uid is gone.
    Gone(String),
}

impl RecentWrites {
    fn states(&self) -> MutexGuard<'_, LinkedHashMap<String, (Instant, Known)>> {
        let mut states = self.0.lock();
        while states.front().is_some_and(|(_, (at, _))| at.elapsed() > KEPT_FOR) || states.len() > MOST {
            states.pop_front();
        }
        states
    }

    pub fn forget_old(&self) {
        drop(self.states());
    }

    /// Notes the state of an object that was `seen` otherwise.
    pub fn put(&self, key: String, now: Option<Object>, seen: Option<&Object>) {
        let state = now.map(Known::Present).or_else(|| seen.map(|seen| Known::Gone(seen.uid().to_owned())));
        if let Some(state) = state {
            self.states().insert(key, (Instant::now(), state));
        }
    }

    pub fn freshest(&self, key: &str, last: Option<&Event>) -> Option<Object> {
        let logged = last.and_then(Event::present_object);
        match self.states().get(key) {
            Some((_, Known::Present(known)))
                if last.and_then(Event::object).is_none_or(|last| known.is_newer_than(last)) =>
            {
                Some(known.clone())
            }
            Some((_, Known::Gone(uid))) => logged.filter(|logged| logged.uid() != uid).cloned(),
            _ => logged.cloned(),
        }
    }

    /// Whether the last write left the object as it was.
    pub fn is_still(&self, key: &str, seen: &Object) -> bool {
        matches!(self.states().get(key), Some((_, Known::Present(known))) if known.resource_version() == seen.resource_version())
    }

    /// Whether a decision that saw `seen`, or no object, is known to be out of date.
    pub fn contradicts(&self, key: &str, seen: Option<&Object>) -> bool {
        match (self.states().get(key), seen) {
            (Some((_, Known::Present(known))), Some(seen)) => known.is_newer_than(seen),
            (Some((_, Known::Gone(uid))), Some(seen)) => seen.uid() == uid,
            _ => false,
        }
    }
}
