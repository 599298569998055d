//! Edits a list of tolerations. The list is atomic, so each patch holds all of it, guarded by the object's version.

use wakeline_sdk::{prelude::*, schemas::escaping::push_pointer, workloads};

use crate::{
    list_position::{Placement, place},
    rules::{Rule, Selection},
    toleration::{describe, normalised},
};

/// Holds, as a JSON list, the tolerations that this function added to an owner.
pub const ANNOTATION: &str = "wakeline.io/toleration-patcher";

const SHORTEN: &str = "the first match counts, and one that is there lasts longer. Shorten that one, or raise the \
                       rule's `tolerationSeconds`";

fn recorded(object: &Object) -> Vec<Value> {
    object.annotation(ANNOTATION).and_then(|record| serde_json::from_str(record).ok()).unwrap_or_default()
}

struct Entry {
    toleration: Value,
    /// Whether this function added it.
    is_own: bool,
}

/// The tolerations at `path`, with those in `own` told apart. `None` if something else is there.
fn split(object: &Object, path: &[String], mut own: Vec<Value>) -> Option<Vec<Entry>> {
    let found =
        path.iter().try_fold(&**object, |value, step| (value.is_object() || value.is_null()).then(|| &value[step]))?;
    // Each item of the annotation accounts for one entry. An equal entry that someone else adds is theirs.
    let mut claim =
        |entry: &Value| own.iter().position(|own| *own == normalised(entry)).map(|at| own.remove(at)).is_some();
    let list = if found.is_null() { &[][..] } else { found.as_array()? };
    Some(list.iter().map(|entry| Entry { toleration: entry.clone(), is_own: claim(entry) }).collect())
}

fn tolerations(entries: Vec<Entry>) -> Vec<Value> {
    entries.into_iter().map(|entry| entry.toleration).collect()
}

/// The merge patch that puts `list` at `path`, or removes the field if `list` is empty.
fn list_patch(path: &[String], list: Vec<Entry>) -> Value {
    let list = if list.is_empty() { Value::Null } else { tolerations(list).into() };
    path.iter().rfold(list, |inner, step| json!({step: inner}))
}

/// The object as it would be without what this function added to `top`, so that no rule switches itself off.
pub fn without_own(object: &Object, path: &[String], top: &Object) -> Object {
    let entries = split(object, path, recorded(top)).filter(|entries| entries.iter().any(|entry| entry.is_own));
    let Some(entries) = entries else { return object.clone() };
    let mut bare = Value::clone(object);
    json_patch::merge(&mut bare, &list_patch(path, entries.into_iter().filter(|entry| !entry.is_own).collect()));
    bare.into()
}

/// Adds to the list of `object` what it does not tolerate yet, and gives a sentence for each addition.
fn add(list: &mut Vec<Entry>, rules: &[&Rule], object: &Object, plan: &mut Plan) -> Vec<String> {
    let mut reasons = Vec::new();
    for Rule { name, tolerations, .. } in rules {
        for wanted in tolerations.iter().map(|toleration| toleration.to_json()) {
            let what = describe(&wanted);
            match place(list.iter().map(|entry| &entry.toleration), &wanted) {
                Placement::Covered => {}
                Placement::WouldShorten => {
                    plan.refuse(object, format!("The rule {name:?} cannot limit the toleration of {what}: {SHORTEN}."));
                }
                Placement::At(position) => {
                    // An earlier addition that a shorter toleration hides is moved, not doubled.
                    let is_hidden = |entry: &Entry| entry.is_own && normalised(&entry.toleration) == wanted;
                    let mut later = list.split_off(position);
                    later.retain(|entry| !is_hidden(entry));
                    let place = if later.is_empty() { "" } else { ", ahead of a shorter one" };
                    reasons.push(format!("The rule {name:?} adds a toleration of {what}{place}."));
                    list.push(Entry { toleration: wanted, is_own: true });
                    list.append(&mut later);
                }
            }
        }
    }
    reasons
}

pub fn plan_owner(owner: &Object, path: &[String], rules: &Selection, rollouts: Budget, plan: &mut Plan) {
    let Some(entries) = split(owner, path, recorded(owner)) else {
        if !rules.active.is_empty() {
            let path = path.join(".");
            plan.refuse(owner, format!("{path} is not a list of tolerations: correct it, or its entry in `paths`."));
        }
        return;
    };
    let is_wanted = |entry: &Entry| {
        let mut wanted = rules.active.iter().chain(&rules.frozen).flat_map(|rule| &rule.tolerations);
        wanted.any(|wanted| wanted.to_json() == normalised(&entry.toleration))
    };
    let (mut list, removed): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| !entry.is_own || is_wanted(entry));
    let mut reasons = add(&mut list, &rules.active, owner, plan);
    for entry in &removed {
        reasons.push(format!("No rule calls for the toleration of {} any more.", describe(&entry.toleration)));
    }
    let record: Vec<Value> =
        list.iter().filter(|entry| entry.is_own).map(|entry| normalised(&entry.toleration)).collect();
    if !record.is_empty() || owner.annotation(ANNOTATION).is_some() {
        let mut pointer = String::new();
        path.iter().for_each(|step| push_pointer(&mut pointer, step));
        plan.share(owner, [pointer]);
    }

    let changes_list = !reasons.is_empty();
    if !changes_list && record.len() == recorded(owner).len() {
        return;
    }
    let mut patch = if changes_list { list_patch(path, list) } else { json!({}) };
    if !changes_list {
        reasons.push("Brings the record of its own tolerations up to date.".to_owned());
    }
    patch["metadata"]["annotations"][ANNOTATION] = (!record.is_empty()).then(|| Value::from(record).to_string()).into();
    let step = Step::patch(owner, patch, reasons.join(" "));
    plan.push(if changes_list && restarts_pods(owner) { step.within(rollouts) } else { step });
}

fn restarts_pods(owner: &Object) -> bool {
    let only_affects_new_pods = workloads::is_workload(&owner.group_kind())
        && !matches!(owner.kind(), "Deployment" | "StatefulSet" | "DaemonSet");
    !only_affects_new_pods && owner["spec"]["replicas"] != 0
}

/// Kubernetes lets nobody take a toleration from a Pod, so there is nothing to record.
pub fn plan_pod(pod: &Object, rules: &[&Rule], plan: &mut Plan) {
    let is_over = pod.is_deleting() || matches!(pod.text("/status/phase"), Some("Succeeded" | "Failed"));
    if is_over || pod.annotation("kubernetes.io/config.mirror").is_some() {
        return;
    }
    let present = pod.items("/spec/tolerations").iter().cloned();
    let mut list = present.map(|toleration| Entry { toleration, is_own: false }).collect();
    let reasons = add(&mut list, rules, pod, plan);
    if !reasons.is_empty() {
        plan.push(Step::patch(pod, json!({"spec": {"tolerations": tolerations(list)}}), reasons.join(" ")));
    }
}
