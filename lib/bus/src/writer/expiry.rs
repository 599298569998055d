//! Finds the events that the log will soon drop. If one is the last of a live object, its source must republish it.

use jiff::Timestamp;

use super::Writer;

/// Where and when an event was stored.
#[derive(Clone, Copy, Debug)]
pub struct StoredAt {
    pub sequence: u64,
    pub time: Timestamp,
}

impl StoredAt {
    pub fn now(sequence: u64) -> Self {
        Self { sequence, time: Timestamp::now() }
    }
}

impl Writer {
    /// Of the last events of live objects, those to republish now, oldest first.
    pub fn expiring<K>(&self, last_events: impl Iterator<Item = (K, StoredAt)>) -> Vec<(K, StoredAt)> {
        let is_expiring = self.expiry_test();
        let mut expiring: Vec<_> = last_events.filter(|(_, stored)| is_expiring(*stored)).collect();
        expiring.sort_unstable_by_key(|(_, stored)| stored.sequence);
        expiring
    }

    /// Whether an event that the log must always hold, such as `synced`, is missing or expiring.
    pub fn must_republish(&self, last: Option<StoredAt>) -> bool {
        last.is_none_or(self.expiry_test())
    }

    /// True at a quarter of the retention, and in the oldest quarter of a log or object store that is nearly full.
    fn expiry_test(&self) -> impl Fn(StoredAt) -> bool + use<> {
        let period = self.check_period();
        let log = self.log_state.borrow();
        let by_age = log.retention.map(|retention| Timestamp::now() - (retention / 4 - period));
        let expiring_until = by_age.max(log.bodies_about_to_go);
        let next_evicted = if log.nearly_full { log.last_sequence.saturating_sub(log.first_sequence) / 4 } else { 0 };
        let safe_from = log.first_sequence + next_evicted;
        move |stored| Some(stored.time) <= expiring_until || stored.sequence < safe_from
    }
}
