//! `sys` events: what the log says about itself.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{Cause, Resource, Target};

/// The last token of a `sys` subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Notice {
    Synced,
    Resumed,
    Gap,
    /// The bridge has stopped following a resource. Its objects are unknown until a `synced` or a `resumed`.
    Unwatched,
    Resync,
    Retry,
    Padding,
    Due,
}

/// The log holds every watched object of a resource, or every plugin socket of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Synced {
    /// Set by the bridge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    /// Set by the plugin agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Set by a cloud's poll: the one project that it lists, unless it lists all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// An object is watched if it passes any of these. Empty means that all are watched.
    #[serde(default)]
    pub filters: Vec<WatchFilter>,
    /// Set where the bridge's rights make it watch each namespace by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// How many objects the log holds.
    pub objects: u64,
}

/// Conditions that an object must all meet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WatchFilter {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// A label selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// A CEL condition over `object`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// An annotation that it must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<String>,
    /// Of an object that passes only such filters, the log holds `apiVersion`, `kind` and `metadata`.
    #[serde(default, rename = "metadataOnly", skip_serializing_if = "std::ops::Not::not")]
    pub metadata_only: bool,
}

/// A time in which events were stored late (`resumed`), steps may be missing (`gap`) or nothing was seen (`unwatched`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    /// Absent when the start is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    pub to: Timestamp,
    /// Why, in a sentence for a person.
    pub reason: String,
    /// Set where only one namespace is concerned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// Asks a function to look at every existing object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resync {
    /// The hash of the settings that it was asked for. The sweep runs with those that are in force.
    pub settings: String,
    pub reason: String,
}

/// Asks a function to handle a dead letter again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    pub target: Target,
    pub cause: Cause,
}

/// Takes the place of an event that NATS lost from the end of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Padding {
    /// The last sequence that a consumer had been given.
    pub up_to: u64,
}

/// Wakes a program that is scaled to zero, because a time that it waits for has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Due {
    /// That time.
    pub at: Timestamp,
}
