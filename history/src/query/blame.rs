//! When each field of an object was last set, and by whom.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;
use wakeline_schemas::{Change, Data, Topic};

use crate::{
    Actor, Entry, History, Limitation, Unknown,
    field_changes::{self, REDACTED},
    field_paths::leaves,
};

/// They say nothing that the object's name does not, or change with every write.
const SKIPPED: [&str; 8] = [
    "apiVersion",
    "kind",
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.creationTimestamp",
    "metadata.resourceVersion",
    "metadata.generation",
];

pub struct FieldOrigin {
    pub path: String,
    pub value: Value,
    pub time: Timestamp,
    /// False if the log first saw the value then, and it may be older.
    pub is_exact: bool,
    pub actor: Option<Actor>,
}

#[derive(Default)]
pub struct Blame {
    pub object: Option<wakeline_schemas::ObjectRef>,
    /// In the object's order. Empty if the log has no state of it.
    pub fields: Vec<FieldOrigin>,
    /// Then the fields are those that it last had.
    pub deleted: Option<Timestamp>,
    /// The top-level fields that the log lacks.
    pub omitted: Vec<String>,
    pub limitations: Vec<Limitation>,
    pub unknown: Option<Unknown>,
}

impl History {
    pub async fn blame(&self, topic: &Topic, until: Option<Timestamp>) -> anyhow::Result<Blame> {
        let mut life = self.object_history(topic).await?;
        let mut blame = Blame::default();
        let mut uid = None;
        life.for_each(|entry, _| {
            if entry.event.topic() == topic && until.is_none_or(|until| entry.event.time <= until) {
                if std::mem::replace(&mut uid, entry.event.uid.clone()) != uid {
                    blame.fields.clear();
                }
                blame.add(entry);
            }
            Ok(())
        })?;
        let unknown = life.unknown.filter(|unknown| until.is_none_or(|until| unknown.since < until));
        Ok(Blame { limitations: life.limitations, unknown, ..blame })
    }
}

impl Blame {
    fn add(&mut self, Entry { event, actor, .. }: &Entry) {
        let Data::Change(data) = &event.data else { return };
        self.deleted = (event.change() == Some(Change::Deleted)).then_some(event.time);
        if self.deleted.is_some() && !self.fields.is_empty() {
            return;
        }
        self.object = Some(data.object.reference());
        self.omitted.clone_from(&data.omitted);
        let is_watched = matches!(event.change(), Some(Change::Created | Change::Updated | Change::StatusUpdated))
            && !event.is_inferred();
        let changed_unseen: HashSet<&str> = field_changes::redacted_changes(event).collect();
        let mut earlier: HashMap<String, FieldOrigin> =
            self.fields.drain(..).map(|field| (field.path.clone(), field)).collect();
        for (path, pointer, value) in
            leaves(&data.object).into_iter().filter(|(path, ..)| !SKIPPED.contains(&path.as_str()))
        {
            let is_redacted = data.redacted.contains(&pointer);
            let value = if is_redacted && (value.is_null() || value == "") { REDACTED.into() } else { value.clone() };
            let was = earlier.remove(&path).filter(|was| was.value == value && !changed_unseen.contains(&*pointer));
            let is_in_doubt = was.is_some() && is_redacted && event.uncompared.is_some();
            let is_exact = is_watched && !is_in_doubt;
            let new =
                || FieldOrigin { path, value, time: event.time, is_exact, actor: actor.clone().filter(|_| is_exact) };
            self.fields.push(was.filter(|_| !is_in_doubt).unwrap_or_else(new));
        }
    }
}
