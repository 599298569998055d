//! Turns an object as the API server sends it into what the log holds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, value::RawValue};
use wakeline_kubernetes::ESCAPED_KEY;
use wakeline_redaction::{Digest, Redaction, Tree};
use wakeline_schemas::{ChangeData, Object, ObjectRef, escaping::push_pointer};

use super::{
    data_digest,
    managed_fields::Managers,
    object_copies::without_copies,
    raw_json::{Fields, Key, RawObject, ServedObject, fields_of, parse, text_of},
    watch_set::Watch,
};

/// JSON readers commonly stop at 128 levels, and the event around an object adds some.
const DEEPEST: usize = 100;

/// One state of one object, cleaned and redacted.
pub struct CleanObject {
    pub data: ChangeData<Fields>,
    pub reference: ObjectRef,
    pub uid: String,
    pub version: String,
    /// One for each secret in `data.redacted`. Empty for a state from the log.
    pub redactions: Vec<Redaction>,
    managed_fields: Option<Box<RawValue>>,
    /// Published only in place of the data.
    data_digest: Option<String>,
}

impl CleanObject {
    pub fn read(served: ServedObject<'_>, watch: &Watch) -> Self {
        let ServedObject { mut metadata, other_fields: mut fields } = served;
        let managed_fields = metadata.remove("managedFields").map(RawValue::to_owned);
        let mut annotations: RawObject = metadata.get("annotations").copied().and_then(parse).unwrap_or_default();
        let other_annotations = annotations.remove(Object::LAST_APPLIED).map(|_| text_of(&annotations));
        match &other_annotations {
            Some(_) if annotations.is_empty() => metadata.remove("annotations"),
            Some(others) => metadata.insert(Key("annotations".into()), others),
            None => None,
        };
        let [namespace, name, uid, version] = ["namespace", "name", "uid", "resourceVersion"]
            .map(|key| metadata.get(key).copied().and_then(parse::<String>).unwrap_or_default());

        let field = |name: &str| fields.get(name).copied().and_then(parse).unwrap_or_default();
        let data_digest = watch.has_data_digest.then(|| data_digest::digest(&uid, field));
        let mut omitted = Vec::new();
        let (object, redactions) = redacted_fields(&fields, &metadata, watch, is_readable).unwrap_or_else(|| {
            omit_unreadable(&mut metadata, "/metadata", &mut omitted);
            omit_unreadable(&mut fields, "", &mut omitted);
            redacted_fields(&fields, &metadata, watch, |_| true).expect("what cannot be read was left out")
        });
        let redacted = redactions.iter().map(|redaction| redaction.pointer.clone()).collect();
        let reference = watch.resource.group_kind().named(Some(&namespace), &name);
        let data = ChangeData { object, patch: None, redacted, omitted };
        Self { data, reference, uid, version, redactions, managed_fields, data_digest }
    }

    /// A state that the log holds, to be republished.
    pub fn of(ChangeData { object, redacted, omitted, .. }: ChangeData) -> Self {
        Self {
            data: ChangeData { object: fields_of(&object), patch: None, redacted, omitted },
            reference: object.reference(),
            uid: object.uid().to_owned(),
            version: object.resource_version().to_owned(),
            redactions: Vec::new(),
            managed_fields: None,
            data_digest: None,
        }
    }

    /// Parses it at each call.
    pub fn object(&self) -> Object {
        serde_json::to_value(&self.data.object).unwrap_or_default().into()
    }

    pub fn metadata(&self) -> Value {
        self.data.object.get("metadata").and_then(|metadata| parse(metadata)).unwrap_or_default()
    }

    /// Leaves out all but `apiVersion`, `kind` and `metadata`, and blanks the annotations that hold a copy of the rest.
    pub fn keep_only_metadata(&mut self) {
        let fields = &mut self.data.object;
        let mut blanked = Vec::new();
        let metadata = fields.get("metadata").and_then(|metadata| without_copies(metadata, &mut blanked));
        fields.extend(metadata.map(|metadata| ("metadata".into(), metadata)));
        fields.retain(|key, _| {
            let is_kept = ["apiVersion", "kind", "metadata"].contains(&&**key);
            if !is_kept {
                push_pointer(self.data.omitted.push_mut(String::new()), key);
            }
            is_kept
        });
        fields.extend(self.data_digest.as_ref().map(|digest| (Object::DATA_DIGEST.into(), text_of(digest))));
        let is_kept = |pointer: &String| pointer.starts_with("/metadata/") && !blanked.contains(pointer);
        self.redactions.retain(|redaction| is_kept(&redaction.pointer));
        self.data.redacted.retain(is_kept);
        self.data.redacted.extend(blanked);
    }

    pub fn created(&self) -> Option<Timestamp> {
        parse(parse::<RawObject>(self.data.object.get("metadata")?)?.get("creationTimestamp")?)
    }

    pub fn managers(&self) -> Managers<'_> {
        Managers::read(self.managed_fields.as_deref())
    }

    /// Sorted.
    pub fn digests(&self) -> Box<[Digest]> {
        let mut digests: Box<[Digest]> = self.redactions.iter().map(|redaction| redaction.digest).collect();
        digests.sort_unstable();
        digests
    }
}

/// `None` if a field cannot be read.
fn redacted_fields(
    fields: &RawObject<'_>,
    metadata: &RawObject<'_>,
    watch: &Watch,
    is_fit: fn(&Tree<'_>) -> bool,
) -> Option<(Fields, Vec<Redaction>)> {
    // The items of a list lack the first two.
    let own = [text_of(&watch.resource.api_version()), text_of(&watch.resource.kind), text_of(metadata)];
    let mut all = BTreeMap::<&str, &RawValue>::new();
    all.extend(fields.iter().map(|(key, field)| (&*key.0, *field)));
    all.extend(["apiVersion", "kind", "metadata"].into_iter().zip(own.iter().map(|field| &**field)));
    let mut tree = Tree::of_fields(&all).filter(is_fit)?;
    let redactions = watch.redaction.apply(&mut tree);
    let unchanged = || all.iter().map(|(key, field)| ((*key).into(), (*field).to_owned())).collect();
    Some((if redactions.is_empty() { unchanged() } else { tree.to_fields() }, redactions))
}

fn is_readable(tree: &Tree<'_>) -> bool {
    tree.depth() <= DEEPEST && !tree.has_key(ESCAPED_KEY)
}

fn omit_unreadable(fields: &mut RawObject<'_>, parent: &str, omitted: &mut Vec<String>) {
    fields.retain(|key, raw| {
        let is_kept = key.0 != ESCAPED_KEY && Tree::parse(raw.get()).is_some_and(|tree| is_readable(&tree));
        if !is_kept {
            push_pointer(omitted.push_mut(parent.to_owned()), &key.0);
        }
        is_kept
    });
}
