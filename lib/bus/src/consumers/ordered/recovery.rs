//! Collects the deliveries that an earlier leader held. Only all of them together show what is owed.
//!
//! They usually come again ahead of all that is new. But a heartbeat of that leader which arrives late holds one back,
//! so only the server's count of unacknowledged deliveries proves that none is missing.

use std::collections::BTreeMap;

use anyhow::ensure;
use async_nats::jetstream::consumer::Info;

/// `D` is a delivery.
pub struct Recovery<D> {
    /// By sequence.
    pub deliveries: BTreeMap<u64, D>,
    /// Whether one of them is a first delivery.
    has_new: bool,
    unacknowledged: usize,
    /// The consumer's count of its deliveries when `unacknowledged` was read.
    counted_at: u64,
}

impl<D> Recovery<D> {
    pub fn new(info: &Info) -> Self {
        let counted_at = info.delivered.consumer_sequence;
        Self { deliveries: BTreeMap::new(), has_new: false, unacknowledged: info.num_ack_pending, counted_at }
    }

    pub fn add(&mut self, sequence: u64, delivery: D, is_new: bool) {
        self.has_new |= is_new;
        self.deliveries.insert(sequence, delivery);
    }

    /// Whether the count leaves out a first delivery. `received` is the consumer's count at its last delivery here.
    pub fn is_count_outdated(&self, received: u64) -> bool {
        self.has_new && received > self.counted_at
    }

    /// What was missing may have been acknowledged late, or have expired.
    pub fn recount(&mut self, info: &Info) {
        self.unacknowledged = info.num_ack_pending;
        self.counted_at = info.delivered.consumer_sequence;
    }

    /// Fails where waiting for the rest would mean collecting ever more new deliveries.
    pub fn is_complete(&self, received: u64) -> anyhow::Result<bool> {
        let has_all = self.deliveries.len() >= self.unacknowledged;
        let is_counted = received >= self.counted_at;
        ensure!(has_all || !is_counted || !self.has_new, "a delivery that an earlier leader held has not come again");
        Ok(has_all && is_counted)
    }
}
