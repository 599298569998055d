//! `openstack` events: one change of one resource in a cloud, the same from a notification as from a poll.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{Family, GroupKind, OPENSTACK, Object, ObjectRef, PatchOp, Topic};

/// The last token of an `openstack` subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum CloudChange {
    /// It exists: seen at the first poll, or said again so that retention keeps it.
    Listed,
    Created,
    Updated,
    Deleted,
    /// It exists, and something went wrong with it.
    Failed,
    /// A notification that changes nothing.
    Noted,
}

/// The `data` of an OpenStack event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudData {
    /// `compute`, `network`, `volume`, `image` or `identity`, or `unknown` for a message that cannot be read.
    pub service: String,
    /// Such as `server`, `port` or `floatingip`.
    pub resource: String,
    /// A fixed set of fields for each resource, with `id` and `project_id`. What is not known is null or empty.
    pub object: Object,
    /// The RFC 6902 patch from the previous state, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Vec<PatchOp>>,
    /// JSON Pointers to the values of `object` that were blanked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<String>,
    /// What went wrong, in fixed words. The cloud's own message may quote secrets, and is not copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Set where a notification said it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notification: Option<Notification>,
    /// Set where a poll found it: the cloud's clock as the list began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub polled_at: Option<Timestamp>,
}

/// Where an event came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    /// As the service named it, such as `instance.create.end`.
    pub event_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The request that caused this one, perhaps in another service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub global_request_id: Option<String>,
    /// The user who acted, who need not be the owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
}

impl CloudData {
    pub fn id(&self) -> &str {
        self.object.text("/id").unwrap_or_default()
    }

    pub fn project(&self) -> &str {
        self.object.text("/project_id").unwrap_or_default()
    }

    pub fn topic(&self, cloud: &str) -> Topic {
        Topic::new(Family::Openstack, cloud, &[&self.service, &self.resource, self.project(), self.id()])
    }

    pub fn reference(&self) -> ObjectRef {
        cloud_reference(&self.resource, self.project(), self.id())
    }
}

/// How outcomes and attributes name a cloud's resource: its project stands as the namespace.
pub fn cloud_reference(resource: &str, project: &str, id: &str) -> ObjectRef {
    GroupKind::new(OPENSTACK, resource).named(Some(project), id)
}
