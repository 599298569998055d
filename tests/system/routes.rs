//! A route goes on when one object fails, waits when its receiver asks, and says when it is mistyped.

use std::{collections::BTreeMap, process::Command, time::Duration};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wakeline_bus::log::Start;
use wakeline_lab::{
    Answer, ControlPlane, Nats, Received, Receiver, Rig, chart::Rendered, free_port, http_get, installed, lab_folder,
    run, synthetic, until,
};
use wakeline_schemas::{Envelope, Topic};

use crate::{
    BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS,
    forwarder::{EXAMPLES, FORWARDER, received, route, start},
    json_lines, notes, refused,
};

fn route_to(receiver: &Receiver, rest: &str) -> String {
    route("a", &format!("url = '{}'\n{rest}", receiver.url()))
}

/// With a log and consumers, and no bridge.
async fn initialised(settings: &str) -> Rig {
    let rig = Rig::new(1).await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{settings}"));
    rig.cli(&["init"]).await;
    rig
}

/// Stores an event for each name and version of a ConfigMap.
async fn store(rig: &Rig, action: &str, changes: impl IntoIterator<Item = (impl AsRef<str>, u64)>) {
    let sent = futures::stream::iter(changes).then(async |(name, version)| {
        let object = synthetic::config_map(name.as_ref(), &rig.namespace, version);
        let subject = Topic::object("lab", &object.reference()).subject(action);
        let id = format!("{}-{version}", name.as_ref());
        let event = Envelope::new(&subject, id, Timestamp::now(), json!({"object": object})).about_state(&object);
        rig.jetstream.publish(format!("wakeline.{subject}"), json!(event).to_string().into()).await.unwrap()
    });
    sent.map(IntoFuture::into_future).buffered(200).for_each(async |stored| drop(stored.unwrap())).await;
}

/// The versions that the receiver took, by name.
fn taken(receiver: &Receiver) -> BTreeMap<String, Vec<u64>> {
    let mut versions = BTreeMap::<String, Vec<u64>>::new();
    for event in receiver.requests().iter().filter(|request| request.answer == Answer::Status(202)).map(Received::json)
    {
        let version = event["resourceversion"].as_str().unwrap().parse().unwrap();
        versions.entry(event["name"].as_str().unwrap().to_owned()).or_default().push(version);
    }
    versions
}

/// NATS before 2.12.5 refuses such filters in one consumer.
#[tokio::test]
async fn subjects_that_overlap_in_part_select_their_events_and_no_others() {
    let receiver = Receiver::start().await;
    let subjects = "'wakeline.k8s.lab.*.*.*.a.>', 'wakeline.k8s.lab.core.configmap.*.*.deleted'";
    let rig = initialised(&route_to(&receiver, "").replace(&format!("'wakeline.{CONFIG_MAPS}'"), subjects)).await;
    store(&rig, "created", [("a", 1), ("b", 2)]).await;
    store(&rig, "deleted", [("a", 3), ("b", 4)]).await;
    let _forwarder = rig.start(FORWARDER);
    rig.idle("lab_forwarder_a").await;
    assert_eq!(json!(taken(&receiver)), json!({"a": [1, 3], "b": [4]}));

    let filters = ["k8s.lab.*.*.*.a.>", "k8s.lab.core.configmap.*.*.deleted"];
    let mut cursor = rig.nats.log().await.cursor(filters, Start::First);
    let mut versions = Vec::new();
    while let Some(message) = cursor.next_stored().await.unwrap() {
        versions.extend(message.decode().unwrap().envelope.resourceversion);
    }
    assert_eq!(versions, ["1", "3", "4"]);
}

