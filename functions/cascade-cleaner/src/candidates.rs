//! Finds what an owner may leave behind, and how each object is related to it. Declared dependents come from the log,
//! and inferred ones from live lists of the owner's namespace.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use wakeline_sdk::{fields::values_at, prelude::*, schemas::Topic, workloads};

use crate::{
    cached_reader::{Reader, failed_to},
    delete_with::{self, Declares},
    owner_deletion::MAX_DELETION_AGE,
    references::GATEWAY_GROUP,
    settings::{CascadeCleaner, NAME},
};

/// In the order of deletion, where nothing else decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    OrphanedPod,
    Declared,
    Selects,
    Scales,
    Routes,
}

pub struct Candidate {
    pub relation: Relation,
    pub object: Object,
    /// The deletion of another workload, if this belongs to that one and only shares a route with the owner.
    pub other_deletion: Option<Event>,
}

#[derive(Default)]
pub struct Candidates {
    pub related: Vec<Candidate>,
    /// The Services that relate a route to the owner, whether they still exist or not.
    pub services: BTreeSet<String>,
    /// Lists that failed, so that candidates may be missing.
    pub read_errors: Vec<Error>,
}

impl Candidates {
    pub fn is_empty(&self) -> bool {
        self.related.is_empty() && self.read_errors.is_empty()
    }

    fn add(&mut self, relation: Relation, object: &Object, other_deletion: Option<&Event>) {
        self.related.push(Candidate { relation, object: object.clone(), other_deletion: other_deletion.cloned() });
    }

    /// Takes those of `routes` that lead to one of the Services, and gives the names of all their backends.
    fn add_routes(&mut self, routes: &mut Vec<Object>, other_deletion: Option<&Event>) -> Vec<String> {
        let taken: Vec<Object> = routes.extract_if(.., |route| routes_to_any(route, &self.services)).collect();
        taken.iter().for_each(|route| self.add(Relation::Routes, route, other_deletion));
        taken.iter().flat_map(backends).flatten().map(str::to_owned).collect()
    }

    /// A route and its Services keep each other. So when the workloads behind one route are deleted one by one, the
    /// last deletion must also delete what the earlier ones had to leave.
    fn add_leftovers(&mut self, mut names: Vec<String>, earlier: &[Event], live: &[Object], mut routes: Vec<Object>) {
        while let Some(name) = names.pop() {
            let service = live.iter().find(|service| service.name() == name && !self.services.contains(&name));
            let Some(service) = service else { continue };
            let of_service = earlier.iter().filter(|event| event.object().is_some_and(|other| selects(service, other)));
            let Some(deletion) = of_service.max_by_key(|event| event.sequence) else { continue };
            self.add(Relation::Selects, service, Some(deletion));
            self.services.insert(name);
            names.extend(self.add_routes(&mut routes, Some(deletion)));
        }
    }

    /// A kind that cannot be listed does not hold up the others.
    async fn list(&mut self, read: LiveRead, reader: &mut Reader<'_>) -> Vec<Object> {
        match reader.read(read.clone().without(&["/status"])).await {
            Ok(objects) => objects.to_vec(),
            Err(error) => {
                self.read_errors.push(failed_to(&format!("list each {}", read.kind), error));
                Vec::new()
            }
        }
    }
}

pub fn service_kind() -> GroupKind {
    GroupKind::new("", "Service")
}

pub fn ingress_kind() -> GroupKind {
    GroupKind::new("networking.k8s.io", "Ingress")
}

pub fn inferred_kinds() -> [(GroupKind, Relation); 5] {
    [
        (service_kind(), Relation::Selects),
        (GroupKind::new("policy", "PodDisruptionBudget"), Relation::Selects),
        (GroupKind::new("autoscaling", "HorizontalPodAutoscaler"), Relation::Scales),
        (ingress_kind(), Relation::Routes),
        (GroupKind::new(GATEWAY_GROUP, "HTTPRoute"), Relation::Routes),
    ]
}

pub fn is_route(object: &Object) -> bool {
    inferred_kinds().contains(&(object.group_kind(), Relation::Routes))
}

