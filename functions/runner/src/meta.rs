//! What a function declares about itself, as it is written.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use wakeline_runtime::{Error, Result};
use wakeline_settings::{ResourceName, WatchRule, nearest};

use crate::{Spec, schedule::Schedule};

const KEYS: [&str; 7] = ["watch", "reads", "writes", "subjects", "status", "schedule", "timeZone"];
const MOST_ENTRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Apply,
    Patch,
    Delete,
    Evict,
}

pub struct Meta {
    pub watch: Vec<WatchRule>,
    pub reads: Vec<WatchRule>,
    pub writes: BTreeMap<ResourceName, Vec<Verb>>,
    pub subjects: Vec<String>,
    /// Whether a change of `status` alone wakes it.
    pub status: bool,
    pub schedule: Schedule,
}

pub fn invalid(key: &str, problem: impl std::fmt::Display) -> Error {
    Error::Refusal(format!("`meta.{key}`: {problem}"))
}

/// The name that was probably meant, or else all.
pub fn hint<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let all = || format!("It has: {}", known.join(", "));
    nearest(unknown, known.iter().copied()).map_or_else(all, |meant| format!("Did you mean `{meant}`?"))
}

fn field<T: DeserializeOwned + Default>(key: &str, value: &Value) -> Result<T> {
    Option::deserialize(value).map(Option::unwrap_or_default).map_err(|error| invalid(key, error))
}

/// One item stands for a list of one.
fn list<T: DeserializeOwned>(key: &str, value: &Value) -> Result<Vec<T>> {
    match value {
        Value::Array(items) if items.len() > MOST_ENTRIES => {
            Err(invalid(key, format!("it has over {MOST_ENTRIES} entries")))
        }
        Value::Array(_) | Value::Null => field(key, value),
        one => field(key, &Value::Array(vec![one.clone()])),
    }
}

impl Meta {
    pub fn parse(meta: Value, spec: &Spec) -> Result<Self> {
        let missing = || Error::Refusal("it needs `export const meta = { watch: \"…\" }`".to_owned());
        if let Some(key) = meta.as_object().ok_or_else(missing)?.keys().find(|key| !KEYS.contains(&key.as_str())) {
            let remedy =
                nearest(key, KEYS).map_or_else(|| format!("use {}", KEYS.join(", ")), |key| format!("use `{key}`"));
            return Err(invalid(key, format!("unknown key: {remedy}")));
        }
        // CEL runs in the runner itself, already as it is parsed, and its memory has no limit.
        for key in ["watch", "reads"].into_iter().filter(|_| spec.namespace.is_some()) {
            let is_safe = |rule: &Value| rule.is_string() || (rule.is_object() && rule["when"].is_null());
            if !list::<Value>(key, &meta[key])?.iter().all(is_safe) {
                return Err(invalid(
                    key,
                    "a Function takes a name or `{ resource, selector }`. In place of `when`, test the object in `reconcile`",
                ));
            }
        }
        let writes: BTreeMap<ResourceName, Value> = field("writes", &meta["writes"])?;
        if writes.len() > MOST_ENTRIES {
            return Err(invalid("writes", format!("it has over {MOST_ENTRIES} entries")));
        }
        let writes = writes.into_iter().map(|(name, verbs)| Ok((name, list("writes", &verbs)?)));
        let parsed = Self {
            watch: list("watch", &meta["watch"])?,
            reads: list("reads", &meta["reads"])?,
            writes: writes.collect::<Result<_>>()?,
            subjects: list("subjects", &meta["subjects"])?,
            status: field("status", &meta["status"])?,
            schedule: Schedule::parse(list("schedule", &meta["schedule"])?, field("timeZone", &meta["timeZone"])?)?,
        };
        if parsed.watch.is_empty() && parsed.subjects.is_empty() {
            return Err(invalid("watch", "nothing would call the function: give `watch` or `subjects`"));
        }
        if parsed.watch.is_empty() && !meta["schedule"].is_null() {
            return Err(invalid("schedule", "it reconciles the watched objects, so give `watch` too"));
        }
        Ok(parsed)
    }
}
