//! Takes a living object back to a past state, with one merge patch.

use std::collections::HashSet;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Map, Value, json};
use wakeline_kubernetes::ApiError;
use wakeline_redaction::Rules;
use wakeline_schemas::{GroupKind, Object, Topic, escaping::pointer_steps};

use super::{
    Destination, Item, Manifest, SuppliedValues, gitops,
    manifest::{Form, without_cluster_fields},
    owned_fields,
};
use crate::{
    History, PROGRAM, describe,
    field_changes::{Changes, Edit, Field, REDACTED, Side, redacted_changes},
    field_paths::{leaves, path_of},
    scan_range::start_at,
};

/// The cluster assigns these, or other programs rely on them.
const NEVER_REVERTED: [&str; 5] =
    ["/metadata/finalizers", "/spec/clusterIP", "/spec/clusterIPs", "/spec/volumeName", "/spec/adoptFrom"];
/// A write of the status in between is no reason to fail.
const ATTEMPTS: usize = 5;

pub struct Revert<'a> {
    item: &'a Item,
    manifest: &'a Manifest,
    pub live: Object,
    path: String,
    /// Each controller, with the fields that stay as it has set them.
    owners: Vec<(String, Value)>,
    /// What the patch changes. It shows no secret.
    pub changes: Changes,
    pub notes: Vec<String>,
    /// The names of the redacted values that have changed since, and that nobody gave. They stay as they are.
    pub unreverted: Vec<String>,
}

impl History {
    /// The paths of the object's redacted values that changed after `time`.
    pub async fn redacted_changes(&self, topic: &Topic, time: Timestamp) -> anyhow::Result<HashSet<String>> {
        let mut paths = HashSet::new();
        let mut scan = self.store.scan([topic.filter()], start_at(Some(time)));
        while let Some(event) = scan.next_event().await? {
            let Some(object) = event.object().filter(|_| event.time > time) else { continue };
            paths.extend(redacted_changes(&event).map(|pointer| path_of(object, pointer)));
        }
        Ok(paths)
    }
}

/// Whether `text` is the redacted text with any secrets in it.
fn fits(redacted: &str, text: &str) -> bool {
    let pieces: Vec<&str> = redacted.split(REDACTED).collect();
    let inner = text.strip_prefix(pieces[0]).and_then(|rest| rest.strip_suffix(pieces[pieces.len() - 1]));
    pieces[1..pieces.len() - 1].iter().fold(inner, |rest, piece| Some(rest?.split_once(piece)?.1)).is_some()
}

/// Gives `target` what `live` has at a pointer. It adds maps on the way, but no item to a list.
fn copy(live: &Value, target: &mut Value, pointer: &str) {
    if live.pointer(pointer) == target.pointer(pointer) {
        return;
    }
    let mut change = live.pointer(pointer).cloned().unwrap_or_default();
    let parents = pointer.rmatch_indices('/').map(|(end, _)| &pointer[..end]);
    for (parent, step) in parents.zip(Vec::from_iter(pointer_steps(pointer)).into_iter().rev()) {
        if [live, target].iter().any(|side| side.pointer(parent).is_some_and(Value::is_array)) {
            return;
        }
        change = json!({step: change});
        if let Some(place) = target.pointer_mut(parent) {
            return json_patch::merge(place, &change);
        }
    }
}

/// RFC 7386. Labels and annotations go one by one, since `old` lacks those in which controllers keep their state.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let Some((old, new)) = old.as_object().zip(new.as_object()) else { return new.clone() };
    let removed = old.iter().filter(|(key, _)| !new.contains_key(*key)).map(|(key, was)| {
        (
            key.clone(),
            if was.is_object() && ["labels", "annotations"].contains(&key.as_str()) {
                merge_patch(was, &json!({}))
            } else {
                Value::Null
            },
        )
    });
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect::<Map<_, _>>().into()
}

