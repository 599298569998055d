//! A function that is loaded, with the engines that carry out its plans.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use wakeline_bus::{consumers::Verdict, current::KeyFilters};
use wakeline_kubernetes::Cluster;
use wakeline_runtime::{AnyFunction, Error, Hosted, Loaded, Result, Trigger, View, WriteError};
use wakeline_schemas::{Event, ObjectRef, Plan, Step, Topic};

use super::{
    Context,
    checks::{check_published, check_rights, unavailable},
    queue::Work,
    status::{Problem, Reason},
};
use crate::{
    Marker, Spec,
    decision::{Cause, Decider, absent},
};

/// So a right that was taken away is noticed within this time.
const CHECKS_HOLD_FOR: Duration = Duration::from_secs(30);

pub struct Active {
    pub decider: Arc<Decider>,
    pub handler: Hosted,
    pub triggers: Vec<Trigger>,
    /// Whether every watched object has been queued since it was loaded. Only then are its subscriptions whole.
    pub is_swept: AtomicBool,
    reconciler: Hosted,
    runs: Runs,
    cluster: Cluster,
    checked: tokio::sync::Mutex<Checked>,
}

#[derive(Default)]
struct Checked {
    rights: Option<Instant>,
    published: Option<Instant>,
}

/// Each `reconcile` in hand, by its object.
type Runs = Arc<Mutex<HashMap<Topic, Run>>>;

#[derive(Default)]
struct Run {
    cause: Option<u64>,
    /// What its latest plan asked for.
    requeue: Option<Timestamp>,
}

/// One export, as the runtime calls it.
struct Export {
    decider: Arc<Decider>,
    /// `None` for `handle`.
    runs: Option<Runs>,
}

impl AnyFunction for Export {
    fn key(&self, event: &Event) -> String {
        event.topic().key.clone()
    }

    fn decide<'a>(&'a self, event: &'a Event, view: &'a View) -> BoxFuture<'a, Result<Plan>> {
        let Some(runs) = &self.runs else { return self.decider.handle(event, view).boxed() };
        let cause = match runs.lock().get(event.topic()).and_then(|run| run.cause) {
            Some(sequence) if sequence == event.sequence => Cause::Event(event),
            Some(sequence) => Cause::Stored(sequence),
            None => Cause::None,
        };
        let note = |plan: &Plan| runs.lock().entry(event.topic().clone()).or_default().requeue = plan.requeue;
        self.decider.reconcile(event, cause, view).inspect_ok(note).boxed()
    }

    /// Each event needs a `handle` of its own.
    fn makes_up_for(&self, event: &Event, failed: &wakeline_schemas::Cause) -> bool {
        match self.runs {
            None => failed.sequence == event.sequence,
            Some(_) => {
                failed.sequence <= event.sequence
                    && !self.decider.access.handles(&event.topic().origin, &failed.subject)
            }
        }
    }

    fn apply_effect<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, Result<(), WriteError>> {
        self.decider.apply_effect(step).boxed()
    }
}

impl Active {
    pub async fn load(spec: &Spec, context: &Context) -> Result<Self, Problem> {
        if spec.is_suspended {
            return Err(Problem::new(Reason::Suspended, "`spec.suspend` is true"));
        }
        let Context { host, consumer, settings, .. } = context;
        let catalog = host.reader().catalog(None).await.map_err(unavailable)?;
        let log = Some((consumer.log.clone(), consumer.name.clone()));
        let decider =
            Arc::new(Decider::load(spec.clone(), settings, &catalog, log).await.map_err(|error| match error {
                Error::Refusal(mistake) => Problem::new(Reason::Invalid, mistake),
                Error::Failure(cause) => Problem::new(Reason::NotLoaded, cause),
                Error::Outage(cause) => unavailable(cause),
            })?);
        let as_account = |(namespace, name): &(String, String)| host.cluster().as_service_account(namespace, name);
        let cluster = spec.account.as_ref().map_or_else(|| Some(host.cluster().clone()), as_account);
        let twice = "the runner's kubeconfig has `as`, so it cannot act as the function's account: remove that";
        let cluster = cluster.ok_or_else(|| Problem::new(Reason::Forbidden, twice))?;
        let runs = Runs::default();
        let hosted = |runs| {
            let export = Arc::new(Export { decider: decider.clone(), runs });
            host.add(Loaded::new(spec.table.clone(), Vec::new(), decider.access.rights(), export), cluster.clone())
        };
        Ok(Self {
            reconciler: hosted(Some(runs.clone())),
            handler: hosted(None),
            triggers: decider.access.triggers(),
            is_swept: AtomicBool::new(false),
            decider,
            runs,
            cluster,
            checked: Default::default(),
        })
    }

