//! Decides what event an observation makes, given the state that the log has.

use serde_json::{Map, Value};
use wakeline_json::Tree;
use wakeline_redaction::{Redaction, Rules, restated};
use wakeline_schemas::{CloudChange, CloudData, PatchOp, diff::diff};

use super::observation::{Observation, Reported};

/// An action, and the resource after it.
pub type ResourceState = (CloudChange, CloudData);

/// `None` where a poll finds nothing new.
pub fn classify(
    previous: Option<&ResourceState>,
    observation: &Observation,
    hidden: &[String],
) -> Option<ResourceState> {
    let was = previous.map(|(change, _)| *change);
    let (previous, blanking) = previous.map(|(_, data)| redact_again(data.clone(), hidden)).unzip();
    let previous = previous.as_ref();
    let live = previous.filter(|_| was != Some(CloudChange::Deleted));
    let mut data = describe(live, observation, hidden);
    let patch = live.map(|old| {
        let is_unseen = |pointer: &&String| old.object.pointer(pointer) == data.object.pointer(pointer);
        let unseen = observation.changed_secrets.iter().filter(is_unseen).filter_map(|at| restated(&data.object, at));
        blanking.into_iter().flatten().chain(diff(&old.object, &data.object)).chain(unseen).collect::<Vec<_>>()
    });
    let differs = patch.as_ref().is_none_or(|patch| !patch.is_empty());
    let is_error =
        |data: &CloudData| data.object.text("/status").is_some_and(|text| text.to_lowercase().starts_with("error"));
    // A queue's backlog can be older than what a poll has found since.
    let outdated = previous.and_then(|data| data.polled_at).is_some_and(|polled| observation.time < polled);
    // Only a role assignment's id can come back.
    let revived = observation.reported == Reported::Created && observation.kind.resource == "role-assignment";

    let change = match observation.reported {
        Reported::Listed if previous.is_none() => CloudChange::Listed,
        Reported::Listed if live.is_none() => return None,
        Reported::Listed | Reported::Found if !differs => return None,
        Reported::Listed | Reported::Found if is_error(&data) && !live.is_some_and(is_error) => CloudChange::Failed,
        Reported::Listed | Reported::Found if live.is_none() => CloudChange::Created,
        Reported::Listed | Reported::Found => CloudChange::Updated,
        Reported::Deleted if was != Some(CloudChange::Deleted) => CloudChange::Deleted,
        Reported::Deleted if observation.notification.is_none() => return None,
        Reported::Nothing => CloudChange::Noted,
        _ if outdated || (was == Some(CloudChange::Deleted) && !revived) => CloudChange::Noted,
        Reported::Failed if differs || was != Some(CloudChange::Failed) => CloudChange::Failed,
        Reported::Created if live.is_none() => CloudChange::Created,
        Reported::Progressed if live.is_none() => CloudChange::Noted,
        _ if differs || (observation.reported == Reported::Updated && observation.kind.is_opaque()) => {
            CloudChange::Updated
        }
        _ => CloudChange::Noted,
    };
    match (change, previous) {
        (CloudChange::Noted, Some(old)) => (data.object, data.redacted) = (old.object.clone(), old.redacted.clone()),
        (CloudChange::Updated | CloudChange::Failed, _) => data.patch = patch,
        _ => {}
    }
    Some((change, data))
}

/// The earlier state with the observation's fields laid over it.
pub fn describe(earlier: Option<&CloudData>, observation: &Observation, hidden: &[String]) -> CloudData {
    let mut object = observation.kind.blank();
    object.extend(earlier.and_then(|data| data.object.as_object()).cloned().unwrap_or_default());
    // The services round it differently from one message to the next.
    let created = object.get("created_at").filter(|time| !time.is_null()).cloned();
    object.extend(observation.fields.clone());
    object.extend(created.map(|time| ("created_at".to_owned(), time)));
    object.insert("id".to_owned(), observation.id.as_str().into());
    object.insert("project_id".to_owned(), Some(observation.project.as_str()).filter(|id| !id.is_empty()).into());
    let mut object = Value::Object(object);
    let mut redacted = redaction_rules(&object, hidden).apply_to_value(&mut object);
    // A field that this observation lacks is as it was.
    let is_kept =
        |pointer: &&String| pointer.split('/').nth(1).is_some_and(|name| !observation.fields.contains_key(name));
    redacted.extend(earlier.iter().flat_map(|data| &data.redacted).filter(is_kept).cloned());
    redacted.sort_unstable();
    redacted.dedup();
    CloudData {
        service: observation.kind.service.to_owned(),
        resource: observation.kind.resource.clone(),
        object: object.into(),
        patch: None,
        redacted,
        fault: observation.fault.clone(),
        notification: observation.notification.clone(),
        polled_at: observation.notification.is_none().then_some(observation.time),
    }
}

