//! Where a scan must start and stop to find all events of a period. An event can be stored later than it happened.

use jiff::{SignedDuration, Timestamp};
use wakeline_bus::log::Start;

use crate::History;

/// How far an event's own time may be from the time when it was stored, outside a known outage.
pub(crate) const TIME_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

/// Where a scan must start to find everything that happened from `time` on.
pub(crate) fn start_at(time: Option<Timestamp>) -> Start {
    time.and_then(|time| time.checked_sub(TIME_TOLERANCE).ok()).map_or(Start::First, Start::Time)
}

/// Detects that the rest of a scan holds nothing that happened up to a given time.
#[derive(Default)]
pub(crate) struct ScanEnd {
    /// That time, or the end of an outage that had begun by then.
    stored_by: Option<Timestamp>,
    /// When the first later message was stored. After an outage of NATS, the delayed events come right behind it.
    first_after: Option<Timestamp>,
}

impl ScanEnd {
    pub fn new(history: &History, until: Option<Timestamp>) -> Self {
        let stored_by = until.map(|until| {
            let begun = history.watches.outages.iter().filter(|outage| outage.from.is_none_or(|from| from <= until));
            begun.map(|outage| outage.to).fold(until, Timestamp::max)
        });
        Self { stored_by, first_after: None }
    }

    pub fn is_passed_at(&mut self, stored: Timestamp) -> bool {
        self.stored_by.is_some_and(|end| stored > end)
            && stored > *self.first_after.get_or_insert(stored) + TIME_TOLERANCE
    }
}
