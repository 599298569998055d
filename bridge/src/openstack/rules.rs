//! Decides what event a sighting makes, given the state that the log has.

use serde_json::{Map, Value};
use wakeline_schemas::{CloudChange, CloudData, diff::diff, text::push_pointer};

use super::sighting::{Claim, Sighting};
use crate::credentials::looks_like_a_credential;

/// An event that is not a `noted`.
pub type State = (CloudChange, CloudData);

/// `None` where a poll finds nothing new.
pub fn decide(previous: Option<&State>, sighting: &Sighting, hidden: &[String]) -> Option<State> {
    let was = previous.map(|(change, _)| *change);
    let living = previous.filter(|_| was != Some(CloudChange::Deleted)).map(|(_, data)| data);
    let mut data = describe(living, sighting, hidden);
    let patch = living.map(|old| diff(&old.object, &data.object));
    let differs = patch.as_ref().is_none_or(|patch| !patch.is_empty());
    let is_error =
        |data: &CloudData| data.object.text("/status").is_some_and(|text| text.to_lowercase().starts_with("error"));
    // A queue's backlog can be older than what a poll has found since.
    let outdated = previous.and_then(|(_, data)| data.polled_at).is_some_and(|polled| sighting.time < polled);
    // Only a role assignment's id can come back.
    let revived = sighting.claim == Claim::Created && sighting.kind.resource == "role-assignment";

    let change = match sighting.claim {
        Claim::Listed if previous.is_none() => CloudChange::Listed,
        Claim::Listed if living.is_none() => return None,
        Claim::Listed | Claim::Found if !differs => return None,
        Claim::Listed | Claim::Found if is_error(&data) && !living.is_some_and(is_error) => CloudChange::Failed,
        Claim::Listed | Claim::Found if living.is_none() => CloudChange::Created,
        Claim::Listed | Claim::Found => CloudChange::Updated,
        Claim::Deleted if was != Some(CloudChange::Deleted) => CloudChange::Deleted,
        Claim::Deleted if sighting.notification.is_none() => return None,
        Claim::Nothing => CloudChange::Noted,
        _ if outdated || (was == Some(CloudChange::Deleted) && !revived) => CloudChange::Noted,
        Claim::Failed if differs || was != Some(CloudChange::Failed) => CloudChange::Failed,
        Claim::Created if living.is_none() => CloudChange::Created,
        Claim::Progressed if living.is_none() => CloudChange::Noted,
        _ if differs || (sighting.claim == Claim::Updated && sighting.kind.is_opaque()) => CloudChange::Updated,
        _ => CloudChange::Noted,
    };
    match (change, previous) {
        (CloudChange::Noted, Some((_, old))) => {
            (data.object, data.redacted) = (old.object.clone(), old.redacted.clone())
        }
        (CloudChange::Updated | CloudChange::Failed, _) => data.patch = patch,
        _ => {}
    }
    Some((change, data))
}

/// The earlier state with the sighting's fields laid over it.
pub fn describe(earlier: Option<&CloudData>, sighting: &Sighting, hidden: &[String]) -> CloudData {
    let mut object = sighting.kind.blank();
    object.extend(earlier.and_then(|data| data.object.as_object()).cloned().unwrap_or_default());
    // The services round it differently from one message to the next.
    let created = object.get("created_at").filter(|time| !time.is_null()).cloned();
    object.extend(sighting.fields.clone());
    object.extend(created.map(|time| ("created_at".to_owned(), time)));
    object.insert("id".to_owned(), sighting.id.as_str().into());
    object.insert("project_id".to_owned(), Some(sighting.project.as_str()).filter(|id| !id.is_empty()).into());
    let mut redacted = object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .map(|table| redact(table, hidden))
        .unwrap_or_default();
    if !sighting.fields.contains_key("metadata") {
        redacted.extend(earlier.iter().flat_map(|data| data.redacted.clone()));
    }
    CloudData {
        service: sighting.kind.service.to_owned(),
        resource: sighting.kind.resource.clone(),
        object: Value::Object(object).into(),
        patch: None,
        redacted,
        fault: sighting.fault.clone(),
        notification: sighting.notification.clone(),
        polled_at: sighting.notification.is_none().then_some(sighting.time),
    }
}

fn redact(metadata: &mut Map<String, Value>, hidden: &[String]) -> Vec<String> {
    let is_named = |key: &str| {
        let key = key.to_lowercase();
        hidden
            .iter()
            .map(|name| name.to_lowercase())
            .any(|name| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start)))
    };
    let mut pointers = Vec::new();
    // The workers find a server's pool by their own keys. Their revision is a hash over the user data.
    let is_needed = |key: &str| key.starts_with("wakeline-pool") && key != "wakeline-pool-revision";
    for (key, value) in metadata.iter_mut().filter(|(key, value)| !is_needed(key) && *value != "") {
        if key.starts_with("wakeline-pool")
            || is_named(key)
            || looks_like_a_credential(key, value.as_str().unwrap_or_default())
        {
            *value = "".into();
            let mut pointer = "/metadata".to_owned();
            push_pointer(&mut pointer, key);
            pointers.push(pointer);
        }
    }
    pointers
}
