//! What a function applies is repaired and removed, and nothing else is touched.

use serde_json::{Value, json};

use super::{Installation, QUOTA, config_map_for, on_config_maps};

const PODS: &str = "/spec/hard/pods";

#[tokio::test]
async fn an_applied_object_follows_what_was_read_is_repaired_and_goes_when_it_is_no_longer_applied() {
    let lab = Installation::new().await;
    let api = &lab.rig.api;
    let existing = lab.namespace("a", json!({"team": "red"})).await;
    let runner = lab.start("runner");
    let function = lab.deploy("quota", QUOTA, &["-p", "pods=\"20\""]).await;
    assert_eq!(function.kind(), "ClusterFunction");
    let quota = lab.has("ResourceQuota", "a", "default", PODS, "20").await.unwrap();
    lab.becomes(&function, "Running").await;
    lab.rig.wait_for(1, "fn.lab._quota.*.*.*.*.applied").await;
    let file = lab.rig.folder.join("quota.js").display().to_string();
    let replayed = lab.rig.cli(&["replay", &file, "--since", "1h", "-p", "pods=\"20\""]).await;
    assert!(replayed.contains("1 write as applied, 0 new, 0 applied but no longer planned, 0 refused"), "{replayed}");
    let events = format!("/api/v1/namespaces/a/events?fieldSelector=involvedObject.uid={}", quota.uid());
    let told =
        wakeline_lab::eventually("the team is told", async || api.list(&events).await.pop().ok_or("no Event")).await;
    assert_eq!(
        [&told["reason"], &told["message"], &told["source"]["component"]],
        ["Applied", "Team red gets 20 Pods.", "wakeline-quota"]
    );

    let sizes = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "quota-sizes", "namespace": "platform"}, "data": {"red": "5"}});
    let sizes = api.create(sizes).await;
    lab.has("ResourceQuota", "a", "default", PODS, "5").await;
    api.patch(&quota, json!({"metadata": {"labels": {"theirs": "kept"}}, "spec": {"hard": {"pods": "99"}}})).await;
    assert_eq!(lab.has("ResourceQuota", "a", "default", PODS, "5").await.unwrap().label("theirs"), Some("kept"));
    for _ in 0..2 {
        api.delete(&quota).await;
        lab.has("ResourceQuota", "a", "default", PODS, "5").await;
    }
    api.delete(&sizes).await;
    lab.has("ResourceQuota", "a", "default", PODS, "20").await;
    let started = lab.rig.events("fn.lab._quota.core.resourcequota.a.default.started").await;
    assert_eq!(started.iter().filter(|event| event["data"]["actions"][0]["verb"] == "create").count(), 3);

    // Someone's own quota, and someone's copy of the function's.
    let theirs = lab.namespace("b", json!({})).await;
    let copied = lab.find("v1", "ResourceQuota", "a", "default").await.unwrap();
    for (namespace, name) in [("b", "default"), ("a", "copy")] {
        let metadata = json!({"namespace": namespace, "name": name, "annotations": copied["metadata"]["annotations"]});
        api.create(
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": "7"}}}),
        )
        .await;
    }
    api.patch(&theirs, json!({"metadata": {"labels": {"team": "blue"}}})).await;
    assert!(lab.reason("_quota.core.resourcequota.b.default.refused").await.contains("did not make it"));
    for namespace in [&theirs, &existing] {
        api.patch(namespace, json!({"metadata": {"labels": {"team": null}}})).await;
    }
    lab.has("ResourceQuota", "a", "default", PODS, Value::Null).await;
    lab.settle().await;
    lab.has("ResourceQuota", "b", "default", PODS, "7").await;
    lab.has("ResourceQuota", "a", "copy", PODS, "7").await;
    assert!(!runner.output().contains("Violation") && !runner.output().contains("WARN"), "{}", runner.output());
}

