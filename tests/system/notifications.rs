//! The OpenStack source against a real RabbitMQ, with the messages captured from a real cloud.

use std::{collections::HashSet, process::Command};

use amqprs::channel::{ExchangeDeleteArguments, QueueBindArguments, QueueDeclareArguments, QueueDeleteArguments};
use serde_json::{Value, json};
use wakeline_lab::{AmqpClient, Logged, Process, RabbitMq, Rig, free_port, http_get, until};

use crate::{BRIDGE, apply_patch, clouds_yaml::listener::Listener};

const CAPTURED: &str = include_str!("../fixtures/openstack-notifications.jsonl");
const SERVICES: [&str; 5] = ["nova", "neutron", "openstack", "glance", "keystone"];
const EVENTS: &str = "openstack.demo.>";

type Message = (String, String, String);

struct Setup {
    rig: Rig,
    client: AmqpClient,
}

impl Setup {
    /// The exchanges and the queue end in the rig's namespace. There is no cluster.
    async fn new(broker: &RabbitMq, url: &str, more: &str) -> Self {
        let rig = Rig::new(1).await;
        let exchanges = SERVICES.map(|service| format!("{service}-NAMESPACE"));
        rig.configure(&format!(
            "log_level = 'debug'\n[bridge]\nwatch = []\n[bridge.openstack]\nname = 'demo'\namqp = '{url}'\nrebind = '1s'\n\
             exchanges = {exchanges:?}\nqueue = 'wakeline.NAMESPACE'\n{more}"
        ));
        Self { rig, client: broker.client().await }
    }

    fn exchange(&self, service: &str) -> String {
        format!("{service}-{}", self.rig.namespace)
    }

    fn queue(&self) -> String {
        format!("wakeline.{}", self.rig.namespace)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.rig.command(program);
        command.env("KUBECONFIG", "/nonexistent");
        command
    }

    fn bridge(&self) -> Process {
        self.rig.spawn(&mut self.command(BRIDGE))
    }

    async fn declare_all(&self) {
        for service in SERVICES {
            assert!(self.client.declare(&self.exchange(service), false).await);
        }
    }

    fn captured(&self) -> Vec<Message> {
        let message = |line: Value| {
            let text = |key: &str| line[key].as_str().unwrap().to_owned();
            (self.exchange(&text("exchange")), text("routing_key"), text("body"))
        };
        CAPTURED.lines().map(|line| message(serde_json::from_str(line).unwrap())).collect()
    }

    /// As the older `messaging` driver sends it: bare.
    fn rename(&self, port: &str, name: usize) -> Message {
        let payload = json!({"port": {"id": port, "project_id": "p", "name": name.to_string()}});
        let body = json!({"message_id": format!("m-{name}"), "event_type": "port.update.end", "priority": "INFO", "payload": payload});
        (self.exchange("neutron"), "notifications.info".to_owned(), body.to_string())
    }

    /// Publishes until one arrives, which shows that the exchange is bound and all before it is stored.
    async fn probe(&self, port: &str) {
        until("a message comes through", async || {
            self.client.publish(&[self.rename(port, 0)]).await;
            !self.rig.events(&format!("openstack.demo.network.port.p.{port}.*")).await.is_empty()
        })
        .await;
    }
}

fn assert_each_once_and_chained(events: &[Logged]) {
    let mut last = std::collections::HashMap::new();
    assert_eq!(events.iter().map(|event| &event["id"]).collect::<HashSet<_>>().len(), events.len());
    for event in events.iter().filter(|event| event.action() != "noted") {
        let previous: Option<&Logged> = last.insert(&event["subject"], event);
        if let Some(previous) = previous.filter(|_| event.action() == "updated") {
            let mut object = previous["data"]["object"].clone();
            apply_patch(&mut object, &event["data"]["patch"]);
            assert_eq!(object, event["data"]["object"]);
        }
    }
}

