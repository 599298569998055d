//! Turns a function's answer into a plan: it checks each step, and leaves out what is done already.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde_json::Value;
use wakeline_runtime::{Budget, Error, Result, protection};
use wakeline_schemas::{Event, Object, ObjectRef, Plan, Propagation, Step};

use super::{
    answer::{Answer, RequestedStep, Write},
    conceal::conceal,
    fields,
    reads::Reads,
};
use crate::meta::Verb;

const MOST_STEPS: usize = 1000;
const MOST_POINTER_BYTES: usize = 4 << 20;
/// The least wait, so that a function cannot keep itself busy.
const SOON: SignedDuration = SignedDuration::from_secs(1);
/// A disruption budget sends no event when it allows an eviction again.
const EVICT_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(10);

pub struct Planner<'a, 'r> {
    pub reads: &'a mut Reads<'r>,
    /// The watched object's last event, or the event that is handled.
    pub event: &'a Event,
    /// The watched object, if it is reconciled.
    pub owner: Option<ObjectRef>,
    pub plan: Plan,
    pub applied: BTreeSet<ObjectRef>,
    /// By object: its uid, its patches, and their reasons.
    patches: BTreeMap<ObjectRef, (String, Vec<Value>, Vec<String>)>,
    removed: BTreeSet<ObjectRef>,
    pub emitted: usize,
}

pub fn mistake<T>(text: impl Into<String>) -> Result<T> {
    Err(Error::Refusal(text.into()))
}

impl<'a, 'r> Planner<'a, 'r> {
    pub fn new(reads: &'a mut Reads<'r>, event: &'a Event, owner: Option<ObjectRef>) -> Self {
        let plan = Plan::new();
        Self {
            reads,
            event,
            owner,
            plan,
            applied: BTreeSet::new(),
            patches: BTreeMap::new(),
            removed: BTreeSet::new(),
            emitted: 0,
        }
    }

    pub async fn add(&mut self, answer: Answer) -> Result<()> {
        if answer.steps.len() > MOST_STEPS {
            return mistake(format!("a plan has {MOST_STEPS} steps at most: plan less for one object"));
        }
        let pointer_bytes = |step: &RequestedStep| match &step.write {
            Write::Apply { object: body } | Write::Patch { patch: body, .. } => fields::pointer_bytes(body, 0),
            _ => 0,
        };
        if answer.steps.iter().map(pointer_bytes).sum::<usize>() > MOST_POINTER_BYTES {
            return mistake("the paths of the fields that its plan sets are over the limit of 4 MiB: set fewer");
        }
        for RequestedStep { write, reason, place } in answer.steps {
            self.add_step(write, reason).await.map_err(|error| match (error, place) {
                (Error::Refusal(text), Some(place)) => Error::Refusal(format!("{place}: {text}")),
                (error, _) => error,
            })?;
        }
        for (target, (uid, patches, reasons)) in std::mem::take(&mut self.patches) {
            if !self.removed.contains(&target) {
                self.patch(&target, &uid, patches, reasons.join(" ")).await?;
            }
        }
        if let Some(time) = answer.requeue_at {
            self.plan.requeue_at(time.max(self.reads.view.now() + SOON));
        }
        Ok(())
    }

    async fn add_step(&mut self, write: Write, reason: String) -> Result<()> {
        let (verb, object, patch) = match write {
            Write::Emit { topic, data } => return self.emit(topic, data).await,
            Write::Apply { object } => (Verb::Apply, object, None),
            Write::Patch { object, patch } => (Verb::Patch, object, Some(patch)),
            Write::Delete { object } => (Verb::Delete, object, None),
            Write::Evict { object } => (Verb::Evict, object, None),
        };
        let object = Object::from(object);
        let target = self.target(&object)?;
        let access = &self.reads.decider.access;
        access.check_write(verb, &target)?;
        if reason.trim().is_empty() {
            return mistake(format!("the step for {target} needs a `reason`"));
        }
        if let Some(namespace) = access.unnamed_system_namespace(&target) {
            self.plan.refuse(
                target.clone(),
                format!("{namespace} is a system namespace, which `meta.watch` does not name."),
            );
            return Ok(());
        }
        match (verb, patch) {
            (_, Some(patch)) => {
                if !patch.is_object()
                    || ["/metadata/name", "/metadata/namespace"]
                        .iter()
                        .any(|name| patch.pointer(name).is_some_and(|new| Some(new) != object.pointer(name)))
                {
                    return mistake("a patch must be a map, and cannot rename or move its object");
                }
                let (_, patches, reasons) =
                    self.patches.entry(target).or_insert_with(|| (object.uid().to_owned(), Vec::new(), Vec::new()));
                patches.push(patch);
                reasons.extend(Some(reason).filter(|reason| !reasons.contains(reason)));
                Ok(())
            }
            (Verb::Apply, _) => self.apply(target, object.into_value(), reason).await,
            (verb, _) => self.remove(&target, object.uid(), verb, reason).await,
        }
    }