/// A stored state under today's redaction, and the patch that takes it there.
pub fn redact_again(mut data: CloudData, hidden: &[String]) -> (CloudData, Vec<PatchOp>) {
    let mut object = data.object.into_value();
    let pointers = redaction_rules(&object, hidden).apply_to_value(&mut object);
    let patch = pointers.iter().filter_map(|pointer| restated(&object, pointer)).collect();
    data.object = object.into();
    data.redacted.extend(pointers);
    data.redacted.sort_unstable();
    data.redacted.dedup();
    (data, patch)
}

/// The values that are redacted in the observation's own fields.
pub fn secrets(observation: &Observation, hidden: &[String]) -> Vec<Redaction> {
    let fields = Value::Object(observation.fields.clone());
    let json = fields.to_string();
    Tree::parse(&json).map(|mut tree| redaction_rules(&fields, hidden).apply(&mut tree)).unwrap_or_default()
}

fn redaction_rules(object: &Value, hidden: &[String]) -> Rules {
    let is_named = |key: &str| {
        let key = key.to_lowercase();
        let mut names = hidden.iter().map(|name| name.to_lowercase());
        names.any(|name| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start)))
    };
    // The workers find a server's pool by their own keys. Their revision is a hash over the user data.
    let is_hidden =
        |key: &&String| if key.starts_with("wakeline-pool") { *key == "wakeline-pool-revision" } else { is_named(key) };
    let keys = object["metadata"].as_object().into_iter().flat_map(Map::keys);
    let paths = keys.filter(is_hidden).map(|key| vec!["metadata".to_owned(), key.clone()]).collect();
    Rules { paths, metadata_is_free_form: true, ..Rules::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::fields::Kind, *};

    fn port(fields: Value) -> Observation {
        Observation::new(Kind::new("network", "port"), &json!("p"), &json!("i"), Reported::Found).with(&fields)
    }

    #[test]
    fn names_descriptions_and_tags_are_redacted() {
        let fields =
            json!({"name": "u:hunter2@tcp(db)", "description": "for db, password=hunter2", "tags": ["token=hunter2"]});
        let (_, data) = classify(None, &port(fields), &[]).unwrap();
        assert_eq!(data.object["description"], "for db, password=[redacted]");
        assert_eq!(data.redacted, ["/description", "/name", "/tags/0"]);
        let state = (CloudChange::Listed, data);
        let (_, later) = classify(Some(&state), &port(json!({"name": "db"})), &[]).unwrap();
        assert_eq!(later.redacted, ["/description", "/tags/0"]);
    }

    #[test]
    fn a_state_that_was_stored_in_the_clear_is_not_republished() {
        let (change, mut data) = classify(None, &port(json!({})), &[]).unwrap();
        data.object = json!({"id": "i", "description": "password=hunter2"}).into();
        let state = (change, data);
        for reported in [Reported::Found, Reported::Deleted, Reported::Nothing] {
            for fields in [json!({}), json!({"description": "none"})] {
                let (_, data) = classify(Some(&state), &Observation { reported, ..port(fields) }, &[]).unwrap();
                assert!(!json!(data).to_string().contains("hunter2"), "{data:?}");
            }
        }
    }

    #[test]
    fn a_changed_secret_is_an_update() {
        let [old, mut new] = ["password=one", "password=two"].map(|text| port(json!({"description": text})));
        let state = classify(None, &old, &[]).unwrap();
        assert_ne!(secrets(&old, &[])[0].digest, secrets(&new, &[])[0].digest);
        assert_eq!(classify(Some(&state), &new, &[]), None);
        new.changed_secrets = vec!["/description".to_owned()];
        let (change, data) = classify(Some(&state), &new, &[]).unwrap();
        let shown = json!({"op": "replace", "path": "/description", "value": "password=[redacted]", "old": "password=[redacted]"});
        assert_eq!((change, json!(data.patch)), (CloudChange::Updated, json!([shown])));
    }
}
