//! Finds the objects that use a dependent, by live reads. The number of reads does not grow with the number of apps.

use std::sync::Arc;

use wakeline_sdk::{fields::values_at, prelude::*, workloads};

use crate::{
    cached_reader::{Reader, failed_to},
    candidates::{self, service_kind},
    deletion_order::Blocker,
    references::{Field, Form, REFERRERS, Referrer},
};

/// None of these can refer to what selects Pods, and they are most of a Pod.
const POD_DETAILS: &[&str] =
    &["/status", "/spec/containers", "/spec/initContainers", "/spec/volumes", "/spec/affinity"];
const CRD_DETAILS: &[&str] = &["/status", "/spec/versions"];
/// A CRD's schema can take a megabyte.
const CRD_PAGE_SIZE: u32 = 20;
/// Owner references can form a cycle.
const MAX_CONTROLLER_DEPTH: usize = 4;

/// Selects the Pods that an object serves. Unlike `candidates::selector`, it may select all Pods of the namespace.
fn pod_selector(object: &Object) -> Option<Selector> {
    match (object.group_kind().group.as_str(), object.kind()) {
        ("", "Service") => candidates::selector(object),
        ("policy", "PodDisruptionBudget") => Selector::from_label_selector(&object["spec"]["selector"]),
        ("networking.k8s.io", "NetworkPolicy") => {
            Some(Selector::from_label_selector(&object["spec"]["podSelector"]).unwrap_or_default())
        }
        _ => None,
    }
}

fn referrer_of(kind: &GroupKind) -> Option<&'static Referrer> {
    REFERRERS.iter().find(|referrer| referrer.kind == *kind)
}

pub fn makes_pods(object: &Object) -> bool {
    referrer_of(&object.group_kind()).is_some_and(|referrer| !referrer.templates.is_empty())
}

/// Whether an object of this kind could use `object`.
pub fn could_use(kind: &GroupKind, object: &Object) -> bool {
    let Some(Referrer { templates, fields, .. }) = referrer_of(kind) else { return false };
    let target = object.group_kind();
    (!templates.is_empty() && pod_selector(object).is_some()) || fields.iter().any(|field| field.can_name(&target))
}

pub fn uses(user: &Object, object: &Object) -> bool {
    let Some(Referrer { templates, fields, .. }) = referrer_of(&user.group_kind()) else { return false };
    // Nothing serves a Deployment's old ReplicaSet, but a rollback needs all that it names.
    let is_old_revision =
        user["spec"]["replicas"] == 0 && user.controller().is_some_and(|owner| owner.object.kind == "Deployment");
    let selector = pod_selector(object).filter(|_| user.namespace() == object.namespace() && !is_old_revision);
    let mut pods = templates.iter().flat_map(|path| values_at(user, path));
    selector.is_some_and(|selector| pods.any(|pod| selector.matches(&pod["metadata"]["labels"])))
        || fields.iter().any(|field| field.names(user, object))
}

/// All that use `object`, but for those that Kubernetes is about to collect. An error if a kind cannot be read.
pub async fn users_of(object: &Object, reader: &mut Reader<'_>) -> Result<Vec<(Object, Blocker)>> {
    let mut users = Vec::new();
    for referrer in REFERRERS.iter().filter(|referrer| could_use(&referrer.kind, object)) {
        let found = possible_users(referrer, object, reader).await;
        let found = found.map_err(|error| failed_to(&format!("list each {}", referrer.kind), error))?;
        for user in found.iter().filter(|user| user.uid() != object.uid() && is_active(user) && uses(user, object)) {
            if fits_admission_policy(user, object, reader).await?
                && let Some(uids) = with_controllers(user, reader).await?
            {
                users.push((user.clone(), Blocker { why: format!("{} uses it too", user.reference()), uids }));
            }
        }
    }
    Ok(users)
}

