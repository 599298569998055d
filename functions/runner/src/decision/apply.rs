//! `ctx.apply`: creates an object, repairs it, and removes it once it is no longer applied.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wakeline_runtime::{Error, Result};
use wakeline_schemas::{Action, Object, ObjectRef, Step, escaping::pointer_steps, token};

use super::{
    answer::Named,
    conceal::{conceal, shown},
    fields,
    marker::{MANAGED_LABEL, Marker},
    planner::{Planner, mistake},
    reads::change_data,
};
use crate::meta::Verb;

const DATA_FIELDS: [&str; 2] = ["data", "binaryData"];
/// Other tools add entries to these.
const SHARED_MAPS: [&str; 2] = ["/metadata/labels", "/metadata/annotations"];

/// Without what the server sets, so that an object that was read can serve as a manifest.
fn normalise(manifest: &mut Value, target: &ObjectRef) -> Result<()> {
    fields::drop_nulls(manifest);
    let mut metadata = json!({"name": target.name, "namespace": target.namespace, "labels": {}, "annotations": {}});
    for field in ["labels", "annotations", "ownerReferences", "finalizers"] {
        match manifest["metadata"].get(field) {
            Some(given) if metadata[field].is_object() && !given.is_object() => {
                return mistake(format!("`metadata.{field}` must be a map"));
            }
            Some(given) => metadata[field] = given.clone(),
            None => {}
        }
    }
    metadata["labels"][MANAGED_LABEL] = "true".into();
    metadata["annotations"][Object::MANAGED] = Value::Null;
    manifest["metadata"] = metadata;
    manifest["status"] = Value::Null;
    if target.group.is_empty() && target.kind == "Secret" {
        let texts = manifest["stringData"].take();
        let encoded =
            |(key, text): (&String, &Value)| Some((key.clone(), BASE64_STANDARD.encode(text.as_str()?).into()));
        let encoded: Option<Map<String, Value>> = texts.as_object().into_iter().flatten().map(encoded).collect();
        let encoded = encoded.ok_or_else(|| Error::Refusal("each value of `stringData` must be text".to_owned()))?;
        if !encoded.is_empty() {
            json_patch::merge(manifest, &json!({"data": encoded}));
        }
    }
    fields::drop_nulls(manifest);
    Ok(())
}

/// A patch that removes a field which was applied before, with each map that the manifest no longer has.
fn removal(pointer: &str, manifest: &Value, live: &Value) -> Option<Value> {
    let ends = pointer.match_indices('/').map(|(end, _)| end).skip(1).chain([pointer.len()]);
    let gone =
        ends.map(|end| &pointer[..end]).find(|part| manifest.pointer(part).is_none() && !SHARED_MAPS.contains(part))?;
    live.pointer(gone)?;
    Some(Vec::from_iter(pointer_steps(gone)).into_iter().rfold(Value::Null, |inner, step| json!({step: inner})))
}

impl Planner<'_, '_> {
    pub(super) async fn apply(&mut self, target: ObjectRef, mut manifest: Value, reason: String) -> Result<()> {
        let decider = self.reads.decider;
        let Some(owner) = self.owner.clone() else {
            return mistake("`apply` keeps an object for a watched one, so call it from `reconcile`");
        };
        let served = decider.access.resource_of(&target.group_kind()).map(|resource| resource.api_version());
        if let Some(served) = served.filter(|served| manifest["apiVersion"] != *served) {
            return mistake(format!(
                "write the {} with `apiVersion: {served}`, which the cluster prefers",
                target.kind
            ));
        }
        if !self.applied.insert(target.clone()) {
            return mistake(format!("it applies {target} twice"));
        }
        self.check_for_blanks(&manifest)?;
        let source = manifest.pointer_mut("/data/$copyOf").map(Value::take);
        if source.is_some() {
            let has_more = manifest["data"].as_object().is_some_and(|data| data.len() > 1);
            if has_more || ["binaryData", "stringData"].iter().any(|field| !manifest[field].is_null()) {
                return mistake(format!(
                    "`copyOf` must be all of the data of {target}: put other keys in another object"
                ));
            }
            DATA_FIELDS.iter().for_each(|field| manifest[field] = Value::Null);
        }
        normalise(&mut manifest, &target)?;
        let mut pointers = fields::pointers(&manifest);
        pointers.retain(|pointer| !fields::IDENTITY.contains(&pointer.as_str()));
        let revision = token::digest(shown(&manifest, target.kind == "Secret").to_string())[..12].to_owned();
        let logged = self.reads.last_event(&target).await?;
        let old = logged.as_ref().and_then(|event| decider.own_marker(event.object()?));
        let function = old.map_or_else(|| decider.spec.name().to_owned(), |old| old.function);
        let marker = Marker { function, owner, on: target.to_string(), revision, fields: pointers };
        manifest["metadata"]["annotations"][Object::MANAGED] = json!(marker).to_string().into();

        let is_copy = source.is_some();
        let is_met = |object: &Object| fields::unsatisfied(&manifest, object).is_none();
        if !is_copy && logged.as_ref().and_then(change_data).is_some_and(|data| is_met(&data.object)) {
            return Ok(());
        }
        if let Some(source) = source {
            let Some(source) = self.source_of_copy(&target, &source).await? else { return Ok(()) };
            DATA_FIELDS.iter().for_each(|field| manifest[field] = source[field].clone());
            fields::drop_nulls(&mut manifest);
        }
        // The log may lag, and has no secrets to compare with.
        let step = match self.reads.view.live_get(&target).await? {
            // Nothing is created for an object that is being deleted. A namespace would refuse it.
            None if self.event.object().is_some_and(Object::is_deleting) => None,
            None => Some(Step::create(manifest, reason)),
            Some(live) => self.repair(&live, manifest, &marker, is_copy).map(|patch| Step::patch(&live, patch, reason)),
        };
        self.plan.steps.extend(step.map(|step| conceal(step, is_copy)));
        Ok(())
    }

