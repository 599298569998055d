//! Deletes what a deleted object leaves behind.
//!
//! It deletes only what live reads show to be unused. If a read fails, the object stays. A chain of dependents needs no
//! recursion: each deletion that the cleaner makes comes back to it as an event.

pub mod annotation_check;
mod cached_reader;
mod candidates;
mod delete_with;
mod deletion_order;
mod evaluation;
mod guards;
mod owner_deletion;
pub mod preview;
pub mod references;
mod referring_objects;
mod settings;
mod shared_dependents;
mod verdict;

use std::collections::BTreeSet;

use wakeline_sdk::{prelude::*, workloads};

use self::{
    cached_reader::Reader,
    candidates::{Candidate, Relation},
    delete_with::DELETE_WITH,
    evaluation::{Evaluation, Evaluator},
    owner_deletion::{Deletion, LOG_SKEW, MAX_DELETION_AGE, MAX_WATCH_DELAY, Policy},
    settings::CASCADE,
};
pub use self::{
    settings::CascadeCleaner,
    verdict::{Dependent, Verdict},
};

/// Whether the name can stand for ConfigMaps or Secrets, whose content the cleaner never has published.
fn may_hold_data(name: &ResourceName) -> bool {
    ["cm", "configmap", "configmaps", "secret", "secrets", "*"].contains(&name.parts().0)
}

impl Function for CascadeCleaner {
    const NAME: &str = settings::NAME;
    // Two workloads behind one Ingress must not each keep it for the sake of the other's Service.
    const EXCLUSIVE: bool = true;

    fn validate(&self) -> Result<(), String> {
        if self.grace > Period::from_secs(1800) {
            return Err("`grace` is at most 30m, since deletions over an hour old are never acted on".to_owned());
        }
        Ok(())
    }

    fn rights(&self) -> Vec<Right> {
        let inferred = self.inferred_kinds().map(|kind| Right::to(&["get", "list"], kind));
        let declared = self.dependents.iter().map(|name| Right::to(&["get"], name.clone()));
        let dependents =
            self.inferred_kinds().map(Source::from).chain(self.dependents.iter().cloned().map(Source::from));
        let deleting = dependents.flat_map(|source| Right::to(&["delete"], source).within_each(self.confinement()));
        let users = referring_objects::listed_kinds().map(|kind| Right::to(&["list"], kind));
        let others = [guards::namespace_kind(), workloads::pod_kind()].map(Source::from);
        let owners = self.owner_sources().chain(self.owners.is_none().then_some(Source::Watched)).chain(others);
        let owners = owners.map(|source| Right::to(&["get"], source));
        inferred.chain(declared).chain(deleting).chain(users).chain(owners).collect()
    }

    /// Whole objects only where dependents are inferred, or where an annotation asks for the cleaner.
    fn triggers(&self) -> Vec<Trigger> {
        let deleted = |source: Source| Trigger::reads(source).and(Change::Deleted);
        let workloads = || workloads::kinds().map(|kind| deleted(kind.into()));
        let inferred = || self.inferred_kinds().map(|kind| Trigger::reads(kind).optional());

        // Any owner may be declared, and any workload may ask, so each deletion and each edit must show.
        let anywhere = self.owner_sources().map(deleted).chain(inferred());
        let mut triggers: Vec<Trigger> = anywhere.map(|trigger| trigger.metadata_only().unless_filtered()).collect();
        triggers.extend(self.owners.is_none().then(|| deleted(Source::Watched)));
        triggers.extend(workloads().map(|trigger| trigger.annotated(CASCADE)));
        triggers.extend(self.dependents.iter().map(|name| {
            let declared = deleted(name.clone().into()).annotated(DELETE_WITH);
            // Whole, so that `wakeline restore` can bring back what the cleaner deletes.
            if may_hold_data(name) { declared.metadata_only() } else { declared }
        }));
        triggers.extend(self.selector().map(|_| Trigger::reads(guards::namespace_kind()).metadata_only()));
        if !self.namespaces.is_empty() || self.selector().is_some() {
            triggers.extend(workloads().chain(inferred()).map(|trigger| trigger.within(&self.namespaces)));
        }
        triggers
    }

