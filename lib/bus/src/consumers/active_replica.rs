//! Decides when one replica works on a consumer: while its settings are in force and, for a route, it holds the lease.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::OptionFuture;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use wakeline_schemas::Subject;
use wakeline_service::{Backoff, Part, Program, report_outage};

use super::{
    metadata::{FunctionConsumer, Pauses},
    registration::{Consumer, Kind},
    standby::Standby,
};
use crate::{
    Lease, LeaseGuard,
    log::{LogError, Message},
};

const CHECK_EVERY: Duration = Duration::from_secs(5);
const TRY_LEASE_EVERY: Duration = Duration::from_millis(500);
/// A live replica that still runs this long after a pause was recorded shows that there is none.
const CANCEL_PAUSE_AFTER: Duration = Duration::from_secs(600);

/// What a function or a route adds to the loop.
#[async_trait]
pub trait Worker: Sync {
    /// The filters of the events that it works on. Called only when its settings have to be registered.
    async fn filters(&self) -> anyhow::Result<Vec<String>>;

    /// Handles events until [`Session::ended`], then finishes those that it has begun.
    async fn work(&self, session: &Session<'_>) -> anyhow::Result<()>;

    /// Called every few seconds during a session, for metrics and housekeeping.
    fn observe(&self, _stored: &FunctionConsumer) {}
}

/// A time in which one replica works on a consumer.
pub struct Session<'a> {
    pub consumer: &'a Consumer,
    filters: Vec<String>,
    /// Cancelled when the program stops, other settings come into force, or the consumer is gone.
    pub ended: CancellationToken,
    /// A function sets this once it can take events.
    pub ready: &'a Part,
    pub(super) drain_timeout: Duration,
    lease: Option<LeaseGuard>,
    pauses: watch::Sender<Pauses>,
    check_now: Notify,
}

impl Session<'_> {
    /// Whether the message was stored while the settings were a dry run or off, and so must not be acted on.
    pub fn is_paused_for(&self, message: &Message) -> bool {
        self.pauses.borrow().covers(message)
    }

    /// Whether the message is not for this consumer. After NATS has lost the end of the log, it delivers each
    /// unacknowledged sequence number again, whichever message has taken that number.
    pub async fn is_foreign(&self, message: &Message) -> bool {
        let Consumer { log, name, .. } = self.consumer;
        if is_covered(message, &self.filters) {
            return false;
        }
        // Newer settings may have added a filter a moment ago.
        !matches!(log.function_consumer(name).await, Ok(Some(stored)) if is_covered(message, &log.filters_of(&stored)))
    }

    /// Whether the message came only because NATS took wider filters than the `wanted` ones of these settings.
    pub fn is_surplus(&self, message: &Message, wanted: &[String]) -> bool {
        !is_covered(message, wanted) && is_covered(message, &self.filters)
    }

    /// Checks at once whether other settings have come into force.
    pub fn check_settings(&self) {
        self.check_now.notify_one();
    }

    /// Returns once the session's lease is known to hold, if it has one.
    pub async fn lease_confirmed(&self) {
        OptionFuture::from(self.lease.as_ref().map(LeaseGuard::confirmed)).await;
    }
}

fn is_covered(message: &Message, filters: &[String]) -> bool {
    filters.iter().any(|filter| Subject::covers(filter, &message.subject))
}

/// This program's part in a consumer, from its start to its end.
pub struct Replica<'a> {
    program: &'a Program,
    consumer: &'a Consumer,
    ready: Part,
    standby: Standby<'a>,
    /// Only a replica's start ends a route's pause. Later, a dry run that is ahead of it is running beside it.
    has_resumed: bool,
    backoff: Backoff,
}

impl<'a> Replica<'a> {
    /// `ready` is its part of the program's readiness.
    pub fn new(program: &'a Program, consumer: &'a Consumer, ready: Part) -> Self {
        let standby = Standby::new(consumer);
        Self { program, consumer, ready, standby, has_resumed: false, backoff: Backoff::default() }
    }

