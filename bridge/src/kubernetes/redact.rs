//! Blanks secret values before filters, patches or the log see an object. Keys stay; no hash is left.

use std::{collections::BTreeSet, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use memchr::memmem::Finder;
use serde_json::Value;
use wakeline_bus::{
    cluster::Catalog,
    settings::{BridgeSettings, FieldPath, ResourceName},
};
use wakeline_schemas::{Resource, crds, text::push_pointer};

use crate::credentials::looks_like_a_credential;

/// An event could not be filed without these.
const IDENTITY: [&str; 6] =
    ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/uid", "/metadata/resourceVersion"];
/// Tools keep copies and digests of an object in annotations with these words in their keys.
const COPY_WORDS: [&str; 10] =
    ["applied", "original", "-hash", "/hash", "checksum", "digest", "sha1", "sha256", "md5", "token-secret"];
const ENV_KEYS: [&str; 8] =
    ["env", "envs", "envVars", "environment", "extraEnv", "extraEnvs", "extraEnvVars", "mattermostEnv"];
/// A shorter value, such as `true`, would be found in annotations by chance.
const SHORTEST_COPY: usize = 6;

#[derive(Clone, Debug)]
pub struct Redactor {
    paths: Vec<FieldPath>,
    env: bool,
}

impl Redactor {
    pub fn new(settings: &BridgeSettings, resource: &Resource, catalog: &Catalog) -> Self {
        // An ambiguous name hides values in each resource that it could mean.
        let could_mean = |name: &ResourceName| {
            Catalog::new([resource.clone()]).resolve(name).is_ok()
                || catalog
                    .resolve(name)
                    .is_ok_and(|found| found.iter().any(|r| r.group_kind() == resource.group_kind()))
        };
        let rules = settings.redact.iter().filter(|rule| rule.resource.as_ref().is_none_or(could_mean));
        let mut paths: Vec<FieldPath> = rules.flat_map(|rule| rule.paths.clone()).collect();
        if resource.group.is_empty() && resource.kind == "Secret" {
            paths.extend(["data", "stringData"].map(|field| FieldPath(vec![field.to_owned()])));
        }
        if resource.group == crds::GROUP && resource.kind == crds::WORKER_POOL {
            paths.push(FieldPath(["spec", "userData"].map(str::to_owned).into()));
        }
        Self { paths, env: settings.redact_env }
    }

    /// A quick test of JSON text, which spares most objects the walk through all their fields.
    pub fn may_apply(&self, json: &str) -> bool {
        static ENDING: LazyLock<Finder> = LazyLock::new(|| Finder::new("nv"));
        let has_env = || ENDING.find_iter(json.as_bytes()).any(|at| json[..at].ends_with(['e', 'E']));
        !self.paths.is_empty() || (self.env && has_env())
    }

    /// Blanks `object`, and gives the pointers of the values that it changed.
    pub fn apply(&self, object: &mut Value) -> Vec<String> {
        let mut pass = Pass::default();
        for path in &self.paths {
            pass.follow(object, &path.0);
        }
        if self.env {
            pass.find_env(object);
        }
        if !pass.blanked.is_empty() {
            pass.blank_copies(object);
        }
        pass.blanked
    }
}

#[derive(Default)]
struct Pass {
    pointer: String,
    blanked: Vec<String>,
    values: BTreeSet<String>,
}

impl Pass {
    fn each_child(&mut self, value: &mut Value, mut visit: impl FnMut(&mut Self, &str, &mut Value)) {
        let mut enter = |step: &str, child: &mut Value| {
            let parent = self.pointer.len();
            push_pointer(&mut self.pointer, step);
            visit(self, step, child);
            self.pointer.truncate(parent);
        };
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(key, child)| enter(key, child)),
            Value::Array(items) => items.iter_mut().enumerate().for_each(|(i, child)| enter(&i.to_string(), child)),
            _ => {}
        }
    }

    fn follow(&mut self, value: &mut Value, steps: &[String]) {
        let Some((wanted, rest)) = steps.split_first() else { return self.blank(value) };
        // `containers.args` means the args of each container.
        let implied = value.is_array() && wanted != "*" && wanted.parse::<usize>().is_err();
        self.each_child(value, |pass, step, child| {
            if implied {
                pass.follow(child, steps);
            } else if wanted == "*" || wanted == step {
                pass.follow(child, rest);
            }
        });
    }

    fn blank(&mut self, value: &mut Value) {
        match value {
            Value::Object(_) | Value::Array(_) => return self.each_child(value, |pass, _, child| pass.blank(child)),
            _ if value.is_null() || *value == "" || IDENTITY.contains(&self.pointer.as_str()) => return,
            Value::String(text) => drop(self.values.insert(std::mem::take(text))),
            _ => *value = Value::Null,
        }
        self.blanked.push(self.pointer.clone());
    }

    /// Looks everywhere, since custom resources embed containers at any depth.
    fn find_env(&mut self, value: &mut Value) {
        self.each_child(value, |pass, key, child| {
            if ENV_KEYS.contains(&key) {
                pass.each_child(child, Self::check_variable);
            } else {
                pass.find_env(child);
            }
        });
    }

    /// As a Pod has it, or as charts do: a map from names to values, or a list of `NAME=value`.
    fn check_variable(&mut self, key: &str, variable: &mut Value) {
        if variable.is_object() {
            let (name, value) = (variable["name"].as_str(), variable["value"].as_str());
            if looks_like_a_credential(name.unwrap_or(key), value.unwrap_or_default()) {
                self.follow(variable, &["value".to_owned()]);
            }
            return self.find_env(variable);
        }
        let text = variable.as_str().unwrap_or_default();
        let (name, value) = text.split_once('=').filter(|_| key.parse::<usize>().is_ok()).unwrap_or((key, text));
        if looks_like_a_credential(name, value) {
            self.blank(variable);
        }
    }

    fn blank_copies(&mut self, object: &mut Value) {
        let Some(annotations) = object.pointer_mut("/metadata/annotations") else { return };
        let mut values = std::mem::take(&mut self.values);
        let decoded = values.iter().filter_map(|value| String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok());
        values.extend(decoded.collect::<Vec<_>>());
        self.pointer = "/metadata/annotations".to_owned();
        self.each_child(annotations, |pass, key, annotation| {
            let (name, text) = (key.to_lowercase(), annotation.as_str().unwrap_or(""));
            let copies = |value: &String| value.len() >= SHORTEST_COPY && text.contains(value.as_str());
            let suspect = COPY_WORDS.iter().any(|word| name.contains(word));
            if !key.starts_with("wakeline.io/") && (suspect || values.iter().any(copies)) {
                pass.blank(annotation);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor(paths: &[&str]) -> Redactor {
        Redactor { paths: paths.iter().map(|path| path.parse().unwrap()).collect(), env: true }
    }

    #[test]
    fn env_values_that_look_like_credentials_go_at_any_depth() {
        let secret = ["DB_PASSWORD", "apiKey", "GH_TOKEN", "PGPASS", "aws.access.key.id", "SENTRY_DSN"];
        let mut env: Vec<Value> = secret.iter().map(|name| json!({"name": name, "value": "hunter2"})).collect();
        env.push(json!({"name": "DB", "value": "postgres://app:hunter2@db/x"}));
        env.push(json!({"name": "KEYBOARD_AUTHOR", "value": "https://example.com/a"}));
        let mut object = json!({"spec": {"a": [{"env": env}]}});
        assert_eq!(redactor(&[]).apply(&mut object).len(), 7);
        assert!(!object.to_string().contains("hunter2"));
        assert_eq!(object["spec"]["a"][0]["env"][7]["value"], "https://example.com/a");
    }

    #[test]
    fn env_values_go_in_the_forms_that_charts_use_too() {
        let mut values = json!({"env": {"DB_PASSWORD": "hunter2", "API_TOKEN": {"value": "hunter2"}, "MODE": "fast"},
            "environment": ["DB_PASSWORD=hunter2", "MODE=fast"], "extraEnvVars": [{"name": "TOKEN", "value": "hunter2"}]});
        assert!(redactor(&[]).may_apply(&values.to_string()));
        assert_eq!(redactor(&[]).apply(&mut values).len(), 4);
        assert!(!values.to_string().contains("hunter2"));
        assert_eq!(values.to_string().matches("fast").count(), 2);
    }

    #[test]
    fn paths_blank_values_and_keep_keys_and_identity() {
        let mut object =
            json!({"metadata": {"name": "a", "labels": {"x/y": "z"}}, "spec": {"users": [{"pin": 1, "id": 2}]}});
        let blanked = redactor(&["metadata", "spec.users.pin"]).apply(&mut object);
        assert_eq!(blanked, ["/metadata/labels/x~1y", "/spec/users/0/pin"]);
        let expected =
            json!({"metadata": {"name": "a", "labels": {"x/y": ""}}, "spec": {"users": [{"pin": null, "id": 2}]}});
        assert_eq!(object, expected);
        assert!(redactor(&["metadata", "spec.users[*].pin"]).apply(&mut object).is_empty());
    }

    #[test]
    fn copies_and_digests_in_annotations_go_too() {
        let annotations = json!({"kapp.k14s.io/original": "{}", "a.io/data-hash": "ab12", "note": "is hunter22",
            "team": "shop", "shard": "1", "wakeline.io/keep": "true"});
        let mut object =
            json!({"metadata": {"annotations": annotations}, "data": {"a": "aHVudGVyMjI=", "b": "dHJ1ZQ=="}});
        redactor(&["data"]).apply(&mut object);
        let expected = json!({"kapp.k14s.io/original": "", "a.io/data-hash": "", "note": "",
            "team": "shop", "shard": "1", "wakeline.io/keep": "true"});
        assert_eq!(object["metadata"]["annotations"], expected);
    }
}
