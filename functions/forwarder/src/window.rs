//! `group` and `deduplicate`: events that have the same key within a window make one message.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakeline_schemas::token;
use wakeline_settings::Period;

use crate::{template::Template, variables::Variables};

/// A group's message has its first events, up to this size. `count` has their whole number.
pub const MOST_EVENTS: usize = 50;
const MOST_BYTES: usize = 256 << 10;
/// What is saved of them must fit one NATS message. Past that, the oldest key is forgotten.
const MOST_KEYS: usize = 5000;

/// Events that belong together.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// A template, such as `{{ event.namespace }}`. Events for which it gives the same text belong together. By
    /// default all do.
    #[serde(default, deserialize_with = "Template::of_text")]
    #[schemars(with = "String")]
    pub key: Template,
    /// In whole seconds.
    pub window: Period,
}

impl Window {
    pub fn key_of(&self, variables: &Variables) -> Result<String, String> {
        self.key.render_text(variables).map_err(|problem| problem.replacen("`body`", "`key`", 1))
    }

    pub fn length(&self) -> SignedDuration {
        SignedDuration::from_secs(self.window.0.as_secs().max(1).try_into().unwrap_or(i64::MAX))
    }

    /// A group's windows follow the clock and not its first event, so that each replica and a replay find the same.
    pub fn end_after(&self, time: Timestamp) -> Timestamp {
        let length = self.length().as_secs();
        Timestamp::from_second((time.as_second().div_euclid(length) + 1) * length).unwrap_or(Timestamp::MAX)
    }
}

/// The events of one key in one window.
#[derive(Default)]
pub struct Group {
    first: Option<Variables>,
    events: Vec<Value>,
    bytes: usize,
    pub(crate) count: usize,
}

impl Group {
    pub fn add(&mut self, variables: &Variables) {
        self.first.get_or_insert_with(|| variables.clone());
        self.count += 1;
        if self.events.len() < MOST_EVENTS && self.bytes < MOST_BYTES {
            self.bytes += variables.event().to_string().len();
            self.events.push(variables.event().clone());
        }
    }

    /// Those of its first event, and the group's own.
    pub fn into_variables(self, key: &str) -> Option<Variables> {
        Some(self.first?.with("events", self.events.into()).with("count", self.count.into()).with("key", json!(key)))
    }
}

/// For each key's digest, the time of the event that was last sent.
#[derive(Default, Serialize, Deserialize)]
pub struct SentKeys(BTreeMap<String, Timestamp>);

impl SentKeys {
    /// Events of several objects are not sent in order, so an earlier one can be the repeat.
    pub fn has(&self, window: &Window, key: &str, time: Timestamp) -> bool {
        self.0.get(&token::digest(key)).is_some_and(|sent| sent.duration_until(time).abs() < window.length())
    }

    pub fn add(&mut self, window: &Window, key: &str, time: Timestamp) {
        self.0.retain(|_, sent| sent.duration_until(time) / 2 < window.length());
        self.0.insert(token::digest(key), time);
        if self.0.len() > MOST_KEYS
            && let Some(oldest) = self.0.iter().min_by_key(|(_, sent)| **sent).map(|(key, _)| key.clone())
        {
            self.0.remove(&oldest);
        }
    }
}
