//! Edits a Node's labels and taints. An annotation lists those that this function set, and it removes no others.

use std::collections::BTreeMap;

use wakeline_sdk::{prelude::*, schemas::escaping::push_pointer};

/// Cluster API's own label. Its value is empty, as Cluster API writes it.
pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
/// Holds [`Managed`] as JSON.
pub const ANNOTATION: &str = "wakeline.io/node-labeller";
/// The labels that Cluster API itself wants on a Node.
const CLUSTER_API_ANNOTATION: &str = "cluster.x-k8s.io/labels-from-machine";

/// The labels and taints that this function has set, or wants to set.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Managed {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Entry>,
    /// By `key:effect`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub taints: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub value: String,
    pub source: SetBy,
    #[serde(skip)]
    pub reason: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SetBy {
    Machine,
    Platform,
    /// `rule <name>`
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Rule(String),
}

pub fn taint_id(key: &str, effect: &str) -> String {
    format!("{key}:{effect}")
}

pub fn taint_value<'a>(node: &'a Object, id: &str) -> Option<&'a str> {
    Some(node.items("/spec/taints").iter().find(|taint| id_of(taint) == id)?["value"].as_str().unwrap_or_default())
}

pub fn id_of(taint: &Value) -> String {
    taint_id(taint["key"].as_str().unwrap_or_default(), taint["effect"].as_str().unwrap_or_default())
}

impl Managed {
    /// What the function has set on `node`. An annotation that cannot be read counts as empty.
    pub fn read_from(node: &Object, plan: &mut Plan) -> Self {
        let Some(record) = node.annotation(ANNOTATION) else { return Self::default() };
        serde_json::from_str(record).unwrap_or_else(|_| {
            plan.refuse(node, format!("Its annotation {ANNOTATION} is malformed, so what it listed is not withdrawn."));
            Self::default()
        })
    }

    pub fn removed_from(&self, node: &Object) -> Value {
        let mut bare = Value::clone(node);
        if let Some(Value::Object(labels)) = bare.pointer_mut("/metadata/labels") {
            labels.retain(|key, _| !self.labels.contains_key(key));
        }
        if let Some(Value::Array(taints)) = bare.pointer_mut("/spec/taints") {
            taints.retain(|taint| !self.taints.contains_key(&id_of(taint)));
        }
        bare
    }
}

/// What it takes to go from the labels and taints that are owned to those that are wanted.
#[derive(Default)]
pub struct Edit {
    pub patch: Option<Value>,
    pub reasons: Vec<String>,
    /// Labels and taints that another writer has set differently.
    pub conflicts: Vec<String>,
    pub evicts: bool,
    /// Pointers to the fields that it has written or now writes, and that others may apply.
    pub shared: Vec<String>,
}

/// New values by key; `None` removes.
type Changes = BTreeMap<String, Option<String>>;

pub fn edit(node: &Object, owned: &Managed, mut wanted: Managed) -> Edit {
    let mut edit = Edit::default();
    let mut taints = node.items("/spec/taints").to_vec();
    let cluster_api_wants =
        |key: &str| node.annotation(CLUSTER_API_ANNOTATION).is_some_and(|keys| keys.split(',').any(|its| its == key));

    let mut owned_labels = owned.labels.clone();
    owned_labels.retain(|key, _| {
        !cluster_api_wants(key)
            || wanted.labels.get(key).is_some_and(|entry| node.label(key).is_none_or(|value| value == entry.value))
    });
    let label_changes = edit.reconcile("label", &owned_labels, &mut wanted.labels, |key| node.label(key));
    let taint_changes = edit.reconcile("taint", &owned.taints, &mut wanted.taints, |id| taint_value(node, id));

    // The interruptible label has one value only, so nobody applies another.
    for key in wanted.labels.keys().filter(|key| *key != INTERRUPTIBLE) {
        let mut pointer = "/metadata/labels".to_owned();
        push_pointer(&mut pointer, key);
        edit.shared.push(pointer);
    }
    if !(owned.taints.is_empty() && wanted.taints.is_empty()) {
        edit.shared.push("/spec/taints".to_owned());
    }

    let mut patch = json!({});
    if !label_changes.is_empty() {
        patch["metadata"]["labels"] = json!(label_changes);
    }
    if !taint_changes.is_empty() {
        taints.retain(|taint| !taint_changes.contains_key(&id_of(taint)));
        for (id, value) in &taint_changes {
            let Some(((key, effect), value)) = id.rsplit_once(':').zip(value.as_ref()) else { continue };
            edit.evicts |= effect == "NoExecute";
            taints.push(json!({"key": key, "value": value, "effect": effect}));
        }
        patch["spec"]["taints"] = taints.into();
    }
    let record = json!(wanted);
    if record != json!(owned) {
        patch["metadata"]["annotations"][ANNOTATION] =
            if record == json!({}) { Value::Null } else { record.to_string().into() };
        if edit.reasons.is_empty() {
            edit.reasons.push("Brings the record of its own labels and taints up to date.".to_owned());
        }
    }
    edit.patch = Some(patch).filter(|patch| *patch != json!({}));
    edit
}

impl Edit {
    /// Leaves in `wanted` only what the function owns afterwards.
    fn reconcile<'a>(
        &mut self,
        what: &str,
        owned: &BTreeMap<String, Entry>,
        wanted: &mut BTreeMap<String, Entry>,
        present: impl Fn(&str) -> Option<&'a str>,
    ) -> Changes {
        let mut changes = Changes::new();
        for (key, entry) in owned.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
            // One that has another value by now is someone else's.
            if present(key) == Some(&entry.value) {
                self.reasons.push(format!("Removes the {what} {key}: its {} no longer calls for it.", entry.source));
                changes.insert(key.clone(), None);
            }
        }
        wanted.retain(|key, entry| match (present(key), owned.contains_key(key)) {
            (Some(value), ours) if value == entry.value => ours,
            (Some(value), false) => {
                let theirs = format!("Another writer has set the {what} {key} to {value:?}");
                self.conflicts.push(format!("{theirs}, so it is not set to {:?}.", entry.value));
                false
            }
            _ => {
                let reason = if entry.reason.is_empty() { "it was changed" } else { &entry.reason };
                self.reasons.push(format!("Sets the {what} {key}: {reason}."));
                changes.insert(key.clone(), Some(entry.value.clone()));
                true
            }
        });
        changes
    }
}
