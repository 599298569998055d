//! Kubernetes objects as plain JSON, and the names that identify them.

use std::{fmt, sync::Arc};

use derive_more::{Deref, From};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::token;

/// A kind and its API group; the core group is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned() }
    }

    /// From the `apiVersion` and `kind` of an object or a reference.
    pub fn of(api_version: &str, kind: &str) -> Self {
        Self::new(api_version.split_once('/').map_or("", |(group, _)| group), kind)
    }

    /// The subject token of a group.
    pub fn group_token(group: &str) -> String {
        if group.is_empty() { "core".to_owned() } else { token::escape(group) }
    }

    /// The two subject tokens `<group>.<kind>`.
    pub fn key(&self) -> String {
        [Self::group_token(&self.group), token::escape(&self.kind.to_lowercase())].join(".")
    }

    /// The filter of the [keys](ObjectRef::key) of its objects, in one namespace or in all.
    pub fn keys_in(&self, namespace: Option<&str>) -> String {
        format!("{}.{}.*", self.key(), namespace.map_or_else(|| "*".to_owned(), token::escape))
    }

    /// One object of this kind.
    pub fn named(&self, namespace: Option<&str>, name: &str) -> ObjectRef {
        let namespace = namespace.filter(|namespace| !namespace.is_empty()).map(str::to_owned);
        ObjectRef { group: self.group.clone(), kind: self.kind.clone(), namespace, name: name.to_owned() }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// Names one object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ObjectRef {
    /// The API group; empty for the core group.
    pub group: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectRef {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    /// The four subject tokens `<group>.<kind>.<namespace>.<name>`.
    pub fn key(&self) -> String {
        let namespace = token::escape(self.namespace.as_deref().unwrap_or_default());
        [self.group_kind().key(), namespace, token::escape(&self.name)].join(".")
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// An owner reference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// In the dependent's namespace. A reference does not say whether its kind has namespaces.
    pub object: ObjectRef,
    pub uid: String,
    pub is_controller: bool,
}

/// A Kubernetes object, with `apiVersion` and `kind`.
// Cheap to clone. Index it like JSON: a missing field reads as null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Deref, From)]
#[deref(forward)]
#[from(Value)]
#[serde(transparent)]
pub struct Object(#[schemars(with = "serde_json::Map<String, Value>")] Arc<Value>);

impl Object {
    /// Where kubectl keeps a copy of an object, secrets and all. Wakeline drops it.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    /// Says which function keeps an object, and for which other. It holds only names.
    pub const MANAGED: &str = "wakeline.io/managed";

    /// In place of the data of a ConfigMap or a Secret that is watched as metadata: `<key's id>:<keyed hash>`.
    pub const DATA_DIGEST: &str = "dataDigest";

    pub fn api_version(&self) -> &str {
        self["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self["kind"].as_str().unwrap_or_default()
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::of(self.api_version(), self.kind())
    }

    pub fn name(&self) -> &str {
        self.metadata("name").unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.metadata("namespace")
    }

    pub fn uid(&self) -> &str {
        self.metadata("uid").unwrap_or_default()
    }

    pub fn resource_version(&self) -> &str {
        self.metadata("resourceVersion").unwrap_or_default()
    }

    /// Whether this is a later state than `other`. False where the server's versions cannot be ordered.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let number = |object: &Self| object.resource_version().parse::<u64>().ok();
        number(self).zip(number(other)).is_some_and(|(this, other)| this > other)
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.metadata("creationTimestamp")?.parse().ok()
    }

    /// Whether its deletion has begun.
    pub fn is_deleting(&self) -> bool {
        self.metadata("deletionTimestamp").is_some()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    /// The non-empty string at a JSON Pointer, such as `/spec/providerID`.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    /// The list at a JSON Pointer; empty where there is none.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Each of its `ownerReferences`.
    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.items("/metadata/ownerReferences").iter().map(|owner| {
            let field = |name: &str| owner[name].as_str().unwrap_or_default();
            let object = GroupKind::of(field("apiVersion"), field("kind")).named(self.namespace(), field("name"));
            Owner { object, uid: field("uid").to_owned(), is_controller: owner["controller"] == true }
        })
    }

    pub fn controller(&self) -> Option<Owner> {
        self.owners().find(|owner| owner.is_controller)
    }

    pub fn reference(&self) -> ObjectRef {
        self.group_kind().named(self.namespace(), self.name())
    }

    pub fn into_value(self) -> Value {
        Arc::unwrap_or_clone(self.0)
    }

    fn metadata(&self, field: &str) -> Option<&str> {
        self["metadata"][field].as_str().filter(|text| !text.is_empty())
    }
}