    /// An object that names no namespace is in the watched object's.
    fn target(&self, object: &Object) -> Result<ObjectRef> {
        if object.api_version().is_empty() || object.kind().is_empty() || object.name().is_empty() {
            return mistake("an object needs `apiVersion`, `kind` and `metadata.name`");
        }
        let kind = object.group_kind();
        let is_namespaced = self.reads.decider.access.resource_of(&kind).is_none_or(|resource| resource.namespaced);
        match object.namespace().or(self.reads.namespace.as_deref()).filter(|_| is_namespaced) {
            None if is_namespaced => mistake(format!("the {} {} needs `metadata.namespace`", kind.kind, object.name())),
            namespace => Ok(kind.named(namespace, object.name())),
        }
    }

    /// For a decision that rests on an outdated state. The newer one's event usually comes sooner.
    pub fn decide_later(&mut self) {
        self.plan.requeue_at(self.reads.view.now() + SOON);
    }

    fn has_changed_since_read(&self, object: &Object) -> bool {
        self.reads.seen.get(&object.reference()).is_some_and(|version| version != object.resource_version())
    }

    /// Refuses to write what stands in the log for a secret.
    pub fn check_for_blanks(&self, body: &Value) -> Result<()> {
        match self.reads.blanks.iter().find(|(pointer, blank)| !blank.is_null() && body.pointer(pointer) == Some(blank))
        {
            Some((pointer, _)) => {
                mistake(format!("it would write {pointer} as the log shows it, which is redacted: use `ctx.copyOf`"))
            }
            None => Ok(()),
        }
    }

    async fn patch(&mut self, target: &ObjectRef, uid: &str, patches: Vec<Value>, reason: String) -> Result<()> {
        let is_own = self.owner.as_ref() == Some(target);
        let fetched = if is_own { None } else { self.reads.last_event(target).await? };
        let Some(event) = fetched.as_ref().or(is_own.then_some(self.event)) else { return Ok(()) };
        let Some(object) = event.present_object().filter(|object| uid.is_empty() || object.uid() == uid) else {
            return Ok(());
        };
        let mut wanted = Value::Null;
        patches.into_iter().for_each(|patch| fields::join(&mut wanted, patch, object));
        let Some(patch) = fields::effective(&wanted, object) else {
            // An earlier write may have been cut off before it released these. An empty map sets nothing in it.
            let is_value =
                |pointer: &String| !is_entry(pointer) && !wanted.pointer(pointer).is_some_and(Value::is_object);
            self.plan.share(object, fields::set_by(&wanted).filter(is_value));
            return Ok(());
        };
        if self.has_changed_since_read(object) || self.reads.view.is_outdated(event) {
            self.decide_later();
            return Ok(());
        }
        self.check_for_blanks(&patch)?;
        if !patch["status"].is_null() {
            return mistake(format!(
                "it would patch the `status` of {target}, which belongs to that object's controller"
            ));
        }
        // Owning a field that Helm or server-side apply sets would make their next change of it fail.
        let is_new_entry = |pointer: &String| is_entry(pointer) && object.pointer(pointer).is_none();
        self.plan.share(object, fields::set_by(&patch).filter(|pointer| !is_new_entry(pointer)));
        self.plan.push(conceal(Step::patch(object, patch, reason), false));
        Ok(())
    }

    async fn remove(&mut self, target: &ObjectRef, uid: &str, verb: Verb, reason: String) -> Result<()> {
        self.reads.subscribe(target.key());
        match self.reads.view.live_get(target).await?.filter(|live| uid.is_empty() || live.uid() == uid) {
            Some(live) if self.has_changed_since_read(&live) => self.decide_later(),
            Some(live) => self.remove_live(&live, verb, reason),
            None => {}
        }
        Ok(())
    }

    /// `object` must come from a live read.
    pub fn remove_live(&mut self, object: &Object, verb: Verb, reason: String) {
        let settings = &self.reads.decider.settings;
        if object.is_deleting() || !self.removed.insert(object.reference()) {
            return;
        }
        if let Some(why) = protection::protects(object, &settings.protected_namespaces) {
            return self.plan.refuse(object, format!("It stays, because {why}."));
        }
        let step = if verb == Verb::Evict {
            self.plan.requeue_at(self.reads.view.now() + EVICT_AGAIN_AFTER);
            Step::evict(object, reason)
        } else {
            Step::delete(object, Propagation::Background, reason)
        };
        self.plan
            .push(conceal(step, false).within(Budget { setting: "deletion_budget", rate: settings.deletion_budget }));
    }
}

/// Whether it is a label or an annotation.
fn is_entry(pointer: &str) -> bool {
    ["/metadata/labels/", "/metadata/annotations/"].iter().any(|map| pointer.contains(map))
}
