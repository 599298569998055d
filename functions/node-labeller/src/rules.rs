//! The user's rules for further labels and taints.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_sdk::{
    prelude::*,
    settings::labels::{LabelKey, LabelValue, TaintEffect},
};

use crate::labels_and_taints::{Entry, Managed, SetBy, taint_id, taint_value};

/// Sets labels and taints on the Nodes that it matches, and takes them back from those that it no longer does.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Names the rule in outcomes.
    name: String,
    /// By default every Node.
    selector: Option<Selector>,
    when: Option<Condition>,
    #[serde(default)]
    labels: BTreeMap<LabelKey, LabelValue>,
    #[serde(default)]
    taints: Vec<Taint>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Taint {
    key: LabelKey,
    #[serde(default)]
    value: LabelValue,
    effect: TaintEffect,
}

impl Rule {
    pub fn reads_status(&self) -> bool {
        self.when.as_ref().is_some_and(|when| when.may_read("status"))
    }

    fn matches(&self, node: &Value) -> Result<bool, ConditionError> {
        let is_selected = self.selector.as_ref().is_none_or(|selector| selector.matches(&node["metadata"]["labels"]));
        Ok(is_selected && self.when.as_ref().map_or(Ok(true), |when| when.holds(node))?)
    }

    fn set(&self, wanted: &mut Managed) {
        let entry = |value: &LabelValue| Entry {
            value: value.to_string(),
            source: SetBy::Rule(format!("rule {}", self.name)),
            reason: format!("the rule {:?} matches", self.name),
        };
        for (key, value) in &self.labels {
            wanted.labels.entry(key.to_string()).or_insert_with(|| entry(value));
        }
        for taint in &self.taints {
            wanted.taints.entry(taint.id()).or_insert_with(|| entry(&taint.value));
        }
    }

    /// Keeps those of its labels and taints that the Node has now, and no others.
    fn keep(&self, node: &Object, owned: &Managed, wanted: &mut Managed) {
        for key in self.labels.keys().map(|key| key.to_string()) {
            if let Some(entry) = owned.labels.get(&key).filter(|entry| node.label(&key) == Some(&entry.value)) {
                wanted.labels.entry(key).or_insert_with(|| entry.clone());
            }
        }
        for id in self.taints.iter().map(Taint::id) {
            if let Some(entry) = owned.taints.get(&id).filter(|entry| taint_value(node, &id) == Some(&entry.value)) {
                wanted.taints.entry(id).or_insert_with(|| entry.clone());
            }
        }
    }
}

impl Taint {
    fn id(&self) -> String {
        taint_id(&self.key, &self.effect.to_string())
    }
}

pub fn validate(rules: &[Rule]) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for Rule { name, labels, taints, .. } in rules {
        if !names.insert(name) {
            return Err(format!("two rules are named {name:?}: give each a name of its own"));
        }
        if labels.is_empty() && taints.is_empty() {
            return Err(format!("the rule {name:?} sets nothing: give it `labels` or `taints`"));
        }
    }
    Ok(())
}

/// Adds to `wanted` what the matching rules set.
///
/// A rule sees the Node without what this function set, plus the labels wanted so far. So no rule can turn itself off.
pub fn apply(rules: &[Rule], node: &Object, owned: &Managed, wanted: &mut Managed, plan: &mut Plan) {
    if rules.is_empty() {
        return;
    }
    let mut seen = owned.removed_from(node);
    for rule in rules {
        for (key, entry) in &wanted.labels {
            if seen["metadata"]["labels"][key].is_null() {
                seen["metadata"]["labels"][key] = entry.value.as_str().into();
            }
        }
        match rule.matches(&seen) {
            Ok(true) => rule.set(wanted),
            Ok(false) => {}
            Err(error) => {
                plan.fail(node, format!("The rule {:?} adds and removes nothing, because {error}.", rule.name));
                rule.keep(node, owned, wanted);
            }
        }
    }
}
