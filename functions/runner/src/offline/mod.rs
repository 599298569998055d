//! Runs a function with no runner: in a test, in a replay, or on a copy of the cluster.

pub mod cases;
mod check;
mod record;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use jiff::{SignedDuration, Timestamp};
use wakeline_kubernetes::{Catalog, built_in};
use wakeline_redaction::{Rules, restated};
use wakeline_runtime::{AnyFunction, LiveRead, Loaded, Result, View, WriteError, testing::Sandbox};
use wakeline_schemas::{ChangeData, Event, Object, Plan, Resource, Step, diff::diff};

use crate::{
    RunnerSettings, Spec,
    decision::{Cause, Decider, absent},
};

/// One function that finds by itself which objects an event concerns.
#[derive(Clone)]
pub struct Offline(Arc<Decider>);

/// `known` first, and then the usual kinds of Kubernetes that it lacks.
pub fn with_usual_kinds(known: &Catalog) -> Catalog {
    let usual = built_in::resources().filter(|resource| known.kind(&resource.group_kind()).is_none());
    Catalog::new(known.all().cloned().chain(usual))
}

/// An object as the log would hold it with default settings.
pub fn redacted(object: &Object) -> ChangeData {
    let is_secret = object.api_version() == "v1" && object.kind() == "Secret";
    let paths = ["data", "stringData"].into_iter().filter(|_| is_secret).map(|field| vec![field.to_owned()]).collect();
    let mut shown = object.clone().into_value();
    let redacted = Rules { paths, ..Rules::default() }.apply_to_value(&mut shown);
    ChangeData { redacted, ..Object::from(shown).into() }
}

/// Redacts an event's object and adds its patch, as the bridge would.
fn redact_and_diff(data: &mut ChangeData, before: Option<&Object>) {
    let real = data.object.clone();
    *data = redacted(&real);
    data.patch = before.map(|before| {
        let hidden = data.redacted.iter().filter(|pointer| before.pointer(pointer) != real.pointer(pointer));
        let mut patch = diff(&redacted(before).object, &data.object);
        patch.extend(hidden.filter_map(|pointer| restated(&data.object, pointer)));
        patch
    });
}

impl Offline {
    pub async fn load(spec: Spec, settings: &RunnerSettings, catalog: &Catalog) -> Result<Self> {
        Ok(Self(Arc::new(Decider::load(spec, settings, catalog, None).await?)))
    }

    pub(crate) fn decider(&self) -> &Decider {
        &self.0
    }

    pub fn has_condition(&self) -> bool {
        self.0.access.watches.iter().any(|(_, rule)| rule.when.is_some())
    }

    pub fn handles_events(&self) -> bool {
        !self.0.access.subjects.is_empty()
    }

    /// For a replay.
    pub fn loaded(&self) -> Loaded {
        let Decider { spec, access, .. } = &*self.0;
        Loaded::new(spec.table.clone(), access.triggers(), access.rights(), Arc::new(self.clone()))
    }

    /// An empty cluster in memory, in which it runs.
    pub fn sandbox(&self, now: Timestamp) -> Sandbox {
        let resources: Vec<Resource> = self.0.access.readable.iter().map(|scope| scope.resource.clone()).collect();
        Sandbox::of(self.loaded(), resources, now, redact_and_diff)
    }

    /// The lists that give all that it can read.
    pub fn lists(&self) -> Vec<LiveRead> {
        let mut lists = Vec::new();
        for scope in &self.0.access.readable {
            let kind = scope.resource.group_kind();
            lists.extend(scope.each_namespace().into_iter().map(|namespace| LiveRead::all(kind.clone(), namespace)));
        }
        lists
    }

    /// What it has printed since this was last called.
    pub fn take_printed(&self) -> Vec<String> {
        let mut lines = std::mem::take(&mut *self.0.printed.lock());
        lines.dedup();
        lines
    }

    /// Lets time pass, with each timer and each time of the schedule on the way.
    pub async fn pass(&self, sandbox: &Sandbox, time: SignedDuration) -> Result<()> {
        let end = sandbox.now().saturating_add(time).unwrap_or(Timestamp::MAX);
        while sandbox.now() < end {
            let scheduled = self.0.access.schedule.next_after(sandbox.now());
            sandbox.advance_towards(scheduled.map_or(end, |scheduled| scheduled.min(end)));
            if Some(sandbox.now()) == scheduled {
                sandbox.sweep();
            }
            sandbox.try_settle().await?;
        }
        Ok(())
    }

    async fn decide_all(&self, event: &Event, view: &View) -> Result<Plan> {
        let decider = &self.0;
        let mut plans = Vec::new();
        if decider.access.handles(view.cluster(), &event.subject.to_string()) {
            plans.push(decider.handle(event, view).await?);
        }
        if decider.access.can_read(&event.subject) {
            for (topic, owner) in decider.concerned_by(&event.subject, event.object()) {
                let stand_in = || owner.as_ref().map(|owner| absent(view.cluster(), owner, event.sequence));
                let Some(last) = view.latest(&topic).await?.or_else(stand_in) else { continue };
                plans.push(decider.reconcile(&last, Cause::Event(event), view).await?);
            }
        }
        let mut all = Plan::new();
        for plan in plans {
            all.steps.extend(plan.steps);
            all.refusals.extend(plan.refusals);
            all.decide_again |= plan.decide_again;
            plan.requeue.into_iter().for_each(|time| all.requeue_at(time));
        }
        Ok(all)
    }
}

impl AnyFunction for Offline {
    fn key(&self, event: &Event) -> String {
        event.topic().key.clone()
    }

    fn decide<'a>(&'a self, event: &'a Event, view: &'a View) -> BoxFuture<'a, Result<Plan>> {
        self.decide_all(event, view).boxed()
    }

    fn apply_effect<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, Result<(), WriteError>> {
        self.0.apply_effect(step).boxed()
    }
}
