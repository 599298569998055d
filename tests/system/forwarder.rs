//! `wakeline-forwarder`'s routes, and the examples that take events from the bus and from a route.

use std::{collections::BTreeMap, process::Command, time::Duration};

use cloudevents::AttributesReader;
use serde_json::{Value, json};
use wakeline_lab::{Process, Received, Receiver, Rig, free_port, installed, lab_folder, run, until};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, concurrently, json_lines};

pub const FORWARDER: &str = "wakeline-forwarder";
pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

pub fn route(name: &str, rest: &str) -> String {
    format!("[[functions.forwarder.routes]]\nname = '{name}'\nsubjects = ['wakeline.{CONFIG_MAPS}']\n{rest}\n")
}

pub async fn start(rig: &Rig, routes: &str) -> Process {
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{routes}"));
    rig.cli(&["init"]).await;
    let bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    bridge
}

pub async fn received(receiver: &Receiver, count: usize) -> Vec<Received> {
    until(&format!("{count} requests have come"), async || receiver.requests().len() >= count).await;
    receiver.requests()
}

#[tokio::test]
async fn each_route_gets_its_own_form_and_a_dead_receiver_holds_up_no_other() {
    let rig = Rig::new(1).await;
    let sink = Receiver::start().await;
    let binary = Receiver::start().await;
    let chat = Receiver::start().await;
    let token = rig.folder.write("token", "Bearer MARKER\r\n");
    let routes = [
        route("dead", &format!("url = 'http://127.0.0.1:{}/MARKER'", free_port())),
        route("sink", "when = \"object.data.value != 'quiet'\""),
        route(
            "binary",
            &format!(
                "url = '{}'\nmode = 'binary'\nheaders = {{ Authorization = {{ file = {token:?} }}, X-Team = {{ env = 'TEAM' }} }}",
                binary.url()
            ),
        ),
        route(
            "chat",
            &format!(
                "url = '{}'\nrate = '1/1s'\nbody = {{ text = '{{{{ event.name }}}}: {{{{ event.data.object.data.value }}}}' }}",
                chat.url()
            ),
        ),
    ];
    let _bridge = start(&rig, &routes.concat()).await;
    let mut command = rig.command(FORWARDER);
    command.env("KUBECONFIG", "/nonexistent").env("K_SINK", sink.url());
    assert!(run(&mut command).unwrap_err().contains("the route binary: the variable TEAM is not set"));
    let forwarder = rig.spawn(command.env("TEAM", "a").env("K_CE_OVERRIDES", r#"{"extensions": {"site": "é \"1\""}}"#));
    rig.config_map("a", "\"}\n").await;
    rig.config_map("b", "quiet").await;

    let request = received(&binary, 2).await.remove(0);
    let event = cloudevents::binding::http::to_event(&request.headers, request.body.to_vec()).unwrap();
    assert_eq!((event.ty(), request.json()["object"]["kind"].as_str()), ("io.wakeline.k8s.created", Some("ConfigMap")));
    assert_eq!(
        ["authorization", "x-team", "ce-site"].map(|name| request.header(name)),
        ["Bearer MARKER", "a", "%C3%A9%20%221%22"]
    );
    let texts = received(&chat, 2).await;
    assert_eq!(texts[0].json(), json!({"text": "a: \"}\n"}));
    assert!(texts[1].time - texts[0].time > Duration::from_millis(500));
    rig.idle("lab_forwarder_sink").await;
    let [whole] = &sink.requests()[..] else { panic!("{:?}", sink.requests()) };
    assert_eq!(
        (whole.header("content-type"), &whole.json()["site"]),
        ("application/cloudevents+json", &json!("é \"1\""))
    );
    assert_eq!(whole.json()["traceparent"], whole.header("traceparent"));

    forwarder.says("the route dead: the receiver cannot be reached").await;
    assert_eq!((rig.lag("lab_forwarder_dead").await, rig.events("fn.>").await.len()), (2, 0));
    assert!(!forwarder.output().contains("MARKER") && !rig.nats.stores("MARKER"));
}

#[tokio::test]
async fn an_event_whose_oversize_body_is_lost_is_a_dead_letter() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let _bridge = start(&rig, &route("a", &format!("url = '{}'", receiver.url()))).await;
    rig.config_map("large", &"\u{1}".repeat(300_000)).await;
    rig.wait_for(1, CONFIG_MAPS).await;
    rig.jetstream.get_stream("OBJ_WAKELINE_bodies").await.unwrap().purge().await.unwrap();
    let _forwarder = rig.start(FORWARDER);
    let letters = rig.wait_for(1, "fn.lab.forwarder.wakeline.route._.a.failed").await;
    assert!(letters[0].reason().contains("oversize body") && receiver.requests().is_empty());
}

#[tokio::test]
async fn what_a_receiver_turns_down_is_a_dead_letter_each_and_no_route_forwards_those() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let everything = Receiver::start().await;
    let all = format!(
        "[[functions.forwarder.routes]]\nname = 'all'\nsubjects = ['wakeline.>']\nurl = '{}'\n",
        everything.url()
    );
    let _bridge = start(
        &rig,
        &format!("[functions.forwarder]\nattempts = 2\n{}{all}", route("a", &format!("url = '{}'", receiver.url()))),
    )
    .await;
    let dry_run = rig.spawn(rig.command(FORWARDER).arg("--dry-run"));
    dry_run.says("the route a is running").await;
    let object = rig.config_map("a", "dry").await;
    rig.wait_for(1, "fn.lab.forwarder.wakeline.route._.a.planned").await;
    assert!(dry_run.terminate().await.success() && receiver.requests().is_empty());

    receiver.answer([429, 503, 503, 200, 400, 500, 404]);
    let forwarder = rig.start(FORWARDER);
    forwarder.says("the route a is running").await;
    for value in ["0", "1", "2", "3"] {
        rig.api.patch(&object, json!({"data": {"value": value}})).await;
    }
    let requests = received(&receiver, 8).await;
    let values = |requests: &[Received]| {
        String::from_iter(
            requests
                .iter()
                .map(|request| request.json()["data"]["object"]["data"]["value"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(values(&requests), "00001223");
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(2));
    rig.wait_for(2, "fn.lab.forwarder.wakeline.route._.a.failed").await;
    let letters = json_lines(&rig.cli(&["dead-letters", "list", "-o", "json"]).await);
    assert!(letters.len() == 2 && letters[0]["reason"].as_str().unwrap().contains("answered 400"), "{letters:?}");

    rig.cli(&["dead-letters", "retry", "--all"]).await;
    rig.wait_for(2, "fn.lab.forwarder.wakeline.route._.a.resolved").await;
    assert_eq!(values(&receiver.requests()[8..]), "12");
    assert!(rig.cli(&["dead-letters", "list"]).await.contains("No dead letters"));
    rig.idle("lab_forwarder_all").await;
    assert!(
        everything
            .requests()
            .iter()
            .all(|request| !request.json()["subject"].as_str().unwrap().starts_with("forwarder"))
    );
}

#[tokio::test]
async fn each_objects_events_keep_their_order_across_a_takeover() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let _bridge = start(&rig, &route("a", &format!("url = '{}'", receiver.url()))).await;
    receiver.answer([503; 10_000]);
    let leader = rig.start(FORWARDER);
    leader.says("is running").await;
    let _standby = rig.start(FORWARDER);
    let objects = concurrently((0..10).map(async |n| rig.config_map(&format!("c-{n}"), "0").await)).await;
    let change = async |values: std::ops::Range<u8>| {
        for value in values {
            concurrently(
                objects.iter().map(|object| rig.api.patch(object, json!({"data": {"value": value.to_string()}}))),
            )
            .await;
        }
    };
    change(1..5).await;
    received(&receiver, 20).await;
    drop(leader);
    change(5..10).await;
    receiver.answer([]);
    rig.wait_for(100, CONFIG_MAPS).await;
    rig.idle("lab_forwarder_a").await;
    let mut seen = BTreeMap::<String, Vec<String>>::new();
    for event in receiver.requests().iter().map(Received::json) {
        seen.entry(event["name"].to_string())
            .or_default()
            .push(event["data"]["object"]["data"]["value"].as_str().unwrap().to_owned());
    }
    seen.values_mut().for_each(Vec::dedup);
    assert_eq!(Vec::from_iter(seen.values().map(|values| values.concat())), ["0123456789"; 10]);
}

#[tokio::test]
async fn a_replica_with_earlier_routes_stands_by_and_leaves_the_new_subjects_alone() {
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let wide = route("a", &format!("url = '{}'", receiver.url()));
    let _bridge = start(&rig, &wide.replace(".>'", ".*.*.deleted'")).await;
    let earlier = rig.folder.write("earlier.toml", std::fs::read(rig.settings_file()).unwrap());
    let start_old = || rig.spawn(rig.command(FORWARDER).env("WAKELINE_CONFIG", &earlier));
    let leader = start_old();
    leader.says("is running").await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{wide}"));
    rig.cli(&["init"]).await;
    let restarted = start_old();
    for old in [&leader, &restarted] {
        old.says("standing by").await;
    }
    rig.config_map("a", "").await;
    let _new = rig.start(FORWARDER);
    assert_eq!(received(&receiver, 1).await[0].json()["type"], "io.wakeline.k8s.created");
}

#[tokio::test]
async fn a_route_that_the_log_has_overtaken_says_gap() {
    let rig = Rig::alone().await;
    let receiver = Receiver::start().await;
    let _bridge =
        start(&rig, &format!("[log]\nretention = '4s'\n{}", route("a", &format!("url = '{}'", receiver.url())))).await;
    let forwarder = rig.start(FORWARDER);
    rig.config_map("kept", "").await;
    received(&receiver, 1).await;
    let first = rig.events(CONFIG_MAPS).await[0].sequence;
    until("the log has moved on", async || rig.events(">").await[0].sequence > first + 2).await;
    assert!(!forwarder.output().contains("dropped events") && forwarder.terminate().await.success());
    rig.config_map("missed", "").await;
    let created = "k8s.lab.core.configmap.*.missed.created";
    rig.wait_for(1, created).await;
    until("its event has expired", async || rig.events(created).await.is_empty()).await;
    let _forwarder = rig.start(FORWARDER);
    assert!(rig.wait_for(1, "sys.lab.forwarder.a.gap").await[0].reason().contains("dropped events"));
}

#[tokio::test]
async fn a_route_whose_consumer_is_deleted_says_gap_and_goes_on() {
    const GAPS: &str = "sys.lab.forwarder.a.gap";
    let rig = Rig::new(1).await;
    let receiver = Receiver::start().await;
    let _bridge = start(&rig, &route("a", &format!("url = '{}'", receiver.url()))).await;
    let _forwarder = rig.start(FORWARDER);
    rig.config_map("before", "").await;
    received(&receiver, 1).await;
    assert!(rig.events(GAPS).await.is_empty());
    rig.jetstream.delete_consumer_from_stream("lab_forwarder_a", "WAKELINE").await.unwrap();
    assert!(rig.wait_for(1, GAPS).await[0].reason().contains("consumer was deleted"));
    rig.config_map("after", "").await;
    assert_eq!(received(&receiver, 2).await[1].json()["name"], "after");
}

#[tokio::test]
#[ignore = "needs Node.js, and Python with the example's packages"]
async fn real_examples_in_python_and_javascript_get_their_events() {
    let rig = Rig::new(1).await;
    let port = free_port();
    let routes = [("binary", "right"), ("structured", "right"), ("binary", "wrong")].map(|(mode, key)| {
        route(
            &format!("{mode}-{key}"),
            &format!("url = 'http://127.0.0.1:{port}'\nmode = '{mode}'\nsigning_key = '{key}'"),
        )
    });
    let _bridge = start(&rig, &routes.concat()).await;
    let python = rig.spawn(
        Command::new(lab_folder().join("python/bin/python"))
            .arg(format!("{EXAMPLES}/python/subscriber.py"))
            .arg(rig.nats.url()),
    );
    let javascript = rig.spawn(
        installed("node")
            .arg(format!("{EXAMPLES}/javascript/function.js"))
            .env("PORT", port.to_string())
            .env("SIGNING_KEY", "right"),
    );
    javascript.says("listening").await;
    let _forwarder = rig.start(FORWARDER);
    rig.jetstream.publish("wakeline.k8s.lab.a.b.c.d.deleted", "junk".into()).await.unwrap();
    rig.api.delete(&rig.config_map("a", "").await).await;
    python.says("ConfigMap a was deleted in lab").await;
    until("both forms have come", async || {
        javascript.output().matches("io.wakeline.k8s.deleted: ConfigMap a").count() == 2
    })
    .await;
    let refused: Vec<Value> = rig.wait_for(2, "fn.>").await.iter().map(|letter| letter["name"].clone()).collect();
    assert_eq!(refused, ["binary-wrong"; 2]);
}
