//! Handles one event from decision to outcome, and knows nothing of how it was delivered.

pub mod budget;
mod circuit_breaker;
mod cluster_identity;
mod initial_sync;
mod kubernetes_events;
mod live_backend;
mod outcomes;
mod placeholder_guard;
mod release_fields;
mod resync_and_retry;
mod secret_masking;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use hashlink::LruCache;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use wakeline_bus::{
    Lease,
    consumers::{DeadLetterIndex, Verdict},
    log::{Log, Message},
};
use wakeline_kubernetes::Cluster;
use wakeline_schemas::{Change, Data, Event, Plan, Target, Topic, token};
use wakeline_service::{
    Backoff, KeyLocks,
    metrics::{Counter, Gauge},
    spans::Span,
};
use wakeline_settings::Rate;

use self::{
    circuit_breaker::CircuitBreaker, cluster_identity::ClusterIdentity, initial_sync::InitialSync,
    kubernetes_events::EventRate, outcomes::Outcomes,
};
use crate::{ClusterReader, Error, LiveReader, Loaded, OutcomeContent, Progress, Result, View, live::Api};

static HANDLED: Counter<2> = Counter::new("function_events", "Events handled", ["function", "verdict"]);
static AGE: Gauge<1> =
    Gauge::new("function_event_age_seconds", "How old the last event was when it was done", ["function"]);

/// Writes to one object that differ each time count as a loop at so many times the `fight_limit`.
const LOOP_FACTOR: usize = 10;
const SOON: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(300));
const AFTER_OUTAGE: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

/// NATS's count of deliveries also grows with every wait, so the engine counts by itself.
#[derive(Clone, Copy, Default)]
struct Tries {
    failures: u32,
    outages: u32,
}

/// What all functions of one process have in common.
pub struct Shared {
    /// With the program's own credentials.
    cluster: Cluster,
    identity: tokio::sync::Mutex<ClusterIdentity>,
    pub dead_letters: DeadLetterIndex,
}

impl Shared {
    pub fn new(api: &Api) -> Arc<Self> {
        let cluster = api.cluster.clone();
        Arc::new(Self { cluster, identity: Default::default(), dead_letters: DeadLetterIndex::default() })
    }
}

pub struct Engine {
    pub(crate) function: Loaded,
    pub(crate) reader: Arc<LiveReader>,
    /// Cuts sweeps short; they are delivered again.
    pub(crate) stop: CancellationToken,
    workers: Semaphore,
    keys: KeyLocks,
    targets: KeyLocks,
    pub(crate) shared: Arc<Shared>,
    initial_sync: tokio::sync::Mutex<InitialSync>,
    breaker: CircuitBreaker,
    /// Counts all writes to one object. Only a hosted function has it, since nobody has reviewed that for loops.
    loop_breaker: Option<CircuitBreaker>,
    /// The patches that changed nothing, each with the version that it was sent for. The server writes some values
    /// its own way, such as `2` for `2000m`, so they never look done.
    no_ops: Mutex<LruCache<String, String>>,
    event_rate: EventRate,
    /// Spares this replica's workers from racing each other for the same revision of a budget.
    budget_turn: tokio::sync::Mutex<()>,
    /// For each unfinished sweep, the objects that asked for more time. Another replica would just visit all again.
    sweeps: Mutex<HashMap<u64, Vec<Topic>>>,
    tries: Mutex<LruCache<u64, Tries>>,
    /// The sequence of its latest `applied`.
    pub(crate) last_applied: AtomicU64,
    /// For each uid, a digest of the values with which its shared fields were found released. The log holds no
    /// `managedFields`, so finding out takes a request.
    released: Mutex<LruCache<String, String>>,
}

impl Engine {
    pub fn new(function: Loaded, reader: LiveReader, stop: CancellationToken) -> Self {
        let shared = Shared::new(&reader.home);
        Self::with(function, reader, shared, stop)
    }

    pub fn hosted(function: Loaded, reader: LiveReader, shared: Arc<Shared>, stop: CancellationToken) -> Self {
        let limit = function.table.runtime.fight_limit;
        let loop_breaker = Some(CircuitBreaker::new(Rate { count: limit.count.saturating_mul(LOOP_FACTOR), ..limit }));
        Self { loop_breaker, ..Self::with(function, reader, shared, stop) }
    }

