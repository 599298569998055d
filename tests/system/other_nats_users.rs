//! What NATS lets another user do despite its permissions, and how Wakeline keeps that from doing harm.

use async_nats::{
    HeaderMap,
    jetstream::{
        consumer::{DeliverPolicy, pull},
        object_store,
    },
};
use base64::{Engine, prelude::BASE64_URL_SAFE};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wakeline_bus::log::Fence;
use wakeline_lab::{ControlPlane, Receiver, Rig, until};
use wakeline_schemas::{Envelope, Notice, Topic, token};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, forwarder::FORWARDER, on_one_and_three_servers};

const FAR_AHEAD: u64 = 1_000_000_000;

on_one_and_three_servers!(an_event_is_stored_once_although_its_id_was_used_on_another_subject);

async fn an_event_is_stored_once_although_its_id_was_used_on_another_subject(servers: usize) {
    let rig = Rig::on(ControlPlane::shared(), servers).await;
    rig.cli(&["init"]).await;
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", token::digest("known").as_str());
    rig.jetstream.publish_with_headers("wakeline.other", headers, "".into()).await.unwrap().await.unwrap();

    let log = rig.nats.log().await;
    let subject = Topic::system("lab", "a", "").subject(Notice::Padding);
    let envelope = Envelope::new(&subject, "known".to_owned(), Timestamp::now(), json!({"up_to": 1}));
    let publication = log.prepare(subject, envelope, Fence::Id, None);
    for _ in 0..2 {
        assert_eq!(log.publish(publication.clone()).await.unwrap(), 2);
    }
    assert_eq!(rig.events("sys.lab.a._.padding").await.len(), 1);
}

#[tokio::test]
async fn another_clusters_bridge_can_neither_erase_nor_replace_the_data_of_an_oversize_event() {
    let rig = Rig::new(1).await;
    rig.cli(&["init"]).await;
    let log = rig.nats.log().await;
    let subject = Topic::system("lab", "a", "").subject(Notice::Padding);
    let envelope = Envelope::new(&subject, "a".to_owned(), Timestamp::now(), json!({"up_to": 1}));
    let publication = log.prepare(subject, envelope, Fence::Id, Some(0));
    let stored: Value = serde_json::from_slice(&publication.payload).unwrap();
    let reference = stored["dataref"].as_str().unwrap();
    let name = reference.split_once('/').unwrap().1;
    let other = br#"{"up_to":2}"#;
    let digest = format!("SHA-256={}", BASE64_URL_SAFE.encode(Sha256::digest(other)));
    let info = json!({"name": name, "bucket": "WAKELINE_bodies", "nuid": "west.a", "size": other.len(), "chunks": 1, "digest": digest});
    let info_subject = format!("$O.WAKELINE_bodies.M.{}", BASE64_URL_SAFE.encode(name));
    // All that the chart lets a bridge of the cluster `west` publish there.
    let tamper = async || {
        for rollup in [None, Some("sub"), Some("all")] {
            let chunk = ("$O.WAKELINE_bodies.C.west.a".to_owned(), other.to_vec());
            for (subject, payload) in [chunk, (info_subject.clone(), info.to_string().into_bytes())] {
                let mut headers = HeaderMap::new();
                rollup.inspect(|rollup| headers.insert("Nats-Rollup", *rollup));
                let stored = rig.jetstream.publish_with_headers(subject, headers, payload.into()).await.unwrap().await;
                assert_eq!(stored.is_ok(), rollup.is_none());
            }
        }
    };
    tamper().await;
    log.publish(publication).await.unwrap();
    tamper().await;
    assert_eq!(log.body(reference).await.unwrap().unwrap(), br#"{"up_to":1}"#);
}

#[tokio::test]
async fn the_oversize_data_of_format_1_is_read_and_cannot_be_replaced() {
    let rig = Rig::new(1).await;
    let config = object_store::Config { bucket: "WAKELINE_bodies".to_owned(), ..Default::default() };
    let bodies = rig.jetstream.create_object_store(config).await.unwrap();
    let (name, body) = (token::digest("a"), vec![b'1'; 300_000]);
    let mut info = json!(bodies.put(name.as_str(), &mut &body[..]).await.unwrap());
    rig.cli(&["init"]).await;
    assert!(bodies.delete(&name).await.is_err());
    info["deleted"] = true.into();
    let subject = format!("$O.WAKELINE_bodies.M.{}", BASE64_URL_SAFE.encode(&name));
    rig.jetstream.publish(subject, info.to_string().into()).await.unwrap().await.unwrap();
    let read = rig.nats.log().await.body(&format!("nats-object:WAKELINE_bodies/{name}")).await;
    assert!(read.unwrap() == Some(body));
}

#[tokio::test]
async fn a_consumer_that_starts_far_ahead_does_not_have_the_log_padded() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    rig.cli(&["init"]).await;
    let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: FAR_AHEAD };
    let config = pull::Config { durable_name: Some("own".into()), deliver_policy, ..Default::default() };
    rig.jetstream.create_consumer_on_stream(config, "WAKELINE").await.unwrap();
    let forged = format!("$JS.ACK.WAKELINE.own.1.{FAR_AHEAD}.1.1.0");
    rig.jetstream.client().publish(forged, "+ACK".into()).await.unwrap();
    assert_eq!(rig.nats.log().await.furthest_delivery("lab").await.unwrap(), 0);

    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    assert!(rig.events("sys.lab.bridge._.padding").await.is_empty());
}

/// NATS takes the request from a push consumer too, where no proxy keeps users from creating one. `None` before 2.14.
async fn try_to_move(rig: &Rig, consumer: &str) -> Option<bool> {
    let client = rig.jetstream.client();
    client.is_server_compatible(2, 14, 0).then_some(())?;
    let request = json!({"seq": FAR_AHEAD}).to_string();
    let answer = client.request(format!("$JS.API.CONSUMER.RESET.WAKELINE.{consumer}"), request.into()).await.unwrap();
    Some(serde_json::from_slice::<Value>(&answer.payload).unwrap()["error"].is_null())
}

#[tokio::test]
async fn a_route_cannot_be_moved_past_its_events() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let route = format!("name = 'all'\nsubjects = ['wakeline.{CONFIG_MAPS}']\nurl = '{}'", receiver.url());
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[[functions.forwarder.routes]]\n{route}"));
    rig.cli(&["init"]).await;
    let _bridge = rig.start(BRIDGE);
    rig.config_map("a", "").await;
    rig.wait_for(1, CONFIG_MAPS).await;
    assert_ne!(try_to_move(&rig, "lab_forwarder_all").await, Some(true));
    let _forwarder = rig.start(FORWARDER);
    until("the event is delivered", async || receiver.count() == 1).await;
}

#[tokio::test]
async fn a_function_that_is_moved_far_ahead_says_gap_and_goes_on() {
    let rig = Rig::new(1).await;
    rig.configure("[functions.node-labeller]");
    rig.cli(&["init"]).await;
    let Some(is_moved) = try_to_move(&rig, "lab_node-labeller").await else {
        return eprintln!("SKIPPED: NATS before 2.14 moves no consumer");
    };
    assert!(is_moved);
    let _labeller = rig.start("wakeline-node-labeller");
    rig.wait_for(1, "sys.lab.node-labeller._.gap").await;
    let log = rig.nats.log().await;
    until("it has got its `resync`", async || {
        log.function_consumer("lab_node-labeller").await.unwrap().unwrap().info.delivered.consumer_sequence > 0
    })
    .await;
}
