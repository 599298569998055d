//! What changed in an object, field by field, for a person.
//!
//! It compares two states and not a stored patch, whose list operations may go by position.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wakeline_schemas::{
    Change, Data, Event, Object, PatchOp, WHOLE_BODY,
    diff::undo,
    escaping::pointer_steps,
    list_alignment::{self, Step},
};

use crate::field_paths::{FieldPath, item_names, path_of};

/// These change with nearly everything else, and tell a person nothing.
const IGNORED_FIELDS: [&str; 2] = ["/metadata/resourceVersion", "/metadata/generation"];
/// All that is left of an object whose body is gone.
const NAMING_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];
/// Stands for a redacted value, or for a secret inside a longer text.
pub const REDACTED: &str = "[redacted]";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    pub fields: Vec<Field>,
    /// Set if a change was made that no field shows.
    pub unseen: Option<Unseen>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Such as `spec.containers[app].image`.
    pub path: String,
    pub edit: Edit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Added(Value),
    Removed(Value),
    Replaced {
        old: Value,
        new: Value,
    },
    /// It changed, and the log has neither value.
    Redacted,
    /// A list item changed places.
    Moved,
}

/// Where a change may lie that the log does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Unseen {
    #[strum(to_string = "a change that the log does not show; redacted values may differ")]
    Redacted,
    #[strum(to_string = "a change outside the metadata, in fields that the log omits")]
    Omitted,
}

/// A state of an object, with what it lacks.
pub(crate) struct Side<'a> {
    object: &'a Value,
    redacted: BTreeSet<&'a str>,
    omitted: &'a [String],
}

impl<'a> Side<'a> {
    /// `event` tells what was taken out of `object`.
    pub fn new(object: &'a Value, event: Option<&'a Event>) -> Self {
        let (redacted, omitted) = match event.map(|event| &event.data) {
            Some(Data::Change(data)) => (&data.redacted[..], &data.omitted[..]),
            Some(Data::Cloud(data)) => (&data.redacted[..], &[][..]),
            _ => Default::default(),
        };
        Self { object, redacted: redacted.iter().map(String::as_str).collect(), omitted }
    }

    /// For an object that is not from the log.
    pub fn with_redacted(object: &'a Value, pointers: &'a [String]) -> Self {
        Self { object, redacted: pointers.iter().map(String::as_str).collect(), omitted: &[] }
    }

    /// Whether the log leaves out this top-level field.
    pub fn omits(&self, pointer: &str) -> bool {
        let field = pointer.split('/').nth(1).unwrap_or_default();
        let is_in_body = !NAMING_FIELDS.contains(&field);
        self.omitted.iter().any(|path| path.strip_prefix('/') == Some(field) || (path == WHOLE_BODY && is_in_body))
    }

    /// A copy of the value at `pointer`, with [`REDACTED`] in place of each blanked value.
    fn shown(&self, value: &Value, pointer: &str) -> Value {
        let mut shown = value.clone();
        for rest in self.redacted.range(pointer..).map_while(|redacted| redacted.strip_prefix(pointer)) {
            if let Some(blank) = shown.pointer_mut(rest).filter(|value| value.is_null() || **value == "") {
                *blank = REDACTED.into();
            }
        }
        shown
    }
}

/// A state of the object of `event`, with [`REDACTED`] in place of each blanked value.
pub fn with_redactions_marked(object: &Value, event: &Event) -> Value {
    Side::new(object, Some(event)).shown(object, "")
}

fn changes_nothing(operation: &PatchOp) -> bool {
    matches!(operation, PatchOp::Replace { value, old, .. } if value == old)
}

/// The pointers of the redacted values that an update changed.
pub fn redacted_changes(event: &Event) -> impl Iterator<Item = &str> {
    let patch = event.patch().unwrap_or_default();
    // No-op replacements at the front only blank values that the previous event still showed.
    let first = patch.iter().position(|operation| !changes_nothing(operation)).unwrap_or_default();
    patch[first..].iter().filter(|operation| changes_nothing(operation)).map(PatchOp::path)
}

/// The object of an update as it was before.
pub fn before_update(event: &Event) -> Option<Value> {
    undo(object_of(event)?, &real_operations(event.patch()?))
}

fn real_operations(patch: &[PatchOp]) -> Vec<PatchOp> {
    patch.iter().filter(|operation| !changes_nothing(operation)).cloned().collect()
}

