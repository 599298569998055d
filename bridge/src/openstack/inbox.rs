//! Messages in hand, in the queue's order. Where Nova sends a change in both formats, only the versioned copy is kept.

use std::{collections::VecDeque, time::Duration};

use hashlink::LruCache;
use tokio::time::Instant;

use super::notification::Reading;

/// The versioned copy comes second, some tens of milliseconds later.
const TWIN_WAIT: Duration = Duration::from_secs(2);

/// `T` is what acknowledges a message.
pub struct Inbox<T> {
    waiting: VecDeque<Waiting<T>>,
    /// A cloud with only the legacy format is not kept waiting again.
    expects_twins: bool,
    /// Whether it was the legacy copy, for each message that went on without its twin.
    alone: LruCache<String, bool>,
}

struct Waiting<T> {
    reading: Reading,
    receipt: T,
    since: Instant,
    is_paired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Original,
    /// Its twin is in hand, and speaks for both.
    Spare,
    /// Its twin was stored already, so it matters only if it adds something.
    Echo,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), expects_twins: true, alone: LruCache::new(1024) }
    }
}

impl<T> Inbox<T> {
    pub fn push(&mut self, reading: Reading, receipt: T) {
        self.expects_twins |= reading.twin.as_ref().is_some_and(|twin| !twin.is_legacy);
        self.waiting.push_back(Waiting { reading, receipt, since: Instant::now(), is_paired: false });
    }

    /// When the first message stops waiting for its twin. `None` when there is no message.
    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|first| first.since + TWIN_WAIT)
    }

    pub fn pop(&mut self) -> Option<(Reading, T, Role)> {
        let mut role = Role::Original;
        let first = self.waiting.front()?;
        if let Some(twin) = first.reading.twin.clone().filter(|_| !first.is_paired) {
            let overdue = first.since.elapsed() >= TWIN_WAIT;
            let is_its_twin = |other: &&mut Waiting<T>| {
                twin.is_legacy
                    && !other.is_paired
                    && other.reading.twin.as_ref().is_some_and(|other| !other.is_legacy && other.key == twin.key)
            };
            if let Some(other) = self.waiting.iter_mut().find(is_its_twin) {
                (other.is_paired, role) = (true, Role::Spare);
            } else if twin.is_legacy && self.expects_twins && !overdue {
                return None;
            } else if self.alone.remove(&twin.key) == Some(!twin.is_legacy) {
                role = Role::Echo;
            } else {
                let sends_both =
                    self.waiting.iter().any(|other| other.reading.twin.as_ref().is_some_and(|other| !other.is_legacy));
                self.expects_twins &= sends_both;
                self.alone.insert(twin.key, twin.is_legacy);
            }
        }
        self.waiting.pop_front().map(|first| (first.reading, first.receipt, role))
    }
}
