//! `fn` events: what a function is about to do, did, would do, or declined to do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{GroupKind, Object, ObjectRef, Subject, Topic};

/// The last token of an `fn` subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// A write is about to be tried.
    Started,
    Applied,
    /// A dry run would have written.
    Planned,
    Refused,
    /// A dead letter.
    Failed,
    /// No longer a dead letter.
    Resolved,
}

/// The `data` of an outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutcomeData {
    pub function: String,
    pub target: Target,
    pub actions: Vec<Action>,
    /// Why, in a sentence for a person.
    pub reason: String,
    /// The function's view held the log up to this sequence at least.
    pub sequence: u64,
    pub cause: Cause,
    /// True when a dry run said it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

/// The message that a function was handling.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub sequence: u64,
    /// Its subject, without the stream's prefix.
    pub subject: String,
}

impl Cause {
    /// `None` for a message whose subject does not follow the grammar.
    pub fn topic(&self) -> Option<Topic> {
        self.subject.parse().ok().map(|subject: Subject| subject.topic)
    }
}

/// What an outcome is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, derive_more::Display)]
#[display("{object}")]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(flatten)]
    pub object: ObjectRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// For an object in a workload cluster, the Secret that holds that cluster's kubeconfig.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<ObjectRef>,
}

impl Target {
    /// A route of the forwarder.
    pub fn route(name: &str) -> Self {
        GroupKind::new("wakeline", "route").named(None, name).into()
    }

    pub fn as_route(&self) -> Option<&str> {
        (self.object.group == "wakeline" && self.object.kind == "route").then_some(&self.object.name)
    }

    /// A message of the log that cannot be read, or that is about no object.
    pub fn message(sequence: u64) -> Self {
        GroupKind::new("wakeline", "message").named(None, &sequence.to_string()).into()
    }
}

impl From<ObjectRef> for Target {
    fn from(object: ObjectRef) -> Self {
        Self { object, uid: None, kubeconfig: None }
    }
}

impl From<&Object> for Target {
    fn from(object: &Object) -> Self {
        let uid = Some(object.uid().to_owned()).filter(|uid| !uid.is_empty());
        Self { object: object.reference(), uid, kubeconfig: None }
    }
}

/// One write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verb", rename_all = "lowercase")]
pub enum Action {
    /// A JSON merge patch (RFC 7386), sent with the resourceVersion that the decision saw.
    Patch {
        patch: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subresource: Option<String>,
    },
    Create {
        object: Object,
    },
    /// Sent with the uid and resourceVersion that the decision saw.
    Delete {
        propagation: Propagation,
    },
    /// Deletes a Pod, if its disruption budgets allow that. Sent with the uid that the decision saw.
    Evict,
    /// A write to something that is not Kubernetes.
    External {
        name: String,
        details: Value,
    },
}

/// What becomes of the objects that a deleted object owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}
