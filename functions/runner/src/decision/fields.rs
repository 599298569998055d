//! Compares what a function wants with what an object has.

use serde_json::{Map, Value};
use wakeline_schemas::escaping::push_pointer;

/// The pointers of the fields that say which object a manifest is.
pub const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

/// The part of a merge patch that would change `object`.
pub fn effective(patch: &Value, object: &Value) -> Option<Value> {
    differing(patch, object, &|wanted, actual| wanted == actual)
}

/// The part of a manifest that `object` does not satisfy. The server may add defaults, and write a value its own way.
pub fn unsatisfied(manifest: &Value, object: &Value) -> Option<Value> {
    differing(manifest, object, &satisfies)
}

fn differing(wanted: &Value, actual: &Value, is_met: &impl Fn(&Value, &Value) -> bool) -> Option<Value> {
    match wanted {
        Value::Object(fields) if !fields.is_empty() => {
            let changed =
                fields.iter().filter_map(|(key, field)| Some((key.clone(), differing(field, &actual[key], is_met)?)));
            Some(changed.collect::<Map<_, _>>()).filter(|changed| !changed.is_empty()).map(Value::Object)
        }
        Value::Object(_) if actual.is_object() => None,
        _ => (!is_met(wanted, actual)).then(|| wanted.clone()),
    }
}

fn satisfies(wanted: &Value, actual: &Value) -> bool {
    match (wanted, actual) {
        // The server leaves out an empty list.
        (Value::Array(items), Value::Null) => items.is_empty(),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len()
                && items.iter().zip(others).all(|(item, other)| unsatisfied(item, other).is_none())
        }
        // It writes a quantity as text.
        (Value::Number(number), Value::String(text)) => number.to_string() == *text,
        _ => wanted == actual,
    }
}

/// The pointers of its values, through its maps.
pub fn pointers(value: &Value) -> Vec<String> {
    let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else { return vec![String::new()] };
    let within = |(key, field): (&String, &Value)| {
        let mut start = String::new();
        push_pointer(&mut start, key);
        pointers(field).into_iter().map(move |rest| format!("{start}{rest}"))
    };
    fields.iter().flat_map(within).collect()
}

/// The length of all its [`pointers`]. Each repeats the keys above it, so this can be far more than the value's own.
pub fn pointer_bytes(value: &Value, above: usize) -> usize {
    let fields = value.as_object().into_iter().flatten();
    fields.map(|(key, field)| pointer_bytes(field, above + key.len() + 1)).sum::<usize>().max(above)
}

/// Takes the nulls out of a manifest, in which they mean that a field is not set.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The pointers of the values that a merge patch sets, and does not remove.
pub fn set_by(patch: &Value) -> impl Iterator<Item = String> {
    pointers(patch).into_iter().filter(|pointer| patch.pointer(pointer).is_some_and(|new| !new.is_null()))
}

/// Joins two merge patches into one that does both to `object`. Unlike applying the second, it keeps its nulls.
pub fn join(patch: &mut Value, next: Value, object: &Value) {
    match (patch, next) {
        (Value::Object(fields), Value::Object(others)) => {
            for (key, other) in others {
                let present = &object[&key];
                // The first patch took the whole map away, which a map in its place must say key by key.
                if let Some(earlier) = fields.get_mut(&key).filter(|earlier| !earlier.is_object()) {
                    let keys = present.as_object().into_iter().flat_map(Map::keys);
                    *earlier = keys.map(|key| (key.clone(), Value::Null)).collect();
                }
                join(fields.entry(key).or_insert(Value::Null), other, present);
            }
        }
        (patch, next) => *patch = next,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_differs_is_left_of_a_patch() {
        let object = json!({"a": {"b": 1, "c": [1]}, "d": {"e": 1}});
        assert_eq!(
            effective(&json!({"a": {"b": 1, "c": [1], "gone": null}, "d": {}, "x": {"y": null}}), &object),
            None
        );
        assert_eq!(
            effective(&json!({"a": {"b": null, "c": [1]}, "x": {}}), &object),
            Some(json!({"a": {"b": null}, "x": {}}))
        );
    }

    #[test]
    fn defaults_inside_a_list_are_no_drift_and_another_item_is() {
        let wanted = json!({"ports": [{"port": 80}], "rules": []});
        assert_eq!(unsatisfied(&wanted, &json!({"ports": [{"port": 80, "protocol": "TCP"}]})), None);
        assert_eq!(
            unsatisfied(&wanted, &json!({"ports": [{"port": 80}, {"port": 81}]})),
            Some(json!({"ports": [{"port": 80}]}))
        );
    }
}
