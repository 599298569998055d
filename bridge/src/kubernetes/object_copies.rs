//! Finds the annotations in which deployment tools keep a copy of an object. They would undo "metadata only".

use serde_json::{Value, value::RawValue};
use wakeline_schemas::escaping::push_pointer;

use super::raw_json::{Key, RawObject, parse, text_of};

/// A shorter value under the key of a copy is a setting, such as the original number of replicas.
const SHORTEST_ENCODED: usize = 32;
const CONTENT_FIELDS: [&str; 4] = ["spec", "data", "stringData", "binaryData"];

/// `None` if the metadata holds no copy. Adds the pointer of each that it blanks.
pub fn without_copies(metadata: &RawValue, blanked: &mut Vec<String>) -> Option<Box<RawValue>> {
    let mut metadata: RawObject = parse(metadata)?;
    let mut annotations: RawObject = parse(metadata.get("annotations")?)?;
    let blank = text_of(&"");
    for (key, value) in annotations.iter_mut().filter(|(key, value)| is_copy(&key.0, value)) {
        push_pointer(blanked.push_mut("/metadata/annotations".to_owned()), &key.0);
        *value = &blank;
    }
    let annotations = (!blanked.is_empty()).then(|| text_of(&annotations))?;
    metadata.insert(Key("annotations".into()), &annotations);
    Some(text_of(&metadata))
}

fn is_copy(key: &str, value: &RawValue) -> bool {
    let is_named_so = wakeline_redaction::names_a_copy(key) && value.get().len() > SHORTEST_ENCODED;
    let is_manifest = || {
        let text = parse::<String>(value).unwrap_or_default();
        let has_field = |field: &&str| text.lines().any(|line| line.strip_prefix(*field) == Some(":"));
        match serde_json::from_str::<Value>(&text) {
            Ok(json) => CONTENT_FIELDS.iter().any(|field| json[field].is_object()),
            Err(_) => CONTENT_FIELDS.iter().any(has_field),
        }
    };
    // Most annotations need no parsing.
    let names_content = || CONTENT_FIELDS.iter().any(|field| value.get().contains(field));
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
        assert!(without_copies(&text_of(&json!({"annotations": kept})), &mut blanked).is_none());
        let metadata = without_copies(&text_of(&json!({"name": "a", "annotations": all})), &mut blanked).unwrap();
        assert_eq!(parse::<Value>(&metadata).unwrap(), json!({"name": "a", "annotations": expected}));
        assert_eq!((blanked.len(), blanked[0].as_str()), (3, "/metadata/annotations/a.io~1json"));
    }
}
