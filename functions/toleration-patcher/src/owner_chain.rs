//! Follows controller references from a Pod up to its top owner, and back down.

use wakeline_sdk::{prelude::*, schemas::escaping::pointer_steps, workloads};

use crate::{TolerationPatcher, patches};

/// Owner references can form a cycle.
const MAX_DEPTH: usize = 8;

/// An object and the controllers above it.
#[derive(Clone)]
pub struct Chain {
    /// The topmost that the log holds comes first.
    pub objects: Vec<Object>,
    /// Where the topmost has its tolerations. `None` for a Pod, a Job that has started, or a kind with no known path.
    pub path: Option<Vec<String>>,
}

pub fn mattermost_kind() -> GroupKind {
    GroupKind::new("installation.mattermost.com", "Mattermost")
}

impl Chain {
    pub fn leaf(&self) -> &Object {
        &self.objects[self.objects.len() - 1]
    }

    pub fn daemon_set(&self) -> Option<&Object> {
        self.objects.iter().find(|object| object.group_kind() == GroupKind::new("apps", "DaemonSet"))
    }

    /// Whether its leaf is a Pod that waits for a node and that no rollout will replace, as in a StatefulSet.
    pub fn is_stuck(&self) -> bool {
        let rolls = |object: &Object| {
            object.kind() == "DaemonSet" || (object.kind() == "Deployment" && object["spec"]["paused"] != true)
        };
        self.leaf().kind() == "Pod" && self.leaf().text("/spec/nodeName").is_none() && !self.objects.iter().any(rolls)
    }
}

impl TolerationPatcher {
    /// The kinds of owners, and Pods.
    pub(crate) fn sources(&self) -> Vec<Source> {
        let custom = self.paths.keys().cloned().map(Source::from);
        let pods = workloads::pod_kind().into();
        workloads::kinds().chain([mattermost_kind()]).map(Source::from).chain(custom).chain([pods]).collect()
    }

    /// By controller's uid; and by namespace where the controller, if any, is of no built-in kind.
    fn index(&self) -> Index {
        let values = |object: &Object| {
            let controller = object.controller();
            let is_top = controller.as_ref().is_none_or(|owner| !workloads::is_workload(&owner.object.group_kind()));
            let namespace = object.namespace().filter(|_| is_top).map(|name| format!("in {name}"));
            controller.map(|owner| owner.uid).into_iter().chain(namespace).collect()
        };
        Index { name: "owner-chains", sources: self.sources(), values }
    }

    /// The top of each chain in a namespace.
    pub(crate) async fn top_owners_in(&self, namespace: &str, view: &View) -> Result<Vec<Object>> {
        let found = view.find(&self.index(), &format!("in {namespace}")).await?;
        let is_below_another = |object: &Object| {
            object.controller().is_some_and(|owner| found.iter().any(|other| other.uid() == owner.uid))
        };
        Ok(found.iter().filter(|object| !is_below_another(object)).cloned().collect())
    }

    async fn path_of(&self, kind: &GroupKind, view: &View) -> Result<Option<Vec<String>>> {
        if let Some(path) = template_path(kind) {
            return Ok(Some(path));
        }
        for (name, path) in self.paths.iter().filter(|_| *kind != workloads::pod_kind()).collect::<Vec<_>>() {
            if view.is_named(kind, name).await? {
                return Ok(Some(path.0.clone()));
            }
        }
        Ok((*kind == mattermost_kind()).then(|| pointer_steps("/spec/scheduling/tolerations").collect()))
    }

    /// `None` while a controller that the log should hold is not there: it is being deleted, or its own event will follow.
    pub(crate) async fn chain_of(&self, object: Object, view: &View) -> Result<Option<Chain>> {
        if object.group_kind() != workloads::pod_kind() && self.path_of(&object.group_kind(), view).await?.is_none() {
            return Ok(None);
        }
        let mut objects = vec![object];
        while let Some(owner) = objects[0].controller() {
            if objects.len() == MAX_DEPTH || self.path_of(&owner.object.group_kind(), view).await?.is_none() {
                return Ok(Some(Chain { objects, path: None }));
            }
            let cluster_scoped = ObjectRef { namespace: None, ..owner.object.clone() };
            let above = match view.get(&owner.object).await? {
                None => view.get(&cluster_scoped).await?,
                found => found,
            };
            let Some(above) = above.filter(|above| above.uid() == owner.uid) else { return Ok(None) };
            objects.insert(0, above);
        }
        let top = &objects[0];
        let has_started = top.group_kind() == GroupKind::new("batch", "Job")
            && (top["spec"]["suspend"] != true || top.text("/status/startTime").is_some());
        let path = self.path_of(&top.group_kind(), view).await?.filter(|_| !has_started && top.namespace().is_some());
        Ok((!top.is_deleting()).then_some(Chain { objects, path }))
    }

    /// `chain` itself, and the chain of each object below its leaf.
    pub(crate) async fn chains_below(&self, chain: &Chain, view: &View) -> Result<Vec<Chain>> {
        let mut chains = vec![chain.clone()];
        let mut next = 0;
        while let Some(chain) = chains.get(next).cloned() {
            next += 1;
            if chain.objects.len() < MAX_DEPTH && chain.leaf().group_kind() != workloads::pod_kind() {
                for child in view.find(&self.index(), chain.leaf().uid()).await? {
                    chains.push(Chain { objects: [&chain.objects[..], &[child]].concat(), path: chain.path.clone() });
                }
            }
        }
        Ok(chains)
    }

    /// The chains on which a rule may match `top`, without the tolerations that were added. Each workload of a custom
    /// resource gives one, since people know its labels better than those of the custom resource.
    pub(crate) async fn chains_to_match(&self, top: &Object, path: &[String], view: &View) -> Result<Vec<Vec<Object>>> {
        let bare = patches::without_own(top, path, top);
        let mut chains = Vec::new();
        if !workloads::is_workload(&top.group_kind()) {
            for child in view.find(&self.index(), top.uid()).await? {
                let copied_down =
                    template_path(&child.group_kind()).map(|path| patches::without_own(&child, &path, top));
                chains.extend(copied_down.map(|child| vec![bare.clone(), child]));
            }
        }
        Ok(if chains.is_empty() { vec![vec![bare]] } else { chains })
    }
}

fn template_path(kind: &GroupKind) -> Option<Vec<String>> {
    Some(pointer_steps(&format!("{}/spec/tolerations", workloads::template_pointer(kind)?)).collect())
}
