//! All that deleting an object would take, worked out beforehand by the cleaner's own rules.

use std::collections::BTreeSet;

use wakeline_sdk::{prelude::*, workloads};

use crate::{CascadeCleaner, Fate, Verdict, guards::is_kept};

/// One object of the tree.
pub struct Branch {
    /// 1 for the root's own dependents.
    pub depth: usize,
    pub verdict: Verdict,
    /// Kubernetes collects it, through an owner reference.
    pub collected: bool,
}

impl CascadeCleaner {
    /// Why `root` itself must not be deleted, if it must not.
    pub fn protects(&self, root: &Object) -> Option<String> {
        self.forbids(root, false)
    }

    /// Everything below `root`, each object before its own dependents. The root's dependents are inferred wherever it
    /// is, since a person has asked.
    pub async fn tree(&self, root: &Object, view: &View) -> Result<Vec<Branch>> {
        let (mut going, mut tree) = (BTreeSet::from([root.uid().to_owned()]), Vec::<Branch>::new());
        let mut stack = self.below(root, 1, workloads::is_workload(&root.group_kind()), &mut going, view).await?;
        while let Some(branch) = stack.pop() {
            let object = &branch.verdict.object;
            let goes = matches!(branch.verdict.fate, Fate::Goes(_));
            // What one owner would leave, another may take.
            tree.retain(|earlier| !goes || earlier.verdict.object.uid() != object.uid());
            if !goes
                && (going.contains(object.uid())
                    || tree.iter().any(|earlier| earlier.verdict.object.uid() == object.uid()))
            {
                continue;
            }
            if goes {
                stack.extend(self.below(object, branch.depth + 1, self.infers_for(object), &mut going, view).await?);
            }
            tree.push(branch);
        }
        Ok(tree)
    }

    /// The owner's dependents that are not `going` yet, last first. Adds those that go.
    async fn below(
        &self,
        owner: &Object,
        depth: usize,
        infer: bool,
        going: &mut BTreeSet<String>,
        view: &View,
    ) -> Result<Vec<Branch>> {
        let mut verdicts =
            self.survey(owner, self.candidates(owner, infer, view).await?, going.clone(), None, view).await?;
        if is_kept(owner) {
            verdicts
                .iter_mut()
                .for_each(|verdict| verdict.fate = Fate::Stays("its owner is marked wakeline.io/keep".to_owned()));
        }
        let mut branches: Vec<Branch> =
            verdicts.into_iter().rev().map(|verdict| Branch { depth, verdict, collected: false }).collect();
        for kind in workloads::kinds()
            .chain([workloads::pod_kind()])
            .filter(|_| owner.namespace().is_some())
            .collect::<Vec<_>>()
        {
            let objects = view.list(&kind, owner.namespace()).await?.into_iter();
            let owned = objects.filter(|object| {
                object.owners().next().is_some() && object.owners().all(|above| above.uid == owner.uid())
            });
            let fate = Fate::Goes("Kubernetes collects it".to_owned());
            branches.extend(owned.map(|object| Branch {
                depth,
                verdict: Verdict { object, fate: fate.clone() },
                collected: true,
            }));
        }
        branches.retain(|Branch { verdict: Verdict { object, fate }, .. }| {
            !matches!(fate, Fate::Goes(_)) || going.insert(object.uid().to_owned())
        });
        Ok(branches)
    }
}
