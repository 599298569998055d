//! Turns a logged object into a manifest that the API server will create.

use serde_json::{Value, json};
use wakeline_schemas::{Data, PatchOp, crds};

use crate::State;

pub struct Manifest {
    pub object: Value,
    /// What the person who applies it should know.
    pub notes: Vec<String>,
}

/// The error says why the log cannot give this object back.
pub fn clean(State { event, object: old }: &State) -> Result<Manifest, String> {
    let Data::Change(data) = &event.data else { return Err("it is no Kubernetes object".to_owned()) };
    let lacking: Vec<&str> = data
        .redacted
        .iter()
        .chain(&data.omitted)
        .map(String::as_str)
        .filter(|path| !path.starts_with("/status"))
        .collect();
    if !lacking.is_empty() {
        return Err(format!(
            "the log never held its values at {}, and it would come back with blanks. `wakeline at` prints the rest",
            lacking.join(", ")
        ));
    }
    // `redacted` is that of a later event then, which may have dropped the value that was blanked.
    let was_blank = |operation: &PatchOp| {
        !matches!(operation, PatchOp::Add { .. }) && json!(operation)["old"].to_string().contains("\"\"")
    };
    if *old != data.object && data.patch.iter().flatten().any(was_blank) {
        return Err("that state was worked back from a later event, and may hold a redacted value".to_owned());
    }
    let (mut object, mut notes) = (Value::clone(old), Vec::new());
    object["metadata"] = json!({"name": old.name()});
    for key in ["namespace", "labels", "annotations"].into_iter().filter(|key| !old["metadata"][key].is_null()) {
        object["metadata"][key] = old["metadata"][key].clone();
    }
    if let Some(owner) = old.owners().next() {
        notes.push(format!(
            "It no longer names its owner, {}: the garbage collector could delete it at once.",
            owner.object
        ));
    }
    let job_labels = json!({"controller-uid": null, "batch.kubernetes.io/controller-uid": null});
    let without_annotations = |keys: &[&str]| json!({"metadata": {"annotations": keys.iter().map(|key| (*key, Value::Null)).collect::<Value>()}});
    let assigned = match (old.group_kind().group.as_str(), old.kind()) {
        ("", "Service") if old["spec"]["clusterIP"] != "None" => {
            json!({"spec": {"clusterIP": null, "clusterIPs": null}})
        }
        ("", "Pod") => json!({"spec": {"nodeName": null, "ephemeralContainers": null, "priority": null}}),
        ("", "PersistentVolume") if old["spec"]["claimRef"].is_object() => {
            json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}})
        }
        ("", "PersistentVolumeClaim") => {
            notes.extend(
                old.text("/spec/volumeName").map(|volume| {
                    format!("It binds only once the volume {volume} exists and its `claimRef` has no uid.")
                }),
            );
            without_annotations(&["pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"])
        }
        ("apps", "Deployment") => without_annotations(&["deployment.kubernetes.io/revision"]),
        ("apps", "DaemonSet") => without_annotations(&["deprecated.daemonset.template.generation"]),
        ("batch", "Job") if old["spec"]["manualSelector"] != true => {
            notes.push("The Job will run again.".to_owned());
            json!({"metadata": {"labels": job_labels}, "spec": {"selector": null, "template": {"metadata": {"labels": job_labels}}}})
        }
        (crds::GROUP, crds::WORKER_POOL) => json!({"spec": {"adoptFrom": old.uid()}}),
        _ => json!({}),
    };
    json_patch::merge(&mut object, &assigned);
    json_patch::merge(&mut object, &json!({"status": null}));
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| *value != json!({}));
    }
    Ok(Manifest { object, notes })
}
