//! Only what was asked for is published, and only to those who may read it.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use wakeline_lab::{Rig, eventually, run};

use crate::{BRIDGE, CLEANERS_TURN, WATCH_CONFIG_MAPS, summary};

const CLEANER: &str = "[functions.cascade-cleaner]\nnamespaces = ['NAMESPACE']\ndry_run = true\n";

async fn status_says(rig: &Rig, text: &str) {
    eventually(text, async || {
        let status = rig.cli(&["status"]).await;
        if status.contains(text) { Ok(()) } else { Err(status) }
    })
    .await;
}

fn maps_in(namespace: &str) -> String {
    format!("k8s.lab.core.configmap.{namespace}.>")
}

async fn map_in(rig: &Rig, namespace: &str, name: &str, annotations: Value) -> wakeline_schemas::Object {
    let metadata = json!({"name": name, "namespace": namespace, "annotations": annotations});
    rig.api
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "CONTENT"}}))
        .await
}

#[tokio::test]
async fn the_cleaner_publishes_no_config_maps_data_until_the_operator_asks_for_it() {
    let rig = Rig::new(1).await;
    let _turn = CLEANERS_TURN.lock().await;
    let other = rig.api.namespace().await;
    let owner = json!({"wakeline.io/delete-with": "deploy/web"});
    rig.configure(CLEANER);
    let up = rig.up();
    rig.synced("configmaps").await;
    map_in(&rig, &rig.namespace, "own", json!({})).await;
    let declared = map_in(&rig, &other, "declared", owner.clone()).await;
    let created = &rig.wait_for(1, &maps_in(&other)).await[0];
    assert_eq!(created["data"]["object"]["metadata"]["annotations"], owner);
    assert_eq!(created["data"]["omitted"], json!(["/data"]));
    rig.api.patch(&declared, json!({"metadata": {"annotations": null}})).await;
    rig.wait_for(2, &maps_in(&other)).await;
    assert!(!rig.nats.stores("CONTENT"));

    assert!(up.terminate().await.success());
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{CLEANER}"));
    let _up = rig.up();
    eventually("the unchanged object is stored whole", async || {
        let last = rig.events(&maps_in(&rig.namespace)).await.pop();
        last.clone().filter(|last| last["data"]["object"]["data"]["a"] == "CONTENT").ok_or(last)
    })
    .await;
}

#[tokio::test]
async fn a_function_keeps_to_the_operators_filter_or_says_how_it_goes_beyond() {
    let rig = Rig::new(1).await;
    let _turn = CLEANERS_TURN.lock().await;
    let other = rig.api.namespace().await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{CLEANER}"));
    let up = rig.up();
    rig.synced("configmaps").await;
    map_in(&rig, &other, "private", json!({})).await;
    map_in(&rig, &other, "declared", json!({"wakeline.io/delete-with": "deploy/web"})).await;
    assert_eq!(summary(&rig.wait_for(1, &maps_in(&other)).await), ["created declared"]);
    assert!(!rig.nats.stores("CONTENT"));
    let note = "publishes the metadata of every one with the annotation wakeline.io/delete-with";
    up.says(note).await;
    status_says(&rig, note).await;
}

#[tokio::test]
async fn an_object_on_which_a_condition_fails_is_reported_and_neither_enters_nor_leaves() {
    let rig = Rig::new(1).await;
    rig.configure(&WATCH_CONFIG_MAPS.replace(" }]", ", when = 'int(object.data.value) > 0' }]"));
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let never = rig.config_map("never", "CONTENT").await;
    let map = rig.config_map("a", "1").await;
    rig.api.patch(&map, json!({"data": {"value": "CONTENT"}})).await;
    rig.wait_for(2, &maps_in(&rig.namespace)).await;
    status_says(&rig, "the condition `int(object.data.value) > 0` failed").await;
    rig.api.delete(&never).await;
    rig.api.patch(&map, json!({"data": {"value": "0", "more": "CONTENT"}})).await;
    assert_eq!(summary(&rig.wait_for(3, &maps_in(&rig.namespace)).await), ["created a", "updated a", "left a"]);
    assert!(!rig.nats.stores("CONTENT"));
    wakeline_lab::until("the report ends", async || !rig.cli(&["status"]).await.contains("failed")).await;
}

#[tokio::test]
async fn the_local_server_lets_in_only_those_who_can_read_its_users_files() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let up = rig.spawn(rig.local_command().arg("up"));
    up.says("watching configmaps").await;
    let folder = rig.folder.join("wakeline");
    let url = fs::read_to_string(folder.join("nats.url")).unwrap();
    let address = url.rsplit(['@', '/']).next().unwrap();
    assert!(async_nats::connect(address).await.is_err());
    for private in [folder.clone(), folder.join("nats.url"), folder.join("nats.conf")] {
        assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o77, 0);
    }

    assert_eq!(run(rig.local_command().arg("env")).unwrap(), format!("export NATS_URL='{url}'\n"));
    let server: async_nats::ServerAddr = url.parse().unwrap();
    let password = server.password().unwrap();
    let options =
        async_nats::ConnectOptions::with_user_and_password(server.username().unwrap().into(), password.into());
    options.connect(address).await.unwrap();
    assert!(run(rig.local_command().args(["status", "--nats-url", address])).unwrap().contains("watching"));
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", up.child_named("nats-server"))).unwrap();
    assert!(!up.output().contains(password) && !arguments.contains(password));

    assert!(up.terminate().await.success());
    assert!(run(rig.local_command().arg("env")).unwrap_err().contains("`wakeline up` starts one"));
    let up = rig.spawn(rig.local_command().arg("up"));
    up.says("watching configmaps").await;
    assert!(run(rig.local_command().arg("env")).unwrap().contains(password));
}

#[tokio::test]
async fn check_finds_a_misspelt_resource_in_redact_and_notes_a_missing_archive_folder() {
    let rig = Rig::new(1).await;
    let url = format!("file://{}", rig.folder.join("missing").display());
    let redact = "redact = [{ resource = 'confimaps', paths = ['data.licence'] }]";
    rig.configure(&format!("[bridge]\n{redact}\n[archive]\nurl = '{url}'"));
    rig.cli(&["init"]).await;
    let output = rig.try_cli(&["check", "--live"]).await;
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(!output.status.success() && printed.contains("did you mean `configmaps`?"), "{printed}");
    let noted = String::from_utf8_lossy(&output.stderr);
    assert!(noted.contains(&format!("{url} does not exist")) && !printed.contains("The archive"), "{printed}{noted}");
}
