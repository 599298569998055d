//! The usual kinds of Kubernetes and Wakeline, so that routes and scripts can be checked without a cluster.

use wakeline_schemas::{Resource, crds};

/// A group, its kinds that have namespaces, and its kinds that have none. Short names follow a `/`.
const KINDS: [(&str, &str, &str); 17] = [
    (
        "",
        "ConfigMap/cm Endpoints/ep Event/ev LimitRange/limits PersistentVolumeClaim/pvc Pod/po PodTemplate \
         ReplicationController/rc ResourceQuota/quota Secret Service/svc ServiceAccount/sa",
        "Namespace/ns Node/no PersistentVolume/pv",
    ),
    ("apps", "ControllerRevision DaemonSet/ds Deployment/deploy ReplicaSet/rs StatefulSet/sts", ""),
    ("autoscaling", "HorizontalPodAutoscaler/hpa", ""),
    ("batch", "CronJob/cj Job", ""),
    ("policy", "PodDisruptionBudget/pdb", ""),
    (
        "admissionregistration.k8s.io",
        "",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
         ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "", "CustomResourceDefinition/crd/crds"),
    ("certificates.k8s.io", "", "CertificateSigningRequest/csr"),
    ("coordination.k8s.io", "Lease", ""),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("events.k8s.io", "Event", ""),
    ("networking.k8s.io", "Ingress/ing NetworkPolicy/netpol", "IngressClass"),
    ("node.k8s.io", "", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("scheduling.k8s.io", "", "PriorityClass/pc"),
    ("storage.k8s.io", "CSIStorageCapacity", "CSIDriver CSINode StorageClass/sc VolumeAttachment"),
    ("wakeline.io", "WorkerPool/wp Function/wfn", "PluginRegistration/preg ClusterFunction/wcfn"),
];

/// What `kubectl get all` lists.
const ALL: &str =
    "Pod Service ReplicationController DaemonSet Deployment ReplicaSet StatefulSet HorizontalPodAutoscaler CronJob Job";

pub fn resources() -> impl Iterator<Item = Resource> {
    KINDS.into_iter().flat_map(|(group, namespaced, global)| {
        let each = move |kinds: &'static str, namespaced| {
            kinds.split_whitespace().map(move |kind| resource(group, kind, namespaced))
        };
        each(namespaced, true).chain(each(global, false))
    })
}

/// `names` is the kind, and each short name after a `/`.
pub fn resource(group: &str, names: &str, namespaced: bool) -> Resource {
    let mut names = names.split('/').map(str::to_owned);
    let kind = names.next().unwrap_or_default();
    let singular = kind.to_lowercase();
    let category = match group {
        "admissionregistration.k8s.io" | "apiextensions.k8s.io" => Some("api-extensions"),
        _ => ALL.split(' ').any(|listed| listed == kind).then_some("all"),
    };
    Resource {
        group: group.to_owned(),
        version: match group {
            "autoscaling" => "v2",
            crds::GROUP => crds::VERSION,
            _ => "v1",
        }
        .to_owned(),
        plural: plural(&singular),
        kind,
        singular,
        short_names: names.collect(),
        categories: category.into_iter().map(str::to_owned).collect(),
        namespaced,
    }
}

/// As nearly every API makes it.
pub fn plural(singular: &str) -> String {
    match singular.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o'])) {
        Some(stem) => format!("{stem}ies"),
        None if singular == "endpoints" => singular.to_owned(),
        None if ["s", "x", "ch"].iter().any(|end| singular.ends_with(end)) => format!("{singular}es"),
        None => format!("{singular}s"),
    }
}
