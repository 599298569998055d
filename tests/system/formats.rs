//! What earlier releases stored still opens. The files in `fixtures/format-1` are never to be written again.

use serde_json::{Value, json};
use wakeline_lab::{Rig, until};

use crate::json_lines;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1");
const EVENTS: usize = 102;

/// The demo's log, its state bucket and its consumers, each as NATS gave it out.
async fn load_stream(rig: &Rig) {
    let create = async |call: String, body: Value| {
        let answer: Value = rig.jetstream.request(call, &body).await.unwrap();
        assert!(answer["error"].is_null(), "{answer}");
    };
    for line in json_lines(&std::fs::read_to_string(format!("{FOLDER}/stream.jsonl")).unwrap()) {
        if let Some(name) = line["stream"]["name"].as_str() {
            create(format!("STREAM.CREATE.{name}"), line["stream"].clone()).await;
        } else if let Some(name) = line["consumer"]["name"].as_str() {
            create(
                format!("CONSUMER.CREATE.WAKELINE.{name}"),
                json!({"stream_name": "WAKELINE", "config": line["consumer"]}),
            )
            .await;
        } else {
            let mut headers = async_nats::HeaderMap::new();
            for (name, value) in
                line["headers"].as_object().unwrap().iter().filter(|(name, _)| !name.starts_with("Nats-"))
            {
                headers.insert(name.as_str(), value.as_str().unwrap());
            }
            let [subject, payload] = ["subject", "payload"].map(|key| line[key].as_str().unwrap().to_owned());
            rig.jetstream.publish_with_headers(subject, headers, payload.into()).await.unwrap().await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_stream_and_the_archive_of_format_1_open_whole() {
    let stored = Rig::new(1).await;
    let imported = Rig::new(1).await;
    let archive = format!("{FOLDER}/archive.zst");
    load_stream(&stored).await;
    imported.cli(&["verify", &archive]).await;
    imported.cli(&["import", &archive]).await;
    let originals = stored.events(">").await;
    assert_eq!(originals.len(), EVENTS);
    for (rig, source) in [(&stored, &[][..]), (&imported, &[]), (&imported, &["--from", &archive])] {
        let events = json_lines(&rig.cli(&[&["events", "-o", "json"], source].concat()).await);
        assert_eq!(events.len(), EVENTS);
        for (read, original) in events.iter().zip(&originals) {
            assert_eq!(
                [&read["id"], &read["type"], &read["data"]],
                [&original["id"], &original["type"], &original["data"]]
            );
        }
        let manifests = rig.cli(&[&["restore", "deploy/web", "-n", "default", "--cascade"], source].concat()).await;
        assert!(manifests.contains("kind: Deployment") && manifests.contains("kind: Ingress"), "{manifests}");
    }
    assert!(stored.cli(&["status"]).await.contains("cascade-cleaner"));
}

#[tokio::test]
async fn init_makes_a_bucket_of_format_1_refuse_rollups_and_drop_the_heartbeats_of_gone_agents() {
    let rig = Rig::new(1).await;
    load_stream(&rig).await;
    let log = rig.nats.log().await;
    let bucket = rig.jetstream.get_stream_no_info("KV_WAKELINE_state").await.unwrap();
    let keys = async || bucket.get_info().await.unwrap().state.messages;
    let before = keys().await;
    log.heartbeat("lab", "long-gone", true).await.unwrap();
    assert_eq!(keys().await, before + 1);

    log.create_missing().await.unwrap();
    log.resize(true).await.unwrap();
    // The fixture has one heartbeat of its own.
    let kept = before - 1;
    assert_eq!(keys().await, kept);
    assert!(!bucket.get_info().await.unwrap().config.allow_rollup);
    log.heartbeat("lab", "running", true).await.unwrap();
    log.heartbeat("lab", "stopped", false).await.unwrap();
    until("the stopped agent's key is gone", async || keys().await == kept + 1).await;
    let beat = bucket.get_last_raw_message_by_subject("$KV.WAKELINE_state.plugin-agent.lab.running").await.unwrap();
    assert_eq!(beat.headers.get("Nats-TTL").unwrap().as_str(), "90");
    assert!(log.has_plugin_agent("lab", "running").await.unwrap());
}
