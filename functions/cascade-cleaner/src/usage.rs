//! Who else uses a dependent, by live reads. Their number does not depend on the size of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_sdk::{prelude::*, workloads};

use crate::candidates::{selector, selects};

/// For each kind that Pods refer to by name: the key in a Pod's spec, and the field under it that holds the name.
const REFERENCES: [(&str, &str, &str); 9] = [
    ("ConfigMap", "configMap", "name"),
    ("ConfigMap", "configMapRef", "name"),
    ("ConfigMap", "configMapKeyRef", "name"),
    ("Secret", "secret", "secretName"),
    ("Secret", "secret", "name"),
    ("Secret", "secretRef", "name"),
    ("Secret", "secretKeyRef", "name"),
    ("Secret", "imagePullSecrets", "name"),
    ("PersistentVolumeClaim", "persistentVolumeClaim", "claimName"),
];

/// Reads each namespace's workloads once.
#[derive(Default)]
pub struct Usage {
    workloads: BTreeMap<String, BTreeMap<String, Object>>,
}

fn is_selecting(object: &Object) -> bool {
    matches!((object.group_kind().group.as_str(), object.kind()), ("", "Service") | ("policy", "PodDisruptionBudget"))
}

fn is_mounted(object: &Object) -> bool {
    object.api_version() == "v1" && REFERENCES.iter().any(|(kind, ..)| *kind == object.kind())
}

pub fn can_be_used(object: &Object) -> bool {
    is_selecting(object) || is_mounted(object)
}

pub fn uses(user: &Object, object: &Object) -> bool {
    fn mentions(value: &Value, object: &Object) -> bool {
        let names = |key: &str, held: &Value| {
            let items = held.as_array().map_or(std::slice::from_ref(held), Vec::as_slice);
            let fields = REFERENCES.iter().filter(|(kind, known, _)| (*kind, *known) == (object.kind(), key));
            fields.into_iter().any(|(.., field)| items.iter().any(|item| item[field] == object.name()))
        };
        match value {
            Value::Object(fields) => fields.iter().any(|(key, held)| names(key, held) || mentions(held, object)),
            Value::Array(items) => items.iter().any(|item| mentions(item, object)),
            _ => false,
        }
    }
    if is_selecting(object) {
        return selects(object, user) || (object.kind() == "Service" && user["spec"]["serviceName"] == object.name());
    }
    workloads::pod_of(user).is_some_and(|pod| mentions(&pod["spec"], object))
}

impl Usage {
    /// A workload or Pod that uses `object` and is not going. `going` holds uids.
    pub async fn user_of(
        &mut self,
        object: &Object,
        going: &BTreeSet<String>,
        view: &View,
    ) -> Result<Option<ObjectRef>> {
        let Some(namespace) = object.namespace().filter(|_| can_be_used(object)) else {
            return Ok(None);
        };
        let pods = LiveRead::all(workloads::pod_kind(), Some(namespace));
        let pods = match selector(object) {
            Some(selector) => view.live(pods.matching(selector)).await?,
            None if is_mounted(object) => view.live(pods).await?,
            None => Vec::new(),
        };
        if !self.workloads.contains_key(namespace) {
            let mut all = BTreeMap::new();
            for kind in workloads::kinds() {
                let found = view.live(LiveRead::all(kind, Some(namespace))).await?;
                all.extend(found.into_iter().map(|workload| (workload.uid().to_owned(), workload)));
            }
            self.workloads.insert(namespace.to_owned(), all);
        }
        let all = &self.workloads[namespace];
        // A Deployment speaks for its old ReplicaSets, which would otherwise hold on to all that it ever used.
        let workloads = all.values().filter(|workload| {
            workload.controller().is_none_or(|owner| !workloads::is_workload(&owner.object.group_kind()))
        });
        for user in workloads.chain(pods.iter().filter(|pod| !pod.is_deleting())).filter(|user| uses(user, object)) {
            if !is_doomed(user, all, going, view).await? {
                return Ok(Some(user.reference()));
            }
        }
        Ok(None)
    }
}

/// Whether it is going, or Kubernetes has yet to collect it because a controller above it is.
async fn is_doomed(
    user: &Object,
    all: &BTreeMap<String, Object>,
    going: &BTreeSet<String>,
    view: &View,
) -> Result<bool> {
    let mut current = user.clone();
    // Bounded, since owner references can form a circle.
    for _ in 0..4 {
        let owner = current.controller();
        if going.contains(current.uid()) || owner.as_ref().is_some_and(|owner| going.contains(&owner.uid)) {
            return Ok(true);
        }
        let Some(owner) = owner.filter(|owner| workloads::is_workload(&owner.object.group_kind())) else { break };
        current = match all.get(&owner.uid) {
            Some(above) => above.clone(),
            // Gone, or newer than the list.
            None => return Ok(view.live_get(&owner.object).await?.is_none_or(|found| found.uid() != owner.uid)),
        };
    }
    Ok(false)
}