    fn key(&self, event: &Event) -> String {
        let workload = event.object().filter(|object| workloads::is_workload(&object.group_kind()));
        workload.and_then(Object::namespace).unwrap_or(&event.topic().key).to_owned()
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        let Some(owner) = event.object().filter(|_| event.change() == Some(Change::Deleted)) else {
            return Ok(Plan::new());
        };
        let grace = SignedDuration::try_from(self.grace.0).unwrap_or_default();
        let wait = |time| (view.now() < time).then(|| Plan { requeue: Some(time), ..Plan::new() });
        if let Some(waiting) = wait(event.time + grace.min(MAX_WATCH_DELAY)) {
            return Ok(waiting);
        }
        let mut reader = Reader::new(view);
        let mut candidates = self.candidates(owner, self.infers_for(owner, view).await?, &mut reader).await?;
        if let Some(waiting) = wait(event.time + if candidates.is_empty() { LOG_SKEW } else { grace }) {
            return Ok(waiting);
        }
        let mut plan = Plan::new();
        if candidates.is_empty() {
            return Ok(plan);
        }
        let last = view.last_event(&owner.reference()).await?.filter(|last| last.sequence != event.sequence);
        if last.as_ref().is_some_and(|last| last.change() == Some(Change::Deleted)) {
            return Ok(plan);
        }
        let policy = owner_deletion::policy(event, owner, view).await?;
        let reason_to_keep = if view.now().duration_since(event.time) > MAX_DELETION_AGE {
            Some("It was deleted over an hour ago")
        } else if last.is_some() || reader.get(&owner.reference()).await?.is_some() {
            Some("It has been created again")
        } else if event.is_inferred() && reader.resource(&owner.group_kind()).await?.is_none() {
            Some("Its deletion was not seen, and the cluster no longer serves its kind")
        } else if guards::is_kept(owner) {
            Some("It was marked wakeline.io/keep")
        } else if policy == Policy::Unknown && !self.unknown_policy {
            Some("The log cannot tell whether it was deleted with --cascade=orphan, and `unknown_policy` is off")
        } else {
            None
        };
        if let Some(reason) = reason_to_keep {
            plan.refuse(owner, format!("{reason}, so its dependents stay."));
            return Ok(plan);
        }
        let is_no_pod = |candidate: &mut Candidate| candidate.relation != Relation::OrphanedPod;
        if policy == Policy::Orphan && candidates.related.extract_if(.., is_no_pod).count() > 0 {
            plan.refuse(owner, "It was deleted with --cascade=orphan, so its dependents stay.");
        }
        for error in &candidates.read_errors {
            plan.refuse(owner, format!("Some dependents may stay, since {error}."));
        }
        let outage = candidates.read_errors.iter().find(|error| matches!(error, Error::Outage(_))).cloned();

        let deletion = Some(Deletion { event, grace, unknown_policy: self.unknown_policy });
        let deleted = BTreeSet::from([owner.uid().to_owned()]);
        let evaluation = Evaluator { cleaner: self, owner, deletion, deleted: &deleted, reader: &mut reader }
            .run(candidates)
            .await?;
        self.add_to_plan(owner, Evaluation { outage: outage.or(evaluation.outage), ..evaluation }, plan)
    }
}

impl CascadeCleaner {
    /// The kinds whose deletion wakes the cleaner, besides what the bridge watches anyway.
    fn owner_sources(&self) -> impl Iterator<Item = Source> {
        let named = self.dependents.iter().chain(self.owners.iter().flatten()).cloned().map(Source::from);
        workloads::kinds().map(Source::from).chain(named)
    }

    fn add_to_plan(&self, owner: &Object, evaluation: Evaluation, mut plan: Plan) -> Result<Plan> {
        let owner = owner.reference();
        for Dependent { object, verdict, is_required } in evaluation.dependents {
            match verdict {
                Verdict::Delete(why) => {
                    let step =
                        Step::delete(&object, Propagation::Background, format!("{owner} was deleted, and {why}."));
                    let step = step.within(Budget { setting: "deletion_budget", rate: self.deletion_budget });
                    plan.push(if is_required { step.required() } else { step });
                }
                Verdict::Keep(why) => plan.refuse(&object, format!("It stays after the deletion of {owner}: {why}.")),
                Verdict::WaitUntil(until) => plan.requeue_at(until),
            }
        }
        match evaluation.outage {
            // One verdict can depend on another, so nothing is deleted or reported until all are known.
            _ if plan.requeue.is_some() => Ok(Plan { requeue: plan.requeue, ..Plan::new() }),
            None => Ok(plan),
            // What the outage does not affect is deleted now. The rest is evaluated again afterwards.
            Some(outage) if plan.steps.is_empty() => Err(outage),
            Some(_) => Ok(Plan { steps: plan.steps, decide_again: true, ..Plan::new() }),
        }
    }
}
