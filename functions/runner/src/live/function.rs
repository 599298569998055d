//! One function in a running runner: it loads it, works through its queue, and reports its state.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::OptionFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};
use tokio_util::sync::CancellationToken;
use wakeline_bus::{
    consumers::{Consumer, Verdict},
    log::{LogError, Start},
};
use wakeline_schemas::{ObjectRef, Subject, Topic, escaping::printable};
use wakeline_service::{Backoff, report_outage};

use super::{
    Context,
    active::Active,
    checks::unavailable,
    queue::{AT_ONCE, Queue, Work},
    records::Record,
    status::{Problem, Reason, StatusWriter},
};
use crate::{
    Spec,
    access::{Access, SavedScope, Scope},
    meta::Verb,
};

const AFTER_PROBLEM: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
/// The bridge looks for new needs every few seconds, so the first attempts follow each other closely.
const QUICK_ATTEMPTS: u32 = 40;
const AFTER_OUTAGE: Duration = Duration::from_secs(1);
/// How long the work in hand may take once the function is stopped.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Function {
    pub spec: Spec,
    pub stop: CancellationToken,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    /// Only while its account has its rights, so that the bridge publishes nothing for one that lacks them.
    active: Option<Arc<Active>>,
    since: Option<u64>,
    missed_after: Option<u64>,
    is_catching_up: bool,
    queue: Queue,
    /// Why it cannot decide.
    problem: Option<Problem>,
    /// Failed attempts in a row.
    attempts: u32,
    dead_letters: Option<Problem>,
    /// Where objects that it applied may be.
    applied: Vec<SavedScope>,
}

impl Function {
    /// `saved` is the record of its name. It fails in an outage, since a function that seems broken loses its events.
    pub async fn load(spec: Spec, saved: Option<Record>, context: &Context) -> Result<Arc<Self>, Problem> {
        let function = Self { spec, stop: context.stop.child_token(), state: Mutex::default(), wake: Notify::new() };
        function.state.lock().since = saved.as_ref().and_then(|saved| saved.since);
        let same_mode = saved.as_ref().filter(|saved| saved.dry_run == function.spec.table.runtime.dry_run);
        function.state.lock().missed_after = same_mode.and_then(|saved| saved.missed_after);
        function.state.lock().applied.extend(saved.iter().flat_map(|saved| saved.applied.clone()));
        let unchanged = saved.filter(|saved| saved.hash == function.spec.hash);
        let loaded = match unchanged {
            Some(Record { problem: Some(problem), .. }) if problem.is_final() && !problem.message.is_empty() => {
                Err(problem)
            }
            // Its rights are checked before its next decision.
            Some(Record { since: Some(_), due, problem, .. }) => {
                Active::load(&function.with_applied(), context).await.map(|active| {
                    let mut state = function.state.lock();
                    let was_stuck = problem.is_some_and(|problem| problem.reason != Reason::Failing);
                    state.queue.sweep_at(if was_stuck && due.is_some() { Some(AT_ONCE) } else { due });
                    state.active = Some(Arc::new(active));
                })
            }
            _ => function.activate(context).await.map(drop),
        };
        match loaded {
            Err(problem) if problem.reason == Reason::Unavailable => return Err(problem),
            Err(problem) => function.fail(problem, context),
            Ok(()) => {}
        }
        function.note_dead_letters(context);
        Ok(Arc::new(function))
    }

    async fn activate(&self, context: &Context) -> Result<Arc<Active>, Problem> {
        let mut active = Active::load(&self.with_applied(), context).await?;
        let dropped = Vec::from_iter(active.decider.access.dropped.iter().map(|scope| scope.resource.full_name()));
        if !dropped.is_empty() && active.check_rights().await.is_err_and(|problem| problem.reason == Reason::Forbidden)
        {
            active = Active::load(&self.spec, context).await?;
            active.check_rights().await?;
            let name = self.spec.name();
            tracing::warn!(
                "{name} may no longer delete the {} that it applied: see `wakeline withdraw {name}`",
                dropped.join(", ")
            );
        }
        active.check_rights().await?;
        let end = context.consumer.log.state().await.map_err(unavailable)?.last_sequence;
        let mut state = self.state.lock();
        state.since = Some(state.since.map_or(end, |since| since.min(end)));
        state.queue.sweep_at(Some(AT_ONCE));
        state.applied = active.decider.access.applied().map(Scope::saved).collect();
        context.note_change();
        Ok(state.active.insert(Arc::new(active)).clone())
    }

    fn with_applied(&self) -> Spec {
        Spec { applied_before: self.state.lock().applied.clone(), ..self.spec.clone() }
    }