impl CascadeCleaner {
    pub(crate) fn inferred_kinds(&self) -> impl Iterator<Item = GroupKind> {
        let pods = (!self.orphaned_pods.is_empty()).then(workloads::pod_kind);
        inferred_kinds().into_iter().map(|(kind, _)| kind).chain(pods)
    }

    pub(crate) async fn candidates(&self, owner: &Object, infer: bool, reader: &mut Reader<'_>) -> Result<Candidates> {
        let mut found = Candidates::default();
        for object in reader.view.find(&delete_with::index(&self.dependents), owner.name()).await? {
            if !matches!(delete_with::declares(&object, owner, reader.view).await?, Declares::No) {
                found.add(Relation::Declared, &object, None);
            }
        }
        if infer
            && self.orphaned_pods.iter().any(|kind| kind.0 == owner.group_kind())
            && let Some(selector) = selector(owner)
        {
            let read = LiveRead::all(workloads::pod_kind(), owner.namespace()).matching(selector);
            for pod in found.list(read, reader).await.iter().filter(|pod| was_left_by(pod, owner)) {
                found.add(Relation::OrphanedPod, pod, None);
            }
        }
        // A ReplicaSet that its Deployment prunes, or a workload that its operator replaces, is not an app going away.
        if infer && owner.controller().is_none() {
            self.infer(owner, &mut found, reader).await?;
        }
        // What is both declared and inferred counts as declared.
        let mut seen = BTreeSet::from([owner.reference()]);
        found.related.retain(|candidate| seen.insert(candidate.object.reference()));
        found.related.sort_by_key(|candidate| candidate.relation);
        Ok(found)
    }

    async fn infer(&self, owner: &Object, found: &mut Candidates, reader: &mut Reader<'_>) -> Result<()> {
        let mut services = Vec::new();
        let mut routes = Vec::new();
        for (kind, relation) in inferred_kinds() {
            let objects = found.list(LiveRead::all(kind.clone(), owner.namespace()), reader).await;
            if relation == Relation::Routes {
                routes.extend(objects);
                continue;
            }
            for object in objects.iter().filter(|object| is_related(relation, object, owner, &BTreeSet::new())) {
                found.add(relation, object, None);
            }
            if kind == service_kind() {
                services = objects;
            }
        }
        let own = found.related.iter().map(|candidate| &candidate.object);
        let own = own.filter(|object| object.group_kind() == service_kind() && object.namespace() == owner.namespace());
        found.services = own.map(|service| service.name().to_owned()).collect();

        let mut missing: BTreeSet<&str> = routes.iter().flat_map(backends).flatten().collect();
        for service in &services {
            missing.remove(service.name());
        }
        for name in missing {
            if belonged_to(&service_kind().named(owner.namespace(), name), owner, reader.view).await? {
                found.services.insert(name.to_owned());
            }
        }
        let names = found.add_routes(&mut routes, None);
        if !names.iter().all(|name| found.services.contains(name)) {
            let earlier = self.recent_deletions(owner, &services, reader.view).await?;
            found.add_leftovers(names, &earlier, &services, routes);
        }
        Ok(())
    }

    /// Those of workloads behind one of `services` whose dependents are inferred, and that have not come back.
    async fn recent_deletions(&self, owner: &Object, services: &[Object], view: &View) -> Result<Vec<Event>> {
        let now = view.now();
        let selectors: Vec<Selector> = services.iter().filter_map(selector).collect();
        let is_chosen = self.chooses(owner.namespace(), view).await?;
        let counts = |other: &Object| {
            let is_selected =
                |pod: &Value| selectors.iter().any(|selector| selector.matches(&pod["metadata"]["labels"]));
            crate::settings::asks_for_inference(other, is_chosen)
                && other.controller().is_none()
                && workloads::pod_of(other).is_some_and(is_selected)
        };
        let mut recent = Vec::new();
        for kind in workloads::kinds().collect::<Vec<_>>() {
            let mut deletions = view.deletions(&kind, owner.namespace(), now - MAX_DELETION_AGE).await?;
            while let Some(deletion) = deletions.try_next().await? {
                if now.duration_since(deletion.time) < MAX_DELETION_AGE
                    && deletion.object().is_some_and(counts)
                    && view.latest(deletion.topic()).await?.is_some_and(|last| last.sequence == deletion.sequence)
                {
                    recent.push(deletion);
                }
            }
        }
        Ok(recent)
    }
}

