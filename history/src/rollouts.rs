//! Folds what Kubernetes does in a rollout under the change of the workload that caused it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use wakeline_schemas::{Change, Event, GroupKind, Object, ObjectRef, PatchOp, Verb, Via};

use crate::{
    Actor,
    describe::{self, count},
    kubectl::columns::pod_status,
    restore::pod_template,
};

/// A rollout's summary is due after so long without an event, or this long after the first that it covers.
const QUIET: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_UNREPORTED: SignedDuration = SignedDuration::from_secs(60);
/// After so long without an event, a rollout is over, and the next event gets a line of its own.
const OVER: SignedDuration = SignedDuration::from_secs(120);
/// What Pods go through in any rollout.
const USUAL_STATES: [&str; 8] =
    ["Pending", "ContainerCreating", "PodInitializing", "Running", "Terminating", "Completed", "Succeeded", ""];
/// What its controller changes in a workload.
const CONTROLLERS_FIELDS: [&str; 5] = [
    "/status",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/finalizers",
    "/metadata/annotations/deployment.kubernetes.io~1revision",
];

/// One line for the events that were folded since the last such line.
pub struct Folded {
    /// Of the last of them.
    pub time: Timestamp,
    pub cluster: String,
    pub workload: ObjectRef,
    pub summary: String,
}

#[derive(Default)]
struct Rollout {
    /// The sequence of the change that began it.
    cause: u64,
    last: Timestamp,
    first_unreported: Option<Timestamp>,
    /// By the kind and the action.
    counts: BTreeMap<(String, &'static str), u64>,
    status_changes: u64,
    problems: BTreeSet<String>,
    /// The reasons of the Warnings that have had a line.
    warnings: BTreeSet<String>,
    /// The workload's own.
    status: String,
}

/// Where an event is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Own,
    /// Under the change with this sequence.
    Under(u64),
    /// It is an audit record that says nothing new.
    Nowhere,
}

type Key = (String, ObjectRef);

#[derive(Default)]
pub struct Rollouts {
    open: BTreeMap<Key, Rollout>,
    done: Vec<Folded>,
    checked: Timestamp,
    /// The name of the last Pod whose deletion got a line. The webhook sees one deletion twice.
    last_removed: Option<String>,
}

/// The workload that this object is a part of.
fn workload_of(object: &Object) -> Option<ObjectRef> {
    let owner = object.controller()?.object;
    let hash = object.label("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    Some(
        deployment
            .map_or_else(|| owner.clone(), |name| GroupKind::new("apps", "Deployment").named(object.namespace(), name)),
    )
}

fn is_by_a_person(event: &Event, actor: Option<&Actor>) -> bool {
    match &event.manager {
        Some(manager) if manager.starts_with("kubectl") => true,
        Some(manager) if manager.starts_with("kube") => false,
        _ => actor.is_some_and(|actor| actor.is_one_user() && !actor.name.starts_with("system:")),
    }
}

fn is_the_controllers(operation: &PatchOp) -> bool {
    let is_revision = |value: &serde_json::Value| {
        value.as_object().is_some_and(|keys| keys.keys().all(|key| key == "deployment.kubernetes.io/revision"))
    };
    CONTROLLERS_FIELDS.iter().any(|field| operation.path().starts_with(field))
        || matches!(operation, PatchOp::Add { path, value } if path == "/metadata/annotations" && is_revision(value))
}

impl Rollouts {
    /// Takes each event in order, and says whether it needs no line of its own.
    pub fn folds(&mut self, event: &Event, actor: Option<&Actor>) -> bool {
        self.place(event, actor) != Place::Own
    }

