//! The state of an object just after or just before one of its events.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wakeline_schemas::{Data, Event, Object};

use crate::{Lifecycle, field_changes::before_update};

pub struct ObjectState {
    /// The event from which the state is taken.
    pub event: Event,
    pub object: Object,
}

impl ObjectState {
    /// The state after `event`, or for a deletion the last before it.
    pub fn of(event: Event) -> Option<Self> {
        let object = match &event.data {
            Data::Change(data) => data.object.clone(),
            Data::Cloud(data) => data.object.clone(),
            Data::Plugin(data) => json!(data).into(),
            _ => return None,
        };
        Some(Self { event, object })
    }

    /// The state just before `event`, if the event shows that there was one.
    pub fn before(event: Event) -> Option<Self> {
        let Self { event, object } = Self::of(event)?;
        let object = match (Lifecycle::of(&event), event.patch()) {
            (_, Some(_)) => before_update(&event)?.into(),
            (Some(Lifecycle::Listed), _) if !event.is_first_listing() => object,
            (Some(Lifecycle::Deleted), _) => {
                let mut object = object.into_value();
                if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                    // This is the version of the deletion, not of the state before it.
                    metadata.remove("resourceVersion");
                }
                object.into()
            }
            _ => return None,
        };
        Some(Self { event, object })
    }

    /// The object, with an annotation if this is only its last known state.
    pub fn marked(self, unknown: Option<&crate::Unknown>) -> Value {
        let mut object = self.object.into_value();
        // A cloud's `metadata` has whatever its owner wrote.
        let is_map = |value: &Value| value.is_object() || value.is_null();
        if let Some(unknown) =
            unknown.filter(|_| is_map(&object["metadata"]) && is_map(&object["metadata"]["annotations"]))
        {
            object["metadata"]["annotations"][crate::kubectl::UNKNOWN_SINCE] = json!(unknown.since);
        }
        object
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.object.created().or_else(|| self.object.text("/created_at")?.parse().ok())
    }

    /// Creation times are cut to whole seconds.
    pub(crate) fn is_older_than(&self, time: Timestamp) -> bool {
        self.created().is_some_and(|created| time.duration_since(created) >= SignedDuration::from_secs(1))
    }

    pub fn is_ended_by(event: &Event) -> bool {
        Lifecycle::of(event).is_some_and(Lifecycle::is_an_end)
    }
}

#[test]
fn an_object_whose_metadata_cannot_take_an_annotation_stays_unmarked() {
    use wakeline_schemas::{Envelope, Family, Topic};

    let unknown = crate::Unknown::new(Timestamp::UNIX_EPOCH, "So.");
    let marked = |metadata: &Value| {
        let subject = Topic::new(Family::Custom, "c", &["any"]).subject("any");
        let envelope = Envelope::new(&subject, "1".to_owned(), unknown.since, Data::Custom(Value::Null));
        let event = Event { sequence: 1, subject, envelope };
        let state = ObjectState { event, object: json!({"metadata": metadata}).into() };
        state.marked(Some(&unknown))["metadata"].take()
    };
    assert_eq!(marked(&json!({}))["annotations"][crate::kubectl::UNKNOWN_SINCE], "1970-01-01T00:00:00Z");
    for metadata in [json!({"annotations": "text"}), json!("text"), json!([])] {
        assert_eq!(marked(&metadata), metadata);
    }
}
