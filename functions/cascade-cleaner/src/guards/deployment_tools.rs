//! Recognises what a deployment tool owns. The tool would create it again, or report drift.

use wakeline_sdk::{fields::labels_and_annotations, prelude::*, schemas::escaping::shortened};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// All that Argo CD sets when it tracks by label, as it did by default before version 3.
const INSTANCE: &str = "app.kubernetes.io/instance";

/// The domains of labels and annotations, with their subdomains, or whole keys.
const TOOL_KEYS: &[(&str, &[&str])] = &[
    ("Helm", &["helm.sh", "heritage"]),
    ("Argo CD", &["argocd.argoproj.io"]),
    ("Flux", &["fluxcd.io", "flux.weave.works", "fluxcd.controlplane.io"]),
    ("kapp", &["k14s.io", "carvel.dev"]),
    ("Fleet", &["objectset.rio.cattle.io", "fleet.cattle.io"]),
    ("Config Sync", &["configmanagement.gke.io", "configsync.gke.io"]),
    ("kpt", &["config.k8s.io/owning-inventory"]),
    ("an ApplySet", &["applyset.kubernetes.io", "applyset.k8s.io"]),
    ("Pulumi", &["pulumi.com"]),
    ("Terraform", &["terraform.io"]),
    ("Crossplane", &["crossplane.io"]),
    ("Spinnaker", &["spinnaker.io"]),
    ("Skaffold", &["skaffold.dev"]),
    ("Cloud Deploy", &["deploy.cloud.google.com"]),
    ("Tanka", &["tanka.dev"]),
    ("Timoni", &["timoni.sh"]),
    ("werf", &["werf.io"]),
    ("Kluctl", &["kluctl.io"]),
    ("kubecfg", &["kubecfg.ksonnet.io"]),
    ("qbec", &["qbec.io"]),
    ("PipeCD", &["pipecd.dev"]),
    ("Harness", &["harness.io"]),
    ("Octopus Deploy", &["Octopus.Project.Id"]),
    ("KubeVela", &["oam.dev"]),
    ("Sveltos", &["projectsveltos.io"]),
    ("Karmada", &["karmada.io"]),
    ("KubeFed", &["kubefed.io"]),
    ("Liqo", &["liqo.io"]),
    ("vCluster", &["vcluster.loft.sh"]),
    ("Open Cluster Management", &["open-cluster-management.io"]),
    ("Gardener", &["resources.gardener.cloud"]),
    ("Kyverno", &["generate.kyverno.io"]),
    ("an operator", &["operators.coreos.com", "olm.owner", "operator-sdk"]),
    ("the add-on manager", &["addonmanager.kubernetes.io"]),
];

/// Prefixes of tools' field managers. Terraform, for example, sets nothing else.
const FIELD_MANAGERS: [&str; 14] = [
    "argocd",
    "configsync",
    "crossplane",
    "fleet",
    "hashicorp",
    "helm",
    "kapp",
    "kluctl",
    "kustomize-controller",
    "opentofu",
    "pulumi",
    "terraform",
    "timoni",
    "tofu",
];

/// Says which tool manages it, as a clause.
pub fn manager(object: &Object) -> Option<String> {
    let named = by_key(object).or_else(|| by_managed_by(object)).or_else(|| by_field_manager(object));
    let by_instance = || object.label(INSTANCE).map(|_| format!("Argo CD may track it by its label {INSTANCE}"));
    named.map(|tool| format!("{} manages it", shortened(tool, 63))).or_else(by_instance)
}

fn by_key(object: &Object) -> Option<&str> {
    let has = |known: &&str| {
        labels_and_annotations(object).any(|(key, _)| {
            let domain = key.split('/').next().unwrap_or_default();
            key == *known || domain.strip_suffix(known).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    };
    TOOL_KEYS.iter().find(|(_, keys)| keys.iter().any(has)).map(|(tool, _)| *tool)
}

/// kubectl and Kustomize do not track what they created.
fn is_manual(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with("kubectl")
        || name.starts_with("kustomize-v")
        || ["", "kustomize", "manual"].contains(&name.as_str())
}

fn by_managed_by(object: &Object) -> Option<&str> {
    let is_managed_by = |key: &str| key == MANAGED_BY || key == "managed-by";
    labels_and_annotations(object).find(|(key, name)| is_managed_by(key) && !is_manual(name)).map(|(_, name)| name)
}

/// A program that sets the `spec` by server-side apply has a desired state of its own.
fn by_field_manager(object: &Object) -> Option<&str> {
    let entries = object.items("/metadata/managedFields").iter().filter(|entry| entry["subresource"].is_null());
    let mut named = entries.filter_map(|entry| Some((entry["manager"].as_str()?, entry)));
    let is_tool = |(name, entry): &(&str, &Value)| {
        let applies = entry["operation"] == "Apply" && entry["fieldsV1"]["f:spec"].is_object();
        (applies && !is_manual(name)) || FIELD_MANAGERS.iter().any(|start| name.to_lowercase().starts_with(start))
    };
    named.find(is_tool).map(|(name, _)| name)
}
