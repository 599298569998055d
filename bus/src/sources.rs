//! How each source of the bridge is doing, kept in the state bucket for `wakeline status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The bridge's component token in `sys` subjects.
pub const BRIDGE: &str = "bridge";

/// By the name of the resource.
pub type Sources = BTreeMap<String, Health>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "detail", rename_all = "lowercase")]
pub enum Health {
    Syncing,
    Watching,
    Forbidden(String),
    Missing(String),
    Failing(String),
}

/// The key of a cluster's [`Sources`].
pub fn sources_key(cluster: &str) -> String {
    format!("sources.{cluster}")
}

/// The key of the lease that picks a cluster's active bridge.
pub fn lease_key(cluster: &str) -> String {
    format!("{BRIDGE}.{cluster}")
}
