//! Removes the fields that the cluster set on an object, and that it would refuse or misread on a new one.

use serde_json::{Value, json};
use wakeline_schemas::{Object, crds};

use super::remove;

/// Annotations in which controllers keep their state, by how their keys begin.
const STATE_ANNOTATIONS: [&str; 35] = [
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "batch.kubernetes.io/job-tracking",
    "cloud.google.com/neg-status",
    "cni.projectcalico.org/containerID",
    "cni.projectcalico.org/podIP",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/",
    "field.cattle.io/publicEndpoints",
    "ingress.kubernetes.io/backends",
    "ingress.kubernetes.io/forwarding-rule",
    "ingress.kubernetes.io/https-forwarding-rule",
    "ingress.kubernetes.io/https-target-proxy",
    "ingress.kubernetes.io/target-proxy",
    "ingress.kubernetes.io/url-map",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/config.",
    "kubernetes.io/limit-ranger",
    "kubernetes.io/service-account.uid",
    "loadbalancer.openstack.org/load-balancer-address",
    "metallb.io/ip-allocated-from-pool",
    "metallb.universe.tf/ip-allocated-from-pool",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "pv.kubernetes.io/migrated-to",
    "volume.alpha.kubernetes.io/pre-resize-capacity",
    "volume.alpha.kubernetes.io/selected-node",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
];
const JOB_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io~1controller-uid"];

pub fn is_namespace(object: &Object) -> bool {
    object.api_version() == "v1" && object.kind() == "Namespace"
}

/// Kubernetes adds its own finalizers again where it needs them. One that it does not expect would stay for ever.
fn is_of_kubernetes(finalizer: &str) -> bool {
    let domain = format!(".{}", finalizer.split('/').next().unwrap_or_default());
    ["orphan", "foregroundDeletion"].contains(&finalizer)
        || domain.ends_with(".kubernetes.io")
        || domain.ends_with(".k8s.io")
}

/// The manifest, and notes for the person who applies it.
pub fn without_cluster_fields(old: &Object) -> (Value, Vec<String>) {
    let mut object = Value::clone(old);
    let mut notes = Vec::new();
    object["metadata"] = metadata(old, &mut notes);
    let mut drop = |pointers: &[&str]| pointers.iter().for_each(|pointer| remove(&mut object, pointer));
    drop(&["/status"]);
    match (old.group_kind().group.as_str(), old.kind()) {
        ("", "Namespace") => drop(&["/spec"]),
        ("", "Service") if !old.items("/status/loadBalancer/ingress").is_empty() => {
            notes.push("Its load balancer is made anew, and may get another external address.".to_owned());
        }
        ("", "Pod") => {
            notes.extend(old.text("/spec/nodeName").map(|node| format!("It was on {node}, and is scheduled anew.")));
            drop(&["/spec/nodeName", "/spec/ephemeralContainers"]);
            // Admission sets these from the Pod's classes.
            drop(&["/spec/priority", "/spec/preemptionPolicy", "/spec/overhead"]);
        }
        ("", "PersistentVolume") => drop(&["/spec/claimRef/uid", "/spec/claimRef/resourceVersion"]),
        ("", "Secret") if old["type"] == "kubernetes.io/service-account-token" => {
            notes.push("Kubernetes gives it a new token.".to_owned());
            drop(&["/data"]);
        }
        ("apps", "Deployment" | "StatefulSet") if old["spec"]["replicas"] == 0 => {
            notes.push("It was scaled to 0, and comes back so; --at gives an earlier state.".to_owned());
        }
        ("batch", "Job") => {
            notes.push("The Job will run again.".to_owned());
            if old["spec"]["manualSelector"] != true {
                drop(&["/spec/selector"]);
                for label in JOB_LABELS {
                    drop(&[&format!("/metadata/labels/{label}"), &format!("/spec/template/metadata/labels/{label}")]);
                }
            }
        }
        (crds::GROUP, crds::WORKER_POOL) => json_patch::merge(&mut object, &json!({"spec": {"adoptFrom": old.uid()}})),
        _ => {}
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| ![Value::Null, json!({}), json!([])].contains(value));
    }
    (object, notes)
}

fn metadata(old: &Object, notes: &mut Vec<String>) -> Value {
    let mut annotations = old["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !STATE_ANNOTATIONS.iter().any(|start| key.starts_with(start)));
    let finalizers = old.items("/metadata/finalizers").iter().filter_map(Value::as_str);
    let finalizers: Vec<&str> = finalizers.filter(|finalizer| !is_of_kubernetes(finalizer)).collect();
    if !finalizers.is_empty() {
        notes.push(format!("It keeps its finalizers, so deleting it again waits for {}.", finalizers.join(", ")));
    }
    notes.extend(old.owners().map(|owner| {
        format!("It no longer names its owner, {}: the garbage collector could delete it at once.", owner.object)
    }));
    json!({
        "name": old.name(),
        "namespace": old.namespace(),
        "labels": old["metadata"]["labels"],
        "annotations": annotations,
        "finalizers": finalizers,
    })
}