    /// Once their objects are gone, it no longer needs the kinds that only an earlier version applied.
    async fn forget_dropped_kinds(&self, context: &Context) {
        let Some((active, _)) = self.active().filter(|(active, _)| !active.decider.access.dropped.is_empty()) else {
            return;
        };
        let access @ Access { dropped, .. } = &active.decider.access;
        let is_declared = |(object, _): &(ObjectRef, _)| access.check_write(Verb::Apply, object).is_ok();
        let is_idle = Some(self.record()).is_some_and(|record| record.problem.is_none() && record.due != Some(AT_ONCE));
        if is_idle && active.applied_objects(context).await.is_ok_and(|all| all.iter().all(is_declared)) {
            self.state.lock().applied.retain(|saved| dropped.iter().all(|scope| scope.saved() != *saved));
            self.activate(context).await.map_err(|problem| self.fail(problem, context)).ok();
        }
    }

    /// How long an event waits that it cannot handle now.
    pub fn pause(&self) -> Duration {
        let attempts = self.state.lock().attempts.saturating_sub(QUICK_ATTEMPTS);
        AFTER_PROBLEM.delay(attempts).clamp(AFTER_OUTAGE, 15 * AFTER_OUTAGE)
    }

    fn fail(&self, problem: Problem, context: &Context) {
        let mut state = self.state.lock();
        if problem.reason == Reason::Unavailable {
            report_outage(&format!("{}: {}", self.spec.name(), problem.message));
        } else if state.problem.as_ref() != Some(&problem) && problem.reason != Reason::Waiting {
            tracing::warn!("{} does not run: {}", self.spec.name(), printable(&problem.message));
        }
        if !matches!(problem.reason, Reason::Waiting | Reason::Unavailable) {
            state.active = None;
            let handled = state.since.take().map(|since| since.max(context.done_through.load(Ordering::Relaxed)));
            state.missed_after = state.missed_after.or(handled).filter(|_| problem.reason != Reason::Suspended);
            context.note_change();
        }
        if problem.is_final() {
            state.queue = Queue::default();
        } else {
            let quick = if problem.reason == Reason::Waiting { QUICK_ATTEMPTS } else { 0 };
            let time = Timestamp::now() + AFTER_PROBLEM.delay(state.attempts.saturating_sub(quick).max(1));
            state.attempts = state.attempts.saturating_add(1);
            state.queue.hold_until(Some(time));
            state.queue.sweep_at(Some(time));
        }
        state.problem = Some(problem);
        self.wake.notify_one();
    }

    /// With the sequence after which it handles events.
    pub fn active(&self) -> Option<(Arc<Active>, u64)> {
        let state = self.state.lock();
        state.active.clone().zip(state.since)
    }

    /// The function, if it may decide now.
    pub async fn ready(&self, context: &Context) -> Option<Arc<Active>> {
        let checked = async {
            let active = match self.active() {
                Some((active, _)) => active,
                None => self.activate(context).await?,
            };
            active.check(context).await.map(|()| active)
        };
        let active = checked.await.map_err(|problem| self.fail(problem, context)).ok()?;
        let mut state = self.state.lock();
        state.problem = None;
        state.attempts = 0;
        state.queue.hold_until(None);
        Some(active)
    }