async fn possible_users(referrer: &Referrer, object: &Object, reader: &mut Reader<'_>) -> Result<Arc<[Object]>> {
    let target = object.group_kind();
    let fields: Vec<&Field> = referrer.fields.iter().filter(|field| field.can_name(&target)).collect();
    let namespace = object.namespace().filter(|_| !fields.iter().any(|field| field.crosses_namespaces));
    let all = LiveRead::all(referrer.kind.clone(), namespace);
    match referrer.kind.kind.as_str() {
        "Pod" if pod_selector(object).is_some() => reader.read(all.without(POD_DETAILS)).await,
        "EndpointSlice" => reader.read(all.metadata_only()).await,
        "CustomResourceDefinition" => reader.read(all.without(CRD_DETAILS).in_pages_of(CRD_PAGE_SIZE)).await,
        "Service" if referrer.kind == service_kind() && target == service_kind() => {
            reader.read(all.having("spec.type", "ExternalName")).await
        }
        "HorizontalPodAutoscaler" => match reader.list(&referrer.kind, namespace).await {
            // An autoscaler only reads a metric of the object, so the log's copy of it is good enough.
            Err(refusal @ Error::Failure(_)) => {
                let logged = reader.view.list(&referrer.kind, namespace).await?;
                if logged.iter().all(|scaler| scaler["spec"].is_object()) { Ok(logged.into()) } else { Err(refusal) }
            }
            listed => listed,
        },
        _ => reader.list(&referrer.kind, namespace).await,
    }
}

fn is_active(user: &Object) -> bool {
    !(user.is_deleting() && (user.group_kind() == workloads::pod_kind() || candidates::is_route(user)))
}

/// A binding names its parameters, and its policy their kind. True for any other user.
async fn fits_admission_policy(user: &Object, object: &Object, reader: &mut Reader<'_>) -> Result<bool> {
    let mut fields = referrer_of(&user.group_kind()).into_iter().flat_map(|referrer| &referrer.fields);
    let is_parameter = |field: &Field| matches!(field.form, Form::AdmissionParameters) && field.names(user, object);
    if !fields.any(is_parameter) || user["spec"]["policyName"] == object.name() {
        return Ok(true);
    }
    let policies = reader.list(&policy_kind(&user.group_kind()), None).await?;
    let policy = policies.iter().find(|policy| user["spec"]["policyName"] == policy.name());
    Ok(policy.is_some_and(|policy| policy["spec"]["paramKind"]["kind"] == object.kind()))
}

fn policy_kind(binding: &GroupKind) -> GroupKind {
    GroupKind::new(&binding.group, binding.kind.trim_end_matches("Binding"))
}

/// Every kind that [`users_of`] may list.
pub fn listed_kinds() -> impl Iterator<Item = GroupKind> {
    let kinds = || REFERRERS.iter().map(|referrer| &referrer.kind);
    kinds().cloned().chain(kinds().filter(|kind| kind.kind.ends_with("AdmissionPolicyBinding")).map(policy_kind))
}

/// The uids of `user` and of the workloads above it. `None` if one of those has gone, so that it will be collected.
async fn with_controllers(user: &Object, reader: &mut Reader<'_>) -> Result<Option<Vec<String>>> {
    let mut uids = vec![user.uid().to_owned()];
    let mut current = user.clone();
    for _ in 0..MAX_CONTROLLER_DEPTH {
        // With a second owner, it outlives its controller.
        let Some(owner) = current.controller().filter(|_| current.owners().count() == 1) else { break };
        uids.push(owner.uid.clone());
        let kind = owner.object.group_kind();
        if !workloads::is_workload(&kind) {
            break;
        }
        let is_owner = |above: &Object| above.uid() == owner.uid;
        let mut above = reader.list(&kind, current.namespace()).await?.iter().find(|above| is_owner(above)).cloned();
        if above.is_none() {
            // Gone, or newer than the list.
            above = reader.get(&owner.object).await?.filter(is_owner);
        }
        let Some(above) = above else { return Ok(None) };
        current = above;
    }
    Ok(Some(uids))
}
