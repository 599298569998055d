//! The name, labels and spec of a PluginRegistration, by which this function recognises its own.

use wakeline_sdk::{
    prelude::*,
    schemas::{
        crds::{self, PluginRegistrationSpec as Spec},
        token,
    },
};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const PROGRAM: &str = "wakeline-plugin-registrar";

pub fn kind() -> GroupKind {
    GroupKind::new(crds::GROUP, crds::PLUGIN_REGISTRATION)
}

/// Only the registrations that this function made.
pub fn by_node() -> Index {
    let values = |registration: &Object| spec(registration).map(|spec| spec.node).into_iter().collect();
    Index { name: "records-by-node", sources: vec![kind().into()], values }
}

pub fn spec(registration: &Object) -> Option<Spec> {
    let spec = Spec::deserialize(&registration["spec"]).ok()?;
    (registration.label(MANAGED_BY) == Some(PROGRAM) && name(&spec) == registration.name()).then_some(spec)
}

/// Readable, and ending in a digest, since a plugin's name may hold anything.
pub fn name(spec: &Spec) -> String {
    let plain = format!("{}-{}", spec.node, spec.plugin).to_lowercase();
    let words: Vec<&str> = plain.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem: String = words.join("-").chars().take(160).collect();
    format!("{stem}-{}", &token::digest(json!([spec.node, spec.r#type, spec.plugin]).to_string())[..8])
}

pub fn manifest(node: &Object, spec: &Spec) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid()});
    let metadata = json!({"name": name(spec), "labels": {MANAGED_BY: PROGRAM}, "ownerReferences": [owner]});
    json!({"apiVersion": format!("{}/{}", crds::GROUP, crds::VERSION), "kind": crds::PLUGIN_REGISTRATION,
        "metadata": metadata, "spec": spec})
}
