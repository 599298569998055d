//! What an owner may leave behind, and the tie that binds each to it. Found in the log, at no cost to the API server.

use std::collections::BTreeSet;

use wakeline_sdk::{prelude::*, workloads};

use crate::{
    CascadeCleaner,
    declared::{self, Declares},
};

/// In the order in which they are judged: a route's fate follows from its Services'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    OrphanedPod,
    Declared,
    Selects,
    Scales,
    Routes,
}

pub struct Candidates {
    pub tied: Vec<(Tie, Object)>,
    /// The owner's Services, with those deleted along with it: what ties a route.
    pub services: BTreeSet<String>,
}

impl Candidates {
    pub fn is_empty(&self) -> bool {
        self.tied.is_empty()
    }

    /// Says whether there were others.
    pub fn keep_only_pods(&mut self) -> bool {
        self.tied.extract_if(.., |(tie, _)| *tie != Tie::OrphanedPod).count() > 0
    }
}

pub fn service_kind() -> GroupKind {
    GroupKind::new("", "Service")
}

pub fn inferred_kinds() -> [(GroupKind, Tie); 5] {
    [
        (service_kind(), Tie::Selects),
        (GroupKind::new("policy", "PodDisruptionBudget"), Tie::Selects),
        (GroupKind::new("autoscaling", "HorizontalPodAutoscaler"), Tie::Scales),
        (GroupKind::new("networking.k8s.io", "Ingress"), Tie::Routes),
        (GroupKind::new("gateway.networking.k8s.io", "HTTPRoute"), Tie::Routes),
    ]
}

pub fn reads() -> impl Iterator<Item = Trigger> {
    inferred_kinds().into_iter().map(|(kind, _)| Trigger::reads(kind).optional())
}

impl CascadeCleaner {
    pub(crate) async fn candidates(&self, owner: &Object, infer: bool, view: &View) -> Result<Candidates> {
        let (mut found, mut services) = (Vec::new(), BTreeSet::new());
        for object in view.find(&declared::index(&self.dependents), owner.name()).await? {
            if !matches!(declared::declares(&object, owner, view).await?, Declares::No) {
                found.push((Tie::Declared, object));
            }
        }
        if infer && self.orphaned_pods.iter().any(|kind| kind.0 == owner.group_kind()) {
            let pods = view.list(&workloads::pod_kind(), owner.namespace()).await?.into_iter();
            found.extend(pods.filter(|pod| was_left_by(pod, owner)).map(|pod| (Tie::OrphanedPod, pod)));
        }
        // A ReplicaSet that its Deployment prunes, or a workload that its operator replaces, is not an app going away.
        if infer && owner.controller().is_none() {
            let last_events = view.last_events(&service_kind(), owner.namespace()).await?;
            let is_recent = |event: &&Event| {
                event.change() == Some(Change::Deleted) && view.now().duration_since(event.time) < crate::TOO_OLD
            };
            let gone = last_events.iter().filter(is_recent).filter_map(Event::object);
            services = service_names(gone.filter(|service| selects(service, owner)), owner);
            for (kind, tie) in inferred_kinds() {
                services.extend(service_names(found.iter().map(|(_, object)| object), owner));
                let objects = view.list(&kind, owner.namespace()).await?.into_iter();
                found.extend(
                    objects.filter(|object| is_tied(tie, object, owner, &services)).map(|object| (tie, object)),
                );
            }
        }
        // What is both declared and inferred counts as declared.
        let mut seen = BTreeSet::from([owner.reference()]);
        found.retain(|(_, object)| seen.insert(object.reference()));
        found.sort_by_key(|(tie, object)| (*tie, !workloads::is_workload(&object.group_kind())));
        Ok(Candidates { tied: found, services })
    }
}

/// The Services among `objects` that are in the owner's namespace.
pub fn service_names<'a>(objects: impl Iterator<Item = &'a Object>, owner: &Object) -> BTreeSet<String> {
    let services =
        objects.filter(|object| object.group_kind() == service_kind() && object.namespace() == owner.namespace());
    services.map(|service| service.name().to_owned()).collect()
}

/// Whether an inferred tie holds. A route is tied through any of `services`.
pub fn is_tied(tie: Tie, object: &Object, owner: &Object, services: &BTreeSet<String>) -> bool {
    match tie {
        Tie::Declared => true,
        Tie::OrphanedPod => was_left_by(object, owner),
        Tie::Selects => selects(object, owner),
        Tie::Scales => {
            let field = |name: &str| object["spec"]["scaleTargetRef"][name].as_str().unwrap_or_default();
            let same_group = field("apiVersion").is_empty()
                || GroupKind::of(field("apiVersion"), field("kind")) == owner.group_kind();
            same_group && (field("kind"), field("name")) == (owner.kind(), owner.name())
        }
        Tie::Routes => backends(object).iter().flatten().any(|name| services.contains(*name)),
    }
}

/// The selector of a Service, a disruption budget or a workload. An empty one is about no app in particular.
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
    selector(object)
        .zip(workloads::pod_of(workload))
        .is_some_and(|(selector, pod)| selector.matches(&pod["metadata"]["labels"]))
}

fn was_left_by(pod: &Object, owner: &Object) -> bool {
    pod.owners().next().is_none() && selects(owner, pod)
}

/// Each backend of an Ingress or HTTPRoute: the name of a Service beside it, or `None` for anything else.
pub fn backends(route: &Object) -> Vec<Option<&str>> {
    fn list(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    let rules = list(&route["spec"]["rules"]);
    if route.kind() == "Ingress" {
        let paths = rules.flat_map(|rule| list(&rule["http"]["paths"])).map(|path| &path["backend"]);
        return paths
            .chain(route.pointer("/spec/defaultBackend"))
            .map(|backend| backend["service"]["name"].as_str())
            .collect();
    }
    let references = rules.flat_map(|rule| {
        let filters =
            list(&rule["filters"]).chain(list(&rule["backendRefs"]).flat_map(|backend| list(&backend["filters"])));
        list(&rule["backendRefs"]).chain(filters.filter_map(|filter| filter.pointer("/requestMirror/backendRef")))
    });
    let is_local_service = |backend: &Value| {
        let unless = |field: &str, usual: &str| backend[field].as_str().is_none_or(|value| value == usual);
        unless("group", "") && unless("kind", "Service") && unless("namespace", route.namespace().unwrap_or_default())
    };
    references.map(|backend| backend["name"].as_str().filter(|_| is_local_service(backend))).collect()
}
