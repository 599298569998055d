//! Deletes a tree that a person has approved.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use anyhow::{bail, ensure};
use serde_json::json;
use wakeline_cascade_cleaner::{
    CascadeCleaner, Dependent, Verdict,
    preview::{Branch, Link},
};
use wakeline_history::describe;
use wakeline_runtime::{
    ApiOnlyReader, Backend, Error, Function, Progress, Right, StepResult, View, async_trait, execute,
};
use wakeline_schemas::{Object, Outcome, Plan, Propagation, Refusal, SharedFields, Step};

use crate::{
    output::{self, Output, count},
    recorder::Recorder,
};

/// Each round reads the cluster again, which is needed after a conflict.
const MOST_ROUNDS: usize = 10;

/// It plans the deletions, and is the executor's back end for them.
pub struct Removal<'a> {
    pub cleaner: CascadeCleaner,
    pub reader: Arc<ApiOnlyReader>,
    pub view: &'a View,
    pub root: &'a Object,
    /// The tree as it was shown.
    pub shown: &'a [Branch],
    pub recorder: Recorder,
    pub output: Output,
    pub timeout: Duration,
    /// Why dependents were not deleted, by uid.
    pub failures: BTreeMap<String, String>,
}

/// Why it goes, if it takes a request of its own.
pub fn reason_to_delete(branch: &Branch) -> Option<&str> {
    match &branch.dependent.verdict {
        Verdict::Delete(why) if branch.link == Link::Dependent => Some(why),
        _ => None,
    }
}

/// The branches below the one at `depth` that precedes `later`.
fn descendants(later: &[Branch], depth: usize) -> impl Iterator<Item = &Branch> {
    later.iter().take_while(move |branch| branch.depth > depth)
}

fn deletion(object: &Object) -> Step {
    Step::delete(object, Propagation::Foreground, "")
}

#[async_trait]
impl Backend for Removal<'_> {
    type Error = anyhow::Error;

    async fn write(&mut self, step: &Step, _: Option<&SharedFields>) -> anyhow::Result<StepResult> {
        match self.shown.iter().position(|branch| Some(branch.dependent.object.uid()) == step.target.uid.as_deref()) {
            Some(index) if step.target.object != self.root.reference() => self.write_dependent(step, index).await,
            _ => self.write_root(step).await,
        }
    }

    async fn refuse(&mut self, refusal: &Refusal) -> anyhow::Result<()> {
        self.failures.insert(refusal.target.uid.clone().unwrap_or_default(), refusal.reason.clone());
        Ok(())
    }
}

