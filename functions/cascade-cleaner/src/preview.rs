//! A preview for `wakeline cascade`: the tree of all that would be deleted with an object.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_sdk::{prelude::*, workloads};

use crate::{
    cached_reader::{Reader, failed_to},
    candidates::{backends, is_route, selector, service_kind},
    evaluation::Evaluator,
    guards::{is_kept, namespace_kind},
    referring_objects::{makes_pods, users_of},
    settings::CascadeCleaner,
    verdict::{Dependent, Verdict},
};

pub struct Branch {
    /// 1 for the root's own dependents.
    pub depth: usize,
    pub dependent: Dependent,
    pub link: Link,
}

/// Why an object is below its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// By the cleaner's rules, so it must be deleted by a request of its own.
    Dependent,
    /// Kubernetes collects it, through an owner reference.
    Owned,
    /// Kubernetes deletes it with its namespace, or with its CRD.
    Contained,
}

#[derive(Default)]
pub struct Tree {
    /// Each object before its own dependents.
    pub branches: Vec<Branch>,
    /// Lists that failed, so that objects may be missing.
    pub unread: BTreeSet<String>,
}

struct Builder<'a> {
    cleaner: &'a CascadeCleaner,
    reader: Reader<'a>,
    deleted: BTreeSet<String>,
    /// For a namespace, or for the whole cluster: its objects by the uid of each owner.
    owned: BTreeMap<Option<String>, BTreeMap<String, Vec<Object>>>,
    unread: BTreeSet<String>,
}

impl CascadeCleaner {
    /// Everything below `root`. The root's dependents are inferred wherever it is, since a person has asked.
    pub async fn tree(&self, root: &Object, view: &View) -> Result<Tree> {
        let mut builder = Builder {
            cleaner: self,
            reader: Reader::new(view),
            deleted: BTreeSet::from([root.uid().to_owned()]),
            owned: BTreeMap::new(),
            unread: BTreeSet::new(),
        };
        let mut branches = Vec::new();
        let mut stack = builder.below(root, 1, workloads::is_workload(&root.group_kind())).await?;
        while let Some(branch) = stack.pop() {
            let object = &branch.dependent.object;
            if matches!(branch.dependent.verdict, Verdict::Delete(_)) {
                let infer = branch.link != Link::Contained && self.infers_for(object, view).await?;
                stack.extend(builder.below(object, branch.depth + 1, infer).await?);
            }
            branches.push(branch);
        }
        // An object that one owner keeps may be deleted with another. It is shown once.
        let mut shown = builder.deleted;
        branches.retain(|Branch { dependent, .. }| {
            matches!(dependent.verdict, Verdict::Delete(_)) || shown.insert(dependent.object.uid().to_owned())
        });
        Ok(Tree { branches, unread: builder.unread })
    }
}

