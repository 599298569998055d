//! Nova can send each change in both its formats. This keeps only the versioned copy, and the queue's order.

use std::{collections::VecDeque, time::Duration};

use hashlink::LruCache;
use smart_default::SmartDefault;
use tokio::time::Instant;

use super::notification::Parsed;

/// The versioned copy comes second, some tens of milliseconds later.
const PAIR_WAIT: Duration = Duration::from_secs(2);

/// `T` is what acknowledges a message.
#[derive(SmartDefault)]
pub struct Deduplicator<T> {
    waiting: VecDeque<Waiting<T>>,
    /// A cloud with only the legacy format is not kept waiting again.
    #[default(true)]
    expects_pairs: bool,
    /// Whether it was the legacy copy, for each message that was passed on without its other copy.
    #[default(LruCache::new(1024))]
    unpaired: LruCache<String, bool>,
}

struct Waiting<T> {
    parsed: Parsed,
    acker: T,
    since: Instant,
    is_paired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Original,
    /// The versioned copy is waiting too, and will be stored in its place.
    Duplicate,
    /// The other copy was stored already, so it matters only if it adds something.
    LateDuplicate,
}

impl<T> Deduplicator<T> {
    pub fn push(&mut self, parsed: Parsed, acker: T) {
        self.expects_pairs |= parsed.pair.as_ref().is_some_and(|pair| !pair.is_legacy);
        self.waiting.push_back(Waiting { parsed, acker, since: Instant::now(), is_paired: false });
    }

    /// When the first message stops waiting for its versioned copy. `None` when there is no message.
    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|first| first.since + PAIR_WAIT)
    }

    pub fn pop(&mut self) -> Option<(Parsed, T, Role)> {
        let mut role = Role::Original;
        let first = self.waiting.front()?;
        if let Some(pair) = first.parsed.pair.clone().filter(|_| !first.is_paired) {
            let overdue = first.since.elapsed() >= PAIR_WAIT;
            let is_its_pair = |other: &&mut Waiting<T>| {
                pair.is_legacy
                    && !other.is_paired
                    && other.parsed.pair.as_ref().is_some_and(|other| !other.is_legacy && other.key == pair.key)
            };
            if let Some(other) = self.waiting.iter_mut().find(is_its_pair) {
                other.is_paired = true;
                role = Role::Duplicate;
            } else if pair.is_legacy && self.expects_pairs && !overdue {
                return None;
            } else if self.unpaired.remove(&pair.key) == Some(!pair.is_legacy) {
                role = Role::LateDuplicate;
            } else {
                let sends_both =
                    self.waiting.iter().any(|other| other.parsed.pair.as_ref().is_some_and(|other| !other.is_legacy));
                self.expects_pairs &= sends_both;
                self.unpaired.insert(pair.key, pair.is_legacy);
            }
        }
        self.waiting.pop_front().map(|first| (first.parsed, first.acker, role))
    }
}
