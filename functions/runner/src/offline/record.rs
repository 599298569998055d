//! Makes a test's case from real objects, and from what the function does to them.

use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_runtime::Result;
use wakeline_schemas::{Action, Object, Topic};

use super::Offline;

fn name_of(object: &Object) -> Value {
    let mut name =
        json!({"apiVersion": object.api_version(), "kind": object.kind(), "metadata": {"name": object.name()}});
    object.namespace().iter().for_each(|namespace| name["metadata"]["namespace"] = json!(namespace));
    name
}

impl Offline {
    /// It holds `watched`, and those of `others` that the function reads for it.
    pub async fn record(&self, watched: &Object, mut others: Vec<Object>, now: Timestamp) -> Result<Value> {
        others.retain(|other| other.reference() != watched.reference());
        let whole = self.sandbox(now);
        whole.start_with(others.iter().cloned());
        let event = whole.put(watched.clone().into_value());
        self.0.reconcile(&event, crate::decision::Cause::None, &whole.view()).await?;
        let is_read = |other: &Object| {
            self.0.subscriptions.readers_of(&Topic::object("", &other.reference())).contains(event.topic())
        };
        let objects: Vec<Object> = others.into_iter().filter(is_read).chain([watched.clone()]).collect();

        let sandbox = self.sandbox(now);
        objects.iter().for_each(|object| drop(sandbox.put(Value::clone(object))));
        sandbox.try_settle().await?;
        let mut case = json!({"name": format!("{} as recorded", watched.reference()), "now": now, "objects": objects});
        let mut written = std::collections::BTreeSet::new();
        let mut emitted = std::collections::HashSet::new();
        for step in sandbox.writes() {
            let mut named = step.object().map(name_of).unwrap_or_default();
            let (list, item) = match step.action {
                Action::External { .. } if !emitted.insert(step.target.clone()) => continue,
                Action::External { details, .. } => ("emits", details),
                Action::Create { object } => {
                    let mut object = object.into_value();
                    // It names the function, which a test may call otherwise.
                    json_patch::merge(&mut object, &json!({"metadata": {"annotations": null}}));
                    ("expect", object)
                }
                Action::Patch { patch, .. } => {
                    crate::decision::join(&mut named, patch, &Value::Null);
                    ("expect", named)
                }
                Action::Delete { .. } | Action::Evict => ("absent", named),
            };
            written.extend((list != "emits").then_some(step.target.object));
            match case[list].as_array_mut() {
                Some(items) => items.push(item),
                None => case[list] = json!([item]),
            }
        }
        case["writes"] = written.len().into();
        sandbox.refusals().first().iter().for_each(|refusal| case["refuses"] = json!(refusal.reason));
        if !self.0.spec.params.is_empty() {
            case["params"] = self.0.spec.params.clone().into();
        }
        Ok(case)
    }
}
