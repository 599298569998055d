//! Makes one function's decisions: it calls the code, answers its reads, and plans what it asks for.

mod answer;
mod apply;
mod conceal;
mod digest;
mod emit;
mod fields;
mod marker;
mod planner;
mod reads;
mod subscriptions;

use std::{sync::atomic::AtomicU64, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use wakeline_bus::log::Log;
use wakeline_kubernetes::Catalog;
use wakeline_redaction::redact_text;
use wakeline_runtime::{Error, Result, View, WriteError};
use wakeline_schemas::{Change, Data, Envelope, Event, Object, ObjectRef, Plan, Step, Target, Topic, token};

pub use self::{
    answer::{Answer, LONGEST_ANSWER, Named, Request, RequestedStep, Write},
    emit::{Emission, LOG_TOPIC},
    fields::join,
    marker::{MANAGED_LABEL, Marker},
    reads::{Cause, Reads},
};
use self::{
    planner::Planner,
    reads::{change_data, check_whole},
    subscriptions::Subscriptions,
};
use crate::{
    RunnerSettings, Spec,
    access::Access,
    code::{Code, Input},
};

/// Of so many calls a minute, what a script prints is published.
const MOST_LOGS: usize = 60;
const LOG_WINDOW: Duration = Duration::from_secs(60);

pub struct Decider {
    pub spec: Spec,
    pub access: Access,
    pub subscriptions: Subscriptions,
    /// Why its code could not be called the last time.
    pub outage: Mutex<Option<String>>,
    /// What it printed, where there is no log to publish that in.
    pub printed: Mutex<Vec<String>>,
    /// The latest sequence that has queued work. An index must have reached it, whatever the watched object's own is.
    pub queued_through: AtomicU64,
    code: Code,
    params: Map<String, Value>,
    settings: RunnerSettings,
    /// The log, and the name of the runner's consumer. `None` in a test or a replay.
    log: Option<(Log, String)>,
    /// When the window began, and how many logs were published since.
    logged: Mutex<(Instant, usize)>,
}

impl Decider {
    /// A refusal is a mistake in the function. After a failure, it may load once the cluster has changed.
    pub async fn load(
        spec: Spec,
        settings: &RunnerSettings,
        catalog: &Catalog,
        log: Option<(Log, String)>,
    ) -> Result<Self> {
        let code = spec.code.clone().map_err(Error::Refusal)?;
        let (meta, params) = code.describe(&spec).await?;
        Ok(Self {
            access: Access::resolve(meta, &spec, catalog)?,
            spec,
            subscriptions: Subscriptions::default(),
            outage: Mutex::default(),
            printed: Mutex::default(),
            queued_through: AtomicU64::new(0),
            code,
            params,
            settings: settings.clone(),
            log,
            logged: Mutex::new((Instant::now(), 0)),
        })
    }

    /// The names under which it applies objects for `owner`. Offline, also those that it has once deployed.
    fn names(&self, owner: &ObjectRef) -> Vec<String> {
        let name = self.spec.name();
        let namespaces = owner.namespace.as_deref().into_iter().chain([""]).filter(|_| self.log.is_none());
        namespaces.map(|namespace| format!("{namespace}.{name}")).chain([name.to_owned()]).collect()
    }

    fn own_marker(&self, object: &Object) -> Option<Marker> {
        Marker::of(object).filter(|marker| self.names(&marker.owner).contains(&marker.function))
    }

    /// The changed object if it is watched, those that read it, and the one that it was applied for. That one comes with
    /// its name, since the log may have no event of it.
    pub fn concerned_by(
        &self,
        subject: &wakeline_schemas::Subject,
        changed: Option<&Object>,
    ) -> std::collections::BTreeMap<Topic, Option<ObjectRef>> {
        let own = self.access.is_of_watched_kind(subject).then(|| subject.topic.clone());
        let readers = own.into_iter().chain(self.subscriptions.readers_of(&subject.topic)).map(|topic| (topic, None));
        let owner = changed.and_then(|object| self.owner_of(object));
        readers.chain(owner.map(|owner| (Topic::object(&subject.topic.origin, &owner), Some(owner)))).collect()
    }

    /// The watched object for which this function keeps `object`, if it does.
    pub fn owner_of(&self, object: &Object) -> Option<ObjectRef> {
        let marker = self.own_marker(object)?;
        let is_applied = self.access.applied().any(|scope| scope.covers(&object.group_kind(), object.namespace()));
        // Anyone can write the annotation, and so name an object that the function may not learn of.
        let is_near = self.spec.namespace.is_none() || marker.owner.namespace == self.spec.namespace;
        (is_applied && is_near).then_some(marker.owner)
    }

    /// `event` is about the watched object, which may be gone.
    pub async fn reconcile(&self, event: &Event, cause: Cause<'_>, view: &View) -> Result<Plan> {
        let current = view.current_event(event).await?;
        let event = current.as_ref().unwrap_or(event);
        let Some(owner) = event.object().map(Object::reference) else { return Ok(Plan::new()) };
        let mut reads = Reads::new(self, view, Some(event.topic()), cause);
        let mut planner = Planner::new(&mut reads, event, Some(owner.clone()));
        let planned = self.plan_for(&mut planner, &owner).await;
        let plan = self.conclude(planner, planned).await?;
        self.subscriptions.keep_only(event.topic(), &reads.subscribed);
        Ok(plan)
    }

    /// An object that the function made is not reconciled, or each could lead to another.
    fn is_reconciled(&self, object: &Object) -> Result<bool> {
        Ok(self.access.is_watched(object)? && self.owner_of(object).is_none())
    }

    async fn plan_for(&self, planner: &mut Planner<'_, '_>, owner: &ObjectRef) -> Result<()> {
        let view = planner.reads.view;
        if let Some(data) = change_data(planner.event)
            && self.is_reconciled(&data.object)?
        {
            check_whole(data)?;
            planner.reads.use_namespace_of(&data.object);
            planner.reads.note_given(data);
            let answer = self.call(Input::Reconcile(&data.object), planner.reads).await?;
            planner.add(answer).await?;
            let left = planner.no_longer_applied(owner).await?;
            // The log may be behind: nothing is pruned for a state that the object no longer has.
            let is_current = |live: Object| live.resource_version() == data.object.resource_version();
            if !left.is_empty() && !view.live_get(owner).await?.is_some_and(is_current) {
                planner.decide_later();
                return Ok(());
            }
            return planner.prune(owner, left, &format!("It is no longer applied for {owner}.")).await;
        }
        let left = planner.no_longer_applied(owner).await?;
        // That the log lacks an object does not show that it is gone.
        if !left.is_empty()
            && self.access.watches_kind_of(owner)
            && let Some(live) = view.live_get(owner).await?
            && self.is_reconciled(&live)?
        {
            return Ok(());
        }
        planner.prune(owner, left, &format!("It was applied for {owner}, which is gone or no longer watched.")).await
    }

    pub async fn handle(&self, event: &Event, view: &View) -> Result<Plan> {
        let mut reads = Reads::new(self, view, None, Cause::Event(event));
        event.object().into_iter().for_each(|object| reads.use_namespace_of(object));
        let mut planner = Planner::new(&mut reads, event, None);
        let planned = match self.call(Input::Handle(&json!(event.outgoing())), planner.reads).await {
            Ok(answer) => planner.add(answer).await,
            Err(error) => Err(error),
        };
        self.conclude(planner, planned).await
    }

    async fn call(&self, input: Input<'_>, reads: &mut Reads<'_>) -> Result<Answer> {
        let answer = self.code.call(input, &self.params, reads).await;
        if let Code::Service(_) = self.code {
            *self.outage.lock() = if let Err(Error::Outage(cause)) = &answer { Some(cause.clone()) } else { None };
        }
        answer
    }

    /// A decision with a mistake does nothing but report it.
    async fn conclude(&self, planner: Planner<'_, '_>, planned: Result<()>) -> Result<Plan> {
        let lines = std::mem::take(&mut planner.reads.logs);
        match &self.log {
            _ if lines.is_empty() => {}
            Some((log, _)) if self.may_log() => {
                let id = token::digest(json!([self.spec.name(), planner.event.id, lines]).to_string());
                let emission = planner.emission(LOG_TOPIC.to_owned(), json!({"lines": lines}), id);
                if let Err(error) = emission.publish(log, self.spec.name()).await {
                    tracing::debug!("could not publish what {} printed: {error}", self.spec.name());
                }
            }
            Some(_) => {}
            None => self.printed.lock().extend(lines),
        }
        match planned {
            Ok(()) => Ok(planner.plan),
            Err(Error::Refusal(mistake)) => {
                let mut plan = Plan::new();
                plan.fail(Target::of_event(planner.event), format!("{}.", redact_text(mistake.trim_end_matches('.'))));
                Ok(plan)
            }
            Err(other) => Err(other),
        }
    }

    fn may_log(&self) -> bool {
        let mut logged = self.logged.lock();
        if logged.0.elapsed() > LOG_WINDOW {
            *logged = (Instant::now(), 0);
        }
        logged.1 += 1;
        logged.1 <= MOST_LOGS
    }

    pub async fn apply_effect(&self, step: &Step) -> Result<(), WriteError> {
        let emission: Emission = step.effect()?;
        let Some((log, _)) = &self.log else { return Ok(()) };
        Ok(emission.publish(log, self.spec.name()).await?)
    }
}

/// Stands for a watched object of which the log has no event, so that what was applied for it can be removed.
pub fn absent(cluster: &str, owner: &ObjectRef, sequence: u64) -> Event {
    let subject = Topic::object(cluster, owner).subject(Change::Deleted);
    let api_version = if owner.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", owner.group) };
    let object = json!({"apiVersion": api_version, "kind": owner.kind, "metadata": {"name": owner.name, "namespace": owner.namespace}});
    let data = Data::Change(Object::from(object).into());
    Event {
        sequence,
        envelope: Envelope::new(&subject, token::digest(subject.to_string()), Timestamp::now(), data),
        subject,
    }
}
