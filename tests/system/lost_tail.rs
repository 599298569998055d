//! NATS loses events that it had acknowledged, and other writers take their sequence numbers before the bridge looks.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use futures::StreamExt;
use serde_json::json;
use wakeline_lab::{Answer, ControlPlane, Logged, Receiver, Relay, Rig, until};

use crate::{
    BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, assert_chains, concurrently, forwarder::FORWARDER, sorted, summary,
};

const ROUTE: &str = "lab_forwarder_all";
const GAPS: &str = "sys.lab.bridge.configmaps.gap";

async fn checkpoint_reaches(rig: &Rig, sequence: u64) {
    let bucket = rig.jetstream.get_key_value("WAKELINE_state").await.unwrap();
    until("the checkpoint is saved", async || {
        let saved = bucket.get("checkpoint.lab.configmaps._").await.unwrap().unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&saved).unwrap_or_default()["newest"].as_u64() >= Some(sequence)
    })
    .await;
}

async fn others_publish(rig: &Rig, count: usize) {
    for _ in 0..count {
        let publish = async || rig.jetstream.publish("wakeline.other", "".into()).await?.await;
        wakeline_lab::eventually("NATS takes writes", publish).await;
    }
}

/// Three servers, and a route for all ConfigMaps.
async fn with_route() -> (Rig, Receiver) {
    let rig = Rig::new(3).await;
    let receiver = Receiver::start().await;
    let route = format!("name = 'all'\nsubjects = ['wakeline.{CONFIG_MAPS}']\nurl = '{}'", receiver.url());
    rig.configure(&format!("{WATCH_CONFIG_MAPS}[[functions.forwarder.routes]]\n{route}"));
    rig.cli(&["init"]).await;
    (rig, receiver)
}

async fn assert_delivered(receiver: &Receiver, events: &[Logged]) {
    until("each event is delivered", async || {
        let sent = Vec::from_iter(receiver.requests().iter().map(|request| request.json()["id"].take()));
        events.iter().all(|event| sent.contains(&event["id"]))
    })
    .await;
}

