//! Keeps what a decision read unredacted out of its outcomes. The writes themselves carry the real values.

use std::collections::BTreeSet;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;
use wakeline_schemas::{Action, Data, Event, Object, Plan, Step, Topic};

use super::{Engine, placeholder_guard::PLACEHOLDER};
use crate::{ClusterReader, Error, Result, View, fields::strings_mut, view::is_secret};

/// A shorter value, such as `true` or `admin`, also occurs in text that does not quote it.
const SHORTEST: usize = 6;

impl Engine {
    /// The decision, with each secret that it read through `view` replaced wherever the log would show it.
    pub(super) async fn without_secrets(&self, decided: Result<Plan>, view: &View) -> Result<Plan> {
        let objects = view.unredacted.as_ref().map(|objects| std::mem::take(&mut *objects.lock())).unwrap_or_default();
        if objects.is_empty() || decided.as_ref().is_ok_and(Plan::is_empty) {
            return decided;
        }
        let mut secrets = Secrets::default();
        for object in objects {
            let topic = Topic::object(self.reader.cluster(), &object.reference());
            secrets.add(&object, self.reader.latest(&topic).await?.as_ref());
        }
        let mut plan = decided.map_err(|error| match error {
            Error::Outage(text) => Error::Outage(secrets.hide(&text)),
            Error::Failure(text) => Error::Failure(secrets.hide(&text)),
            Error::Refusal(text) => Error::Refusal(secrets.hide(&text)),
        })?;
        plan.steps.iter_mut().for_each(|step| secrets.hide_in_step(step));
        plan.refusals.iter_mut().for_each(|refusal| refusal.reason = secrets.hide(&refusal.reason));
        Ok(plan)
    }
}

#[derive(Default)]
struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Takes a Secret's data, and the values that the object's last event redacts.
    fn add(&mut self, object: &Object, last: Option<&Event>) {
        let data = object["data"].as_object().filter(|_| is_secret(object)).into_iter().flatten();
        for encoded in data.filter_map(|(_, value)| value.as_str()) {
            let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            self.insert(String::from_utf8_lossy(&decoded).trim());
            self.insert(encoded);
        }
        let Some(Data::Change(logged)) = last.map(|event| &event.data) else { return };
        for path in &logged.redacted {
            let Some(mut rest) = object.text(path) else { continue };
            // What lies between the parts that the log kept.
            let shown = logged.object.text(path).unwrap_or_default();
            for kept in shown.split(PLACEHOLDER).filter(|kept| !kept.is_empty()) {
                let Some((secret, after)) = rest.split_once(kept) else { break };
                self.insert(secret);
                rest = after;
            }
            self.insert(rest);
        }
    }

    fn insert(&mut self, secret: &str) {
        if secret.len() >= SHORTEST {
            self.0.insert(secret.to_owned());
        }
    }

    fn hide(&self, text: &str) -> String {
        // One secret can hold another, so the longest goes first.
        let mut found: Vec<&String> = self.0.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, PLACEHOLDER))
    }

    fn hide_in(&self, value: &mut Value) {
        strings_mut(value).into_iter().for_each(|text| *text = self.hide(text));
    }

    /// Moves what the action would show of a secret into the step's secret fields.
    fn hide_in_step(&self, step: &mut Step) {
        step.reason = self.hide(&step.reason);
        step.fallback.iter_mut().for_each(|fallback| self.hide_in_step(&mut fallback.step));
        let (real, shown) = match &mut step.action {
            Action::Patch { patch, .. } => {
                let real = patch.clone();
                self.hide_in(patch);
                (real, &*patch)
            }
            Action::Create { object } => {
                let real = Value::clone(object);
                let mut shown = real.clone();
                self.hide_in(&mut shown);
                // These say where the request goes.
                for pointer in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
                    if let Some((shown, real)) = shown.pointer_mut(pointer).zip(real.pointer(pointer)) {
                        shown.clone_from(real);
                    }
                }
                *object = shown.into();
                (real, &**object)
            }
            Action::External { details, .. } => return self.hide_in(details),
            Action::Delete { .. } | Action::Evict => return,
        };
        if let Some(mut hidden) = difference(&real, shown) {
            step.secret.iter().for_each(|secret| json_patch::merge(&mut hidden, secret.expose()));
            step.secret = Some(hidden.into());
        }
    }
}

/// The merge patch from `shown` to `real`, which have the same keys.
fn difference(real: &Value, shown: &Value) -> Option<Value> {
    (real != shown).then(|| match real.as_object() {
        Some(fields) => {
            fields.iter().filter_map(|(key, field)| Some((key.clone(), difference(field, &shown[key])?))).collect()
        }
        None => real.clone(),
    })
}
