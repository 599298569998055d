//! What a notification or a poll says of one resource.

use jiff::Timestamp;
use serde_json::{Map, Value};
use wakeline_schemas::{Family, Notification, Topic};

use super::fields::Kind;

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub kind: Kind,
    /// Empty where the message does not say.
    pub project: String,
    pub id: String,
    /// Those of the kind's fields that were reported.
    pub fields: Map<String, Value>,
    pub reported: Reported,
    pub fault: Option<String>,
    /// By the cloud's clock.
    pub time: Timestamp,
    /// Absent for a poll.
    pub notification: Option<Notification>,
    /// The broker has delivered it before, so it may be in the log.
    pub is_repeated: bool,
    /// Its copy in Nova's other format is in the log, so it is stored only if it changes the resource.
    pub is_duplicate: bool,
    /// The pointers of the redacted values that differ from those last seen.
    pub changed_secrets: Vec<String>,
}

/// What happened according to the message or the poll. The event also depends on the state in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reported {
    Created,
    Updated,
    /// A step of a creation, which is an update only if the log already has the resource.
    Progressed,
    Deleted,
    Failed,
    #[default]
    Nothing,
    /// It is in the first list.
    Listed,
    /// It is in a later list.
    Found,
}

/// An event that is too large keeps its ids, and must fit then.
const LONGEST_ID: usize = 255;

impl Observation {
    pub fn new(kind: Kind, project: &Value, id: &Value, reported: Reported) -> Self {
        let text = |value: &Value| value.as_str().filter(|id| id.len() <= LONGEST_ID).unwrap_or_default().to_owned();
        Self { kind, project: text(project), id: text(id), reported, time: Timestamp::now(), ..Self::default() }
    }

    /// Takes in the fields of `source` that are on the kind's list, and have the listed form.
    pub fn with(mut self, source: &Value) -> Self {
        self.fields.extend(self.kind.pick(source));
        self
    }

    pub fn topic(&self, cloud: &str) -> Topic {
        Topic::new(Family::Openstack, cloud, &[self.kind.service, &self.kind.resource, &self.project, &self.id])
    }
}
