//! `k8s` events: one change of one Kubernetes object.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::Object;

/// The last token of a `k8s` subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Change {
    /// It exists: seen at the first sync, or said again so that retention keeps it.
    Listed,
    Created,
    /// Something outside `status` changed.
    Updated,
    /// Only `status` changed.
    StatusUpdated,
    Deleted,
    /// It has come into the watch's filter.
    Entered,
    /// It exists still, but has gone out of the watch's filter.
    Left,
}

impl Change {
    /// Whether the log knows the object's state after this change.
    pub fn is_present(self) -> bool {
        !matches!(self, Self::Deleted | Self::Left)
    }
}

/// The `id` of a Kubernetes event.
pub struct ChangeId {
    /// The uid, the resourceVersion and the action, which identify a watched change.
    pub change: String,
    /// What is listed or inferred can recur, so it also has the sequence of the object's previous event, or 0.
    pub previous: Option<u64>,
}

impl ChangeId {
    pub fn parse(id: &str) -> Self {
        let (change, previous) = id.rsplit_once('.').and_then(|(rest, last)| Some((rest, last.parse().ok()?))).unzip();
        Self { change: change.unwrap_or(id).to_owned(), previous }
    }

    pub fn into_text(self) -> String {
        if let Some(previous) = self.previous { format!("{}.{previous}", self.change) } else { self.change }
    }
}

/// The `data` of a Kubernetes event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeData<O = Object> {
    /// The object, without `managedFields` and the last-applied annotation.
    pub object: O,
    /// On updates, the RFC 6902 patch from the object's previous event to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Vec<PatchOp>>,
    /// JSON Pointers to the values of `object` that were blanked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<String>,
    /// JSON Pointers to the fields that `object` lacks, as when only its metadata is published. `/` stands for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<String>,
}

impl From<Object> for ChangeData {
    fn from(object: Object) -> Self {
        Self { object, patch: None, redacted: Vec::new(), omitted: Vec::new() }
    }
}

/// One RFC 6902 operation, with the value that it overwrites.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum PatchOp {
    Add { path: String, value: Value },
    Remove { path: String, old: Value },
    Replace { path: String, value: Value, old: Value },
}

impl PatchOp {
    pub fn path(&self) -> &str {
        match self {
            Self::Add { path, .. } | Self::Remove { path, .. } | Self::Replace { path, .. } => path,
        }
    }
}