/// Only the fields that the patch touches, with each list on the way whole. A change is mostly small beside its object.
fn touched_part(object: &Value, patch: &[PatchOp]) -> Value {
    let mut part = Value::Null;
    patch.iter().for_each(|operation| copy_path(object, &mut part, pointer_steps(operation.path())));
    part
}

fn copy_path(from: &Value, to: &mut Value, mut steps: impl Iterator<Item = String>) {
    match (from.as_object(), steps.next()) {
        (Some(fields), Some(step)) => {
            if to.is_null() {
                *to = json!({});
            }
            if let Some(field) = fields.get(&step) {
                copy_path(field, &mut to[step], steps);
            }
        }
        // An earlier operation has copied it.
        _ if to.is_array() => {}
        _ => *to = from.clone(),
    }
}

fn object_of(event: &Event) -> Option<&Value> {
    event.object().or_else(|| event.cloud().map(|(_, data)| &data.object)).map(|object| &**object)
}

impl Changes {
    /// What an update changed. `previous` is the object's previous event, if the caller has it.
    pub fn of(event: &Event, previous: Option<&Event>) -> Self {
        let Some((patch, after)) = event.patch().zip(object_of(event)) else {
            // After a loss, a list is all that shows what changed meanwhile.
            let earlier =
                previous.filter(|previous| event.change() == Some(Change::Listed) && previous.uid == event.uid);
            let states = earlier.and_then(object_of).zip(object_of(event));
            return states
                .map(|(old, new)| Self::between(&Side::new(old, previous), &Side::new(new, Some(event))))
                .unwrap_or_default();
        };
        let real = real_operations(patch);
        let after = touched_part(after, &real);
        let mut changes = match undo(&after, &real) {
            Some(before) => Self::between(&Side::new(&before, previous), &Side::new(&after, Some(event))),
            None => Self { fields: patch.iter().filter_map(Field::of_operation).collect(), unseen: None },
        };
        changes.extend(Self::hidden_in(event));
        changes
    }

    pub(crate) fn between(old: &Side<'_>, new: &Side<'_>) -> Self {
        let mut comparison = Comparison { old, new, fields: Vec::new() };
        comparison.values(&FieldPath::default(), Some(old.object), Some(new.object));
        Self { fields: comparison.fields, unseen: None }
    }

    /// What an update changed that a comparison of states cannot show.
    pub(crate) fn hidden_in(event: &Event) -> Self {
        let Some((patch, object)) = event.patch().zip(object_of(event)) else { return Self::default() };
        let field = |pointer| Field { path: path_of(object, pointer), edit: Edit::Redacted };
        let fields: Vec<Field> = redacted_changes(event).map(field).collect();
        let is_invisible =
            |operation: &PatchOp| IGNORED_FIELDS.contains(&operation.path()) || changes_nothing(operation);
        if !fields.is_empty() || !patch.iter().all(is_invisible) {
            return Self { fields, unseen: None };
        }
        let Side { redacted, omitted, .. } = Side::new(object, Some(event));
        let in_redacted = (!redacted.is_empty()).then_some(Unseen::Redacted);
        Self { fields, unseen: (!omitted.is_empty()).then_some(Unseen::Omitted).or(in_redacted) }
    }

    /// Adds the hidden changes of a later update.
    pub(crate) fn extend(&mut self, later: Self) {
        let known: BTreeSet<&str> =
            self.fields.iter().filter(|field| field.edit == Edit::Redacted).map(|field| &*field.path).collect();
        let fresh: Vec<Field> = later.fields.into_iter().filter(|field| !known.contains(&*field.path)).collect();
        self.fields.extend(fresh);
        self.unseen = self.unseen.or(later.unseen);
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.unseen.is_none()
    }
}

impl Field {
    /// For a patch that does not fit its object.
    fn of_operation(operation: &PatchOp) -> Option<Self> {
        let edit = match operation.clone() {
            _ if IGNORED_FIELDS.contains(&operation.path()) || changes_nothing(operation) => return None,
            PatchOp::Add { value, .. } => Edit::Added(value),
            PatchOp::Remove { old, .. } => Edit::Removed(old),
            PatchOp::Replace { value, old, .. } => Edit::Replaced { old, new: value },
        };
        Some(Self { path: path_of(&Value::Null, operation.path()), edit })
    }
}

