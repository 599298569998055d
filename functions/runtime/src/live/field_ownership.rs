//! Keeps Wakeline's writes from making conflicts for server-side apply.
//!
//! The API server makes the writer of a list the owner of all of it, and then refuses everyone who applies another. No
//! write can decline that, so a second one edits `managedFields`: the field goes back to the manager that applied it, or
//! else to nobody. An apply can then replace it, and the function adds its entries again.

use http::Method;
use serde_json::{Map, Value, json};
use wakeline_kubernetes::Cluster;
use wakeline_schemas::{Object, SharedFields, escaping::pointer_steps};

use super::api::Api;
use crate::{Error, Result};

/// A controller that reacts to the first write changes the object a few times.
const MOST_ATTEMPTS: usize = 10;

/// Who manages some fields of an object, as read from the API server.
pub struct FieldOwnership {
    cluster: Cluster,
    path: String,
    uid: String,
    fields: Vec<FieldPath>,
    /// `managedFields` when it was read.
    managers: Vec<Value>,
}

/// Keys of `fieldsV1`, such as `f:spec`.
type FieldPath = Vec<String>;

impl FieldOwnership {
    /// Read this before the write, which erases who applied the fields.
    pub async fn read(api: &Api, shared: &SharedFields) -> Result<Self> {
        let object = shared.object.expose();
        let catalog = api.catalog(Some(&object.group_kind())).await?;
        let unserved = || Error::Failure(format!("the cluster does not serve {}", object.group_kind()));
        let resource = catalog.kind(&object.group_kind()).ok_or_else(unserved)?;
        let mut ownership = Self {
            cluster: api.cluster.clone(),
            path: resource.object_path(object.namespace(), object.name()),
            uid: object.uid().to_owned(),
            fields: shared.pointers.iter().map(|pointer| field_path(pointer)).collect(),
            managers: Vec::new(),
        };
        ownership.managers = ownership.current().await?.as_ref().map(managers).unwrap_or_default().to_vec();
        Ok(ownership)
    }

    /// Whether Wakeline owned one of the fields when this was read.
    pub fn is_held(&self) -> bool {
        released(&self.managers, &[], &self.fields) != self.managers
    }

    /// Gives up the fields. It changes no value, so no Pod restarts.
    pub async fn release(&self) -> Result<()> {
        for _ in 0..MOST_ATTEMPTS {
            let Some(object) = self.current().await? else { return Ok(()) };
            let wanted = released(managers(&object), &self.managers, &self.fields);
            if wanted == managers(&object) {
                return Ok(());
            }
            let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "managedFields": wanted}});
            match self.cluster.write(Method::PATCH, &self.path, &patch).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                result => return Ok(result.map(drop)?),
            }
        }
        Err(Error::Outage("the object keeps changing, so its fields are not released yet".to_owned()))
    }

    async fn current(&self) -> Result<Option<Object>> {
        Ok(self.cluster.find::<Object>(&self.path).await?.filter(|object| object.uid() == self.uid))
    }
}

fn field_path(pointer: &str) -> FieldPath {
    pointer_steps(pointer).map(|step| format!("f:{step}")).collect()
}

fn managers(object: &Object) -> &[Value] {
    object.items("/metadata/managedFields")
}

/// A function's program, or the command line.
fn is_wakeline(entry: &Value) -> bool {
    let name = entry["manager"].as_str().unwrap_or_default();
    entry["operation"] == "Update" && (name == "wakeline" || name.starts_with("wakeline-"))
}

/// The part of `field` that the entry lists. It is shorter where a map above the field is atomic.
fn owned<'a>(entry: &Value, field: &'a [String]) -> Option<&'a [String]> {
    let mut set = &entry["fieldsV1"];
    for (depth, key) in field.iter().enumerate() {
        set = set.get(key)?;
        if set.as_object().is_some_and(Map::is_empty) {
            return Some(&field[..=depth]);
        }
    }
    Some(field)
}

/// Also removes the parents that this empties, since an empty set stands for the whole of a field.
fn remove(set: &mut Value, field: &[String]) {
    let (Some(keys), Some((first, rest))) = (set.as_object_mut(), field.split_first()) else { return };
    let is_emptied = |below: &mut Value| {
        remove(below, rest);
        below.as_object().is_some_and(Map::is_empty)
    };
    if rest.is_empty() || keys.get_mut(first).is_some_and(is_emptied) {
        keys.remove(first);
    }
}

fn subset<'a>(entry: &'a Value, field: &[String]) -> Option<&'a Value> {
    field.iter().try_fold(&entry["fieldsV1"], |set, key| set.get(key))
}

/// `now` without Wakeline's claims to `fields`, and with those that it took from an applier in `before`.
fn released(now: &[Value], before: &[Value], fields: &[FieldPath]) -> Vec<Value> {
    let mut entries = now.to_vec();
    for field in fields {
        let mut taken = None;
        for entry in entries.iter_mut().filter(|entry| is_wakeline(entry)) {
            if let Some(field) = owned(entry, field) {
                remove(&mut entry["fieldsV1"], field);
                taken = Some(field);
            }
        }
        if let Some(field) = taken {
            give_back(&mut entries, before, field);
        }
    }
    entries
}

/// The applier must own the field again, or it would stay when a later version leaves it out. Of two appliers neither
/// gets it, since each would then be in the other's way.
fn give_back(entries: &mut Vec<Value>, before: &[Value], field: &[String]) {
    let appliers = before.iter().filter(|entry| entry["operation"] == "Apply");
    let mut appliers = appliers.filter_map(|entry| Some((entry, subset(entry, field)?)));
    let (Some((applier, had)), None) = (appliers.next(), appliers.next()) else { return };
    if entries.iter().any(|entry| subset(entry, field).is_some()) {
        return;
    }
    let is_same = |entry: &Value| ["manager", "operation", "subresource"].iter().all(|key| entry[key] == applier[key]);
    // The server drops the entry of a manager that owns nothing any more.
    let at = entries.iter().position(is_same).unwrap_or_else(|| {
        let mut entry = applier.clone();
        entry["fieldsV1"] = json!({});
        entries.push(entry);
        entries.len() - 1
    });
    *field.iter().fold(&mut entries[at]["fieldsV1"], |set, key| &mut set[key]) = had.clone();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, spec: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}})
    }

    #[test]
    fn a_field_goes_back_to_its_one_applier_or_else_to_nobody() {
        let fields = [field_path("/spec/pod/list")];
        let list = json!({"f:pod": {"f:list": {}}});
        let atomic_parent = json!({"f:pod": {}});
        let nothing = json!({"manager": "wakeline-x", "operation": "Update", "fieldsV1": {}});
        for set in [list, atomic_parent] {
            let now = [entry("wakeline-x", "Update", set.clone())];
            let helm = entry("helm", "Apply", set.clone());
            let editor = entry("kubectl-edit", "Update", set.clone());
            assert_eq!(released(&now, &[helm.clone(), editor.clone()], &fields), [nothing.clone(), helm.clone()]);
            for before in [vec![], vec![editor], vec![helm, entry("flux", "Apply", set)]] {
                assert_eq!(released(&now, &before, &fields), std::slice::from_ref(&nothing));
            }
        }
    }

    #[test]
    fn what_others_own_stays_theirs() {
        let now =
            [entry("kubectl", "Update", json!({"f:list": {}})), entry("wakeline-x", "Update", json!({"f:b": {}}))];
        let before = [entry("helm", "Apply", json!({"f:list": {}}))];
        assert_eq!(released(&now, &before, &[field_path("/spec/list")]), now);
    }
}