#[tokio::test]
async fn captured_notifications_become_events_over_tls_and_leak_nothing() {
    let broker = RabbitMq::shared();
    let trust = format!("tls.ca_file = {:?}\nredact_metadata = ['ro*']", broker.certificates.authority());
    let setup = Setup::new(&broker, &broker.tls_url(), &trust).await;
    let rig = &setup.rig;
    let client = &setup.client;
    let nova = setup.exchange("nova");
    setup.declare_all().await;
    let channel = client.channel().await;
    let theirs = format!("notifications.info.{}", rig.namespace);
    channel.queue_declare(QueueDeclareArguments::durable_client_named(&theirs)).await.unwrap();
    channel.queue_bind(QueueBindArguments::new(&theirs, &nova, "notifications.info")).await.unwrap();

    let up = rig.spawn(wakeline_lab::capped(&setup.command("wakeline")).arg("up"));
    up.says("watching demo notifications").await;
    let junk =
        ["", "\u{0}not json", "[]", r#"{"oslo.message": 5}"#, r#"{"event_type": "new.thing", "payload": "gAAAAA"}"#];
    let mut messages: Vec<Message> = junk.map(|body| (nova.clone(), "notifications.warn".into(), body.into())).into();
    messages.push((nova.clone(), "compute.host1".into(), setup.rename("rpc", 1).2));
    let endless = json!({"event_type": "volume.delete.end", "payload": {"volume_id": "a".repeat(2 << 20)}});
    messages.push((nova.clone(), "notifications.warn".into(), endless.to_string()));
    messages.extend(setup.captured());
    client.publish(&messages).await;
    setup.probe("last").await;

    let mut events = rig.events(EVENTS).await;
    // The probe was sent until it showed.
    events.retain(|event| event.name() != "last");
    let server =
        "wakeline.openstack.demo.compute.server.4d5a39f316ba46e0b95d197168a3171b.b28203e2-539d-4b5e-9150-43a04def7470";
    let life: Vec<&Logged> =
        events.iter().filter(|event| event.subject.starts_with(server) && event.action() != "noted").collect();
    assert_eq!(
        Vec::from_iter(life.iter().map(|event| event.action())),
        ["created", "updated", "updated", "updated", "updated", "updated", "deleted"]
    );
    let notification = &life[0]["data"]["notification"];
    assert_eq!(
        (&notification["eventType"], &life[0]["time"]),
        (&json!("instance.create.end"), &json!("2026-12-25T14:58:56.176103Z"))
    );
    assert_eq!(notification["requestId"], "req-d8211f00-9634-45cc-817c-7416fa8beef2");
    assert_eq!(
        life[1]["data"]["patch"],
        json!([{"op": "replace", "path": "/status", "value": "SHUTOFF", "old": "ACTIVE"}])
    );
    assert_eq!(life[6]["data"]["object"]["metadata"], json!({"pool": "a", "role": "", "db_password": ""}));
    assert_eq!(events.iter().filter(|event| event.subject.contains(".unknown.message.")).count(), junk.len());
    assert!(!events.iter().any(|event| event.subject.contains(".rpc.")));
    assert!(
        events
            .iter()
            .any(|event| event["data"]["notification"]["eventType"] == "tag.create.end" && event.action() == "noted")
    );
    assert_each_once_and_chained(&events);

    for event in &events {
        let file = format!("{}/../schemas/json/{}.json", env!("CARGO_MANIFEST_DIR"), event["type"].as_str().unwrap());
        jsonschema::validate(&serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap(), &event["data"]).unwrap();
        serde_json::from_value::<cloudevents::Event>(event.event.clone()).unwrap();
    }
    for secret in ["gAAAAA", "dummy-pass", "connection_info", "openstack:openstack"] {
        assert!(!rig.nats.stores(secret) && !up.output().contains(secret), "{secret}");
    }
    let for_them =
        messages.iter().filter(|(exchange, key, _)| *exchange == nova && key == "notifications.info").count();
    assert_eq!(client.inspect(&theirs).await, Some((for_them as u32, 0)));
    assert!(rig.cli(&["tail", "--since", "1h", "--no-follow"]).await.contains("status: \"ACTIVE\" → \"SHUTOFF\""));
    assert!(rig.cli(&["status"]).await.contains("demo notifications  watching"));
}

#[tokio::test]
async fn exchanges_are_never_created_and_are_bound_again_as_they_come_and_go() {
    let broker = RabbitMq::shared();
    let setup = Setup::new(&broker, &broker.url(), "").await;
    let port = free_port();
    let neutron = setup.exchange("neutron");
    let bridge = setup.rig.spawn(setup.command(BRIDGE).arg(format!("--listen=127.0.0.1:{port}")));
    bridge.says("no exchange exists yet").await;
    // The chart's alert looks for this, though there is no cluster.
    assert!(http_get(port, "/metrics").unwrap().1.contains("\nwakeline_bridge_active 1"));
    assert!(!setup.client.declare(&neutron, true).await);
    assert!(setup.client.declare(&neutron, false).await);
    setup.probe("first").await;

    let channel = setup.client.channel().await;
    channel.exchange_delete(ExchangeDeleteArguments::new(&neutron)).await.unwrap();
    until("it misses the exchange", async || bridge.output().matches("no exchange exists yet").count() == 2).await;
    assert!(setup.client.declare(&neutron, false).await);
    setup.probe("second").await;
    assert!(setup.rig.wait_for(1, "sys.demo.openstack._.gap").await[0].reason().contains(&neutron));

    channel.queue_delete(QueueDeleteArguments::new(&setup.queue())).await.unwrap();
    setup.probe("third").await;
    setup.rig.wait_for(2, "sys.demo.openstack._.gap").await;
}

#[tokio::test]
async fn nothing_is_lost_or_repeated_across_crashes_of_the_bridge_nats_and_the_broker() {
    let mut broker = RabbitMq::start();
    let mut setup = Setup::new(&broker, &broker.url(), "").await;
    setup.declare_all().await;
    let mut bridges = vec![setup.bridge()];
    setup.probe("first").await;
    bridges.push(setup.bridge());
    let renames: Vec<Message> = (1..=1500).map(|name| setup.rename(&format!("port{}", name % 50), name)).collect();

    setup.client.publish(&renames[..500]).await;
    setup.rig.wait_for(20, EVENTS).await;
    drop(bridges.remove(0));
    setup.rig.wait_for(500, EVENTS).await;

    // What NATS has not stored stays the broker's, even if both the bridge and the broker die.
    setup.rig.nats.stop().await;
    setup.client.publish(&renames[500..1000]).await;
    until("the bridge holds all that it may", async || {
        setup.client.inspect(&setup.queue()).await == Some((500 - 256, 1))
    })
    .await;
    bridges[0].freeze();
    broker.kill();
    broker.start_again();
    setup.client = broker.client().await;
    setup.declare_all().await;
    setup.rig.nats.start_stopped();
    bridges[0].thaw();
    setup.probe("second").await;

    assert!(bridges.remove(0).terminate().await.success());
    setup.client.publish(&renames[1000..]).await;
    let _bridge = setup.bridge();
    setup.probe("third").await;
    let mut events = setup.rig.events(EVENTS).await;
    events.retain(|event| event.name().starts_with("port"));
    let names: Vec<usize> =
        events.iter().map(|event| event["data"]["object"]["name"].as_str().unwrap().parse().unwrap()).collect();
    assert_eq!(names, Vec::from_iter(1..=1500));
    assert_each_once_and_chained(&events);
    setup.rig.wait_for(1, "sys.demo.openstack._.resumed").await;
}

#[tokio::test]
async fn a_resources_state_outlives_the_retention() {
    let broker = RabbitMq::shared();
    let setup = Setup::new(&broker, &broker.url(), "[log]\nretention = '4s'").await;
    setup.declare_all().await;
    let _bridge = setup.bridge();
    setup.probe("kept").await;
    until("only repetitions are left", async || {
        setup.rig.events(EVENTS).await.iter().all(|event| event.action() == "listed")
    })
    .await;
    setup.client.publish(&[setup.rename("kept", 7)]).await;
    let updated = setup.rig.wait_for(1, "openstack.demo.network.port.p.kept.updated").await;
    assert_eq!(updated[0]["data"]["patch"][0]["old"], "0");
}

#[tokio::test]
async fn a_wrong_password_an_unknown_authority_and_a_rival_reader_are_named() {
    let broker = RabbitMq::shared();
    for (url, named) in
        [(broker.url().replace(":openstack@", ":s3cret@"), "check the"), (broker.tls_url(), "UnknownIssuer")]
    {
        let setup = Setup::new(&broker, &url, "").await;
        let bridge = setup.bridge();
        bridge.says(named).await;
        assert!(!bridge.output().contains("s3cret"));
    }
    let first = Setup::new(&broker, &broker.url(), "").await;
    let second = Setup::new(&broker, &broker.url(), "").await;
    let running = first.bridge();
    running.says("no exchange exists yet").await;
    let rival = second.rig.spawn(second.command(BRIDGE).env("WAKELINE_BRIDGE__OPENSTACK__QUEUE", first.queue()));
    rival.says("other reader is on the queue").await;
}

#[tokio::test]
async fn a_transport_url_is_followed_to_its_living_host_and_cinders_own_exchange_is_bound() {
    let broker = RabbitMq::shared();
    let dead = format!("rabbit://openstack:openstack@127.0.0.1:{},", free_port());
    let setup = Setup::new(&broker, &broker.url(), "").await;
    let url = broker.url().replace("amqp://", &dead);
    setup.rig.configure(&format!(
        "[bridge]\nwatch = []\n[bridge.openstack]\nname = 'demo'\namqp = '{url}'\nqueue = 'wakeline.NAMESPACE'"
    ));
    assert!(setup.client.declare("cinder", false).await);
    let mut bridge = setup.bridge();
    until("it is bound", async || {
        assert!(bridge.is_running(), "{}", bridge.output());
        bridge.output().contains("watching demo notifications")
    })
    .await;
    let body = json!({"event_type": "group.create.end", "payload": {"group_id": "g", "tenant_id": "p", "name": "n"}});
    setup.client.publish(&[("cinder".to_owned(), "notifications.info".to_owned(), body.to_string())]).await;
    assert_eq!(setup.rig.wait_for(1, EVENTS).await[0].subject, "wakeline.openstack.demo.volume.group.p.g.created");
}

#[tokio::test]
async fn a_deletion_that_no_notification_reports_is_found_with_the_clouds_login() {
    let broker = RabbitMq::shared();
    let cloud = Listener::start();
    let setup = Setup::new(&broker, &broker.url(), "cloud = 'demo'").await;
    setup.declare_all().await;
    // With no clouds.yaml it goes on, and says what it cannot do.
    let first = setup.bridge();
    setup.probe("gone").await;
    let (exchange, key, body) = setup.rename("foreign", 1);
    setup.client.publish(&[(exchange, key, body.replace(r#""p""#, r#""other""#))]).await;
    setup.rig.wait_for(1, "openstack.demo.network.port.other.foreign.*").await;
    let said = first.output();
    first.terminate().await;

    let auth = json!({"auth_url": format!("{}/run", cloud.http), "user_id": "u", "password": "p", "project_id": "p"});
    let clouds = json!({"clouds": {"demo": {"auth": auth, "region_name": "One"}}});
    let file = setup.rig.folder.write("clouds.yaml", clouds.to_string());
    let _second = setup.rig.spawn(setup.command(BRIDGE).env("OS_CLIENT_CONFIG_FILE", file));
    assert!(setup.rig.wait_for(1, "openstack.demo.network.port.p.gone.deleted").await[0].is_inferred());
    // A member's 404 about another project's port proves nothing.
    setup.probe("last").await;
    assert_eq!(setup.rig.events("openstack.demo.*.*.*.*.deleted").await.len(), 1);
    assert!(said.contains("a deletion that no notification reports cannot be found"));
}

#[tokio::test]
async fn notifications_that_nats_lost_after_acknowledging_them_give_a_gap() {
    let broker = RabbitMq::shared();
    let mut setup = Setup::new(&broker, &broker.url(), "").await;
    setup.declare_all().await;
    let _bridge = setup.bridge();
    setup.probe("kept").await;
    let copy = setup.rig.nats.copy_log(&setup.rig.jetstream).await;
    setup.probe("lost").await;
    setup.rig.nats.lose_events_since(&copy);
    until("it says gap", async || {
        let gaps = setup.rig.events("sys.demo.openstack._.gap").await;
        gaps.iter().any(|gap| gap.reason().contains("lost the newest events"))
    })
    .await;
    setup.probe("later").await;
}

#[tokio::test]
async fn a_power_failure_of_both_nats_and_the_bridge_gives_a_gap_and_a_graceful_restart_gives_none() {
    const GAPS: &str = "sys.demo.openstack._.gap";
    let broker = RabbitMq::shared();
    let mut setup = Setup::new(&broker, &broker.url(), "").await;
    setup.declare_all().await;
    let bridge = setup.bridge();
    setup.probe("first").await;
    assert!(bridge.terminate().await.success());
    setup.rig.nats.stop().await;
    setup.rig.nats.start_stopped();
    let bridge = setup.bridge();
    setup.probe("kept").await;
    assert_eq!(setup.rig.events(GAPS).await.len(), 0);

    let copy = setup.rig.nats.copy_streams(&setup.rig.jetstream, &["KV_WAKELINE_state"]).await;
    setup.probe("lost").await;
    until("the broker has nothing left", async || setup.client.inspect(&setup.queue()).await == Some((0, 1))).await;
    drop(bridge);
    setup.rig.nats.lose_events_since(&copy);
    let _bridge = setup.bridge();
    setup.probe("later").await;
    let gaps = setup.rig.events(GAPS).await;
    assert!(matches!(&gaps[..], [gap] if gap.reason().contains("may have lost the newest events")), "{gaps:?}");
}
