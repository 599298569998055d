//! Edits a list of tolerations. The list is atomic, so each patch holds all of it, guarded by the object's version.

use wakeline_sdk::{prelude::*, workloads};

use crate::{
    rules::Rule,
    toleration::{covers, describe, normalised},
};

/// Holds, as a JSON list, the tolerations that this function added to an owner.
const RECORD: &str = "wakeline.io/toleration-patcher";

fn recorded(object: &Object) -> Vec<Value> {
    object.annotation(RECORD).and_then(|record| serde_json::from_str(record).ok()).unwrap_or_default()
}

/// The tolerations at `path`, with those in `own` told apart. `None` if something else is there.
fn split(object: &Object, path: &[String], mut own: Vec<Value>) -> Option<Vec<(Value, bool)>> {
    let found =
        path.iter().try_fold(&**object, |value, step| (value.is_object() || value.is_null()).then(|| &value[step]))?;
    // Each record claims one entry: an equal one that someone else adds is theirs.
    let mut claim =
        |entry: &Value| own.iter().position(|own| *own == normalised(entry)).map(|at| own.remove(at)).is_some();
    let list = if found.is_null() { &[][..] } else { found.as_array()? };
    Some(list.iter().map(|entry| (entry.clone(), claim(entry))).collect())
}

/// The object as it would be without what this function added to `top`, so that no rule switches itself off.
pub fn without_own(object: &Object, path: &[String], top: &Object) -> Object {
    let Some(entries) = split(object, path, recorded(top)).filter(|entries| entries.iter().any(|(_, own)| *own)) else {
        return object.clone();
    };
    let theirs: Vec<Value> = entries.into_iter().filter(|(_, own)| !own).map(|(entry, _)| entry).collect();
    let (mut bare, Some((last, parents))) = (Value::clone(object), path.split_last()) else { return object.clone() };
    if let Some(parent) = parents.iter().fold(&mut bare, |value, step| &mut value[step]).as_object_mut() {
        if theirs.is_empty() {
            parent.remove(last)
        } else {
            parent.insert(last.clone(), theirs.into())
        };
    }
    bare.into()
}

/// Appends what `list` does not cover, and gives each addition with a sentence.
fn append(list: &mut Vec<Value>, rules: &[&Rule]) -> Vec<(Value, String)> {
    let mut added = Vec::new();
    for rule in rules {
        for wanted in rule.tolerations.iter().map(|toleration| toleration.to_json()) {
            if !list.iter().any(|present| covers(present, &wanted)) {
                added.push((
                    wanted.clone(),
                    format!("The rule {:?} adds a toleration of {}.", rule.name, describe(&wanted)),
                ));
                list.push(wanted);
            }
        }
    }
    added
}

pub fn plan_owner(owner: &Object, path: &[String], rules: &[&Rule], rollouts: Budget, plan: &mut Plan) {
    let Some(entries) = split(owner, path, recorded(owner)) else {
        if !rules.is_empty() {
            plan.refuse(
                owner,
                format!("{} is not a list of tolerations: correct it, or its entry in `paths`.", path.join(".")),
            );
        }
        return;
    };
    let is_wanted = |entry: &Value| {
        rules.iter().flat_map(|rule| &rule.tolerations).any(|wanted| wanted.to_json() == normalised(entry))
    };
    let (kept, withdrawn): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(entry, own)| !own || is_wanted(entry));
    let mut record: Vec<Value> = kept.iter().filter(|(_, own)| *own).map(|(entry, _)| normalised(entry)).collect();
    let mut list: Vec<Value> = kept.into_iter().map(|(entry, _)| entry).collect();
    let (added, mut reasons): (Vec<Value>, Vec<String>) = append(&mut list, rules).into_iter().unzip();
    reasons.extend(
        withdrawn.iter().map(|(entry, _)| format!("No rule calls for the toleration of {} any more.", describe(entry))),
    );
    record.extend(added);

    let changes_list = !reasons.is_empty();
    if !changes_list && record.len() == recorded(owner).len() {
        return;
    }
    let or_null = |items: Vec<Value>| if items.is_empty() { Value::Null } else { items.into() };
    let mut patch = json!({});
    if changes_list {
        *path.iter().fold(&mut patch, |value, step| &mut value[step]) = or_null(list);
    } else {
        reasons.push("Brings the record of its own tolerations up to date.".to_owned());
    }
    patch["metadata"]["annotations"][RECORD] = (!record.is_empty()).then(|| Value::from(record).to_string()).into();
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
    let mut list = pod.items("/spec/tolerations").to_vec();
    let reasons: Vec<String> = append(&mut list, rules).into_iter().map(|(_, reason)| reason).collect();
    if !reasons.is_empty() {
        plan.push(Step::patch(pod, json!({"spec": {"tolerations": list}}), reasons.join(" ")));
    }
}
