//! Routes that group and deduplicate, and the recipes of `docs/alerts.md`.

use std::time::Duration;

use serde_json::{Value, json};
use wakeline_lab::{Answer, Received, Receiver, Rig, apps, until};

use crate::{
    forwarder::{FORWARDER, received, route, start},
    json_lines,
};

fn bodies(receiver: &Receiver) -> Vec<Value> {
    receiver.requests().iter().filter(|request| request.answer == Answer::Status(202)).map(Received::json).collect()
}

async fn previewed(rig: &Rig, route: &str) -> Vec<Value> {
    let printed = rig.cli(&["replay", "forwarder", "--since", "1h", "--route", route, "-o", "json"]).await;
    json_lines(&printed).iter_mut().map(|line| line["body"].take()).collect()
}

#[tokio::test]
async fn a_group_is_one_message_for_each_key_and_survives_a_crash_in_its_window() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let rest = "group = { key = '{{ event.data.object.data.value }}', window = '10s' }\n\
        body = { key = '{{ key }}', count = '{{ count | value }}', names = '{{ events | map(attribute=\"name\") | list | value }}' }";
    let _bridge = start(&rig, &route("a", &format!("url = '{}'\n{rest}", receiver.url()))).await;
    let crashing = rig.start(FORWARDER);
    crashing.says("is running").await;
    until("a window begins", async || jiff::Timestamp::now().as_second() % 10 == 0).await;
    let first = rig.config_map("a", "x").await;
    rig.config_map("b", "y").await;
    rig.config_map("c", "x").await;
    rig.api.patch(&first, json!({"data": {"more": "1"}})).await;
    rig.wait_for(4, crate::CONFIG_MAPS).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(receiver.count(), 0);
    drop(crashing);

    receiver.answer([503]);
    let _next = rig.start(FORWARDER);
    rig.idle("lab_forwarder_a").await;
    let mut sent = bodies(&receiver);
    sent.sort_by_key(|body| body["key"].to_string());
    assert_eq!(
        sent,
        [json!({"key": "x", "count": 3, "names": ["a", "c", "a"]}), json!({"key": "y", "count": 1, "names": ["b"]})]
    );
    assert_eq!(previewed(&rig, "a").await, sent);
}

#[tokio::test]
async fn a_repeat_is_dropped_also_after_a_restart_but_not_in_place_of_a_message_that_failed() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let rest = "deduplicate = { key = '{{ event.data.object.data.value }}', window = '1h' }\nbody = { name = '{{ event.name }}' }";
    let _bridge = start(&rig, &route("a", &format!("url = '{}'\n{rest}", receiver.url()))).await;
    let forwarder = rig.start(FORWARDER);
    receiver.answer([400]);
    for (count, name) in [(1, "rejected"), (2, "first")] {
        rig.config_map(name, "x").await;
        received(&receiver, count).await;
    }
    rig.idle("lab_forwarder_a").await;
    assert!(forwarder.terminate().await.success());
    let _forwarder = rig.start(FORWARDER);
    rig.config_map("repeat", "x").await;
    rig.config_map("other", "y").await;
    received(&receiver, 3).await;
    rig.idle("lab_forwarder_a").await;
    assert_eq!(bodies(&receiver), [json!({"name": "first"}), json!({"name": "other"})]);
    assert_eq!(previewed(&rig, "a").await, [json!({"name": "rejected"}), json!({"name": "other"})]);
}

#[tokio::test]
async fn a_request_that_hangs_holds_up_no_other_key() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    receiver.answer_by(|body| if body["name"] == "slow" { Answer::Never } else { Answer::Status(202) });
    let rest =
        "deduplicate = { key = '{{ event.name | value }}', window = '1h' }\nbody = { name = '{{ event.name }}' }";
    let _bridge = start(&rig, &route("a", &format!("url = '{}'\n{rest}", receiver.url()))).await;
    let forwarder = rig.start(FORWARDER);
    for (count, name) in [(1, "slow"), (2, "other")] {
        rig.config_map(name, "x").await;
        received(&receiver, count).await;
    }
    assert_eq!(bodies(&receiver), [json!({"name": "other"})]);
    assert!(!forwarder.output().contains("trying again"), "the first request had ended: {}", forwarder.output());
}

#[tokio::test]
async fn a_replay_that_stops_at_a_group_goes_on_before_that_groups_events() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let rest = "group = { key = 'all', window = '1h' }\nbody = { count = '{{ count | value }}' }";
    let _bridge = start(&rig, &route("a", &format!("url = '{}'\n{rest}", receiver.url()))).await;
    for name in ["a", "b"] {
        rig.config_map(name, "x").await;
    }
    let first = rig.wait_for(2, crate::CONFIG_MAPS).await[0].sequence;
    receiver.answer([400]);
    let replay = ["replay", "forwarder", "--since", "1h", "--route", "a", "--to-url", &receiver.url()];
    let said = crate::refused(&rig, &replay).await;
    assert!(said.contains(&format!("--after {}", first - 1)), "{said}");
}

#[tokio::test]
async fn each_recipe_sends_what_its_service_requires() {
    let rig = Rig::alone().await;
    let receiver = Receiver::start().await;
    let page = include_str!("../../docs/alerts.md");
    let blocks = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let local = |line: &str| {
        if line.starts_with("url =") { format!("url = '{}'\n", receiver.url()) } else { format!("{line}\n") }
    };
    let key = "e93facc04764012d7bfb002500d5d1a6";
    let routes = blocks.flat_map(str::lines).map(local).collect::<String>();
    rig.configure(&routes.replace("\"1m\"", "\"2s\"").replace("your integration key", key));
    rig.cli(&["check"]).await;
    rig.plane.kubectl(&["label", "namespace", &rig.namespace, "team=shop"], "");
    let _up = rig.up();
    rig.synced("deployments_apps").await;
    rig.synced("namespaces").await;
    let web = apps::deployment(&rig, "web", 2).await;
    rig.api.patch(&web, json!({"spec": {"replicas": 0}})).await;
    rig.create("v1", "ServiceAccount", "default", json!({})).await;
    let pod = rig.create("v1", "Pod", "web", apps::template("web", "Always")).await;
    let status = json!({"name": "app", "image": "a", "imageID": "", "ready": false, "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    rig.api.patch_status(&pod, json!({"containerStatuses": [status]})).await;
    received(&receiver, 4).await;

    let message = format!("Pod {}/web: app keeps crashing.", rig.namespace);
    let sent = bodies(&receiver);
    for (route, pointer, wanted) in [
        ("slack", "/text", json!(format!("*{}*: 1 new\n• {message}\n", rig.namespace))),
        ("teams", "/attachments/0/content/body/0/inlines/0/text", json!(message)),
        (
            "pagerduty",
            "/payload",
            json!({"summary": message, "source": "lab", "severity": "error", "custom_details": {"message": message}}),
        ),
        ("alertmanager", "/0/annotations/summary", json!("web had 2 replicas")),
    ] {
        let body = sent.iter().find(|body| body.pointer(pointer) == Some(&wanted));
        let shown = body.map(|body| body.to_string().replace(key, "[redacted]").parse::<Value>().unwrap());
        assert_eq!(previewed(&rig, route).await, Vec::from_iter(shown), "{route}: {sent:#?}");
        assert!(body.is_some(), "{route}: {sent:#?}");
    }
    assert!(sent.iter().any(|body| body["routing_key"] == key));
    let printed = rig.cli(&["replay", "forwarder", "--since", "1h", "--route", "pagerduty"]).await;
    assert!(printed.contains("trigger") && !printed.contains(key), "{printed}");
}
