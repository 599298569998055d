//! A function in Rust has what a script has.

use serde_json::{Value, json};

use super::Installation;

#[tokio::test]
async fn a_reconciler_follows_what_it_read_from_zero_replicas_and_prunes() {
    let functions = json!({"team-quota": {"external": true, "params": {"pods": "20"}}});
    let lab = Installation::with(functions, json!({})).await;
    let start = || {
        let mut command = lab.command("examples/team-quota", "bridge");
        command.env("KUBECONFIG", lab.rig.folder.write("admin.json", lab.rig.plane.kubeconfig_value().to_string()));
        command.env("WAKELINE_NATS__INBOX_PREFIX", "_INBOX_team-quota");
        lab.rig.spawn(command.env("WAKELINE_NATS__USER", "team-quota").env("WAKELINE_NATS__PASSWORD", "team_quota"))
    };
    let rule = ["--clusterrole=cluster-admin", "--serviceaccount=wakeline:w-bridge"];
    lab.rig.plane.kubectl(&[&["create", "clusterrolebinding", "reads"], &rule[..]].concat(), "");
    let function = start();
    let sales = lab.namespace("sales", json!({"team": "sales"})).await;
    lab.has("ResourceQuota", "sales", "default", "/spec/hard/pods", "20").await;
    assert!(function.terminate().await.success());

    let metadata = json!({"namespace": "platform", "name": "quota-sizes"});
    lab.rig
        .api
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"sales": "80"}}))
        .await;
    let _function = start();
    lab.has("ResourceQuota", "sales", "default", "/spec/hard/pods", "80").await;
    lab.rig.api.patch(&sales, json!({"metadata": {"labels": {"team": null}}})).await;
    lab.has("ResourceQuota", "sales", "default", "/kind", Value::Null).await;
}
