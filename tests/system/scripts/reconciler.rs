//! A function in Rust has what a script has.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wakeline_lab::Process;

use super::Installation;

async fn installed(example: &str, params: Value) -> Installation {
    let lab = Installation::with(json!({example: {"external": true, "params": params}}), json!({})).await;
    let rule = ["--clusterrole=cluster-admin", "--serviceaccount=wakeline:w-bridge"];
    lab.rig.plane.kubectl(&[&["create", "clusterrolebinding", "reads"], &rule[..]].concat(), "");
    lab
}

fn start(lab: &Installation, example: &str) -> Process {
    let mut command = lab.command(&format!("examples/{example}"), "bridge");
    command.env("KUBECONFIG", lab.rig.folder.write("admin.json", lab.rig.plane.kubeconfig_value().to_string()));
    lab.rig.spawn(command.envs(wakeline_lab::chart::login(example)))
}

#[tokio::test]
async fn a_reconciler_follows_what_it_read_from_zero_replicas_and_prunes() {
    let lab = installed("team-quota", json!({"pods": "20"})).await;
    let function = start(&lab, "team-quota");
    let sales = lab.namespace("sales", json!({"team": "sales"})).await;
    lab.has("ResourceQuota", "sales", "default", "/spec/hard/pods", "20").await;
    assert!(function.terminate().await.success());

    let metadata = json!({"namespace": "platform", "name": "quota-sizes"});
    lab.rig
        .api
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"sales": "80"}}))
        .await;
    let _function = start(&lab, "team-quota");
    lab.has("ResourceQuota", "sales", "default", "/spec/hard/pods", "80").await;
    lab.rig.api.patch(&sales, json!({"metadata": {"labels": {"team": null}}})).await;
    lab.has("ResourceQuota", "sales", "default", "/kind", Value::Null).await;
}

#[tokio::test]
async fn a_reconcilers_timer_survives_a_restart() {
    const LABEL: &str = "/metadata/labels/example.com~1frozen";
    let lab = installed("change-freeze", json!({})).await;
    let function = start(&lab, "change-freeze");
    let sales = lab.namespace("sales", json!({"example.com/frozen": "stale"})).await;
    // It has started once it has removed that.
    lab.has("Namespace", "", "sales", LABEL, Value::Null).await;
    let end = Timestamp::now() + SignedDuration::from_secs(10);
    lab.rig.api.patch(&sales, json!({"metadata": {"annotations": {"example.com/frozen-until": end}}})).await;
    lab.has("Namespace", "", "sales", LABEL, "true").await;
    // So that no event is left that would wake it.
    lab.rig.wait_for(2, "fn.lab.change-freeze.*.*.*.*.applied").await;
    lab.rig.idle("lab_change-freeze").await;
    assert!(function.terminate().await.success());
    let _function = start(&lab, "change-freeze");
    lab.has("Namespace", "", "sales", LABEL, Value::Null).await;
    assert!(Timestamp::now() >= end);
}
