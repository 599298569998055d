//! Reports the objects that a restored app needs and the cluster lacks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use wakeline_schemas::{Change, GroupKind, Object, ObjectRef, Topic};

use super::{
    DeletedObjects,
    create::{Destination, still_terminating},
    dependencies::dependencies,
};
use crate::{History, describe};

/// How many claims of one StatefulSet are checked.
const MAX_CLAIMS: usize = 100;

/// How the app uses one object.
#[derive(Default)]
struct Usage<'a> {
    /// Empty for an object that was only deleted together with the app.
    users: Vec<&'a Object>,
    keys: BTreeSet<String>,
    is_required: bool,
}

impl Destination {
    /// Gives a note for each missing, unusable or unreadable object but those that have `failed`, and counts the required ones.
    pub async fn missing(&self, history: &History, app: &DeletedObjects, failed: &[ObjectRef]) -> Result<usize> {
        let note = history.note;
        let cluster = &app.states[0].event.topic().origin;
        let mut usages = BTreeMap::<ObjectRef, Usage>::new();
        for object in &app.related {
            usages.entry(object.reference()).or_default().is_required = self.is_cascade;
        }
        for user in &self.present {
            for dependency in dependencies(user) {
                let usage = usages.entry(self.scoped(&dependency.object)).or_default();
                usage.users.extend((usage.users.last() != Some(&user)).then_some(user));
                usage.keys.extend(dependency.key.filter(|_| dependency.is_required));
                usage.is_required |= dependency.is_required;
            }
        }
        let mut missing = 0;
        for (object, usage) in usages.iter().filter(|(object, _)| !failed.contains(object)) {
            let name = describe::object(object);
            let problem = match self.find(object).await {
                Ok(Some(found)) => usage.problem_with(&found),
                Ok(None) => Some(format!("it is missing: {}", remedy(history, cluster, object).await?)),
                Err(error) => Some(format!("it could not be checked ({error}): see for yourself whether it exists")),
            };
            if let Some(problem) = problem {
                note(format!("{name} {}, but {problem}.", usage.reason()));
                missing += usize::from(usage.is_required);
            }
        }
        Ok(missing)
    }
}

async fn remedy(history: &History, cluster: &str, object: &ObjectRef) -> Result<String> {
    let deletion = Topic::object(cluster, object).subject(Change::Deleted);
    let mut remedy = match history.store.last(deletion.to_string(), |_| true).await? {
        None => "create it, since the log has no deleted copy".to_owned(),
        Some(_) => format!("run `wakeline restore {} --apply`", describe::object(object)),
    };
    if object.kind == "PersistentVolume" {
        remedy += ". If its data is lost, delete the claim and restore that with --new-volumes";
    }
    Ok(remedy)
}

impl Usage<'_> {
    fn reason(&self) -> String {
        let users: Vec<String> =
            self.users.iter().map(|user| format!("{}/{}", user.kind().to_lowercase(), user.name())).collect();
        match (&users[..], self.is_required) {
            ([], _) => "was deleted together with it".to_owned(),
            (_, true) => format!("is needed by {}", users.join(", ")),
            (_, false) => format!("is optional for {}", users.join(", ")),
        }
    }

    fn problem_with(&self, found: &Object) -> Option<String> {
        if found.is_deleting() {
            return Some(still_terminating(found));
        }
        if found.kind() == "PersistentVolume" {
            return self.users.iter().find_map(|claim| why_it_cannot_bind(found, claim));
        }
        let is_absent = |key: &&String| found["data"].get(key).or(found["binaryData"].get(key)).is_none();
        let absent: Vec<&str> = self.keys.iter().filter(is_absent).map(String::as_str).collect();
        (!absent.is_empty()).then(|| format!("it lacks the key {}", absent.join(", ")))
    }
}

fn why_it_cannot_bind(volume: &Object, claim: &Object) -> Option<String> {
    let holder = GroupKind::new("", "PersistentVolumeClaim")
        .named(volume.text("/spec/claimRef/namespace"), volume.text("/spec/claimRef/name")?);
    if holder != claim.reference() {
        return Some(format!("it now belongs to {}", describe::object(&holder)));
    }
    volume.text("/spec/claimRef/uid").filter(|uid| *uid != claim.uid()).map(|_| {
        let patch = r#"{"spec":{"claimRef":{"uid":null}}}"#;
        format!("it still names the deleted claim: run `kubectl patch pv {} -p '{patch}'`", volume.name())
    })
}

/// Why a StatefulSet may start with empty volumes. Call it before the creation, after which the controller makes new claims.
pub async fn claim_problem(destination: &Destination, set: &Object) -> Option<String> {
    let first = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    let ordinals = first..first.saturating_add(set["spec"]["replicas"].as_u64()?);
    let names =
        set.items("/spec/volumeClaimTemplates").iter().filter_map(|template| template["metadata"]["name"].as_str());
    let claims = names.flat_map(|name| ordinals.clone().map(move |ordinal| format!("{name}-{}-{ordinal}", set.name())));
    let mut absent = Vec::new();
    for name in claims.take(MAX_CLAIMS) {
        let claim = GroupKind::new("", "PersistentVolumeClaim").named(set.namespace(), &name);
        match destination.find(&claim).await {
            Ok(Some(found)) if !found.is_deleting() => {}
            Ok(_) => absent.push(name),
            Err(error) => return Some(format!("its claims could not be checked ({error}). Ask for `get` on them")),
        }
    }
    let remedy = "Restore them if the log has them, or create them for the old volumes";
    (!absent.is_empty()).then(|| format!("these claims are gone: {}. {remedy}", absent.join(", ")))
}
