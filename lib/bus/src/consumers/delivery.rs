//! Pulls a durable consumer's messages into a scheduler, and keeps the server from sending them again meanwhile.

use std::time::Duration;

use async_nats::jetstream::AckKind;
use async_trait::async_trait;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;
use wakeline_service::Backoff;

use super::metadata::ACK_WAIT;
use crate::log::{Batches, Delivery, Log, Pull, Result};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(ACK_WAIT.as_secs() / 3);

/// A handler's answer to one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is dealt with.
    Done,
    /// Deliver it again after this long.
    Later(Duration),
    /// It is a dead letter now; do not deliver it again.
    Failed,
}

/// Decides when each delivery is handled and acknowledged.
#[async_trait]
pub(super) trait Scheduler: Send {
    const BATCHES: Batches;
    /// Whether a failed pull ends the loop, because later deliveries could overtake one that it lost.
    const KEEPS_ORDER: bool;
    /// One run of a handler.
    type Run: Future<Output: Send> + Send;

    fn wants_more(&self, pull: &Pull) -> bool;
    /// Whether it takes only what was already asked for.
    fn is_paused(&self) -> bool {
        false
    }
    fn running(&mut self) -> &mut FuturesUnordered<Self::Run>;
    /// `None` means that the server has had nothing to deliver for a while.
    async fn accept(&mut self, delivery: Option<Delivery>) -> anyhow::Result<()>;
    async fn settle(&mut self, finished: <Self::Run as Future>::Output);
    /// Called at each [`HEARTBEAT`]. Gives the deliveries that are not acknowledged yet.
    fn heartbeat(&mut self) -> Vec<&Delivery>;
}

/// Pulls until `ended`, and returns once no handler runs after that.
pub(super) async fn run<S: Scheduler>(
    log: &Log,
    consumer: &str,
    ended: &CancellationToken,
    scheduler: &mut S,
) -> anyhow::Result<()> {
    let mut pull = Some(Pull::new(log, consumer, S::BATCHES).await?);
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    let mut ended = std::pin::pin!(ended.cancelled());
    while pull.is_some() || !scheduler.running().is_empty() {
        let wants_more = pull.as_ref().is_some_and(|pull| scheduler.wants_more(pull));
        pull.iter_mut().for_each(|pull| pull.is_paused = scheduler.is_paused());
        tokio::select! {
            biased;
            () = &mut ended, if pull.is_some() => {
                for unread in pull.take().expect("the branch's condition").close().await {
                    log.answer(&unread, AckKind::Nak(None)).await;
                }
            }
            _ = heartbeat.tick() => for delivery in scheduler.heartbeat() {
                log.answer(delivery, AckKind::Progress).await;
            },
            Some(finished) = scheduler.running().next() => scheduler.settle(finished).await,
            pulled = next(&mut pull, S::KEEPS_ORDER), if wants_more => scheduler.accept(pulled?).await?,
        }
    }
    Ok(())
}

async fn next(pull: &mut Option<Pull>, keeps_order: bool) -> Result<Option<Delivery>> {
    let Some(pull) = pull else { return Ok(None) };
    loop {
        match pull.next().await {
            Err(error) if !keeps_order => {
                Backoff::new(Duration::from_millis(300), Duration::MAX).after(error.to_string()).await
            }
            pulled => return pulled,
        }
    }
}