/// Whether a Service that no longer exists was the owner's.
async fn belonged_to(service: &ObjectRef, owner: &Object, view: &View) -> Result<bool> {
    let is_recent = |event: &Event| view.now().duration_since(event.time) < MAX_DELETION_AGE;
    let last = view.last_event(service).await?.filter(|last| last.present_object().is_some() || is_recent(last));
    if last.as_ref().and_then(Event::object).is_some_and(|service| selects(service, owner)) {
        return Ok(true);
    }
    // The log may lack its selector, but has what an interrupted cleanup did to it.
    let cause = Topic::object(view.cluster(), &owner.reference()).subject(Change::Deleted).to_string();
    let outcome = view.latest(&Topic::outcome(view.cluster(), NAME, service)).await?.filter(is_recent);
    let outcome = outcome.as_ref().and_then(Event::outcome);
    Ok(outcome.is_some_and(|(_, data)| data.cause.subject == cause && !data.actions.is_empty()))
}

fn routes_to_any(route: &Object, services: &BTreeSet<String>) -> bool {
    backends(route).iter().flatten().any(|name| services.contains(*name))
}

/// A route is related through any of `services`.
pub fn is_related(relation: Relation, object: &Object, owner: &Object, services: &BTreeSet<String>) -> bool {
    match relation {
        Relation::Declared => true,
        Relation::OrphanedPod => was_left_by(object, owner),
        Relation::Selects => selects(object, owner),
        Relation::Scales => {
            let field = |name: &str| object["spec"]["scaleTargetRef"][name].as_str().unwrap_or_default();
            let same_group = field("apiVersion").is_empty()
                || GroupKind::of(field("apiVersion"), field("kind")) == owner.group_kind();
            same_group && (field("kind"), field("name")) == (owner.kind(), owner.name())
        }
        Relation::Routes => routes_to_any(object, services),
    }
}

/// The selector of a Service, a disruption budget or a workload. `None` if it is empty, and so selects all.
pub fn selector(object: &Object) -> Option<Selector> {
    let selector = &object["spec"]["selector"];
    let selector = match object.group_kind().group.as_str() {
        "" => Selector::from_labels(selector),
        _ => Selector::from_label_selector(selector)?,
    };
    Some(selector).filter(|selector| !selector.is_empty())
}

/// Whether `object` selects a Pod, or the Pods of a workload.
pub fn selects(object: &Object, workload: &Object) -> bool {
    let Some(pod) = workloads::pod_of(workload) else { return false };
    selector(object).is_some_and(|selector| selector.matches(&pod["metadata"]["labels"]))
}

fn was_left_by(pod: &Object, owner: &Object) -> bool {
    pod.owners().next().is_none() && selects(owner, pod)
}

/// Each backend of an Ingress or HTTPRoute: the name of a Service beside it, or `None` for anything else.
pub fn backends(route: &Object) -> Vec<Option<&str>> {
    let all_at = |paths: &[&str]| paths.iter().flat_map(|path| values_at(route, path)).collect::<Vec<_>>().into_iter();
    if route.group_kind() == ingress_kind() {
        let backends = all_at(&["spec.rules.http.paths.backend", "spec.defaultBackend"]);
        return backends.map(|backend| backend["service"]["name"].as_str()).collect();
    }
    let backends = all_at(&[
        "spec.rules.backendRefs",
        "spec.rules.filters.requestMirror.backendRef",
        "spec.rules.backendRefs.filters.requestMirror.backendRef",
    ]);
    let is_local_service = |backend: &Value| {
        let unless = |field: &str, usual: &str| backend[field].as_str().is_none_or(|value| value == usual);
        unless("group", "") && unless("kind", "Service") && unless("namespace", route.namespace().unwrap_or_default())
    };
    backends.map(|backend| backend["name"].as_str().filter(|_| is_local_service(backend))).collect()
}
