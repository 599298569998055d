//! The period that a log or an archive covers. Archives and the state bucket store it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredPeriod {
    /// The time of the oldest event, if retention has dropped earlier ones.
    pub horizon: Option<Timestamp>,
    pub end: Timestamp,
    pub retention_seconds: Option<u64>,
    /// The sources that were not watched at the end, by their `sys` topic, and since when.
    pub unwatched: BTreeMap<String, Timestamp>,
    /// The reason for each entry of `unwatched`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unwatched_reasons: BTreeMap<String, String>,
}