#[tokio::test]
async fn a_field_that_is_no_longer_applied_goes_and_objects_outlive_their_function_until_they_are_withdrawn() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    let body = "ctx.apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: `${map.metadata.name}-too` }, data: map.data }, 'Mirrors it.');";
    let function = lab.deploy("mirror", &on_config_maps("mirror", body), &[]).await;
    let mut sources = Vec::new();
    for name in ["a", "b", "c"] {
        sources.push(config_map_for(&lab.rig, "mirror", name).await);
    }
    lab.has("ConfigMap", "shop", "a-too", "/data", json!({"a": "1"})).await;
    lab.rig.api.patch(&sources[0], json!({"data": {"a": null, "b": "2"}})).await;
    lab.has("ConfigMap", "shop", "a-too", "/data", json!({"b": "2"})).await;

    // What the log shows of a secret is never written.
    lab.rig.api.patch(&sources[0], json!({"data": {"password": "Zq8-hunter-2231"}})).await;
    assert!(
        lab.becomes(&function, "Failing")
            .await
            .contains("mirror.js:3: it would write /data/password as the log shows it")
    );
    lab.has("ConfigMap", "shop", "a-too", "/data", json!({"b": "2"})).await;
    lab.rig.api.delete(&sources[0]).await;
    lab.has("ConfigMap", "shop", "a-too", "/data", Value::Null).await;
    lab.becomes(&function, "Running").await;

    let kept = lab.has("ConfigMap", "shop", "c-too", "/data/a", "1").await.unwrap();
    lab.rig.api.patch(&kept, json!({"metadata": {"annotations": {"wakeline.io/keep": "true"}}})).await;
    let refused = wakeline_lab::run(lab.rig.command("wakeline").args(["withdraw", "shop.mirror", "--apply"]));
    assert!(refused.unwrap_err().contains("would put all back"));
    // A rehearsal of the file takes the deployed function's objects for its own.
    let file = lab.rig.folder.write("mirror.js", on_config_maps("mirror", &body.replace("map.data", "{ a: 'new' }")));
    let rehearsed = lab.rig.cli(&["fn", "dev", file.to_str().unwrap(), "-n", "shop", "--once"]).await;
    assert!(rehearsed.contains("patch configmap/b-too") && !rehearsed.contains("refused"), "{rehearsed}");
    lab.rig.api.delete(&function).await;
    wakeline_lab::until("it is gone", async || !lab.rig.cli(&["fn", "list"]).await.contains("mirror")).await;
    assert!(lab.rig.cli(&["withdraw", "shop.mirror"]).await.contains("b-too"));
    lab.has("ConfigMap", "shop", "b-too", "/data/a", "1").await;
    lab.rig.cli(&["withdraw", "shop.mirror", "--apply"]).await;
    assert!(lab.find("v1", "ConfigMap", "shop", "b-too").await.is_none());
    assert!(lab.find("v1", "ConfigMap", "shop", "c-too").await.is_some());
}

#[tokio::test]
async fn objects_of_a_kind_that_it_no_longer_declares_are_pruned_and_the_kind_is_no_longer_published() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    let body = "ctx.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { name: 'made' } }, 'Needs it.');";
    let first = on_config_maps("maker", body).replace("writes: {", "writes: { secrets: 'apply',");
    let function = lab.deploy("maker", &first, &[]).await;
    config_map_for(&lab.rig, "maker", "a").await;
    lab.has("Secret", "shop", "made", "/kind", "Secret").await;
    lab.rig.api.patch(&function, json!({"spec": {"source": on_config_maps("maker", "")}})).await;
    lab.has("Secret", "shop", "made", "/kind", Value::Null).await;
    wakeline_lab::until("it watches no Secrets", async || !lab.rig.cli(&["status"]).await.contains("secrets")).await;
    lab.becomes(&function, "Running").await;
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_a_suspended_function_catches_up() {
    let lab = Installation::new().await;
    let _runner = lab.start("runner");
    let body =
        "ctx.patch(map, (copy) => { copy.data.b = '2'; copy.data.token = 'ghp_' + 'Ab3x'.repeat(9); }, 'Adds b.');";
    let function = lab.deploy("add", &on_config_maps("add", body), &["--dry-run"]).await;
    let map = config_map_for(&lab.rig, "add", "a").await;
    let planned = lab.rig.wait_for(1, "fn.lab.shop_add.core.configmap.shop.a.planned").await;
    assert_eq!(planned[0]["data"]["actions"][0]["patch"], json!({"data": {"b": "2"}}));
    lab.becomes(&function, "DryRun").await;
    lab.rig.api.patch(&function, json!({"spec": {"dryRun": false, "suspend": true}})).await;
    lab.becomes(&function, "Suspended").await;
    assert_eq!(lab.rig.api.get(&map).await.unwrap().resource_version(), map.resource_version());
    lab.rig.api.patch(&function, json!({"spec": {"suspend": false}})).await;
    lab.has("ConfigMap", "shop", "a", "/data/token", format!("ghp_{}", "Ab3x".repeat(9))).await;
    lab.settle().await;
    assert!(!lab.rig.nats.stores("Ab3xAb3x"));
}

#[tokio::test]
async fn joined_patches_keep_a_deletion_and_a_field_that_a_crash_left_held_is_released() {
    let lab = Installation::new().await;
    let held = config_map_for(&lab.rig, "set", "held").await;
    let patch = ["-n", "shop", "patch", "cm/held", "-p", r#"{"data": {"a": null, "b": "2"}}"#];
    lab.rig.plane.kubectl(&[&patch[..], &["--field-manager", "wakeline-runner"]].concat(), "");
    config_map_for(&lab.rig, "set", "new").await;
    let _runner = lab.start("runner");
    let body = "ctx.patch(map, { data: null }, 'Empties it.'); ctx.patch(map, { data: { b: '2' } }, 'Sets b.');";
    lab.deploy("set", &on_config_maps("set", body), &[]).await;
    lab.has("ConfigMap", "shop", "new", "/data", json!({"b": "2"})).await;
    let owns_nothing = |map: &wakeline_schemas::Object| {
        map.items("/metadata/managedFields").iter().all(|entry| entry["fieldsV1"]["f:data"]["f:b"].is_null())
    };
    lab.rig.api.once("the field is released", &held, owns_nothing).await;

    let body = "const data = { ...ctx.copyOf('cm', 'held'), more: 'x' };
        ctx.apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'copy' }, data }, 'Copies it.');";
    lab.deploy("copy", &on_config_maps("copy", body), &[]).await;
    config_map_for(&lab.rig, "copy", "a").await;
    assert!(lab.reason("shop_copy.*.*.*.*.failed").await.contains("`copyOf` must be all of the data"));
}
