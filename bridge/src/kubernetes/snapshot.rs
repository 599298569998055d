//! Turns an object as the API server sends it into what the log holds.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};
use wakeline_schemas::{Change, ChangeData, Object, text::push_pointer};

use super::wanted::Watch;

/// JSON readers commonly stop at 128 levels, and the event around an object adds some.
const DEEPEST: usize = 100;

/// An object's top-level fields, not parsed yet. Skipping over JSON has no limit of depth.
pub type RawObject<'a> = BTreeMap<String, &'a RawValue>;

/// One state of one object, cleaned and redacted.
pub struct Snapshot {
    pub data: ChangeData,
    managers: Vec<Manager>,
    /// Its size as JSON.
    pub bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    manager: String,
    time: Option<String>,
    subresource: String,
}

impl Snapshot {
    pub fn read(mut raw: RawObject<'_>, watch: &Watch) -> Self {
        let bytes = raw.values().map(|field| field.get().len()).sum();
        let may_redact = watch.redactor.may_apply(raw.iter().flat_map(|(key, field)| [key, field.get()]));
        let mut raw_metadata: RawObject = raw.remove("metadata").and_then(parse).unwrap_or_default();
        let managers = raw_metadata.remove("managedFields").and_then(parse).unwrap_or_default();
        let mut omitted = Vec::new();
        let mut metadata = parse_fields(raw_metadata, "/metadata", &mut omitted);
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
            && annotations.remove(Object::LAST_APPLIED).is_some()
            && annotations.is_empty()
        {
            metadata.remove("annotations");
        }
        let mut fields = parse_fields(raw, "", &mut omitted);
        fields.insert("metadata".to_owned(), metadata.into());
        // The items of a list lack these two.
        fields.insert("apiVersion".to_owned(), watch.resource.api_version().into());
        fields.insert("kind".to_owned(), watch.resource.kind.as_str().into());
        let mut object = Value::Object(fields);
        let redacted = if may_redact { watch.redactor.apply(&mut object) } else { Vec::new() };
        Self { data: ChangeData { object: object.into(), patch: None, redacted, omitted }, managers, bytes }
    }

    /// Who most likely made `change`. `managedFields` never names a deleter.
    pub fn manager(&self, change: Change) -> Option<&str> {
        let fits = |entry: &Manager| (entry.subresource == "status") == (change == Change::StatusUpdated);
        let latest = self.managers.iter().max_by_key(|entry| (&entry.time, fits(entry)));
        latest.filter(|_| change != Change::Deleted).map(|entry| entry.manager.as_str())
    }
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

fn parse_fields(raw: RawObject<'_>, parent: &str, omitted: &mut Vec<String>) -> Map<String, Value> {
    let mut fields = Map::new();
    for (key, raw) in raw {
        match parse(raw).filter(|value| fits_within(value, DEEPEST)) {
            Some(value) => drop(fields.insert(key, value)),
            None => {
                let mut pointer = parent.to_owned();
                push_pointer(&mut pointer, &key);
                omitted.push(pointer);
            }
        }
    }
    fields
}

fn fits_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Object(fields) => levels > 0 && fields.values().all(|field| fits_within(field, levels - 1)),
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits_within(item, levels - 1)),
        _ => true,
    }
}
