//! Notices that the log has lost acknowledged events from its end, as it can when NATS's machine loses power.
//!
//! The log's length proves nothing, since other writers soon take the lost sequence numbers. So a writer keeps the
//! last event that it stored before each interruption, and looks for that very event before it writes again.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::Instant};

use super::{Log, LogError, Message, Result};

/// The restart of a server that this client is not connected to, or an election, takes longer than this.
const INTERRUPTION: Duration = Duration::from_millis(500);

pub(super) struct LossCheck(Mutex<Acks>);

/// A future that any waiter can drive. With a lock, a writer that is not being polled would block all others.
type Check = Shared<BoxFuture<'static, Result<bool>>>;

/// A stored message's sequence and payload.
type Ack = (u64, Bytes);

struct Acks {
    newest: Option<Ack>,
    /// Each was the newest when an interruption came.
    unchecked: Vec<Ack>,
    /// The running check of the first unchecked one.
    check: Option<Check>,
    acked_at: Instant,
    reconnected: watch::Receiver<()>,
    is_lost: bool,
}

impl LossCheck {
    fn acks(&self) -> MutexGuard<'_, Acks> {
        let mut state = self.0.lock();
        if state.acked_at.elapsed() > INTERRUPTION || state.reconnected.has_changed().unwrap_or(false) {
            state.reconnected.mark_unchanged();
            state.acked_at = Instant::now();
            let last = state.unchecked.last().map(|(sequence, _)| *sequence);
            let newest = state.newest.clone().filter(|(sequence, _)| Some(*sequence) != last);
            state.unchecked.extend(newest);
        }
        state
    }

    fn next_check(&self, log: &Log) -> Result<Option<Check>> {
        let mut state = self.acks();
        if state.is_lost {
            return Err(LogError::Replaced);
        }
        let Some((sequence, payload)) = state.unchecked.first().cloned() else { return Ok(None) };
        let log = Log { loss_check: None, ..log.clone() };
        let check = async move { log.has_lost(sequence, |found| found.payload == payload).await };
        Ok(Some(state.check.get_or_insert_with(|| check.boxed().shared()).clone()))
    }

    fn finish(&self, check: &Check, is_lost: &Result<bool>) {
        let mut state = self.acks();
        if state.check.take_if(|current| current.ptr_eq(check)).is_some()
            && let Ok(is_lost) = is_lost
        {
            state.is_lost = *is_lost;
            state.unchecked.remove(0);
        }
    }

    pub(super) fn acknowledged(&self, sequence: u64, payload: Bytes) {
        let mut state = self.acks();
        state.acked_at = Instant::now();
        if state.newest.as_ref().is_none_or(|(newest, _)| *newest < sequence) {
            state.newest = Some((sequence, payload));
        }
    }
}

impl Log {
    /// The same connection, for a writer whose state depends on what the log holds now and on what it goes on to
    /// store. Once any of that is lost, each of its writes fails with [`LogError::Replaced`], to the buckets too.
    pub async fn with_loss_check(&self) -> Result<Self> {
        let end = self.state().await?.last_sequence;
        let last = if end == 0 { None } else { self.message(end).await? };
        let state = Acks {
            newest: last.map(|last| (last.sequence, last.payload)),
            unchecked: Vec::new(),
            check: None,
            acked_at: Instant::now(),
            reconnected: self.reconnected.clone(),
            is_lost: false,
        };
        Ok(Self { loss_check: Some(Arc::new(LossCheck(state.into()))), ..self.clone() })
    }

    /// Runs before each write. An idle writer calls it directly.
    pub async fn check_for_loss(&self) -> Result<()> {
        let Some(loss_check) = &self.loss_check else { return Ok(()) };
        while let Some(check) = loss_check.next_check(self)? {
            let is_lost = check.clone().await;
            loss_check.finish(&check, &is_lost);
            is_lost?;
        }
        Ok(())
    }

    /// Whether the message that was stored at `sequence` is gone before its time, or another has taken its place.
    pub async fn has_lost(&self, sequence: u64, is_it: impl FnOnce(&Message) -> bool) -> Result<bool> {
        if sequence == 0 {
            return Ok(false);
        }
        match self.message(sequence).await? {
            Some(found) => Ok(!is_it(&found)),
            None => Ok(self.state().await?.first_sequence <= sequence),
        }
    }
}