    pub async fn check_rights(&self) -> Result<(), Problem> {
        let mut checked = self.checked.lock().await;
        if checked.rights.is_none_or(|time| time.elapsed() > CHECKS_HOLD_FOR) {
            check_rights(&self.decider, &self.cluster).await?;
            checked.rights = Some(Instant::now());
        }
        Ok(())
    }

    /// Call it before each decision.
    pub async fn check(&self, context: &Context) -> Result<(), Problem> {
        self.check_rights().await?;
        let mut checked = self.checked.lock().await;
        if checked.published.is_none_or(|time| time.elapsed() > CHECKS_HOLD_FOR) {
            context.register().await.map_err(unavailable)?;
            check_published(&self.decider, &context.consumer.log, &context.consumer.cluster).await?;
            checked.published = Some(Instant::now());
        }
        Ok(())
    }

    pub fn forget_old_writes(&self) {
        self.reconciler.forget_old_writes();
        self.handler.forget_old_writes();
    }

    pub async fn reconcile(&self, topic: &Topic, work: Work, context: &Context) -> Result<Verdict> {
        let cause = work.cause;
        let seen = self.decider.queued_through.fetch_max(cause.unwrap_or_default(), Ordering::Relaxed);
        let mut latest = None;
        if let Some(message) = work.new_event(seen) {
            latest = context.consumer.log.open_or_set_aside(message).await?;
        }
        if latest.is_none() {
            // Else a server that is behind could hide the change that asked for this, and nothing would ask again.
            if let Some(cause) = cause {
                context.consumer.log.delivered_message(cause).await?;
            }
            latest = context.host.reader().latest(topic).await?;
        }
        let event = match (latest, work.object) {
            (Some(event), _) => event,
            (None, Some(object)) => absent(&topic.origin, &object, context.consumer.log.state().await?.last_sequence),
            (None, None) => return Ok(Verdict::Done),
        };
        self.runs.lock().insert(topic.clone(), Run { cause, requeue: None });
        let verdict = self.reconciler.handle(&event).await;
        Ok(match (verdict, self.runs.lock().remove(topic).and_then(|run| run.requeue)) {
            // One step's dead letter does not end the wait of the others.
            (Verdict::Failed, Some(time)) => {
                Verdict::Later(Timestamp::now().duration_until(time).try_into().unwrap_or_default())
            }
            (verdict, _) => verdict,
        })
    }

    /// Each watched object, and each object for which something is applied.
    pub async fn objects_to_sweep(&self, context: &Context) -> Result<Vec<(Topic, Option<ObjectRef>)>> {
        let access = &self.decider.access;
        let (log, cluster) = (&context.consumer.log, &context.consumer.cluster);
        // Before the list, so that what changes from now on reaches its readers.
        self.is_swept.store(true, Ordering::Relaxed);
        let mut keys = Vec::new();
        for (scope, _) in &access.watches {
            let kind = scope.resource.group_kind();
            keys.extend(scope.each_namespace().into_iter().map(|namespace| kind.keys_in(namespace)));
        }
        let mut found = Vec::new();
        if !keys.is_empty() {
            let watched = log.live_objects(cluster, &KeyFilters::new(keys)).await?;
            found.extend(watched.iter().map(|object| (object.topic(cluster), None)));
        }
        let applied = self.applied_objects(context).await?;
        found.extend(applied.into_iter().map(|(_, owner)| (Topic::object(cluster, &owner), Some(owner))));
        Ok(found)
    }

    /// Each object that it keeps, with the watched object that it is for.
    pub async fn applied_objects(&self, context: &Context) -> Result<Vec<(ObjectRef, ObjectRef)>> {
        let Decider { access, spec, queued_through, .. } = &*self.decider;
        let end = context.consumer.log.state().await?.last_sequence;
        queued_through.fetch_max(end, Ordering::Relaxed);
        let view = View::new(context.host.reader(), end);
        let mut found = Vec::new();
        for scope in access.applied() {
            for topic in view.lookup(&Marker::index(scope.resource.group_kind()), spec.name()).await? {
                let event = view.latest(&topic).await?;
                let object = event.as_ref().and_then(Event::present_object);
                found.extend(object.and_then(|object| Some((object.reference(), self.decider.owner_of(object)?))));
            }
        }
        Ok(found)
    }
}