#[tokio::test]
async fn a_retry_does_not_read_all_dead_letters_again() {
    const LETTERS: usize = 200;
    let receiver = Receiver::start().await;
    let rig = initialised(&format!("[functions.forwarder]\nattempts = 1\n{}", route_to(&receiver, ""))).await;
    receiver.answer([400; LETTERS]);
    store(&rig, "created", (0..LETTERS).map(|number| (format!("c-{number}"), 1))).await;
    let _forwarder = rig.start(FORWARDER);
    rig.wait_for(LETTERS, "fn.lab.forwarder.*.*.*.*.failed").await;
    let log = rig.nats.log().await;
    let letters = log.dead_letters("lab", None).await.unwrap();
    let sent_to_forwarder = || {
        let (_, page) = http_get(rig.nats.monitor_ports().next().unwrap(), "/connz").unwrap();
        let page: Value = serde_json::from_str(&page).unwrap();
        let mut connections = page["connections"].as_array().unwrap().iter();
        let own =
            connections.find(|connection| connection["name"].as_str().is_some_and(|name| name.contains("forwarder")));
        own.unwrap()["out_bytes"].as_u64().unwrap()
    };
    // One at a time, as when the forwarder keeps up with a distant command.
    let mut costs = Vec::new();
    for (done, letter) in letters[..4].iter().enumerate() {
        let before = sent_to_forwarder();
        letter.retry(&log).await.unwrap();
        rig.wait_for(done + 1, "fn.lab.forwarder.*.*.*.*.resolved").await;
        costs.push(sent_to_forwarder() - before);
    }
    assert!(costs[1..].iter().min().unwrap() * 4 < costs[0], "{costs:?}");

    rig.cli(&["dead-letters", "retry", "--all"]).await;
    rig.wait_for(LETTERS, "fn.lab.forwarder.*.*.*.*.resolved").await;
    assert!(taken(&receiver).len() == LETTERS && receiver.count() == 2 * LETTERS);
}

#[tokio::test]
async fn an_object_that_fails_holds_up_no_other_and_keeps_its_order_across_a_crash() {
    let receiver = Receiver::start().await;
    let rig = initialised(&route_to(&receiver, "").replace(".>'", ".*.*.updated'")).await;
    let fail_from = |first: u64| {
        receiver.answer_by(move |event| {
            let version: u64 = event["resourceversion"].as_str().unwrap().parse().unwrap();
            Answer::Status(if event["name"] == "stuck" && version >= first { 504 } else { 202 })
        });
    };
    fail_from(400);
    store(&rig, "updated", (1..=500).map(|version| ("stuck", version))).await;
    store(&rig, "status-updated", [("stuck", 0)]).await;
    store(&rig, "updated", (501..=1100).map(|version| ("stuck", version))).await;
    store(&rig, "updated", (1..=3).map(|version| ("other", version))).await;
    let leader = rig.start(FORWARDER);
    leader.says("answered 504").await;
    until("the other object is delivered", async || taken(&receiver).get("other").is_some_and(|all| all.len() == 3))
        .await;
    until("only the failing one is pending", async || rig.lag("lab_forwarder_a").await <= 130).await;
    assert!(leader.output().contains(".stuck.updated") && rig.lag("lab_forwarder_a").await > 0);

    drop(leader);
    store(&rig, "updated", [("stuck", 1101)]).await;
    fail_from(u64::MAX);
    let _next = rig.start(FORWARDER);
    rig.idle("lab_forwarder_a").await;
    let taken = taken(&receiver);
    assert_eq!(taken["stuck"], Vec::from_iter(1..=1101));
    assert_eq!(taken["other"], [1, 2, 3]);
    assert!(rig.events("fn.>").await.is_empty() && rig.events("sys.lab.forwarder.>").await.is_empty());
}

/// Asks for one delivery of the route, as the request of an earlier leader does when it arrives late.
async fn pull_as_an_earlier_leader(rig: &Rig) -> async_nats::Subscriber {
    let client = rig.jetstream.client();
    let inbox = client.new_inbox();
    let replies = client.subscribe(inbox.clone()).await.unwrap();
    client.publish_with_reply("$JS.API.CONSUMER.MSG.NEXT.WAKELINE.lab_forwarder_a", inbox, "1".into()).await.unwrap();
    replies
}

#[tokio::test]
async fn a_late_heartbeat_of_an_earlier_leader_lets_no_event_overtake() {
    let receiver = Receiver::start().await;
    let rig = initialised(&route_to(&receiver, "")).await;
    store(&rig, "updated", [("a", 1), ("a", 2)]).await;
    let held = pull_as_an_earlier_leader(&rig).await.next().await.unwrap();
    let _next = rig.start(FORWARDER);
    tokio::time::sleep(Duration::from_secs(10)).await;
    rig.jetstream.client().publish(held.reply.unwrap(), "+WPI".into()).await.unwrap();
    rig.idle("lab_forwarder_a").await;
    assert_eq!(taken(&receiver)["a"], [1, 2]);
}

