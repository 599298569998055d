//! Names the fields of an object for a person, such as `spec.containers[app].image`.

use std::collections::HashMap;

use serde_json::Value;
use wakeline_schemas::{
    escaping::{pointer_steps, push_pointer, shortened},
    list_alignment::{self, full_key},
};

/// Where one value is: its path for people, and its JSON Pointer in each state.
#[derive(Clone, Default)]
pub struct FieldPath {
    pub path: String,
    pub old_pointer: String,
    pub new_pointer: String,
}

impl FieldPath {
    pub fn below(&self, name: &str, old_step: &str, new_step: &str) -> Self {
        let mut at = self.clone();
        at.path.push_str(if self.path.is_empty() { name.strip_prefix('.').unwrap_or(name) } else { name });
        push_pointer(&mut at.old_pointer, old_step);
        push_pointer(&mut at.new_pointer, new_step);
        at
    }

    pub fn field(&self, key: &str) -> Self {
        self.below(&format!(".{key}"), key, key)
    }
}

/// `[app]` for an item with a key, and `.0` for one without.
pub fn item_names(items: &[Value]) -> Vec<String> {
    let mut counts = HashMap::<&Value, usize>::new();
    items.iter().filter_map(list_alignment::key).for_each(|key| *counts.entry(key).or_default() += 1);
    let word =
        |value: &Value| value.as_str().map_or_else(|| value.to_string(), |text| shortened(text, 80).into_owned());
    let name = |(index, item): (usize, &Value)| match list_alignment::key(item) {
        None => format!(".{index}"),
        Some(key) if counts[key] == 1 => format!("[{}]", word(key)),
        Some(_) => format!("[{}]", Vec::from_iter(full_key(item).into_iter().flatten().map(word)).join(" ")),
    };
    items.iter().enumerate().map(name).collect()
}

/// Each value that holds no other, in the object's order: its path, its JSON Pointer, and the value.
pub fn leaves(object: &Value) -> Vec<(String, String, &Value)> {
    fn visit<'a>(at: FieldPath, value: &'a Value, found: &mut Vec<(String, String, &'a Value)>) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(key, field)| visit(at.field(key), field, found))
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, name) in item_names(items).iter().enumerate() {
                    visit(at.below(name, "", &index.to_string()), &items[index], found);
                }
            }
            _ => found.push((at.path, at.new_pointer, value)),
        }
    }
    let mut found = Vec::new();
    visit(FieldPath::default(), object, &mut found);
    found
}

/// A JSON Pointer into `object`, with list items by their names.
pub fn path_of(object: &Value, pointer: &str) -> String {
    let mut value = object;
    let mut path = String::new();
    for step in pointer_steps(pointer) {
        match value.as_array().zip(step.parse::<usize>().ok()).filter(|(items, index)| *index < items.len()) {
            Some((items, index)) => {
                path.push_str(&item_names(items)[index]);
                value = &items[index];
            }
            None => {
                path.push_str(&format!(".{step}"));
                value = &value[&step];
            }
        }
    }
    path.strip_prefix('.').unwrap_or(&path).to_owned()
}