async fn a_lost_tail_gives_a_gap_and_exactly_the_differences(servers: usize, restarts: bool) {
    let mut rig = Rig::new(servers).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let old = concurrently((0..45).map(async |n| rig.config_map(&format!("old-{n}"), "").await)).await;
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let copy = rig.nats.copy_log(&rig.jetstream).await;

    let began = jiff::Timestamp::now();
    let mut differences = Vec::new();
    for n in 0..20 {
        rig.config_map(&format!("new-{n}"), "").await;
        rig.api.patch(&old[n], json!({"data": {"value": "changed"}})).await;
        rig.api.delete(&old[20 + n]).await;
        differences.extend([
            format!("created? new-{n}"),
            format!("updated? old-{n}"),
            format!("deleted? old-{}", 20 + n),
        ]);
    }
    checkpoint_reaches(&rig, rig.wait_for(105, CONFIG_MAPS).await[104].sequence).await;
    bridge.freeze();
    rig.nats.lose_events_since(&copy);
    others_publish(&rig, 200).await;
    assert_eq!(rig.events(CONFIG_MAPS).await.len(), 45);

    let _bridge = if restarts {
        drop(bridge);
        rig.start(BRIDGE)
    } else {
        bridge.thaw();
        bridge
    };
    let gap = &rig.wait_for(1, GAPS).await[0];
    assert!(gap.reason().contains("lost the newest events"), "{gap:?}");
    assert!(gap["data"]["from"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() < began, "{}", gap["data"]);
    let events = rig.events(CONFIG_MAPS).await;
    assert_eq!(sorted(summary(&events[45..])), sorted(differences));
    assert_chains(&events);
}

#[tokio::test]
async fn a_running_bridge_notices_a_lost_tail() {
    a_lost_tail_gives_a_gap_and_exactly_the_differences(1, false).await;
}

#[tokio::test]
async fn a_restarted_bridge_notices_a_lost_tail() {
    a_lost_tail_gives_a_gap_and_exactly_the_differences(1, true).await;
}

/// A replicated consumer keeps its place, which is then past the log's end.
#[tokio::test]
async fn a_consumer_that_is_ahead_of_the_shortened_log_skips_nothing() {
    let (mut rig, receiver) = with_route().await;
    let _up = rig.up();
    rig.synced("configmaps").await;
    let copy = rig.nats.copy_log(&rig.jetstream).await;
    let map = rig.config_map("a", "").await;
    for step in 0..30 {
        rig.api.patch(&map, json!({"data": {"value": step.to_string()}})).await;
    }
    checkpoint_reaches(&rig, rig.wait_for(31, CONFIG_MAPS).await[30].sequence).await;
    rig.idle(ROUTE).await;
    rig.nats.lose_events_since(&copy);
    rig.wait_for(1, GAPS).await;
    rig.config_map("later", "").await;
    let events = rig.wait_for(2, CONFIG_MAPS).await;
    assert_eq!(summary(&events), ["created? a", "created later"]);
    assert_delivered(&receiver, &events).await;
    let padding = rig.events("sys.lab.bridge._.padding").await;
    assert!(!padding.is_empty() && padding.iter().all(|event| event["clusteruid"].is_string()));
}

/// A consumer's place also moves past messages that are not for it.
#[tokio::test]
async fn a_consumer_skips_nothing_when_only_events_of_other_writers_were_lost() {
    let (mut rig, receiver) = with_route().await;
    let bridge = rig.start(BRIDGE);
    let _forwarder = rig.start(FORWARDER);
    rig.synced("configmaps").await;
    let copy = rig.nats.copy_log(&rig.jetstream).await;
    bridge.freeze();
    others_publish(&rig, 100).await;
    let log = rig.nats.log().await;
    until("the consumer is past them", async || log.furthest_delivery("lab").await.unwrap() > 100).await;
    rig.nats.lose_events_since(&copy);
    // So that the bridge's own look at the log's length finds nothing.
    others_publish(&rig, 10).await;
    bridge.thaw();
    rig.config_map("later", "").await;
    assert_delivered(&receiver, &rig.wait_for(1, CONFIG_MAPS).await).await;
}

/// A route holds only the first and the last events of a long queue, and it is the last that is lost.
#[tokio::test]
async fn a_route_still_sends_a_long_queue_whose_end_was_lost() {
    let (mut rig, receiver) = with_route().await;
    receiver.answer_by(|_| Answer::Status(503));
    let running = [BRIDGE, FORWARDER].map(|program| rig.start(program));
    rig.synced("configmaps").await;
    let map = rig.config_map("a", "").await;
    for step in 0..140 {
        rig.api.patch(&map, json!({"data": {"value": step.to_string()}})).await;
    }
    let kept = rig.wait_for(141, CONFIG_MAPS).await;
    let copy = rig.nats.copy_log(&rig.jetstream).await;
    rig.api.patch(&map, json!({"data": {"value": "lost"}})).await;
    let lost = rig.wait_for(142, CONFIG_MAPS).await[141].sequence;
    let log = rig.nats.log().await;
    until("the route has acknowledged what it skipped", async || {
        let info = log.function_consumer(ROUTE).await.unwrap().unwrap().info;
        info.delivered.stream_sequence >= lost && info.num_ack_pending == 128
    })
    .await;
    drop(running);
    rig.nats.lose_events_since(&copy);
    others_publish(&rig, 20).await;

    let sent_before = receiver.count();
    receiver.answer_by(|_| Answer::Status(200));
    let _forwarder = rig.start(FORWARDER);
    assert_delivered(&receiver, &kept).await;
    let sent = Vec::from_iter(receiver.requests()[sent_before..].iter().map(|request| request.json()["id"].take()));
    assert_eq!(sent, Vec::from_iter(kept.iter().map(|event| event["id"].clone())));
}

/// A server that has only begun to restore a consumer answers for it, with a place of zero.
#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_is_never_seen_at_an_earlier_place_while_nats_restarts() {
    let (mut rig, _receiver) = with_route().await;
    let _forwarder = rig.start(FORWARDER);
    others_publish(&rig, 20).await;
    let log = rig.nats.log().await;
    until("the consumer is past them", async || log.furthest_delivery("lab").await.unwrap() >= 20).await;
    for _ in 0..3 {
        (0..3).for_each(|server| rig.nats.kill(server));
        let log = log.clone();
        let places = tokio::spawn(async move {
            let ticks = futures::stream::repeat(()).then(|()| tokio::time::sleep(Duration::from_millis(2)));
            let answers = ticks.map(|()| log.function_consumer(ROUTE)).buffer_unordered(usize::MAX);
            let places = answers.filter_map(async |answer| Some(answer.ok()??.info.delivered.stream_sequence));
            places.take(300).collect::<Vec<u64>>().await
        });
        rig.nats.start_stopped();
        assert!(places.await.unwrap().iter().all(|place| *place >= 20));
    }
}

