//! Handles a long backlog beside the durable consumer, and moves that consumer past what is done.
//!
//! NATS takes about thirty times as long to find the next message for several filters as for one. So this reads each
//! filter by itself, and merges them. The consumer is moved only past events that are done, so after a crash it just
//! delivers some again, and its lag stays true.

use std::time::Duration;

use async_nats::jetstream::consumer::DeliverPolicy;
use futures::{Stream, StreamExt, future::try_join_all, stream::BoxStream};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    delivery::Verdict,
    metadata::{FunctionConsumer, is_command},
};
use crate::{
    Lease,
    log::{Cursor, Log, LogError, Message, Result, Start},
};

/// A shorter backlog takes the consumer itself a second or two.
pub(super) const LONG_BACKLOG: u64 = 5000;
const MOVE_EVERY: Duration = Duration::from_secs(1);
/// With fewer events done between two moves, it is the function that is slow, and not NATS.
const FEWEST_PER_MOVE: u64 = 500;
const AT_ONCE: usize = 64;
/// Each filter that has events gets a cursor, which holds up to 4 MiB.
const MOST_CURSORS: usize = 24;
const SETTLE_CHECKS: u32 = 20;
const SETTLE_CHECK_EVERY: Duration = Duration::from_millis(50);

/// The sequence and verdict of each event, in the log's order.
pub(super) type Handled<'a> = BoxStream<'a, (u64, Verdict)>;

/// Held by the one replica that catches up. It does not pull meanwhile, so this also shows that it is running.
pub(super) fn lease_key(consumer: &str) -> String {
    format!("work.{consumer}.catch-up")
}

pub(super) struct CatchUp<'a> {
    log: &'a Log,
    consumer: FunctionConsumer,
    lease: Lease,
    /// The consumer needs nothing up to here.
    moved_past: u64,
}

impl<'a> CatchUp<'a> {
    /// `None` if the consumer cannot be moved, another replica does so, or earlier events wait, which a move forgets.
    pub async fn prepare(log: &'a Log, name: &str) -> Result<Option<Self>> {
        if !log.is_server_at_least([2, 14]) {
            return Ok(None);
        }
        let Some(lease) = Lease::try_acquire(log, &lease_key(name)).await? else { return Ok(None) };
        let mut moved_past = u64::MAX;
        for _ in 0..SETTLE_CHECKS {
            sleep(SETTLE_CHECK_EVERY).await;
            let Some(consumer) = log.function_consumer(name).await? else { break };
            let info = &consumer.info;
            let DeliverPolicy::ByStartSequence { .. } = info.config.deliver_policy else { break };
            moved_past = moved_past.min(info.delivered.stream_sequence);
            if info.num_ack_pending == 0 || info.ack_floor.stream_sequence >= moved_past {
                return Ok(Some(Self { log, consumer, lease, moved_past }));
            }
        }
        lease.release().await;
        Ok(None)
    }

    /// Ends at the backlog's end, at an event that must wait, or on `ended`. Gives the handlers that still run.
    pub async fn run<F: Future<Output = (u64, Verdict)> + Send + 'a>(
        mut self,
        ended: &CancellationToken,
        handle: impl Fn(Message) -> F + Send + 'a,
    ) -> Result<Handled<'a>> {
        let stop = ended.child_token();
        let messages = self.backlog().await?.take_until(stop.clone().cancelled_owned());
        let mut handled = messages.map(handle).buffered(AT_ONCE).fuse().boxed();
        while !stop.is_cancelled() {
            let deadline = Instant::now() + MOVE_EVERY;
            let mut done = self.moved_past;
            let mut count = 0;
            while let Ok(next) = timeout_at(deadline, handled.next()).await {
                let Some((sequence, Verdict::Done | Verdict::Failed)) = next else {
                    stop.cancel();
                    break;
                };
                done = sequence;
                count += 1;
                if Instant::now() >= deadline {
                    break;
                }
            }
            let moved =
                self.move_past(done).await.inspect_err(|error| tracing::debug!("could not move the consumer: {error}"));
            if count < FEWEST_PER_MOVE || !moved.unwrap_or(false) {
                stop.cancel();
            }
        }
        self.lease.release().await;
        Ok(handled)
    }

    /// The consumer's messages up to the log's present end, in order. A `resync` or `retry` ends them, as does an error.
    async fn backlog(&self) -> Result<impl Stream<Item = Message> + Send + use<>> {
        let end = self.log.state().await?.last_sequence;
        let mut in_use = Vec::new();
        for filter in self.log.filters_of(&self.consumer) {
            in_use.extend(self.log.next_message(&filter, self.moved_past + 1).await?.map(|_| filter));
        }
        if in_use.len() > MOST_CURSORS {
            in_use.clear();
        }
        let heads = in_use.into_iter().map(|filter| {
            let mut cursor = self.log.cursor([filter], Start::Sequence(self.moved_past + 1)).reading_ahead();
            async move { Ok::<_, LogError>(cursor.next_stored().await?.map(|head| (head, Box::new(cursor)))) }
        });
        let heads: Vec<(Message, Box<Cursor>)> = try_join_all(heads).await?.into_iter().flatten().collect();
        Ok(futures::stream::unfold(heads, move |mut heads| async move {
            let earliest = heads.iter().enumerate().min_by_key(|(_, (head, _))| head.sequence)?.0;
            let (message, mut cursor) = heads.swap_remove(earliest);
            if message.sequence > end || is_command(&message) {
                return None;
            }
            heads.extend(cursor.next_stored().await.ok()?.map(|next| (next, cursor)));
            // The last one is the consumer's. Only a delivery shows the bridge that the log really had this place.
            (!heads.is_empty()).then_some((message, heads))
        }))
    }

    /// Says whether it did. It does not if the consumer has changed or is further, or if the log has dropped events.
    async fn move_past(&mut self, sequence: u64) -> Result<bool> {
        let known = &self.consumer.info;
        let (log, current) = tokio::try_join!(self.log.state(), self.log.function_consumer(&known.name))?;
        let is_behind = current.is_some_and(|FunctionConsumer { info, .. }| {
            info.created == known.created
                && info.config.filter_subjects == known.config.filter_subjects
                && info.delivered.stream_sequence < sequence
        });
        if !is_behind || log.first_sequence > self.moved_past + 1 || log.last_sequence < sequence {
            return Ok(false);
        }
        self.log.reset_consumer(&known.name, sequence + 1).await?;
        self.moved_past = sequence;
        Ok(true)
    }
}