    pub fn enqueue(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut self.state.lock().queue);
        self.wake.notify_one();
    }

    pub fn note_dead_letters(&self, context: &Context) {
        let letters = context.host.dead_letters().of_function(self.spec.name()).map(|(count, oldest)| {
            let others = if count > 1 { format!(" And {} more.", count - 1) } else { String::new() };
            Problem::new(Reason::Failing, format!("{}: {}{others}", oldest.data.target, oldest.data.reason))
        });
        self.state.lock().dead_letters = letters;
        self.wake.notify_one();
    }

    pub fn record(&self) -> Record {
        let state = self.state.lock();
        let outage = || state.active.as_ref()?.decider.outage.lock().as_ref().map(unavailable);
        Record {
            hash: self.spec.hash.clone(),
            since: state.since,
            missed_after: state.missed_after,
            due: if state.is_catching_up { Some(AT_ONCE) } else { state.queue.due() },
            problem: state.problem.clone().or_else(outage).or_else(|| state.dead_letters.clone()),
            dry_run: self.spec.table.runtime.dry_run,
            applied: state.applied.clone(),
        }
    }

    /// Until it is stopped.
    pub async fn run(self: Arc<Self>, context: Arc<Context>) {
        // Tasks of their own, or a lock that one holds would wait while this loop waits for it.
        let mut running = JoinSet::new();
        self.stop.run_until_cancelled(self.work(&context, &mut running)).await;
        tokio::time::timeout(DRAIN, async { while running.join_next().await.is_some() {} }).await.ok();
    }

    async fn work(self: &Arc<Self>, context: &Arc<Context>, running: &mut JoinSet<()>) -> ! {
        let most = self.spec.table.runtime.concurrency;
        let writes_status = !context.consumer.table.runtime.dry_run;
        let mut status = self.spec.resource.as_ref().filter(|_| writes_status).map(StatusWriter::new);
        let next_start = || self.state.lock().queue.next_start(most);
        loop {
            if next_start().is_some_and(|time| time <= Timestamp::now())
                && let Some(active) = self.ready(context).await
            {
                self.sweep_if_due(&active, context).await;
                while let Some((topic, work)) = { self.state.lock().queue.start(Timestamp::now(), most) } {
                    running.spawn(self.clone().reconcile(active.clone(), topic, work, context.clone()));
                }
            }
            if self.starts_catching_up() {
                running.spawn(self.clone().catch_up(context.clone()));
            }
            self.forget_dropped_kinds(context).await;
            let mut wake_at = next_start();
            if let Some(status) = &mut status {
                let Record { problem, dry_run, .. } = self.record();
                if let Err(error) = status.write(context.host.cluster(), problem.as_ref(), dry_run).await {
                    report_outage(&format!("cannot write the status of {}: {error}", self.spec.name()));
                    wake_at = wake_at.into_iter().chain([Timestamp::now() + 5 * AFTER_OUTAGE]).min();
                }
            }
            // The clock may be set meanwhile.
            let wait = wake_at.map(|time| Timestamp::now().duration_until(time).try_into().unwrap_or_default());
            let wait = wait.map(|wait: Duration| tokio::time::sleep(wait.min(Duration::from_secs(600))));
            tokio::select! {
                () = self.wake.notified() => {}
                Some(_) = running.join_next() => {}
                Some(()) = OptionFuture::from(wait) => {}
            }
        }
    }

    fn starts_catching_up(&self) -> bool {
        let mut state = self.state.lock();
        let is_due = state.missed_after.is_some() && state.active.is_some() && state.problem.is_none();
        is_due && !std::mem::replace(&mut state.is_catching_up, true)
    }

    /// Gives `handle` the events that it missed, one by one from the log.
    async fn catch_up(self: Arc<Self>, context: Arc<Context>) {
        while let Err(error) = self.handle_missed(&context).await {
            report_outage(&format!("{}: {error}", self.spec.name()));
            tokio::time::sleep(AFTER_OUTAGE).await;
        }
        self.state.lock().is_catching_up = false;
    }

    async fn handle_missed(&self, context: &Context) -> Result<(), LogError> {
        let Consumer { log, cluster, .. } = &*context.consumer;
        let missed_after = self.state.lock().missed_after;
        let Some(((active, since), after)) = self.active().zip(missed_after) else { return Ok(()) };
        let access = &active.decider.access;
        let filters = Subject::disjoint(access.subjects.iter().map(|filter| filter.replace("{}", cluster)));
        let mut cursor = log.cursor(filters, Start::Sequence(after + 1));
        while let Some(message) = cursor.next_stored().await?.filter(|message| message.sequence <= since) {
            while access.handles(cluster, &message.subject) {
                context.lease.confirmed().await;
                let Some(active) = self.ready(context).await else { return Ok(()) };
                let Verdict::Later(wait) = active.handler.handle_message(&message).await else { break };
                tokio::time::sleep(wait).await;
            }
            self.state.lock().missed_after = Some(message.sequence);
        }
        self.state.lock().missed_after = None;
        Ok(())
    }

    async fn sweep_if_due(&self, active: &Active, context: &Context) {
        let now = Timestamp::now();
        if !self.state.lock().queue.start_sweep(now) {
            return;
        }
        let objects = active.objects_to_sweep(context).await;
        let queue = &mut self.state.lock().queue;
        match objects {
            Ok(objects) => {
                objects.into_iter().for_each(|(topic, object)| queue.add(topic, Work { object, ..Work::default() }));
                queue.end_sweep(active.decider.access.schedule.next_after(now));
            }
            Err(error) => {
                report_outage(&format!("{}: {error}", self.spec.name()));
                queue.end_sweep(Some(Timestamp::now() + AFTER_OUTAGE));
            }
        }
    }

    async fn reconcile(self: Arc<Self>, active: Arc<Active>, topic: Topic, work: Work, context: Arc<Context>) {
        context.lease.confirmed().await;
        let wait = match active.reconcile(&topic, work, &context).await {
            Ok(Verdict::Done | Verdict::Failed) => None,
            Ok(Verdict::Later(wait)) => Some(wait),
            Err(error) => {
                report_outage(&format!("{}: {error}", self.spec.name()));
                Some(AFTER_OUTAGE)
            }
        };
        self.state.lock().queue.finish(topic, wait.and_then(|wait| Timestamp::now().checked_add(wait).ok()));
    }
}
