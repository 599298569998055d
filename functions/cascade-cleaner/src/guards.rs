//! Reasons to leave an object alone that have nothing to do with its owner.

use wakeline_sdk::prelude::*;

use crate::CascadeCleaner;

const KEEP: &str = "wakeline.io/keep";
/// Labels or annotations.
const MANAGERS: [(&str, &str); 5] = [
    ("meta.helm.sh/release-name", "Helm"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
];

/// As an annotation or a label, and with any value but `false`: a misspelling must not cost the object.
pub fn is_kept(object: &Object) -> bool {
    [object.annotation(KEEP), object.label(KEEP)]
        .into_iter()
        .flatten()
        .any(|value| !value.eq_ignore_ascii_case("false"))
}

fn manager(object: &Object) -> Option<&'static str> {
    let by_helm = object.label("app.kubernetes.io/managed-by").is_some_and(|name| name.eq_ignore_ascii_case("helm"));
    let marked = MANAGERS.iter().find(|(key, _)| object.label(key).or(object.annotation(key)).is_some());
    marked.map(|(_, name)| *name).or(by_helm.then_some("Helm"))
}

impl CascadeCleaner {
    /// What forbids deleting it, judging by the object alone.
    pub(crate) fn forbids(&self, object: &Object, inferred: bool) -> Option<String> {
        let is_namespace = object.group_kind() == GroupKind::new("", "Namespace");
        let namespace = if is_namespace { object.name() } else { object.namespace().unwrap_or_default() };
        let protected =
            namespace.starts_with("kube-") || self.protected_namespaces.iter().any(|name| **name == *namespace);
        if is_kept(object) {
            Some(format!("it is marked {KEEP}"))
        } else if protected || (is_namespace && namespace == "default") {
            Some(format!("the namespace {namespace} is protected"))
        } else if inferred && !self.load_balancers && object["spec"]["type"] == "LoadBalancer" {
            Some("it is a LoadBalancer, and `load_balancers` is off".to_owned())
        } else {
            let manager = manager(object).filter(|_| inferred && !self.managed_objects)?;
            Some(format!("{manager} manages it, and `managed_objects` is off"))
        }
    }
}

/// An owner in `ownerReferences` that exists, other than those that are `going`.
pub async fn living_owner(object: &Object, going: impl Fn(&str) -> bool, view: &View) -> Result<Option<ObjectRef>> {
    for owner in object.owners().filter(|owner| !going(&owner.uid)) {
        if let Some(living) = view.live_get(&owner.object).await?.filter(|found| found.uid() == owner.uid) {
            return Ok(Some(living.reference()));
        }
    }
    Ok(None)
}
