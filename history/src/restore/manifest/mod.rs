//! Turns a logged object into a manifest that the API server will accept, and lists its redacted values.

mod cluster_fields;
mod redacted;
#[cfg(test)]
mod tests;

pub(super) use cluster_fields::{is_namespace, without_cluster_fields};
use json_patch::{PatchOperation, RemoveOperation};
pub use redacted::{Form, Redacted, Replacement};
use serde_json::Value;
use wakeline_schemas::{ChangeData, Object};

use crate::{field_changes::REDACTED, yaml};

pub struct Manifest {
    /// It must not be written anywhere while `redacted` lists a value.
    pub object: Value,
    /// What the person who applies it should know.
    pub notes: Vec<String>,
    /// The values that the log never held, in the order of the object.
    pub redacted: Vec<Redacted>,
    /// The pointers of the annotations that are left out, as redacted copies or digests.
    pub(super) left_out: Vec<String>,
}

impl Manifest {
    /// `old` is the object of `data`, or the one before its patch. The error says why the log cannot give it back.
    pub(super) fn of(old: &Object, data: &ChangeData) -> Result<Self, String> {
        let is_set_by_the_cluster =
            |path: &&str| path.starts_with("/status") || (*path == "/spec" && is_namespace(old));
        let lacking: Vec<&str> =
            data.omitted.iter().map(String::as_str).filter(|path| !is_set_by_the_cluster(path)).collect();
        if !lacking.is_empty() {
            return Err(format!(
                "the log never held its {}: its kind was watched for metadata only, or the field nests too deep. \
                 `wakeline at` prints the rest. In the first case, `bridge.watch` can keep that kind whole in future",
                lacking.join(", ")
            ));
        }
        let (object, notes) = cluster_fields::without_cluster_fields(old);
        let mut manifest = Self { object, notes, redacted: Vec::new(), left_out: Vec::new() };
        manifest.find_redacted(old, data)?;
        Ok(manifest)
    }

    /// YAML comments, in which a person sees the rest and each redacted value's place, and from which kubectl writes nothing.
    pub fn as_comment(&self) -> String {
        let mut shown = self.object.clone();
        for redacted in self.redacted.iter().filter(|redacted| !matches!(redacted.form, Form::Partial(_))) {
            shown.pointer_mut(&redacted.pointer).into_iter().for_each(|value| *value = REDACTED.into());
        }
        ["---\n"].into_iter().chain(yaml::to_string(&shown).lines().flat_map(|line| ["# ", line, "\n"])).collect()
    }

    /// Lets a claim get a new, empty volume in place of its old one.
    pub fn forget_volume(&mut self) {
        if self.object["apiVersion"] == "v1"
            && self.object["kind"] == "PersistentVolumeClaim"
            && let Some(volume) = self.object["spec"]["volumeName"].as_str()
        {
            self.notes.push(format!("It gets a new, empty volume in place of {volume}."));
            remove(&mut self.object, "/spec/volumeName");
        }
    }
}

/// Removes a field or a list item, if it is there.
fn remove(object: &mut Value, pointer: &str) {
    if let Ok(path) = pointer.parse() {
        json_patch::patch(object, &[PatchOperation::Remove(RemoveOperation { path })]).ok();
    }
}