impl<'a> Revert<'a> {
    /// With `force`, it also reverts what controllers own. `changed` is from [`History::redacted_changes`].
    pub async fn plan(
        item: &'a Item,
        values: &mut SuppliedValues,
        destination: &Destination,
        changed: &HashSet<String>,
        force: bool,
    ) -> anyhow::Result<Self> {
        let manifest = item.manifest.as_ref().map_err(|reason| anyhow!("{reason}"))?;
        let resource = destination.resource_for(&item.old).await?;
        let path = resource.object_path(item.old.namespace(), item.old.name());
        let live: Object =
            destination.cluster.find(&path).await?.context("it is gone: `wakeline restore --at` brings it back")?;
        ensure!(!live.is_deleting(), "{}", super::create::still_terminating(&live));
        if let Some(owner) = live.controller().filter(|_| !force) {
            bail!("{} controls it, and would undo this: revert that, or pass --force", describe::object(&owner.object));
        }
        let mut owners: Vec<_> =
            owned_fields::of_controllers(&live).map(|(name, fields)| (name.to_owned(), fields.clone())).collect();
        let autoscaler = if force { None } else { autoscaler_of(&live, destination).await? };
        owners.extend(autoscaler.map(|name| (name, json!({"f:spec": {"f:replicas": {}}}))));
        owners.retain(|_| !force);
        let recreated = "It has been deleted and created again since. Its redacted values stay as they are now.";
        let recreated = (live.uid() != item.old.uid()).then(|| recreated.to_owned());
        let notes = recreated.into_iter().chain(gitops::warning(&live)).collect();
        let mut this =
            Self { item, manifest, live, path, owners, changes: Changes::default(), notes, unreverted: Vec::new() };
        this.compare(values, changed);
        Ok(this)
    }

    /// Fills in `changes` and `unreverted`, and keeps each redacted value that the living object still has in the same place.
    fn compare(&mut self, values: &mut SuppliedValues, changed: &HashSet<String>) {
        let present = without_cluster_fields(&self.live).0;
        let mut shown = present.clone();
        let is_secret = self.live.group_kind() == GroupKind::new("", "Secret");
        let hidden = Rules { paths: Vec::from_iter(is_secret.then(|| vec!["data".to_owned()])), ..Rules::default() }
            .apply_to_value(&mut shown);
        let places = leaves(&present);
        let mut set = Vec::new();
        for redacted in &self.manifest.redacted {
            let path = path_of(&self.manifest.object, &redacted.pointer);
            let place = places.iter().find(|(own, ..)| *own == path);
            let is_same = |value: &&Value| {
                if let Form::Partial(text) = &redacted.form {
                    value.as_str().is_some_and(|now| fits(text, now))
                } else {
                    true
                }
            };
            if !place
                .map(|(.., value)| *value)
                .filter(is_same)
                .is_some_and(|value| values.keep(self.item, redacted, value))
            {
                set.extend(place.map(|_| Field { path, edit: Edit::Redacted }));
            } else if changed.contains(&path) {
                self.unreverted.push(redacted.name.clone());
            }
            if let Some((value, old)) = place
                .and_then(|(_, pointer, _)| shown.pointer_mut(pointer))
                .zip(self.manifest.object.pointer(&redacted.pointer))
            {
                value.clone_from(old);
            }
        }
        let between = |old: &Value, new: &Value| Changes::between(&Side::new(old, None), &Side::new(new, None));
        for owner in &self.owners {
            let [with, without] = [std::slice::from_ref(owner), &[]]
                .map(|owners| self.target(self.manifest.object.clone(), &shown, owners));
            let paths: Vec<String> = between(&with, &without).fields.into_iter().map(|field| field.path).collect();
            if !paths.is_empty() {
                self.notes.push(format!(
                    "{} stays, since {} sets it. --force reverts that too.",
                    paths.join(", "),
                    owner.0
                ));
            }
        }
        let target = self.target(self.manifest.object.clone(), &shown, &self.owners);
        let hidden_then = Vec::from_iter(self.manifest.redacted.iter().map(|redacted| redacted.pointer.clone()));
        self.changes =
            Changes::between(&Side::with_redacted(&shown, &hidden), &Side::with_redacted(&target, &hidden_then));
        for Field { path, edit } in &self.changes.fields {
            if matches!(edit, Edit::Removed(old) if old.to_string().contains(REDACTED)) {
                self.notes.push(format!(
                    "{path} goes, and the log does not have its secret. Save that first if you need it."
                ));
            }
        }
        self.changes.fields.extend(set);
    }

