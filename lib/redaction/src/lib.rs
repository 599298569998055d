//! Takes credentials out of an object before filters, patches or the log see it. No hash is left.
//!
//! `object_fields` judges each value by where it stands, `text_scan` finds credentials inside a text, and
//! `secret_copies` finds them again elsewhere in the object. Redacting what is redacted changes nothing.

mod credential_names;
mod object_fields;
mod password_flags;
mod pointers_and_digests;
mod secret_copies;
mod secret_or_plain;
#[cfg(test)]
mod tests;
mod text_scan;
mod user_and_header_lists;
mod variable_references;

use std::borrow::Cow;

use object_fields::Walk;
pub use pointers_and_digests::{Digest, Redaction};
pub use secret_copies::names_a_copy;
use serde_json::Value;
use smart_default::SmartDefault;
use text_scan::{Context, find_secrets, without_secrets};
use wakeline_json::{Content, Tree};
use wakeline_schemas::PatchOp;

/// Stands for a secret inside a longer text. A text that is wholly secret becomes empty.
pub const MARKER: &str = "[redacted]";

#[derive(Clone, Debug, SmartDefault)]
pub struct Rules {
    /// Blanked whatever they hold. `*` stands for every key or item.
    pub paths: Vec<Vec<String>>,
    /// Whether to look into lists of variables.
    #[default(true)]
    pub env: bool,
    /// Whether `metadata` holds any keys that its owner likes, as in OpenStack.
    pub metadata_is_free_form: bool,
}

impl Rules {
    /// Redacts the tree, and says which values it changed.
    pub fn apply(&self, tree: &mut Tree<'_>) -> Vec<Redaction> {
        let Walk { mut findings, texts, keys, .. } = Walk::through(tree, self);
        secret_copies::find(tree, &texts, &mut findings);
        for (number, (index, parts)) in keys.into_iter().enumerate() {
            // The number keeps the keys of a map distinct.
            let kept = without_secrets(&tree[index].key, parts);
            tree.rename(index, format!("{} {number}", if kept.is_empty() { MARKER } else { &kept }));
        }
        let redactions = pointers_and_digests::describe(tree, &findings);
        for (index, parts) in findings {
            let kept = tree.text(index).map(|text| without_secrets(text, parts).into());
            tree.set(index, kept.map_or(Content::Null, Content::Text));
        }
        redactions
    }

    /// The same for a parsed object. Gives the pointers.
    pub fn apply_to_value(&self, object: &mut Value) -> Vec<String> {
        let json = object.to_string();
        let redacted = Tree::parse(&json).and_then(|mut tree| {
            let redactions = self.apply(&mut tree);
            if !redactions.is_empty() {
                *object = serde_json::from_slice(&tree.into_json()).ok()?;
            }
            Some(redactions.into_iter().map(|redaction| redaction.pointer).collect())
        });
        redacted.unwrap_or_else(|| {
            // No event could hold it, as when it nests too deep.
            *object = Value::Null;
            vec![String::new()]
        })
    }
}

/// Redacts a text that stands in no object.
pub fn redact_text(text: &str) -> Cow<'_, str> {
    let parts = find_secrets(text, Context::default());
    if parts.is_empty() { text.into() } else { without_secrets(text, parts).into() }
}

/// Sets the value at `pointer` without telling what it was.
pub fn restated(object: &Value, pointer: &str) -> Option<PatchOp> {
    let value = object.pointer(pointer)?;
    Some(PatchOp::Replace { path: pointer.to_owned(), old: value.clone(), value: value.clone() })
}
