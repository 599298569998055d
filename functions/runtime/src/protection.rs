//! What the cleaner and scripts never delete. Another Rust function calls [`protects`] itself.

use wakeline_schemas::{GroupKind, Object};
use wakeline_settings::NamespacePattern;

use crate::fields::has_flag;

const KEEP: &str = "wakeline.io/keep";

/// Whether it is marked `wakeline.io/keep`.
pub fn is_kept(object: &Object) -> bool {
    has_flag(object, KEEP)
}

/// Why the object must stay. `protected` has the namespaces that count besides those whose name begins with `kube-`.
pub fn protects(object: &Object, protected: &[NamespacePattern]) -> Option<String> {
    let is_namespace = object.group_kind() == GroupKind::new("", "Namespace");
    let namespace = if is_namespace { object.name() } else { object.namespace().unwrap_or_default() };
    let is_protected = namespace.starts_with("kube-") || protected.iter().any(|pattern| pattern.matches(namespace));
    if is_kept(object) {
        Some(format!("it is marked {KEEP}"))
    } else {
        (is_protected || (is_namespace && namespace == "default"))
            .then(|| format!("the namespace {namespace} is protected"))
    }
}