/// During a change of leader, a server that lacks the delivered event can answer the read. A purge has the same effect.
#[tokio::test]
async fn a_function_acts_on_a_delivered_event_that_the_answering_server_lacks() {
    let rig = Rig::own_cluster().await;
    rig.configure("[functions.node-labeller]");
    rig.cli(&["init"]).await;
    let bridge = rig.start(BRIDGE);
    rig.synced("nodes").await;
    let relay = Relay::to(rig.nats.port());
    let url = format!("127.0.0.1:{}", relay.port);
    let _labeller = rig.spawn(rig.command("wakeline-node-labeller").env("WAKELINE_NATS__URL", url));
    let spot = json!({"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}});
    let is_labelled =
        async |node: &_| rig.api.get(node).await.unwrap().label("cluster.x-k8s.io/interruptible").is_some();
    let first = crate::node(&rig, "first", spot.clone()).await;
    until("the function is at work", async || is_labelled(&first).await).await;
    let node = crate::node(&rig, "a", json!({})).await;
    rig.wait_for(1, "k8s.lab.core.node._.a.created").await;
    rig.idle("lab_node-labeller").await;

    relay.stall_at("k8s.lab.core.node._.a.*");
    rig.api.patch(&node, spot).await;
    until("it asks for the Node's last event", async || relay.is_stalled()).await;
    drop(bridge);
    let stream = rig.jetstream.get_stream("WAKELINE").await.unwrap();
    assert_eq!(stream.purge().filter("wakeline.k8s.lab.core.node._.a.updated").await.unwrap().purged, 1);
    relay.stall(false);
    until("the Node is labelled", async || is_labelled(&node).await).await;
}

/// A server that catches up looks the same to a reader as an event that is stored late.
#[tokio::test]
async fn a_read_of_a_delivered_sequence_waits_for_a_replicated_log_to_reach_it() {
    let rig = Rig::new(3).await;
    rig.cli(&["init"]).await;
    let log = rig.nats.log().await;
    others_publish(&rig, 1).await;
    let next = log.state().await.unwrap().last_sequence + 1;
    assert!(log.delivered_message(next).await.unwrap().is_none(), "a lost event is not awaited for good");
    let catches_up = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        others_publish(&rig, 1).await;
    };
    let (read, ()) = tokio::join!(log.delivered_message(next), catches_up);
    assert_eq!(read.unwrap().map(|message| message.sequence), Some(next));
}

/// NATS delivers an unacknowledged sequence number again, whichever message has it by then.
#[tokio::test]
async fn a_function_skips_the_message_that_took_the_place_of_a_lost_event() {
    let mut rig = Rig::on(ControlPlane::start().into(), 3).await;
    rig.configure("[functions.node-labeller]");
    rig.cli(&["init"]).await;
    let bridge = rig.start(BRIDGE);
    rig.synced("nodes").await;
    let copy = rig.nats.copy_log(&rig.jetstream).await;
    crate::node(&rig, "a", json!({})).await;
    rig.wait_for(1, "k8s.lab.core.node.>").await;
    let consumer: PullConsumer = rig.jetstream.get_consumer_from_stream("lab_node-labeller", "WAKELINE").await.unwrap();
    let unacknowledged = consumer.fetch().max_messages(2).messages().await.unwrap().count().await;
    assert_eq!(unacknowledged, 2, "the first sweep and the Node");
    drop(bridge);
    rig.nats.lose_events_since(&copy);
    others_publish(&rig, 20).await;

    let _up = rig.up();
    rig.idle("lab_node-labeller").await;
    assert_eq!(summary(&rig.events("fn.>").await), [""; 0]);
}

#[tokio::test]
async fn a_lost_event_is_noticed_although_the_last_bridge_only_replayed_its_change() {
    let mut rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let key = "checkpoint.lab.configmaps._";
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    checkpoint_reaches(&rig, 1).await;
    let bucket = rig.jetstream.get_key_value("WAKELINE_state").await.unwrap();
    let outdated = bucket.get(key).await.unwrap().unwrap();
    let copy = rig.nats.copy_log(&rig.jetstream).await;
    let replayed = rig.config_map("replayed", "").await;
    rig.wait_for(1, CONFIG_MAPS).await;
    assert!(bridge.terminate().await.success());

    // As if that bridge had crashed before it saved its checkpoint.
    bucket.put(key, outdated).await.unwrap();
    let bridge = rig.start(BRIDGE);
    until("the checkpoint is past the change", async || {
        let saved: serde_json::Value = serde_json::from_slice(&bucket.get(key).await.unwrap().unwrap()).unwrap();
        let version = |text: &str| text.parse::<u64>().unwrap();
        version(saved["position"]["version"].as_str().unwrap()) >= version(replayed.resource_version())
    })
    .await;
    assert!(bridge.terminate().await.success());
    rig.nats.lose_events_since(&copy);
    others_publish(&rig, 20).await;

    let _bridge = rig.start(BRIDGE);
    let later = rig.config_map("later", "").await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.later.*").await;
    rig.api.patch(&later, json!({"data": {"value": "changed"}})).await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.later.updated").await;
    assert_eq!(summary(&rig.events("k8s.lab.core.configmap.*.replayed.*").await), ["created? replayed"]);
    assert_eq!(rig.events(GAPS).await.len(), 1);
}