impl Removal<'_> {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.delete_root().await?;
        self.delete_dependents().await?;
        for branch in self.shown.iter().filter(|branch| reason_to_delete(branch).is_some()) {
            let object = &branch.dependent.object;
            match self.failures.get(object.uid()) {
                Some(error) => self.report(object, &format!("stays, since {error}"))?,
                None if !matches!(self.live(object).await, Ok(None)) => {
                    self.report(object, "stays after all, since a second look no longer found it to go")?;
                }
                None => {}
            }
        }
        ensure!(self.failures.is_empty(), "{} could not be deleted", count(self.failures.len(), "dependent"));
        Ok(())
    }

    async fn live(&self, object: &Object) -> Result<Option<Object>, Error> {
        Ok(self.view.live_get(&object.reference()).await?.filter(|live| live.uid() == object.uid()))
    }

    /// With the cleaner's rights, and the right to delete what the person has named.
    async fn execute(&mut self, plan: Plan) -> anyhow::Result<Progress> {
        let mut rights = self.cleaner.rights();
        rights.insert(0, Right::to(&["delete"], self.root.group_kind()));
        execute(&plan, &rights, self.view, self).await
    }

    async fn delete_root(&mut self) -> anyhow::Result<()> {
        let root = self.root;
        for _ in 0..MOST_ROUNDS {
            let unedited = |live: &Object| live["spec"] == root["spec"] && self.cleaner.protects(live).is_none();
            let Some(live) = self.live(root).await?.filter(unedited) else { break };
            if self.execute(deletion(&live).into()).await? == Progress::Done {
                return Ok(());
            }
        }
        bail!("{} has changed since it was shown, so nothing was deleted; run the command again", root.reference())
    }

    /// Deletes only what was both shown and still found to go.
    async fn delete_dependents(&mut self) -> anyhow::Result<()> {
        for _ in 0..MOST_ROUNDS {
            if self.view.live_get(&self.root.reference()).await?.is_some() {
                bail!("{} has been created again, so its dependents stay", self.root.reference());
            }
            let found = self.remaining().await?;
            // Users go before what they use. The rest goes before its parent, so that a further round finds it.
            let users = found.iter().filter(|dependent| dependent.is_required);
            let rest = found.iter().rev().filter(|dependent| !dependent.is_required);
            let mut plan = Plan::new();
            plan.steps.extend(users.map(|dependent| deletion(&dependent.object).required()));
            plan.steps.extend(rest.map(|dependent| deletion(&dependent.object)));
            match self.execute(plan).await? {
                Progress::DecideAgain => {}
                Progress::Outage(cause) => bail!(cause),
                _ => return Ok(()),
            }
        }
        bail!("the remaining objects keep changing; delete them by hand")
    }

    /// What still goes, below the root and below each part of the tree that has gone already.
    async fn remaining(&self) -> anyhow::Result<Vec<Dependent>> {
        let approved = self.shown.iter().filter(|branch| reason_to_delete(branch).is_some());
        let mut approved: BTreeSet<&str> = approved.map(|branch| branch.dependent.object.uid()).collect();
        let mut gone = vec![self.root];
        for (index, Branch { depth, dependent, .. }) in self.shown.iter().enumerate() {
            let mut children = descendants(&self.shown[index + 1..], *depth).filter(|below| below.depth == depth + 1);
            if children.any(|child| reason_to_delete(child).is_some())
                && self.view.live_get(&dependent.object.reference()).await?.is_none()
            {
                gone.push(&dependent.object);
            }
        }
        self.reader.forget().await;
        let mut found = Vec::new();
        for owner in gone {
            let branches = self.cleaner.tree(owner, self.view).await?.branches.into_iter();
            let going = branches.filter(|branch| reason_to_delete(branch).is_some()).map(|branch| branch.dependent);
            found.extend(going.filter(|dependent| approved.remove(dependent.object.uid())));
        }
        Ok(found)
    }

    async fn write_root(&mut self, step: &Step) -> anyhow::Result<StepResult> {
        let result = self.reader.write(step, None).await?;
        if matches!(result, StepResult::Applied) {
            self.recorder.await_cause(false).await;
            self.recorder.record(Outcome::Started, self.root, Some(&step.action), "this is being deleted").await;
            self.await_end(self.root).await?;
            self.recorder.await_cause(true).await;
            self.recorder.record(Outcome::Applied, self.root, Some(&step.action), "this was deleted").await;
            self.record_collected(self.shown, 0).await;
        }
        Ok(result)
    }

    /// Deletes the object at `index` of the tree that was shown.
    async fn write_dependent(&mut self, step: &Step, index: usize) -> anyhow::Result<StepResult> {
        let branch = &self.shown[index];
        let object = &branch.dependent.object;
        let why = reason_to_delete(branch).unwrap_or_default();
        self.recorder.record(Outcome::Started, object, Some(&step.action), why).await;
        match self.reader.write(step, None).await {
            Ok(StepResult::Applied) => {
                self.failures.remove(object.uid());
                self.recorder.record(Outcome::Applied, object, Some(&step.action), why).await;
                self.await_end(object).await?;
                self.record_collected(&self.shown[index + 1..], branch.depth).await;
                Ok(StepResult::Applied)
            }
            Ok(result) => Ok(result),
            // The command does not retry, so even after an outage it goes on with the others.
            Err(error) => {
                self.recorder.record(Outcome::Refused, object, None, &format!("this stays, since {error}")).await;
                Ok(StepResult::Error(Error::Refusal(error.to_string()).into()))
            }
        }
    }

    async fn await_end(&self, object: &Object) -> anyhow::Result<()> {
        self.report(object, "deleting")?;
        let deadline = tokio::time::Instant::now() + self.timeout;
        while let Some(live) = self.live(object).await? {
            if tokio::time::Instant::now() > deadline {
                let held = json!([live.items("/metadata/finalizers"), live.items("/spec/finalizers")].concat());
                bail!("{} is still held by its finalizers, {held}; the rest was not deleted", object.reference());
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(self.report(object, "deleted")?)
    }

    /// Records what Kubernetes took with the object at `depth` that precedes `later`.
    async fn record_collected(&mut self, later: &[Branch], depth: usize) {
        // What is deeper than this is below a dependent, and is recorded with that.
        let mut deepest = usize::MAX;
        for Branch { depth, dependent: Dependent { object, .. }, link } in descendants(later, depth) {
            if *depth <= deepest && *link == Link::Dependent {
                deepest = *depth;
            } else if *depth <= deepest {
                deepest = usize::MAX;
                self.recorder.record(Outcome::Applied, object, None, "Kubernetes deletes this in turn").await;
            }
        }
    }

    fn report(&self, object: &Object, state: &str) -> io::Result<()> {
        let reference = object.reference();
        let text = format!("{}: {state}", describe::object(&reference));
        // Standard output has the names already, and one of them may stay after all.
        if self.output == Output::Name {
            output::note(text);
            return Ok(());
        }
        self.output.print(json!({"object": reference, "state": state}), text)
    }
}
