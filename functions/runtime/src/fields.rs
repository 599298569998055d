//! Reads fields of an object's JSON.

use serde_json::Value;
use wakeline_schemas::Object;

/// The values at `path`, through any lists on the way.
pub fn values_at<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    let items = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let keys = path.split('.').filter(|key| !key.is_empty());
    keys.fold(vec![root], |found, key| found.into_iter().filter_map(|value| value.get(key)).flat_map(items).collect())
}

/// The entries of a map of strings.
pub fn string_entries(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    map.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

/// Both together, since tools use either for the same purpose.
pub fn labels_and_annotations(object: &Object) -> impl Iterator<Item = (&str, &str)> {
    string_entries(&object["metadata"]["labels"]).chain(string_entries(&object["metadata"]["annotations"]))
}

/// Every string in `value`, at any depth.
pub fn strings_mut(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings_mut).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(strings_mut).collect(),
        _ => Vec::new(),
    }
}

/// Whether it has this label or annotation. Any value but `false` counts, so that a misspelt one does no harm.
pub fn has_flag(object: &Object, wanted: &str) -> bool {
    labels_and_annotations(object).any(|(key, value)| key == wanted && !value.eq_ignore_ascii_case("false"))
}
