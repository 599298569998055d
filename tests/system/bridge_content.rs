//! What events hold, and that no object or message can stop the bridge.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use wakeline_lab::{Rig, unique};
use wakeline_schemas::{escaping, json_schema, token};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, assert_chains, summary, upstream};

#[tokio::test]
async fn each_action_is_a_valid_cloudevent_with_a_patch_from_the_one_before() {
    let rig = Rig::new(1).await;
    let group = format!("{}.example.com", unique("g"));
    rig.api.define(&group, "Widget", &["v1"]).await;
    let create = async |name: &str, size: u64| {
        let rest = json!({"metadata": {"labels": {"tier": "web"}}, "spec": {"size": size}});
        rig.create(&format!("{group}/v1"), "Widget", name, rest).await
    };
    let widget = create("w", 1).await;
    rig.configure(&format!("[bridge]\nwatch = [{{ resource = 'Widget.{group}', selector = 'tier=web', when = 'object.spec.size + 1 < 10' }}]"));
    let _bridge = rig.start(BRIDGE);
    rig.wait_for(1, "sys.lab.bridge.*.synced").await;

    rig.api.patch(&widget, json!({"spec": {"size": 2}})).await;
    rig.api.patch_status(&widget, json!({"ready": true})).await;
    rig.api.patch(&widget, json!({"metadata": {"labels": {"tier": "db"}}})).await;
    rig.api.patch(&widget, json!({"spec": {"size": 3}})).await;
    rig.api.patch(&widget, json!({"metadata": {"labels": {"tier": "web"}}})).await;
    rig.api.delete(&create("too-large", 50).await).await;
    rig.api.delete(&widget).await;
    create("w", 4).await;

    let events = rig.wait_for(7, "k8s.>").await;
    assert_eq!(
        summary(&events),
        ["listed w", "updated w", "status-updated w", "left w", "entered w", "deleted w", "created w"]
    );
    assert_chains(&events);
    let updated = &events[1];
    assert_eq!(
        updated.subject,
        format!("wakeline.k8s.lab.{}.widget.{}.w.updated", group.replace('.', "_"), rig.namespace)
    );
    assert!(
        updated["data"]["patch"]
            .as_array()
            .unwrap()
            .contains(&json!({"op": "replace", "path": "/spec/size", "value": 2, "old": 1}))
    );
    let system: Value = rig.api.cluster.get("/api/v1/namespaces/kube-system").await.unwrap();
    assert_eq!((&updated["clusteruid"], &updated["manager"]), (&system["metadata"]["uid"], &json!("lab")));
    assert!(updated["data"]["object"]["metadata"].get("managedFields").is_none());

    let schemas = json_schema::all();
    for logged in rig.events(">").await {
        assert_eq!(logged.content_type.as_deref(), Some("application/cloudevents+json"));
        serde_json::from_value::<cloudevents::Event>(logged.event.clone()).unwrap();
        let (_, schema) = schemas.iter().find(|(_, schema)| schema["$id"] == logged["dataschema"]).unwrap();
        jsonschema::validate(schema, &logged["data"]).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs the folder UPSTREAM_SCHEMAS"]
async fn upstream_cloudevents_schema_accepts_the_events() {
    let schema: Value = serde_json::from_slice(&std::fs::read(upstream("cloudevents.schema.json")).unwrap()).unwrap();
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let _object = rig.config_map("a", "").await;
    let _bridge = rig.start(BRIDGE);
    rig.wait_for(2, ">").await.iter().for_each(|logged| jsonschema::validate(&schema, logged).unwrap());
}

#[tokio::test]
async fn hostile_names_pass_and_survive_a_restart() {
    let rig = Rig::new(1).await;
    rig.configure("[bridge]\nwatch = [{ resource = 'roles', namespaces = ['NAMESPACE'] }]");
    let bridge = rig.start(BRIDGE);
    rig.wait_for(1, "sys.lab.bridge.*.synced").await;
    let long = "x".repeat(3000);
    let other_long = format!("{}y", "x".repeat(2999));
    let names = [
        "a.b:c",
        "*",
        ">",
        "a b",
        "a..b",
        "a_b",
        "a.b",
        "é☃",
        "a\"b?#",
        "a\r\nPUB x 0\r\n",
        "\u{1b}[2J",
        &long,
        &other_long,
    ];
    let mut roles = Vec::new();
    for name in names {
        roles.push(rig.create("rbac.authorization.k8s.io/v1", "Role", name, json!({})).await);
    }
    rig.wait_for(names.len(), "k8s.>").await;
    bridge.terminate().await;
    for role in &roles {
        rig.api.patch(role, json!({"metadata": {"labels": {"a": "b"}}})).await;
    }
    let _bridge = rig.start(BRIDGE);
    assert_chains(&rig.wait_for(2 * names.len(), "k8s.>").await);
    for name in names {
        let events = rig.events(&format!("k8s.lab.*.role.*.{}.*", token::escape(name))).await;
        assert_eq!(
            summary(&events),
            ["created", "updated"].map(|action| format!("{action} {}", escaping::attribute(name)))
        );
        assert_eq!(events[1]["data"]["object"]["metadata"]["name"], name);
    }
    let shown = rig.cli(&["tail", "roles", "--since", "1h", "--no-follow"]).await;
    assert_eq!(shown.lines().count(), 2 * names.len());
    assert!(!shown.contains(['\u{1b}', '\r']));
}

#[tokio::test]
async fn a_6_mb_object_goes_to_the_object_store_and_still_gets_its_patch() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    // Each of these is six bytes of JSON.
    let large = rig.config_map("large", &"\u{1}".repeat(500_000)).await;
    let value = "\u{1}".repeat(500_000);
    rig.api.patch(&large, json!({"data": {"more": value}})).await;
    rig.api.patch(&large, json!({"metadata": {"labels": {"a": "b"}}})).await;
    rig.config_map("after", "").await;
    rig.wait_for(4, CONFIG_MAPS).await;

    let mut events = rig.events("k8s.lab.core.configmap.*.large.*").await;
    for logged in &mut events {
        assert!(logged.name() == "large" && logged.get("data").is_none());
        let (bucket, name) =
            logged["dataref"].as_str().unwrap().strip_prefix("nats-object:").unwrap().split_once('/').unwrap();
        let mut body = Vec::new();
        rig.jetstream
            .get_object_store(bucket)
            .await
            .unwrap()
            .get(name)
            .await
            .unwrap()
            .read_to_end(&mut body)
            .await
            .unwrap();
        logged.event["data"] = serde_json::from_slice(&body).unwrap();
    }
    assert!(events[2]["data"]["object"].to_string().len() > 6_000_000);
    assert_chains(&events);
    assert!(rig.cli(&["tail", "cm/large", "--since", "1h", "--no-follow"]).await.contains("+labels.a=\"b\""));
}

#[tokio::test]
async fn a_field_that_readers_could_not_parse_is_left_out() {
    let rig = Rig::new(1).await;
    let group = format!("{}.example.com", unique("g"));
    rig.api.define(&group, "Pit", &["v1"]).await;
    rig.create(&format!("{group}/v1"), "Pit", "shallow", json!({})).await;
    rig.configure(&format!("[bridge]\nwatch = ['*.{group}']"));
    let _bridge = rig.start(BRIDGE);
    rig.wait_for(1, "sys.lab.bridge.*.synced").await;
    let spec = format!("{}1{}", "{\"a\":".repeat(300), "}".repeat(300));
    let manifest =
        format!(r#"{{"apiVersion":"{group}/v1","kind":"Pit","metadata":{{"name":"deep"}},"other":1,"spec":{spec}}}"#);
    rig.plane.kubectl(&["create", "-n", &rig.namespace, "-f", "-"], &manifest);
    let data = rig.wait_for(2, "k8s.>").await[1]["data"].clone();
    assert_eq!((&data["omitted"], &data["object"]["other"]), (&json!(["/spec"]), &json!(1)));

    let reserved = r#""$serde_json::private::RawValue":"x""#;
    let manifest = manifest.replace("deep", "odd").replace(&spec, &format!("{{{reserved}}},{reserved}"));
    rig.plane.kubectl(&["create", "-n", &rig.namespace, "-f", "-"], &manifest);
    let data = rig.wait_for(3, "k8s.>").await[2]["data"].clone();
    assert_eq!(data["omitted"], json!(["/_serde_json::private::RawValue", "/spec"]));
    let live: serde_json::Value =
        rig.api.cluster.get(&format!("/apis/{group}/v1/namespaces/{}/pits/odd", rig.namespace)).await.unwrap();
    assert_eq!(live["spec"], json!({"_serde_json::private::RawValue": "x"}));

    let fresh = Rig::new(1).await;
    fresh.configure(&format!("[bridge]\nwatch = ['*.{group}']"));
    let _lister = fresh.start(BRIDGE);
    assert_eq!(fresh.wait_for(1, "k8s.*.*.*.*.odd.listed").await[0]["data"], data);
}

#[tokio::test]
async fn junk_on_an_objects_subjects_is_set_aside() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let object = rig.config_map("a", "0").await;
    let first = rig.wait_for(1, CONFIG_MAPS).await.remove(0);
    let junk = async |subject: String, payload: &'static str| {
        rig.jetstream.publish(subject, payload.into()).await.unwrap().await.unwrap()
    };
    let on = |action: &str| first.subject.replace(".created", &format!(".{action}"));

    junk(on("deleted"), "{not json").await;
    rig.api.patch(&object, json!({"data": {"value": "1"}})).await;
    rig.wait_for(3, CONFIG_MAPS).await;
    bridge.terminate().await;
    // This one hides the real last event of its subject.
    junk(on("updated"), "{}").await;
    junk(on("renamed"), "{}").await;
    junk("wakeline.k8s.lab".to_owned(), "").await;
    rig.api.patch(&object, json!({"data": {"value": "2"}})).await;
    let _bridge = rig.start(BRIDGE);

    let mut events = rig.wait_for(6, CONFIG_MAPS).await;
    events.retain(|event| event["specversion"] == "1.0");
    assert_eq!(summary(&events), ["created a", "updated a", "updated a"]);
    assert_chains(&events);
    let output = rig.try_cli(&["tail", "cm", "--since", "1h", "--no-follow"]).await;
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 3);
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("aside").count(), 2);
}