    fn with(function: Loaded, reader: LiveReader, shared: Arc<Shared>, stop: CancellationToken) -> Self {
        Self {
            workers: Semaphore::new(function.table.runtime.concurrency),
            breaker: CircuitBreaker::new(function.table.runtime.fight_limit),
            function,
            reader: Arc::new(reader),
            stop,
            keys: KeyLocks::default(),
            targets: KeyLocks::default(),
            shared,
            loop_breaker: None,
            no_ops: Mutex::new(LruCache::new(20_000)),
            event_rate: EventRate::default(),
            initial_sync: Default::default(),
            budget_turn: Default::default(),
            sweeps: Mutex::default(),
            tries: Mutex::new(LruCache::new(100_000)),
            last_applied: AtomicU64::new(0),
            released: Mutex::new(LruCache::new(20_000)),
        }
    }

    /// Handles a delivered message: a change, a `resync` or `retry` for this function, or no event at all.
    pub(crate) async fn handle_message(&self, message: &Message) -> Verdict {
        let event = &match self.log().open(message).await {
            Ok(Ok(event)) => event,
            Ok(Err(unfit)) => return self.reject_unreadable(message, &unfit).await,
            Err(error) => return self.retry_after_outage(message.sequence, &error.to_string()),
        };
        let result = match &event.data {
            _ if event.is_replayed() => return Verdict::Done,
            Data::Resync(_) => Box::pin(self.sweep(event)).await,
            Data::Retry(retry) => Box::pin(self.retry(retry)).await,
            _ => {
                let verdict = self.handle_change(event).await;
                if verdict == Verdict::Done {
                    let age = event.time.duration_until(Timestamp::now()).as_secs();
                    AGE.set([self.function.name()], age.try_into().unwrap_or(0));
                }
                Ok(verdict)
            }
        };
        result.unwrap_or_else(|error| self.retry_after_outage(event.sequence, &error.to_string()))
    }

    pub(crate) async fn handle_change(&self, event: &Event) -> Verdict {
        let verdict = match self.lock_and_decide(event).await {
            Ok(Progress::Done) => self.finish(event).await,
            Ok(Progress::DecideAgain) => Verdict::Later(SOON),
            Ok(Progress::RequeueAt(time)) => {
                Verdict::Later(Timestamp::now().duration_until(time).try_into().unwrap_or_default())
            }
            Ok(Progress::Failed(failures)) => Box::pin(self.count_failure(event, &failures)).await,
            Ok(Progress::FailuresReported) => Verdict::Failed,
            Ok(Progress::Outage(cause)) | Err(Error::Outage(cause)) => self.retry_after_outage(event.sequence, &cause),
            Err(Error::Failure(cause) | Error::Refusal(cause)) => {
                let reason = format!("No decision could be made: {cause}.");
                let failure = OutcomeContent { target: Target::of_event(event), actions: Vec::new(), reason };
                Box::pin(self.count_failure(event, &[failure])).await
            }
        };
        let label = match verdict {
            Verdict::Done => "done",
            Verdict::Later(_) => "later",
            Verdict::Failed => "failed",
        };
        HANDLED.add([self.function.name(), label], 1);
        verdict
    }

    /// Takes the work key, then a worker, and makes a first decision.
    async fn lock_and_decide(&self, event: &Event) -> Result<Progress> {
        let key = self.function.key(event).await?;
        let _turn = self.keys.lock(&key).await;
        let _worker = self.workers.acquire().await;
        if !self.belongs_here(event).await? {
            return Ok(Progress::Done);
        }
        let mut sequence = event.sequence;
        // Nothing follows a deletion, so a decision on a half-filled view would never be made up for.
        if event.change() == Some(Change::Deleted) {
            let synced_at = Box::pin(self.synced_at()).await?;
            let Some(synced_at) = synced_at else { return Ok(Progress::RequeueAt(Timestamp::now() + SOON / 2)) };
            sequence = sequence.max(synced_at);
        }
        let span = Span::child_of(event.traceparent.as_deref(), format_args!("{} decide", self.function.name()));
        let first = self.decide(event, View::trusting(self.reader.clone(), event, sequence)).await;
        if first.as_ref().is_ok_and(|plan| plan.is_empty() && self.unchecked(plan).is_empty()) {
            return Ok(Progress::Done);
        }
        // Boxed, so that the future stays small for the many events that need nothing.
        Box::pin(self.act(event, &key, first, &span)).await
    }

