//! What a script or a service answers, and what it may ask for first.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

pub const LONGEST_ANSWER: usize = 2 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Answer {
    pub steps: Vec<RequestedStep>,
    pub requeue_at: Option<Timestamp>,
    /// A service that names any is called again with them, and its steps do not count.
    pub reads: BTreeMap<String, Request>,
}

/// One step, as the function asks for it.
#[derive(Deserialize)]
pub struct RequestedStep {
    #[serde(flatten)]
    pub write: Write,
    #[serde(default)]
    pub reason: String,
    /// The file and line of the call.
    pub place: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "lowercase")]
pub enum Write {
    Patch {
        object: Value,
        patch: Value,
    },
    Apply {
        object: Value,
    },
    Delete {
        object: Value,
    },
    Evict {
        object: Value,
    },
    Emit {
        topic: String,
        #[serde(default)]
        data: Value,
    },
}

#[derive(Deserialize)]
#[serde(tag = "read", rename_all = "camelCase", deny_unknown_fields)]
pub enum Request {
    Get(Named),
    Digest(Named),
    List { resource: String, namespace: Option<String>, selector: Option<Value>, node: Option<String> },
    Event,
    Previous,
    LastScheduled { cron: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    pub resource: String,
    pub name: String,
    pub namespace: Option<String>,
}