#[tokio::test]
async fn a_late_request_of_an_earlier_leader_lets_no_event_overtake() {
    let receiver = Receiver::start().await;
    let rig = initialised(&route_to(&receiver, "")).await;
    let next = rig.start(FORWARDER);
    next.says("is running").await;
    let _late = pull_as_an_earlier_leader(&rig).await;
    // The forwarder's own request expires, and its next one is behind the late one.
    tokio::time::sleep(Duration::from_secs(4)).await;
    store(&rig, "updated", [("a", 1), ("a", 2)]).await;
    rig.idle("lab_forwarder_a").await;
    assert_eq!(taken(&receiver)["a"], [1, 2]);
}

#[tokio::test]
async fn memory_stays_bounded_behind_a_request_that_hangs_and_hundreds_of_objects_that_fail() {
    let receiver = Receiver::start().await;
    let rig = initialised(&route_to(&receiver, "")).await;
    receiver.answer_by(|event| match event["name"].as_str().unwrap() {
        "hanging" => Answer::Never,
        "other" => Answer::Status(202),
        _ => Answer::Status(503),
    });
    let forwarder = rig.start(FORWARDER);
    store(&rig, "updated", (0..1200).map(|number| (format!("down-{}", number % 600), number))).await;
    let other = async |count| {
        store(&rig, "updated", [("other", count as u64)]).await;
        until("the other object is delivered", async || taken(&receiver).get("other").map(Vec::len) == Some(count))
            .await;
    };
    other(1).await;
    let before = forwarder.resident_bytes();
    // About 45 MB.
    store(&rig, "updated", (0..20_000).map(|version| ("hanging", version))).await;
    other(2).await;
    assert!(forwarder.resident_bytes() < before + (15 << 20), "{before} and {}", forwarder.resident_bytes());
    assert!(rig.events("fn.>").await.is_empty());
}

#[tokio::test]
async fn a_function_that_hangs_on_one_object_still_gets_the_others() {
    let receiver = Receiver::start().await;
    let rig = initialised("[http]\ntoken = 'lab'\n[functions.cascade-cleaner]\nnamespaces = ['NAMESPACE']").await;
    let filters = [format!("wakeline.{CONFIG_MAPS}")];
    let stream = rig.jetstream.get_stream("WAKELINE").await.unwrap();
    let mut config = stream.consumer_info("lab_cascade-cleaner").await.unwrap().config;
    config.filter_subjects = filters.into();
    stream.update_consumer(config).await.unwrap();
    receiver.answer_by(|event| if event["name"] == "hanging" { Answer::Never } else { Answer::Status(202) });
    store(&rig, "updated", (0..700).map(|version| ("hanging", version)).chain([("other", 1)])).await;
    let _forwarder = rig.spawn(rig.command(FORWARDER).env("WAKELINE_FUNCTIONS__CASCADE_CLEANER__URL", receiver.url()));
    until("the other object is delivered", async || {
        receiver.requests().iter().any(|request| request.json()["name"] == "other")
    })
    .await;
}