    fn target(&self, mut past: Value, present: &Value, owners: &[(String, Value)]) -> Value {
        NEVER_REVERTED
            .into_iter()
            .chain(self.manifest.left_out.iter().map(String::as_str))
            .for_each(|pointer| copy(present, &mut past, pointer));
        owners.iter().for_each(|(_, fields)| owned_fields::keep(fields, present, &mut past));
        past
    }

    /// Fails if a redacted value is needed, and was neither kept nor given.
    pub async fn patch(&self, values: &mut SuppliedValues) -> anyhow::Result<Value> {
        let past = self.manifest.completed(values.replacements(self.item, self.manifest).await?);
        let present = without_cluster_fields(&self.live).0;
        Ok(merge_patch(&present, &self.target(past, &present, &self.owners)))
    }

    pub async fn apply(
        &self,
        mut patch: Value,
        values: &SuppliedValues,
        destination: &Destination,
    ) -> anyhow::Result<()> {
        let cluster = &destination.cluster;
        let path = destination.with_write_options(&self.path);
        let mut live = self.live.clone();
        for _ in 0..ATTEMPTS {
            patch["metadata"]["resourceVersion"] = live.resource_version().into();
            match cluster.write(Method::PATCH, &path, &patch).await {
                Ok(written) => return self.release_fields(written.into(), &path, destination).await,
                Err(ApiError::Status { code: 409, .. }) => live = cluster.get(&self.path).await?,
                Err(error) => bail!(values.hidden_in(&wakeline_redaction::redact_text(&error.to_string()))),
            }
            if without_cluster_fields(&live).0 != without_cluster_fields(&self.live).0 {
                break;
            }
        }
        bail!("someone has just changed it: run this again")
    }

    /// A tool that uses server-side apply, as Helm 4 does, would fail on the fields that the revert now owns.
    async fn release_fields(&self, mut written: Object, path: &str, destination: &Destination) -> anyhow::Result<()> {
        let is_applied = self.live.items("/metadata/managedFields").iter().any(|entry| entry["operation"] == "Apply");
        for _ in (0..ATTEMPTS).filter(|_| is_applied && !destination.is_dry_run) {
            let others: Vec<&Value> =
                written.items("/metadata/managedFields").iter().filter(|entry| entry["manager"] != PROGRAM).collect();
            let managers = if others.is_empty() { json!([{}]) } else { json!(others) };
            let patch = json!({"metadata": {"resourceVersion": written.resource_version(), "managedFields": managers}});
            match destination.cluster.write(Method::PATCH, path, &patch).await {
                Err(ApiError::Status { code: 409, .. }) => written = destination.cluster.get(&self.path).await?,
                result => {
                    return result
                        .map(drop)
                        .context("it was reverted, but its next server-side apply may need --force-conflicts");
                }
            }
        }
        Ok(())
    }
}

/// The name of an autoscaler that sets its replicas.
async fn autoscaler_of(object: &Object, destination: &Destination) -> anyhow::Result<Option<String>> {
    let resource = destination.catalog.kind(&GroupKind::new("autoscaling", "HorizontalPodAutoscaler"));
    let Some(resource) = resource.filter(|_| object["spec"]["replicas"].is_u64()) else { return Ok(None) };
    let list: Object =
        destination.cluster.get(&resource.path(object.namespace())).await.context(
            "an autoscaler may set its replicas, and those cannot be listed; --force reverts without asking",
        )?;
    let scales_it = |scaler: &&Value| {
        scaler["spec"]["scaleTargetRef"]["kind"] == object.kind()
            && scaler["spec"]["scaleTargetRef"]["name"] == object.name()
    };
    let name = list.items("/items").iter().find(scales_it).and_then(|scaler| scaler["metadata"]["name"].as_str());
    Ok(name.map(|name| format!("the autoscaler {name}")))
}

#[test]
fn a_value_is_copied_into_an_item_of_a_list_and_the_list_stays_one() {
    let live = json!({"claims": [{"annotations": {"a": "1"}}, {"annotations": {"a": "2"}}]});
    let mut target = json!({"claims": [{"name": "x"}]});
    for pointer in ["/claims/0/annotations/a", "/claims/1/annotations/a"] {
        copy(&live, &mut target, pointer);
    }
    assert_eq!(target, json!({"claims": [{"name": "x", "annotations": {"a": "1"}}]}));
}