    /// Takes each event in order.
    pub fn place(&mut self, event: &Event, actor: Option<&Actor>) -> Place {
        let cluster = &event.topic().origin;
        if let Some((verb, write)) = event.audit() {
            let is_its_part = |(own, workload): &Key| {
                own == cluster
                    && workload.namespace == write.namespace
                    && write.name.as_ref().is_none_or(|name| name.starts_with(&workload.name))
            };
            let is_kubernetes = ["system:kube-", "system:node:", "system:serviceaccount:kube-system:"]
                .iter()
                .any(|start| write.user.starts_with(start));
            let is_in_a_rollout = self.open.keys().any(is_its_part);
            // A record of the admission webhook only repeats its change, unless that was folded for want of a user.
            let removes_a_pod =
                write.resource == "pods" && (verb == Verb::Delete || write.subresource.as_deref() == Some("eviction"));
            let names_a_person = is_in_a_rollout
                && removes_a_pod
                && !write.user.starts_with("system:")
                && std::mem::replace(&mut self.last_removed, write.name.clone()) != write.name;
            let is_redundant =
                (write.via == Some(Via::Admission) && !names_a_person) || (is_kubernetes && is_in_a_rollout);
            return if is_redundant { Place::Nowhere } else { Place::Own };
        }
        let Some((change, object)) = event.change().zip(event.object()) else { return Place::Own };
        if !matches!(change, Change::Created | Change::Updated | Change::StatusUpdated | Change::Deleted) {
            return Place::Own;
        }
        let parent = workload_of(object).and_then(|workload| self.open.get_mut(&(cluster.clone(), workload)));
        if let Some(rollout) = parent.filter(|_| change == Change::StatusUpdated || !is_by_a_person(event, actor)) {
            rollout.add(event, change, object);
            return Place::Under(rollout.cause);
        }
        if let Some(rollout) = self.affected_by(event, object) {
            let reason = object.text("/reason").filter(|_| object.kind() == "Event");
            if reason.is_some_and(|reason| rollout.warnings.insert(reason.to_owned())) {
                return Place::Own;
            }
            rollout.add(event, change, object);
            return Place::Under(rollout.cause);
        }
        if object.kind() == "Pod" || object.kind() == "CronJob" || pod_template(object).is_none() {
            return Place::Own;
        }
        let key = (cluster.clone(), object.reference());
        let is_routine = event.patch().is_some_and(|patch| patch.iter().all(is_the_controllers));
        let changes_spec = event.patch().is_none_or(|patch| {
            patch.iter().any(|step| step.path().starts_with("/spec") || step.path() == "/metadata/deletionTimestamp")
        });
        if let Some(rollout) = self.open.get_mut(&key).filter(|rollout| is_routine && event.time < rollout.last + OVER)
        {
            rollout.add(event, Change::StatusUpdated, object);
            rollout.status = describe::status(object);
            return Place::Under(rollout.cause);
        }
        if changes_spec {
            let earlier = self
                .open
                .insert(key.clone(), Rollout { cause: event.sequence, last: event.time, ..Rollout::default() });
            self.done.extend(earlier.and_then(|mut earlier| earlier.report(&key)));
        }
        Place::Own
    }

    /// The rollout of whose Pods this is a Warning, or which changes the status of this budget or autoscaler.
    fn affected_by(&mut self, event: &Event, object: &Object) -> Option<&mut Rollout> {
        let name_begins = match object.kind() {
            "Event" => object.text("/involvedObject/name")?,
            "PodDisruptionBudget" | "HorizontalPodAutoscaler" if event.change() == Some(Change::StatusUpdated) => {
                object.name()
            }
            _ => return None,
        };
        let is_its = |(cluster, workload): &Key| {
            *cluster == event.topic().origin
                && workload.namespace.as_deref() == object.namespace()
                && name_begins.starts_with(&workload.name)
        };
        self.open.iter_mut().rfind(|(key, _)| is_its(key)).map(|(_, rollout)| rollout)
    }

    /// The summaries of all that has been folded so far.
    pub fn take_all(&mut self) -> Vec<Folded> {
        self.done.extend(self.open.iter_mut().filter_map(|(key, rollout)| rollout.report(key)));
        self.done.sort_by_key(|folded| folded.time);
        std::mem::take(&mut self.done)
    }

    /// The summaries that are due at this time. With [`Timestamp::MAX`], all.
    pub fn due(&mut self, now: Timestamp) -> Vec<Folded> {
        if now.duration_since(self.checked).abs() >= SignedDuration::from_millis(500) {
            self.checked = now;
            for (key, rollout) in &mut self.open {
                let is_due = |first| {
                    now.duration_since(rollout.last) >= QUIET || now.duration_since(first) >= LONGEST_UNREPORTED
                };
                if rollout.first_unreported.is_some_and(is_due) {
                    self.done.extend(rollout.report(key));
                }
            }
            self.open.retain(|_, rollout| now.duration_since(rollout.last) < OVER);
        }
        self.done.sort_by_key(|folded| folded.time);
        std::mem::take(&mut self.done)
    }
}

impl Rollout {
    fn add(&mut self, event: &Event, change: Change, object: &Object) {
        self.last = self.last.max(event.time);
        self.first_unreported.get_or_insert(event.time);
        match change {
            Change::StatusUpdated => self.status_changes += 1,
            _ => *self.counts.entry((object.kind().to_owned(), change.into())).or_default() += 1,
        }
        if object.kind() == "Pod" && !object.is_deleting() {
            self.problems.extend(Some(pod_status(object)).filter(|state| !USUAL_STATES.contains(&state.as_str())));
        }
    }

    fn report(&mut self, (cluster, workload): &Key) -> Option<Folded> {
        let Self { cause, last, first_unreported, counts, status_changes, problems, warnings, status } =
            std::mem::take(self);
        *self = Self { cause, last, warnings, ..Self::default() };
        first_unreported?;
        let part = |((kind, action), number): ((String, &str), u64)| match action {
            "updated" => count(number, &format!("{kind} update")),
            _ => format!("{} {action}", count(number, &kind)),
        };
        let parts: Vec<String> = counts
            .into_iter()
            .map(part)
            .chain((status_changes > 0).then(|| count(status_changes, "status change")))
            .collect();
        let problems = (!problems.is_empty()).then(|| format!("Pods in {}", Vec::from_iter(problems).join(", ")));
        let clauses: Vec<String> =
            [parts.join(", "), status].into_iter().chain(problems).filter(|clause| !clause.is_empty()).collect();
        Some(Folded { time: last, cluster: cluster.clone(), workload: workload.clone(), summary: clauses.join("; ") })
    }
}
