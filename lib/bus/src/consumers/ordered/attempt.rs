//! Makes one attempt at an object's next event, within the limits on concurrent attempts and retries.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::join;
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, sleep_until},
};
use wakeline_service::{Backoff, retry};

use super::backlog::{Backlog, Key};
use crate::{
    consumers::{FunctionConsumer, Session, Verdict, metadata::Pauses},
    log::{Message, Result},
};

const BETWEEN_ATTEMPTS: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
/// How long a retry that failed keeps its permit, which bounds the requests to a receiver that is down.
const PERMIT_KEPT: Duration = Duration::from_secs(1);

/// Takes the events of a consumer that keeps their order.
#[async_trait]
pub trait OrderedHandler: Sync {
    /// Makes one attempt. `failures` is the handler's own count for this message, which begins at zero.
    async fn handle(&self, message: &Message, failures: &mut u32, session: &Session<'_>) -> Verdict;

    /// When a message that was stored at this time may first be handled. It takes no permit until then.
    fn not_before(&self, stored: Timestamp) -> Option<Timestamp>;

    /// Told every few seconds how many objects wait for a retry.
    fn report_retrying(&self, objects: usize);
}

/// The front of an object's queue.
pub struct Next {
    pub key: Key,
    pub sequence: u64,
    pub stored: Timestamp,
    pub message: Option<Message>,
    /// Skipped events after this sequence come first.
    pub skipped_after: Option<u64>,
}

/// An event that is to be tried again.
pub struct Retry<'a> {
    due: Instant,
    permit: Option<SemaphorePermit<'a>>,
    attempts: u32,
    failures: u32,
}

pub struct Attempted<'a> {
    pub key: Key,
    /// The object's events up to this sequence are dealt with.
    pub done: u64,
    pub was_retry: bool,
    pub retry: Option<Retry<'a>>,
}

pub struct Attempts<'a> {
    session: &'a Session<'a>,
    pub handler: &'a dyn OrderedHandler,
    pub backlog: Backlog<'a>,
    /// As they were at the session's start. One that is recorded later is of a dry run beside this replica.
    pauses: Pauses,
    permits: Semaphore,
    /// Half as many, so that objects whose attempts hang leave room for the others.
    retry_permits: Semaphore,
}

impl<'a> Attempts<'a> {
    pub fn new(session: &'a Session<'a>, handler: &'a dyn OrderedHandler, stored: FunctionConsumer) -> Self {
        let backlog = Backlog::new(session.consumer, stored.info.config.filter_subjects);
        let concurrency = session.consumer.table.runtime.concurrency;
        let retry_permits = Semaphore::new(concurrency.div_ceil(2));
        Self { session, handler, backlog, pauses: stored.pauses, permits: Semaphore::new(concurrency), retry_permits }
    }

    pub async fn run(&'a self, next: Next, previous: Option<Retry<'a>>) -> Attempted<'a> {
        let was_retry = previous.is_some();
        let (attempts, mut failures) = previous.as_ref().map_or((0, 0), |retry| (retry.attempts, retry.failures));
        let mut retry_permit = None;
        if let Some(Retry { due, permit, .. }) = previous {
            sleep_until(due.min(Instant::now() + PERMIT_KEPT)).await;
            drop(permit);
            sleep_until(due).await;
            retry_permit = self.retry_permits.acquire().await.ok();
        }
        if let Some(wait) =
            self.handler.not_before(next.stored).and_then(|time| Timestamp::now().duration_until(time).try_into().ok())
        {
            sleep(wait).await;
        }
        let _permit = self.permits.acquire().await;
        // Boxed, so that the thousands that wait for a permit stay small.
        let (sequence, verdict) = Box::pin(async {
            match retry(|| self.read(&next)).await {
                Some(message) if self.pauses.covers(&message) || self.session.is_foreign(&message).await => {
                    (message.sequence, Verdict::Done)
                }
                Some(message) => (message.sequence, self.handler.handle(&message, &mut failures, self.session).await),
                None => (next.sequence, Verdict::Done),
            }
        })
        .await;
        let Verdict::Later(wait) = verdict else {
            return Attempted { key: next.key, done: sequence, was_retry, retry: None };
        };
        // On top of the handler's wait, so that an object that is always turned away lets the others go first.
        let due = Instant::now() + wait + BETWEEN_ATTEMPTS.delay(attempts);
        let retry = Retry { due, permit: retry_permit, attempts: attempts.saturating_add(1), failures };
        Attempted { key: next.key, done: sequence - 1, was_retry, retry: Some(retry) }
    }

    /// The message to handle, unless it has expired. Publishes a `gap` where the log has dropped what was owed.
    async fn read(&self, next: &Next) -> Result<Option<Message>> {
        let consumer = self.session.consumer;
        if let Some(after) = next.skipped_after {
            let ((), skipped) =
                join(self.backlog.save(), self.backlog.first_between(&next.key, after, next.sequence)).await;
            let skipped = skipped?;
            if skipped.as_ref().map_or(next.sequence, |message| message.sequence) > after + 1 {
                consumer.check_for_gap_at(after + 1).await?;
            }
            if skipped.is_some() {
                return Ok(skipped);
            }
        }
        if next.message.is_some() {
            return Ok(next.message.clone());
        }
        let message = consumer.log.delivered_message(next.sequence).await?;
        if message.is_none() {
            consumer.check_for_gap_at(next.sequence).await?;
        }
        Ok(message)
    }
}