impl Builder<'_> {
    /// The children of `owner` that are not yet deleted elsewhere in the tree, in reverse order.
    async fn below(&mut self, owner: &Object, depth: usize, infer: bool) -> Result<Vec<Branch>> {
        let taken = |object, why: &str| Dependent { object, verdict: Verdict::Delete(why.into()), is_required: false };
        let mut branches = Vec::new();
        for object in self.contents(owner).await? {
            branches.push(Branch { depth, link: Link::Contained, dependent: taken(object, "it is inside") });
        }
        for object in self.owned_by(owner).await? {
            branches.push(Branch { depth, link: Link::Owned, dependent: taken(object, "Kubernetes collects it") });
        }
        branches.retain(|branch| self.deleted.insert(branch.dependent.object.uid().to_owned()));

        let candidates = self.cleaner.candidates(owner, infer, &mut self.reader).await?;
        self.unread.extend(candidates.read_errors.iter().map(ToString::to_string));
        let Self { cleaner, deleted, reader, .. } = self;
        let evaluator = Evaluator { cleaner, owner, deletion: None, deleted, reader };
        let mut dependents = evaluator.run(candidates).await?.dependents;
        if self.cleaner.infers_for(owner, self.reader.view).await? {
            self.warn_of_leftovers(&mut dependents).await;
        }
        for mut dependent in dependents {
            if is_kept(owner) {
                dependent.verdict = Verdict::Keep("its owner is marked wakeline.io/keep".to_owned());
            }
            if !matches!(dependent.verdict, Verdict::Delete(_))
                || self.deleted.insert(dependent.object.uid().to_owned())
            {
                branches.push(Branch { depth, dependent, link: Link::Dependent });
            }
        }
        branches.reverse();
        Ok(branches)
    }

    /// A running cleaner knows from the log which workloads were deleted lately, and takes the Services that they had to
    /// leave behind a shared route. The tree has no log, so it says where that may happen.
    async fn warn_of_leftovers(&mut self, dependents: &mut [Dependent]) {
        let routes: Vec<Object> =
            dependents.iter().map(|dependent| dependent.object.clone()).filter(is_route).collect();
        for route in &routes {
            let names = backends(route).into_iter().flatten();
            let services: BTreeSet<ObjectRef> =
                names.map(|name| service_kind().named(route.namespace(), name)).collect();
            let mut leftover = None;
            for service in &services {
                let is_evaluated = dependents.iter().any(|dependent| dependent.object.reference() == *service);
                if !is_evaluated && self.has_no_workload(service).await {
                    leftover = Some(service);
                }
            }
            let Some(leftover) = leftover else { continue };
            for Dependent { object, verdict, .. } in dependents.iter_mut() {
                if let Verdict::Keep(why) = verdict
                    && (object.uid() == route.uid() || services.contains(&object.reference()))
                {
                    why.push_str(&format!(
                        "; but a running cleaner may delete it, and {leftover} too, if the workload of that Service was deleted in the last hour"
                    ));
                }
            }
        }
    }

    async fn has_no_workload(&mut self, service: &ObjectRef) -> bool {
        let Ok(Some(service)) = self.reader.get(service).await else { return false };
        let Ok(found) = users_of(&service, &mut self.reader).await else { return false };
        selector(&service).is_some() && !found.iter().any(|(user, _)| makes_pods(user))
    }

    /// What is in a namespace, or of a CRD's kind.
    async fn contents(&mut self, container: &Object) -> Result<Vec<Object>> {
        if container.group_kind() == namespace_kind() {
            return self.everything(Some(container.name())).await;
        }
        if container.group_kind() != GroupKind::new("apiextensions.k8s.io", "CustomResourceDefinition") {
            return Ok(Vec::new());
        }
        let text = |pointer| container.text(pointer).unwrap_or_default();
        Ok(self.list(GroupKind::new(text("/spec/group"), text("/spec/names/kind")), None).await)
    }

    /// What has no owner but this one and others that are deleted.
    async fn owned_by(&mut self, owner: &Object) -> Result<Vec<Object>> {
        let is_all_read = self.owned.contains_key(&None);
        let scope = owner.namespace().filter(|_| !is_all_read).map(str::to_owned);
        if !self.owned.contains_key(&scope) {
            let mut by_owner: BTreeMap<String, Vec<Object>> = BTreeMap::new();
            for object in self.everything(scope.as_deref()).await? {
                object.owners().for_each(|above| by_owner.entry(above.uid).or_default().push(object.clone()));
            }
            self.owned.insert(scope.clone(), by_owner);
        }
        let owned = self.owned[&scope].get(owner.uid()).into_iter().flatten();
        Ok(owned.filter(|object| object.owners().all(|above| self.deleted.contains(&above.uid))).cloned().collect())
    }

    /// The objects of a namespace, or of the whole cluster, but for Events.
    async fn everything(&mut self, namespace: Option<&str>) -> Result<Vec<Object>> {
        let catalog = self.reader.view.catalog(None).await?;
        let stale = catalog.stale_groups().map(|group| format!("the API group {group} is stale in discovery"));
        self.unread.extend(stale);
        let is_wanted = |kind: &GroupKind| {
            let is_event = kind.kind == "Event" && ["", "events.k8s.io"].contains(&kind.group.as_str());
            !is_event && (namespace.is_none() || catalog.kind(kind).is_some_and(|resource| resource.namespaced))
        };
        let mut objects = Vec::new();
        for kind in catalog.kinds().filter(is_wanted).collect::<Vec<_>>() {
            objects.extend(self.list(kind, namespace).await);
        }
        Ok(objects)
    }

    /// Only metadata, but for the workloads of one namespace, whose own dependents follow from their templates.
    async fn list(&mut self, kind: GroupKind, namespace: Option<&str>) -> Vec<Object> {
        let listed = if workloads::is_workload(&kind) && namespace.is_some() {
            self.reader.list(&kind, namespace).await
        } else {
            self.reader.read(LiveRead::all(kind.clone(), namespace).metadata_only().in_pages_of(500)).await
        };
        listed.map(|objects| objects.to_vec()).unwrap_or_else(|error| {
            self.unread.insert(failed_to(&format!("list each {kind}"), error).to_string());
            Vec::new()
        })
    }
}