#[tokio::test]
async fn the_whole_route_waits_for_a_retry_after_in_seconds_or_as_a_date() {
    let receiver = Receiver::start().await;
    let rig = initialised(&route_to(&receiver, "")).await;
    let forwarder = rig.start(FORWARDER);
    for (round, status) in [(1, 429), (2, 503)] {
        let mut is_first = true;
        receiver.answer_by(move |_| {
            let date = (Timestamp::now() + SignedDuration::from_secs(5)).strftime("%a, %d %b %Y %H:%M:%S GMT");
            let wait = if status == 429 { "3".to_owned() } else { date.to_string() };
            if std::mem::take(&mut is_first) { Answer::Later(status, wait) } else { Answer::Status(202) }
        });
        let before = receiver.count();
        store(&rig, "updated", [("first", round)]).await;
        received(&receiver, before + 1).await;
        if status == 429 {
            forwarder.says("answered 429").await;
        } else {
            // The second warning may be left out as a repeat.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        store(&rig, "updated", (0..10).map(|number| (format!("c-{number}"), round))).await;
        let requests = received(&receiver, before + 12).await;
        assert!(requests[before + 1].time - requests[before].time >= Duration::from_secs(3), "{status}");
        rig.idle("lab_forwarder_a").await;
    }
}

#[tokio::test]
async fn check_refuses_a_mistyped_route_and_a_run_reports_it() {
    let rig = Rig::new(1).await;
    let with = |subject: &str, rest: &str| {
        let route = route("a", &format!("url = 'http://127.0.0.1:{}'\n{rest}", free_port()));
        rig.configure(&format!("{WATCH_CONFIG_MAPS}{}", route.replace(CONFIG_MAPS, subject)));
    };
    for (subject, rest, said) in [
        ("k8s.lab.core.configmaps.>", "", "`wakeline.k8s.lab.core.configmap.>`?"),
        ("k8s.lab.core.configmap.*.*.modified", "", "`wakeline.k8s.lab.core.configmap.*.*.updated`?"),
        ("k8s.lab.core.secret.>", "", "Add `secrets` to `bridge.watch`"),
        (CONFIG_MAPS, "body = { text = '{% if false %}{{ event.nmae }}{% endif %}' }", "`event.name`?"),
        (CONFIG_MAPS, "when = 'true || object.metadata.nmae == \"a\"'", "`object.metadata.name`?"),
    ] {
        with(subject, rest);
        let error = refused(&rig, &["check"]).await;
        assert!(error.contains(said), "{error}");
    }

    with("k8s.west.core.configmap.>", "");
    assert!(notes(&rig, &["check"]).await.contains("check --live"));
    rig.cli(&["init"]).await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    assert!(refused(&rig, &["check", "--live"]).await.contains("nothing of a cluster or cloud `west`"));
    let forwarder = rig.start(FORWARDER);
    forwarder.says("Did you mean `lab`?").await;
    assert!(rig.wait_for(1, "fn.lab.forwarder.wakeline.route._.a.refused").await[0].reason().contains("`west`"));

    let _west = rig.spawn(rig.command(BRIDGE).args(["--cluster", "west"]));
    rig.wait_for(1, "sys.west.bridge.configmaps.synced").await;
    rig.cli(&["check", "--live"]).await;
    with("k8s.west.core.secret.>", "");
    assert!(refused(&rig, &["check", "--live"]).await.contains("no bridge there watches"));
}

#[tokio::test]
async fn a_when_that_fails_and_a_body_that_would_be_empty_are_dead_letters_that_name_no_secret() {
    let receiver = Receiver::start().await;
    let rest = format!("url = '{}/MARKER'\nheaders = {{ Authorization = 'MARKER' }}\n", receiver.url());
    let routes = [
        route("when", &format!("{rest}when = 'int(event.name) > 1'")),
        route("body", &format!("{rest}body = {{ key = 'MARKER', text = 'by {{{{ event.manager | slack }}}}' }}")),
    ];
    let rig = initialised(&routes.concat()).await;
    store(&rig, "created", [("a", 1)]).await;
    let forwarder = rig.start(FORWARDER);
    assert!(rig.wait_for(1, "fn.lab.forwarder.*.*.*.when.failed").await[0].reason().contains("int(event.name)"));
    assert!(rig.wait_for(1, "fn.lab.forwarder.*.*.*.body.failed").await[0].reason().contains("`event.manager`"));
    assert!(receiver.count() == 0 && !forwarder.output().contains("MARKER") && !rig.nats.stores("MARKER"));

    for mistake in [
        "url = { env = 'https://example.com/MARKER' }",
        "url = { file = 'https://example.com/MARKER' }",
        "url = 'example.com/MARKER'",
        "url = 'http://127.0.0.1:1'\nheaders = { 'Authorization: Bearer MARKER' = '' }",
    ] {
        rig.configure(&route("a", mistake));
        let error = run(&mut rig.command(FORWARDER)).unwrap_err();
        assert!(!error.contains("MARKER"), "{error}");
    }
}

#[tokio::test]
async fn earlier_routes_work_again_after_a_revert_and_a_dry_runs_time_is_not_delivered() {
    let receiver = Receiver::start().await;
    let earlier = route_to(&receiver, "");
    let rig = initialised(&earlier).await;
    let run_with = async |routes: &str| {
        rig.configure(&format!("{WATCH_CONFIG_MAPS}{routes}"));
        let forwarder = rig.start(FORWARDER);
        forwarder.says("the route a is running").await;
        forwarder
    };
    assert!(run_with(&route_to(&receiver, "timeout = '9s'")).await.terminate().await.success());
    store(&rig, "updated", [("a", 1)]).await;
    let reverted = run_with(&earlier).await;
    rig.idle("lab_forwarder_a").await;
    assert!(reverted.terminate().await.success());

    store(&rig, "updated", [("a", 2)]).await;
    let dry_run = run_with(&format!("[functions.forwarder]\ndry_run = true\n{earlier}")).await;
    store(&rig, "updated", [("a", 3)]).await;
    rig.wait_for(1, "fn.lab.forwarder.*.*.*.a.planned").await;
    assert!(dry_run.terminate().await.success());
    store(&rig, "updated", [("a", 4)]).await;
    let _live = run_with(&earlier).await;
    rig.idle("lab_forwarder_a").await;
    assert_eq!(taken(&receiver)["a"], [1, 2, 4]);
    assert!(rig.wait_for(1, "sys.lab.forwarder.a.gap").await[0].reason().contains("dry run"));
}

#[tokio::test]
async fn a_route_that_missed_nothing_while_scaled_to_zero_says_no_gap() {
    let receiver = Receiver::start().await;
    let rig = Rig::alone().await;
    let deletions = route_to(&receiver, "").replace(".>'", ".*.*.deleted'");
    let _bridge = start(&rig, &format!("[log]\nretention = '8s'\n{deletions}")).await;
    let object = rig.config_map("a", "").await;
    let first = rig.wait_for(1, CONFIG_MAPS).await[0].sequence;
    let mut stream = rig.jetstream.get_stream("WAKELINE").await.unwrap();
    until("the log has moved on", async || stream.info().await.unwrap().state.first_sequence > first + 2).await;
    let forwarder = rig.start(FORWARDER);
    rig.api.delete(&object).await;
    received(&receiver, 1).await;
    assert!(!forwarder.output().contains("dropped events"));
}

#[tokio::test]
async fn a_gap_is_said_even_if_the_program_that_remade_the_consumer_could_not() {
    let users = "authorization { users: [{ user: all, password: a }, \
        { user: mute, password: a, permissions: { publish: { deny: ['wakeline.>'] } } }] }\nno_auth_user: all";
    let rig = Rig::with(ControlPlane::shared(), Nats::with_config(1, users)).await;
    let receiver = Receiver::start().await;
    rig.configure(&format!("{WATCH_CONFIG_MAPS}{}", route_to(&receiver, "")));
    rig.cli(&["init"]).await;
    let forwarder = rig.start(FORWARDER);
    forwarder.says("is running").await;
    assert!(forwarder.terminate().await.success());
    rig.jetstream.delete_consumer_from_stream("lab_forwarder_a", "WAKELINE").await.unwrap();
    let mut init = rig.command("wakeline");
    run(init.arg("init").env("WAKELINE_NATS__USER", "mute").env("WAKELINE_NATS__PASSWORD", "a")).unwrap_err();
    assert_eq!(rig.lag("lab_forwarder_a").await, 0);
    for _ in 0..2 {
        rig.cli(&["init"]).await;
        assert_eq!(rig.events("sys.lab.forwarder.a.gap").await.len(), 1);
    }
}

#[tokio::test]
async fn replay_shows_the_messages_that_the_routes_would_send() {
    let receiver = Receiver::start().await;
    let rest = "when = \"event.name != 'quiet'\"\nheaders = { Authorization = 'MARKER' }\nsigning_key = 'MARKER'\n\
        body = { text = '{{ event.name }} changed' }";
    let rig = initialised(&route_to(&receiver, rest)).await;
    store(&rig, "created", [("loud", 1), ("quiet", 1)]).await;
    let replay = ["replay", "forwarder", "--since", "1h"];
    let text = rig.cli(&replay).await;
    assert!(text.contains(r#"{"text":"loud changed"}"#) && text.contains("1 message and 0 dead letters"), "{text}");
    let lines = rig.cli(&[&replay[..], &["-o", "json"]].concat()).await;
    let bodies: Vec<Value> = json_lines(&lines).iter().map(|line| line["body"].clone()).collect();
    assert_eq!(bodies, [json!({"text": "loud changed"})]);
    assert!(receiver.count() == 0 && !(text + &lines).contains("MARKER"));

    let elsewhere = Receiver::start().await;
    for (to, authorization) in [(&receiver, "MARKER"), (&elsewhere, "")] {
        rig.cli(&[&replay[..], &["--to-url", &to.url()]].concat()).await;
        let [request] = &to.requests()[..] else { panic!("{:?}", to.requests()) };
        assert_eq!(request.json(), bodies[0]);
        assert_eq!(request.header("authorization"), authorization);
        assert!(request.header("wakeline-signature").contains(",v1="));
    }
}

/// The JavaScript example with `first` as the first statement of its handler, which is then async.
async fn javascript(rig: &Rig, port: u16, first: &str) -> wakeline_lab::Process {
    let source = std::fs::read_to_string(format!("{EXAMPLES}/javascript/function.js")).unwrap();
    let source = source.replace("function handle(event) {", &format!("async function handle(event) {{ {first};"));
    let mut node = installed("node");
    node.args(["--input-type=module", "-e", &source]).current_dir(EXAMPLES);
    let example = rig.spawn(node.env("PORT", port.to_string()).env("SIGNING_KEY", "right"));
    example.says("listening").await;
    example
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn real_examples_javascript_takes_a_signed_replay_and_gets_a_retry_when_its_async_handler_fails() {
    let port = free_port();
    let url = format!("http://127.0.0.1:{port}");
    let rig = initialised(&route("a", &format!("url = '{url}'\nsigning_key = 'right'"))).await;
    let fails_once =
        "await null; if (event.name == 'b' && !globalThis.failed) { globalThis.failed = true; throw Error() }";
    let mut example = javascript(&rig, port, fails_once).await;
    store(&rig, "created", [("a", 1)]).await;
    let replay = ["replay", "--since", "1h", "--source", "k8s", "--to-url", &url];
    rig.cli(&replay).await;
    rig.configure("");
    assert!(refused(&rig, &replay).await.contains("401"));
    run(rig.command("wakeline").args(replay).args(["--signing-key", "KEY"]).env("KEY", "right")).unwrap();
    assert_eq!(example.output().matches("ConfigMap a").count(), 2);

    rig.configure(&format!("{WATCH_CONFIG_MAPS}{}", route("a", &format!("url = '{url}'\nsigning_key = 'right'"))));
    store(&rig, "created", [("b", 1)]).await;
    let _forwarder = rig.start(FORWARDER);
    rig.idle("lab_forwarder_a").await;
    assert!(example.output().contains("ConfigMap b") && example.is_running(), "{}", example.output());
}

#[tokio::test]
#[ignore = "needs Python with the example's packages"]
async fn real_examples_python_shares_its_work_between_replicas_as_the_charts_reader() {
    let routes = json!([{"name": "a", "subjects": [format!("wakeline.{CONFIG_MAPS}")], "url": "http://127.0.0.1:1"}]);
    let config = json!({"cluster": "lab", "functions": {"forwarder": {"routes": routes}}});
    let rendered = Rendered::new(&[], json!({"config": config})).unwrap();
    let rig = Rig::with(ControlPlane::shared(), rendered.start_nats(1)).await;
    rig.configure(&route("a", "url = 'http://127.0.0.1:1'"));
    rig.cli(&["init"]).await;
    let replica = async || {
        let mut python = Command::new(lab_folder().join("python/bin/python"));
        python.arg(format!("{EXAMPLES}/python/subscriber.py"));
        let replica = rig.spawn(python.env("NATS_URL", rig.nats.url().replace("//", "//reader:reader@")));
        replica.says("subscribed").await;
        replica
    };
    let mut replicas = <[_; 2]>::from(tokio::join!(replica(), replica()));
    store(&rig, "deleted", (0..40).map(|number| (format!("c-{number}"), 1))).await;
    rig.idle("python-deletions").await;
    assert_eq!(replicas.iter().map(|replica| replica.output().matches("was deleted").count()).sum::<usize>(), 40);
    assert!(replicas.iter_mut().all(|replica| replica.is_running()));

    // That user may still not touch a route's consumer.
    let options = async_nats::ConnectOptions::with_user_and_password("reader".into(), "reader".into());
    let reader = options.request_timeout(Some(Duration::from_secs(1))).connect(rig.nats.url()).await.unwrap();
    let barred = [
        "$JS.API.CONSUMER.CREATE.WAKELINE.lab_forwarder_a.wakeline.a",
        "$JS.API.CONSUMER.DURABLE.CREATE.WAKELINE.lab_forwarder_a",
        "$JS.ACK.WAKELINE.lab_forwarder_a.1.1.1.1.0",
    ];
    let answers = futures::future::join_all(barred.map(|subject| reader.request(subject, "{}".into()))).await;
    assert!(answers.iter().all(Result::is_err), "{answers:?}");
}
