//! The requests that a function takes over HTTP, and its traces of them.

use std::time::Duration;

use serde_json::json;
use wakeline_lab::{Receiver, Rig, eventually, free_port, http_get, run, until};

use crate::{BRIDGE, node};

pub const RULES: &str = "[[functions.node-labeller.rules]]\nname = 'a'\nlabels = { ours = 'yes' }\ntaints = [{ key = 'ours', effect = 'NoSchedule' }]\n";

#[tokio::test]
async fn over_http_a_function_takes_only_authenticated_bounded_requests_about_its_own_events() {
    let rig = Rig::own_cluster().await;
    let port = free_port();
    let collector = Receiver::start().await;
    rig.configure(&format!(
        "otlp_endpoint = '{}'\n[http]\naddress = '127.0.0.1'\nmax_body = '64KiB'\n{RULES}",
        collector.url()
    ));
    rig.cli(&["init"]).await;
    let mut command = rig.command("wakeline-node-labeller");
    assert!(run(command.arg("--http").env("PORT", port.to_string())).unwrap_err().contains("set `http.token`"));
    let _bridge = rig.start(BRIDGE);
    let function = rig.spawn(wakeline_lab::capped(&command).env("WAKELINE_HTTP__TOKEN", "MARKER"));
    rig.synced("nodes").await;
    function.says("is running").await;
    assert_eq!(http_get(port, "/healthz").unwrap().0, 200);
    let node = node(&rig, "a", json!({})).await;
    let stored = rig.wait_for(1, "k8s.lab.core.node.>").await.remove(0);

    let client = wakeline_service::http::client(&Default::default(), Duration::from_secs(20)).unwrap();
    let post = async |token: &str, changes| {
        let mut event = json!({"specversion": "1.0", "id": "a", "source": "a", "type": "a", "sequence": stored.sequence.to_string()});
        json_patch::merge(&mut event, &changes);
        let request = || client.post(format!("http://127.0.0.1:{port}/")).bearer_auth(token).body(event.to_string());
        // A refusal closes the connection, perhaps while the body is still being written.
        let send = async || request().header("Content-Type", "application/cloudevents+json").send().await;
        eventually("it answers", send).await.status().as_u16()
    };
    assert_eq!(post("wrong", json!({})).await, 401);
    for (changes, status) in [
        (json!({"data": " ".repeat(70_000)}), 413),
        (json!({"id": null}), 400),
        (json!({"sequence": null, "data": stored["data"]}), 400),
        (json!({"sequence": "99999"}), 400),
        (json!({"replayed": "true"}), 202),
    ] {
        assert_eq!(post("MARKER", changes).await, status);
    }
    assert!(rig.events("fn.>").await.is_empty());
    until("it is taken", async || post("MARKER", json!({})).await == 202).await;
    assert_eq!(rig.api.get(&node).await.unwrap().label("ours"), Some("yes"));

    let trace = stored["traceparent"].as_str().unwrap();
    assert!(rig.events("fn.>").await.iter().all(|outcome| outcome["traceparent"] == trace));
    until("its span is exported", async || {
        let mut bodies = collector
            .requests()
            .into_iter()
            .map(|request| request.json()["resourceSpans"][0]["scopeSpans"][0]["spans"].clone());
        bodies.any(|spans| {
            spans
                .as_array()
                .unwrap()
                .iter()
                .any(|span| span["name"] == "node-labeller applied" && span["traceId"] == trace[3..35])
        })
    })
    .await;
}
