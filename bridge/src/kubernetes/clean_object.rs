//! Turns an object as the API server sends it into what the log holds.

use jiff::Timestamp;
use serde_json::Value;
use wakeline_json::{Fields, members, value};
use wakeline_redaction::{Digest, Redaction};
use wakeline_schemas::{ChangeData, Object, ObjectRef, escaping::push_pointer};

use super::{
    data_digest, managed_fields::Managers, object_copies::without_copies, served_object::ServedObject, watch_set::Watch,
};

/// One state of one object, cleaned and redacted.
pub struct CleanObject {
    pub data: ChangeData<Fields>,
    pub reference: ObjectRef,
    pub uid: String,
    pub version: String,
    /// One for each secret in `data.redacted`. Empty for a state from the log.
    pub redactions: Vec<Redaction>,
    managed_fields: Option<Box<str>>,
    /// Published only in place of the data.
    data_digest: Option<String>,
}

impl CleanObject {
    /// Boxed, since it is moved many times on its way to the log.
    pub fn read(ServedObject { mut tree, managed_fields, omitted }: ServedObject<'_>, watch: &Watch) -> Box<Self> {
        let metadata = tree.child(0, "metadata");
        let text = |key| metadata.and_then(|metadata| tree.child_text(metadata, key)).unwrap_or_default();
        let reference = watch.resource.group_kind().named(Some(text("namespace")), text("name"));
        let uid = text("uid").to_owned();
        let version = text("resourceVersion").to_owned();
        let field = |name: &str| tree.child(0, name).and_then(|field| tree[field].json).map(value).unwrap_or_default();
        let data_digest = watch.has_data_digest.then(|| data_digest::digest(&uid, field));
        let redactions = watch.redaction.apply(&mut tree);
        let mut redacted = Vec::from_iter(redactions.iter().map(|redaction| redaction.pointer.clone()));
        // By their top-level fields, whose order is the server's choice.
        redacted.sort_by(|a, b| a.split('/').nth(1).cmp(&b.split('/').nth(1)));
        let data = ChangeData { object: tree.into_fields(), patch: None, redacted, omitted };
        let managed_fields = managed_fields.map(Box::from);
        Box::new(Self { data, reference, uid, version, redactions, managed_fields, data_digest })
    }

    /// A state that the log holds, to be republished.
    pub fn of(ChangeData { object, redacted, omitted, .. }: ChangeData) -> Self {
        Self {
            data: ChangeData { object: Fields::of_value(&object), patch: None, redacted, omitted },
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
        value(self.data.object.json()).into()
    }

    pub fn metadata(&self) -> Value {
        self.data.object.members().get("metadata").copied().map(value).unwrap_or_default()
    }

    /// Leaves out all but `apiVersion`, `kind` and `metadata`, and blanks the annotations that hold a copy of the rest.
    pub fn keep_only_metadata(&mut self) {
        let mut fields = self.data.object.members();
        let mut blanked = Vec::new();
        let metadata = fields.get("metadata").and_then(|metadata| without_copies(metadata, &mut blanked));
        fields.extend(metadata.as_deref().map(|metadata| ("metadata".into(), metadata)));
        fields.retain(|key, _| {
            let is_kept = ["apiVersion", "kind", "metadata"].contains(&&**key);
            if !is_kept {
                push_pointer(self.data.omitted.push_mut(String::new()), key);
            }
            is_kept
        });
        let digest = self.data_digest.as_deref().map(|digest| Value::from(digest).to_string());
        fields.extend(digest.as_deref().map(|digest| (Object::DATA_DIGEST.into(), digest)));
        self.data.object = Fields::of_members(&fields);
        let is_kept = |pointer: &String| pointer.starts_with("/metadata/") && !blanked.contains(pointer);
        self.redactions.retain(|redaction| is_kept(&redaction.pointer));
        self.data.redacted.retain(is_kept);
        self.data.redacted.extend(blanked);
    }

    pub fn created(&self) -> Option<Timestamp> {
        serde_json::from_str(members(self.data.object.members().get("metadata")?)?.get("creationTimestamp")?).ok()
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