    /// Follows up a first decision that found something to do.
    async fn act(&self, event: &Event, key: &str, first: Result<Plan>, span: &Span) -> Result<Progress> {
        let Some(synced_at) = self.synced_at().await? else {
            return Ok(Progress::RequeueAt(Timestamp::now() + SOON / 2));
        };
        let sequence = event.sequence.max(synced_at);
        let is_up_to_date = sequence == event.sequence
            && self.log().last_message(&event.topic().filter()).await?.is_none_or(|last| last.sequence == sequence);
        let writes = first.as_ref().is_ok_and(|plan| !plan.steps.is_empty());
        if !self.function.exclusive || (is_up_to_date && !writes) {
            return self.converge(event, sequence, is_up_to_date.then_some(first), None, span).await;
        }

        let name = format!("work.{}.{}", self.consumer_name(), token::digest(key));
        let lease = Lease::try_acquire(self.log(), &name).await?;
        let Some(lease) = lease else { return Ok(Progress::RequeueAt(Timestamp::now() + SOON)) };
        let result = self.converge(event, sequence, None, Some(&lease.guard()), span).await;
        lease.release().await;
        result
    }

    async fn decide(&self, event: &Event, mut view: View) -> Result<Plan> {
        view.unredacted = Some(Mutex::default());
        let decided = self.function.decide(event, &view).await;
        match Box::pin(self.without_secrets(decided, &view)).await {
            Err(Error::Refusal(reason)) => {
                let mut plan = Plan::new();
                plan.refuse(Target::of_event(event), reason);
                Ok(plan)
            }
            decided => decided,
        }
    }

    async fn finish(&self, event: &Event) -> Verdict {
        self.tries.lock().remove(&event.sequence);
        let mut letters = self.shared.dead_letters.caused_by(event.topic());
        letters.retain(|letter| letter.data.function == self.function.name());
        for letter in letters.iter().filter(|letter| self.function.makes_up_for(event, &letter.data.cause)) {
            if let Err(error) = letter.resolve(self.log(), "It was handled again, and did not fail.").await {
                return self.retry_after_outage(event.sequence, &error.to_string());
            }
        }
        Verdict::Done
    }

    pub(crate) fn retry_after_outage(&self, sequence: u64, cause: &str) -> Verdict {
        wakeline_service::report_outage(&format!("{}: {cause}", self.function.name()));
        Verdict::Later(AFTER_OUTAGE.delay(self.note_try(sequence, |tries| tries.outages += 1).outages - 1))
    }

    async fn count_failure(&self, event: &Event, failures: &[OutcomeContent]) -> Verdict {
        let count = self.note_try(event.sequence, |tries| tries.failures += 1).failures;
        if count < self.function.table.runtime.attempts {
            tracing::debug!(function = self.function.name(), "failure {count}: {}", failures[0].reason);
            return Verdict::Later(AFTER_FAILURE.delay(count - 1));
        }
        for failure in failures {
            if let Err(error) = Outcomes::of(self, event).publish_dead_letter(failure).await {
                return self.retry_after_outage(event.sequence, &error.to_string());
            }
        }
        self.tries.lock().remove(&event.sequence);
        Verdict::Failed
    }

    fn note_try(&self, sequence: u64, count: impl FnOnce(&mut Tries)) -> Tries {
        let mut all = self.tries.lock();
        let tries = all.entry(sequence).or_insert_with(Tries::default);
        count(tries);
        *tries
    }

    pub(crate) fn log(&self) -> &Log {
        &self.reader.log
    }

    fn consumer_name(&self) -> String {
        self.function.table.consumer_name(self.reader.cluster())
    }
}