#[tokio::test]
async fn a_secret_applied_by_kubectl_appears_nowhere_in_nats_or_the_logs() {
    let rig = Rig::new(1).await;
    let watch =
        "{ resource = 'secrets', namespaces = ['NAMESPACE'] }, { resource = 'cronjobs', namespaces = ['NAMESPACE'] }";
    rig.configure(&format!(
        "log_level = 'wakeline=trace,async_nats=debug,kube_client=debug'\n[bridge]\nwatch = [{watch}]"
    ));
    let apply = |marker: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "visible-name"},
            "stringData": {"visible-key": marker}});
        let container = json!({"name": "c", "image": "i", "env": [{"name": "DB_PASSWORD", "value": marker}]});
        let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}});
        let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": job});
        let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "c"}, "spec": spec});
        rig.plane.kubectl(&["apply", "-n", &rig.namespace, "-f", "-"], &format!("{secret}\n{cron}"));
    };
    let markers = [unique("first-marker"), unique("second-marker")];
    apply(&markers[0]);
    let bridge = rig.start(BRIDGE);
    rig.wait_for(2, "sys.lab.bridge.*.synced").await;
    apply(&markers[1]);
    rig.plane.kubectl(&["delete", "secret,cronjob", "--all", "-n", &rig.namespace], "");
    assert_chains(&rig.wait_for(6, "k8s.>").await);

    let secrets = rig.events("k8s.lab.core.secret.>").await;
    assert_eq!(summary(&secrets), ["listed visible-name", "updated visible-name", "deleted visible-name"]);
    assert_eq!(secrets[1]["data"]["object"]["data"], json!({"visible-key": ""}));
    assert_eq!(secrets[1]["data"]["redacted"], json!(["/data/visible-key"]));
    assert!(rig.nats.stores("visible-key"));
    for marker in
        markers.iter().flat_map(|marker| [marker.clone(), BASE64_STANDARD.encode(marker), token::digest(marker)])
    {
        assert!(!rig.nats.stores(&marker) && !bridge.output().contains(&marker), "{marker} leaked");
    }
}

#[tokio::test]
async fn a_new_redaction_does_not_leak_the_old_value_through_a_patch() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let object = rig.config_map("a", "was-public").await;
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    bridge.terminate().await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}redact = [{{ resource = 'ConfigMap', paths = ['data.value'] }}]"));
    rig.api.patch(&object, json!({"data": {"value": "now-private", "other": "shown"}})).await;
    let _bridge = rig.start(BRIDGE);
    let events = rig.wait_for(2, CONFIG_MAPS).await;
    assert_chains(&events);
    let updated = events[1].to_string();
    assert!(updated.contains("shown") && !updated.contains("was-public") && !updated.contains("now-private"));
}
