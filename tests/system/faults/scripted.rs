//! A script under faults: it keeps a PodTemplate for each ServiceAccount, with a value that it reads from a LimitRange.
//!
//! So the end state shows whether each read was a subscription, and whether what was applied was repaired and removed.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wakeline_lab::{Api, apps};
use wakeline_schemas::Object;

pub const FUNCTION: &str = "mirror";
pub const SETTINGS: &str = r#"
[functions.mirror]
source = """
export const meta = {
  watch: { resource: "serviceaccounts", namespaces: ["NAMESPACE"] },
  reads: ["limitranges"],
  writes: { podtemplates: ["apply"] },
};
export function reconcile({ metadata: { name, labels } }, ctx) {
  const value = ctx.get("limitranges", labels.from)?.metadata.labels.value ?? "none";
  const template = { spec: { containers: [{ name: "a", image: "a" }] } };
  ctx.apply({ apiVersion: "v1", kind: "PodTemplate", metadata: { name, labels: { value } }, template }, "Mirrors it.");
}
"""
"#;
/// Someone else's PodTemplate has the name of this ServiceAccount.
const TAKEN: &str = "slot-0";

fn named(kind: &str, namespace: &str, name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name, "labels": labels}})
}

pub async fn prepare(api: &Api, namespace: &str) {
    let mut theirs = named("PodTemplate", namespace, TAKEN, json!({"value": "theirs"}));
    theirs["template"] = apps::template("a", "Always");
    api.create(theirs).await;
}

/// Changes an input, or spoils an output. Gives a watched object that it has deleted.
pub async fn step(api: &Api, namespace: &str, step: u32, random: &mut fastrand::Rng) -> Option<Object> {
    let [name, other] = [(); 2].map(|()| format!("slot-{}", random.u8(..8)));
    let (kind, labels, deletes) = match random.u8(..100) {
        roll @ 0..55 => ("LimitRange", json!({"value": step.to_string()}), roll < 4),
        roll @ 55..85 => ("ServiceAccount", json!({"from": other}), roll < 60),
        _ if name == TAKEN => return None,
        roll => {
            // The function may delete it at any moment.
            let path = format!("/api/v1/namespaces/{namespace}/podtemplates/{name}");
            let drift = json!({"metadata": {"labels": {"value": "drifted"}}});
            let (method, body) =
                if roll < 90 { (http::Method::DELETE, json!({})) } else { (http::Method::PATCH, drift) };
            api.cluster.write(method, &path, &body).await.ok();
            return None;
        }
    };
    let wanted = named(kind, namespace, &name, labels);
    match api.get(&wanted.clone().into()).await {
        Some(found) if deletes => {
            api.delete(&found).await;
            return Some(found).filter(|_| kind == "ServiceAccount");
        }
        Some(found) => api.patch(&found, wanted).await,
        None => api.create(wanted).await,
    };
    None
}

pub async fn check_end(api: &Api, namespace: &str) -> Result<(), String> {
    let labelled = async |plural: &str, label: &str| -> BTreeMap<String, String> {
        let objects = api.list(&format!("/api/v1/namespaces/{namespace}/{plural}")).await;
        objects
            .iter()
            .map(|object| (object.name().to_owned(), object.label(label).unwrap_or_default().to_owned()))
            .collect()
    };
    let sources = labelled("limitranges", "value").await;
    let mut wanted = labelled("serviceaccounts", "from").await;
    wanted.values_mut().for_each(|from| *from = sources.get(from).map_or("none", String::as_str).to_owned());
    wanted.insert(TAKEN.to_owned(), "theirs".to_owned());
    let found = labelled("podtemplates", "value").await;
    (found == wanted && found.len() > 1)
        .then_some(())
        .ok_or_else(|| format!("the script has left {found:?}, and not {wanted:?}"))
}