    /// Waits until this replica may work, then runs one session. Call it again until the program is asked to stop.
    pub async fn run_session(&mut self, worker: &dyn Worker) {
        let result = match self.program.stop.run_until_cancelled(self.wait(worker)).await {
            Some(Ok((stored, lease))) => {
                let result = self.work(worker, stored, lease.as_ref().map(Lease::guard)).await;
                if let Some(lease) = lease {
                    lease.release().await;
                }
                result
            }
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        let Err(error) = result else { return self.backoff.reset() };
        self.program.stop.run_until_cancelled(self.backoff.after(format!("{}: {error}", self.consumer))).await;
    }

    /// Registers this replica's settings, unless it has to stand by.
    async fn wait(&mut self, worker: &dyn Worker) -> anyhow::Result<(FunctionConsumer, Option<Lease>)> {
        let consumer = self.consumer;
        loop {
            let stored = match self.standby.wait(&self.ready).await {
                Ok(Some(stored)) if consumer.is_registered(&stored) => stored,
                Ok(_) | Err(LogError::NoStream(_)) => {
                    consumer.store_settings(worker.filters().await?).await?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            if let Kind::Function = consumer.kind {
                let Some(stored) = consumer.resume().await? else { continue };
                consumer.check_for_gap(&stored).await?;
                return Ok((stored, None));
            }
            if !self.has_resumed {
                consumer.resume().await?;
                self.has_resumed = true;
            }
            self.ready.set(true);
            if let Some(lease) = Lease::try_acquire(&consumer.log, &format!("work.{}.route", consumer.name)).await? {
                return Ok((stored, Some(lease)));
            }
            sleep(TRY_LEASE_EVERY).await;
        }
    }

    async fn work(
        &self,
        worker: &dyn Worker,
        mut stored: FunctionConsumer,
        lease: Option<LeaseGuard>,
    ) -> anyhow::Result<()> {
        if lease.is_some() {
            // The previous holder may have worked until a moment ago.
            let Some(current) = self.consumer.in_force().await? else { return Ok(()) };
            self.check_for_gap(&current).await;
            stored = current;
        }
        let session = Session {
            consumer: self.consumer,
            filters: self.consumer.log.filters_of(&stored),
            ended: self.program.stop.child_token(),
            ready: &self.ready,
            drain_timeout: self.program.settings.drain_timeout.0,
            lease,
            pauses: watch::Sender::new(stored.pauses),
            check_now: Notify::new(),
        };
        let monitoring = async {
            session.ended.run_until_cancelled(self.monitor(worker, &session)).await;
            session.ended.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = worker.work(&session) => result,
            never = monitoring => never,
            Some(()) = OptionFuture::from(session.lease.as_ref().map(LeaseGuard::lost)) => return Ok(()),
        };
        if result.is_ok() {
            // Sends the last acknowledgements before the program exits.
            self.consumer.log.client().flush().await.ok();
        }
        result
    }

    /// Returns when other settings have come into force, or the consumer or the stream is gone.
    async fn monitor(&self, worker: &dyn Worker, session: &Session<'_>) {
        let period = self.program.settings.log.retention.0.div_f32(10.0).min(CHECK_EVERY);
        // All this was checked a moment ago, and the events that started the process come first.
        sleep(Duration::from_millis(100)).await;
        let mut unpaused_at = Instant::now();
        loop {
            timeout(period, session.check_now.notified()).await.ok();
            let stored = match self.consumer.in_force().await {
                Ok(Some(stored)) => stored,
                Ok(None) | Err(LogError::NoStream(_)) => return,
                Err(_) => continue,
            };
            worker.observe(&stored);
            self.check_for_gap(&stored).await;
            if !stored.pauses.is_paused() {
                unpaused_at = Instant::now();
            } else if unpaused_at.elapsed() > CANCEL_PAUSE_AFTER {
                self.consumer.log.update_pauses(&self.consumer.name, |pauses| pauses.current = None).await.ok();
            }
            session.pauses.send_replace(stored.pauses);
        }
    }

    /// Deliveries go on if this fails.
    async fn check_for_gap(&self, stored: &FunctionConsumer) {
        if let Err(error) = self.consumer.check_for_gap(stored).await {
            report_outage(&format!("{} cannot record its progress: {error}", self.consumer));
        }
    }
}