struct Comparison<'a> {
    old: &'a Side<'a>,
    new: &'a Side<'a>,
    fields: Vec<Field>,
}

impl Comparison<'_> {
    fn values(&mut self, at: &FieldPath, old: Option<&Value>, new: Option<&Value>) {
        let pointer = at.new_pointer.as_str();
        let is_omitted = !pointer.is_empty() && (self.old.omits(pointer) || self.new.omits(pointer));
        if is_omitted || IGNORED_FIELDS.contains(&pointer) {
            return;
        }
        match (old, new) {
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                let keys = old.keys().chain(new.keys().filter(|key| !old.contains_key(*key)));
                for key in keys.filter(|key| old.get(*key) != new.get(*key)) {
                    self.values(&at.field(key), old.get(key), new.get(key));
                }
            }
            (Some(Value::Array(old)), Some(Value::Array(new))) => self.lists(at, old, new),
            _ if old == new => {}
            // Digests with different keys say nothing of the data, and nor does one beside the data itself.
            _ if pointer.strip_prefix('/') == Some(Object::DATA_DIGEST) && digest_key(old) != digest_key(new) => {}
            // A map that was added or removed whole, such as the first label, is shown key by key.
            (Some(Value::Object(members)), None) | (None, Some(Value::Object(members))) if !members.is_empty() => {
                for (key, value) in members {
                    self.record(&at.field(key), old.and(Some(value)), new.and(Some(value)));
                }
            }
            _ => self.record(at, old, new),
        }
    }

    fn lists(&mut self, at: &FieldPath, old: &[Value], new: &[Value]) {
        let [old_names, new_names] = [old, new].map(item_names);
        let item = |name: &str, was: usize, is: usize| at.below(name, &was.to_string(), &is.to_string());
        for step in list_alignment::align(old, new) {
            match step {
                Step::Same(..) | Step::MovedOut(_) => {}
                Step::Removed(was) => self.values(&item(&old_names[was], was, was), Some(&old[was]), None),
                Step::Added(is) => self.values(&item(&new_names[is], is, is), None, Some(&new[is])),
                Step::Kept(was, is) => self.values(&item(&new_names[is], was, is), Some(&old[was]), Some(&new[is])),
                Step::MovedIn(was, is) => {
                    let at = item(&new_names[is], was, is);
                    self.fields.push(Field { path: at.path.clone(), edit: Edit::Moved });
                    self.values(&at, Some(&old[was]), Some(&new[is]));
                }
            }
        }
    }

    fn record(&mut self, at: &FieldPath, old: Option<&Value>, new: Option<&Value>) {
        let old = old.map(|value| self.old.shown(value, &at.old_pointer));
        let edit = match (old, new.map(|value| self.new.shown(value, &at.new_pointer))) {
            (Some(old), Some(new)) if old == new => Edit::Redacted,
            (Some(old), Some(new)) => Edit::Replaced { old, new },
            (Some(old), None) => Edit::Removed(old),
            (None, Some(new)) => Edit::Added(new),
            (None, None) => return,
        };
        self.fields.push(Field { path: at.path.clone(), edit });
    }
}

fn digest_key(digest: Option<&Value>) -> Option<&str> {
    digest?.as_str()?.split(':').next()
}

#[cfg(test)]
mod tests {
    use wakeline_schemas::diff::diff;

    use super::*;

    fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..depth.min(3) * 2 + 2) {
            0 => Value::Null,
            1 => random.u8(..3).into(),
            2 => (0..random.u8(..3)).map(|_| random_value(random, depth - 1)).collect(),
            _ => (0..random.u8(..5))
                .map(|_| (["a", "b/c", "name"][random.usize(..3)], random_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn the_touched_part_shows_the_same_changes_as_the_whole_object() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut smaller = 0;
        for _ in 0..5000 {
            let [old, new] =
                [(); 2].map(|()| json!({"spec": random_value(&mut random, 4), "status": random_value(&mut random, 1)}));
            let patch = diff(&old, &new);
            let changes = |after: &Value| {
                Changes::between(&Side::new(&undo(after, &patch).unwrap(), None), &Side::new(after, None))
            };
            let part = touched_part(&new, &patch);
            assert_eq!(changes(&part), changes(&new), "from {old} to {new}");
            smaller += u32::from(part != new);
        }
        assert!(smaller > 500, "{smaller}");
    }
}
