//! Finds the annotations in which deployment tools keep a copy of an object. They would undo "metadata only".

use serde_json::Value;
use wakeline_json::{Cursor, Fields, members};
use wakeline_schemas::escaping::push_pointer;

/// A shorter value under the key of a copy is a setting, such as the original number of replicas.
const SHORTEST_ENCODED: usize = 32;
const CONTENT_FIELDS: [&str; 4] = ["spec", "data", "stringData", "binaryData"];

/// `None` if the metadata holds no copy. Adds the pointer of each that it blanks.
pub fn without_copies(metadata: &str, blanked: &mut Vec<String>) -> Option<String> {
    let mut metadata = members(metadata)?;
    let mut annotations = members(metadata.get("annotations")?)?;
    for (key, value) in annotations.iter_mut().filter(|(key, value)| is_copy(key, value)) {
        push_pointer(blanked.push_mut("/metadata/annotations".to_owned()), key);
        *value = "\"\"";
    }
    let annotations = (!blanked.is_empty()).then(|| Fields::of_members(&annotations))?;
    metadata.insert("annotations".into(), annotations.json());
    Some(Fields::of_members(&metadata).json().to_owned())
}

/// `value` is JSON.
fn is_copy(key: &str, value: &str) -> bool {
    let is_named_so = wakeline_redaction::names_a_copy(key) && value.len() > SHORTEST_ENCODED;
    let is_manifest = || {
        let text = Cursor::new(value).text().unwrap_or_default();
        let has_field = |field: &&str| text.lines().any(|line| line.strip_prefix(*field) == Some(":"));
        match serde_json::from_str::<Value>(&text) {
            Ok(json) => CONTENT_FIELDS.iter().any(|field| json[field].is_object()),
            Err(_) => CONTENT_FIELDS.iter().any(has_field),
        }
    };
    // Most annotations need no parsing.
    let names_content = || CONTENT_FIELDS.iter().any(|field| value.contains(field));
    !key.starts_with("wakeline.io/") && (is_named_so || (names_content() && is_manifest()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_in_json_in_yaml_or_encoded_is_blanked_and_other_annotations_stay() {
        let kept =
            json!({"downscaler/original-replicas": "3", "note": "the spec: is fine", "a.io/ports": r#"{"data":80}"#});
        let mut all = kept.clone();
        let mut expected = kept.clone();
        for (key, copy) in [
            ("a.io/json", r#"{"data":{"a":"b"}}"#),
            ("a.io/yaml", "kind: ConfigMap\r\ndata:\r\n  a: b"),
            ("banzaicloud.com/last-applied", "eyJkYXRhIjp7InZhbHVlIjoicHJpdmF0ZSJ9fQ=="),
        ] {
            all[key] = copy.into();
            expected[key] = "".into();
        }
        let mut blanked = Vec::new();
        assert!(without_copies(&json!({"annotations": kept}).to_string(), &mut blanked).is_none());
        let metadata = without_copies(&json!({"name": "a", "annotations": all}).to_string(), &mut blanked).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&metadata).unwrap(), json!({"name": "a", "annotations": expected}));
        assert_eq!((blanked.len(), blanked[0].as_str()), (3, "/metadata/annotations/a.io~1json"));
    }
}