    async fn source_of_copy(&mut self, target: &ObjectRef, written: &Value) -> Result<Option<Object>> {
        let named = Named::deserialize(written).map_err(|error| Error::Refusal(format!("`copyOf`: {error}")))?;
        let source = self.reads.resolve(&named)?;
        // Anyone could read a Secret's values in a ConfigMap.
        if source.group_kind() != target.group_kind() || !["Secret", "ConfigMap"].contains(&source.kind.as_str()) {
            return mistake("`copyOf` copies a Secret into a Secret, or a ConfigMap into a ConfigMap");
        }
        self.reads.subscribe(source.key());
        let found = self.reads.view.live_get(&source).await?;
        if found.is_none() {
            self.plan.refuse(target.clone(), format!("It is a copy of {source}, which does not exist."));
        }
        Ok(found)
    }

    fn repair(&mut self, live: &Object, manifest: Value, marker: &Marker, is_copy: bool) -> Option<Value> {
        let Some(old) = self.reads.decider.own_marker(live).filter(|old| old.owner == marker.owner) else {
            self.plan.refuse(
                live,
                format!("It exists, and this function did not make it for {}, so it is left alone.", marker.owner),
            );
            return None;
        };
        let mut patch = if old == *marker { fields::unsatisfied(&manifest, live) } else { Some(manifest.clone()) };
        let copied = DATA_FIELDS.into_iter().filter(|field| is_copy && live[field].is_object());
        let copied = copied.flat_map(|field| fields::pointers(&json!({field: live[field]})));
        for removal in old.fields.into_iter().chain(copied).filter_map(|pointer| removal(&pointer, &manifest, live)) {
            fields::join(patch.get_or_insert_default(), removal, live);
        }
        patch.filter(|_| !live.is_deleting())
    }

    /// The objects that the log shows this function to keep for the watched object, and that it did not apply now.
    pub(super) async fn no_longer_applied(&self, owner: &ObjectRef) -> Result<Vec<ObjectRef>> {
        let decider = self.reads.decider;
        let values = Vec::from_iter(decider.names(owner).iter().map(|name| Marker::index_value(name, owner)));
        let mut found = Vec::new();
        for scope in decider.access.applied() {
            let kind = scope.resource.group_kind();
            let applied: Vec<String> = self.applied.iter().map(ObjectRef::key).collect();
            let mut topics = Vec::new();
            for value in &values {
                topics.extend(self.reads.lookup(&Marker::index(kind.clone()), value).await?);
            }
            for topic in topics {
                if !applied.contains(&topic.key)
                    && let Some(event) = self.reads.view.latest(&topic).await?
                {
                    found.extend(
                        event
                            .present_object()
                            .filter(|object| scope.covers(&kind, object.namespace()))
                            .map(Object::reference),
                    );
                }
            }
        }
        Ok(found)
    }

    pub(super) async fn prune(&mut self, owner: &ObjectRef, objects: Vec<ObjectRef>, reason: &str) -> Result<()> {
        // What replaces them comes first, and may fail.
        if !objects.is_empty() && self.plan.steps.iter().any(|step| matches!(step.action, Action::Create { .. })) {
            self.plan.decide_again = true;
            return Ok(());
        }
        let decider = self.reads.decider;
        let is_own = |live: &Object| decider.own_marker(live).is_some_and(|marker| marker.owner == *owner);
        for object in objects {
            if let Some(live) = self.reads.view.live_get(&object).await?.filter(is_own) {
                self.remove_live(&live, Verb::Delete, reason.to_owned());
            }
        }
        Ok(())
    }
}
