//! Who may do what on the bus: the chart's NATS users, and two clusters in one log.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Receiver, Rig, apps, chart::Rendered, until};

use crate::{BRIDGE, json_lines, node};

#[tokio::test]
async fn each_program_works_as_its_own_user_and_can_do_no_more() {
    work_as_own_users(true).await;
}

#[tokio::test]
async fn each_program_works_as_its_own_user_where_all_share_one_account() {
    work_as_own_users(false).await;
}

async fn work_as_own_users(accounts: bool) {
    let receiver = Receiver::start().await;
    let plane = Arc::new(ControlPlane::start());
    let route = json!({"name": "all", "subjects": ["wakeline.k8s.lab.core.configmap.shop.>"], "url": receiver.url()});
    let functions = json!({"cascade-cleaner": {"namespaces": ["shop"], "grace": "0s"}, "node-labeller": {}, "forwarder": {"routes": [route]}});
    let bridge = json!({"watch": ["nodes", "namespaces", "pods", "services", "configmaps"]});
    let config = json!({"cluster": "lab", "bridge": bridge, "functions": functions});
    let rendered = Rendered::new(&[], json!({"config": config, "nats": {"accounts": accounts}})).unwrap();
    let rig = Rig::with(plane, rendered.start_nats(1)).await;
    let mut rig = Rig { namespace: "shop".to_owned(), ..rig };
    rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).await;
    let settings = rig.folder.write("w.yaml", rendered.settings());
    let as_user = |rig: &Rig, program: &str, user: &str| {
        let mut command = rig.command(program);
        command.env("WAKELINE_CONFIG", &settings).envs(wakeline_lab::chart::login(user));
        command
    };
    wakeline_lab::run(as_user(&rig, "wakeline", "init").arg("init")).unwrap();
    let running = ["bridge", "cascade-cleaner", "forwarder"]
        .map(|name| rig.spawn(&mut as_user(&rig, &format!("wakeline-{name}"), name)));
    rig.wait_for(14, "sys.lab.bridge.*.synced").await;
    let [app, service, ..] = apps::whole(&rig, "web").await;
    rig.config_map("large", &"\u{1}".repeat(300_000)).await;
    rig.api.delete(&app).await;
    until("the app has gone", async || rig.api.get(&service).await.is_none()).await;
    until("the large one is delivered", async || {
        receiver.requests().iter().any(|request| request.body.len() > 1_500_000)
    })
    .await;
    rig.idle("lab_cascade-cleaner").await;
    rig.idle("lab_forwarder_all").await;
    for arguments in [&["status"][..], &["history", "cm/large"], &["export", "-"]] {
        wakeline_lab::run(as_user(&rig, "wakeline", "reader").args(arguments)).unwrap();
    }
    assert!(running.iter().all(|program| !program.output().contains("Violation")));
    if accounts {
        rig.nats.stop_proxy();
        let refusal = wakeline_lab::run(as_user(&rig, "wakeline", "reader").arg("status")).unwrap_err();
        assert!(refusal.contains("does the chart's consumer-proxy run?"), "{refusal}");
        let refusal = wakeline_lab::run(as_user(&rig, "wakeline", "reader").arg("proxy-consumers")).unwrap_err();
        assert!(refusal.contains("log in to NATS as `init`"), "{refusal}");
        let before = receiver.count();
        rig.config_map("meanwhile", "").await;
        until("events flow without the proxy", async || receiver.count() > before).await;
        rig.nats.start_proxy();
    }
    drop(running);

    let deleted = rig.events("k8s.lab.apps.deployment.shop.web.deleted").await.remove(0);
    let forged = deleted.event.to_string().replace("web", "api");
    let victim = "wakeline.k8s.lab.apps.deployment.shop.api.deleted";
    let own = "wakeline.fn.lab.node-labeller.a.b.c.d.applied";
    let events = async || json_lines(&rig.cli(&["events", "--source", "k8s", "-o", "json"]).await);
    let before = events().await;
    let first = rig.events(">").await[0].sequence;
    let connect = async |user: &str| {
        let options = async_nats::ConnectOptions::with_user_and_password(user.into(), user.replace('-', "_"));
        let options =
            options.custom_inbox_prefix(format!("_INBOX_{user}")).request_timeout(Some(Duration::from_secs(1)));
        options.connect(rig.nats.url()).await.unwrap()
    };
    let stream_calls =
        ["PURGE", "DELETE", "UPDATE", "MSG.DELETE"].map(|call| format!("$JS.API.STREAM.{call}.WAKELINE"));
    let consumer_calls =
        ["CREATE", "DELETE", "MSG.NEXT"].map(|call| format!("$JS.API.CONSUMER.{call}.WAKELINE.lab_cascade-cleaner"));
    for (user, barred) in [
        (
            "node-labeller",
            &[
                victim,
                "wakeline.fn.lab.cascade-cleaner.a.b.c.d.applied",
                "$KV.WAKELINE_state.checkpoint.a",
                "$O.WAKELINE_bodies.M.a",
            ][..],
        ),
        ("reader", &[victim, own]),
        ("bridge", &[own, "wakeline.k8s.other.a.b.c.d.deleted"]),
    ] {
        let client = connect(user).await;
        let subjects = barred.iter().map(ToString::to_string).chain(stream_calls.clone()).chain(consumer_calls.clone());
        let answers = futures::future::join_all(subjects.map(|subject| client.request(subject, "{}".into()))).await;
        assert!(answers.iter().all(Result::is_err), "{user}: {answers:?}");
    }

    // Permissions do not cover reply subjects, so a function aims every answer that it can get at the log. In one
    // account they are stored, and readers set them aside.
    let client = connect("node-labeller").await;
    let stored: Value = serde_json::from_slice(&client.request(own, forged.into()).await.unwrap().payload).unwrap();
    for (name, sequence) in [("wakeline-cursor-a", &stored["seq"]), ("wakeline-cursor-b", &json!(deleted.sequence))] {
        let config = json!({"name": name, "deliver_policy": "by_start_sequence", "opt_start_seq": sequence, "ack_policy": "none"});
        let request = json!({"stream_name": "WAKELINE", "config": config}).to_string();
        client.request(format!("$JS.API.CONSUMER.CREATE.WAKELINE.{name}"), request.into()).await.unwrap();
        for (call, body) in [
            (format!("CONSUMER.MSG.NEXT.WAKELINE.{name}"), json!({"batch": 1})),
            ("STREAM.MSG.GET.WAKELINE".into(), json!({"seq": sequence})),
        ] {
            client.publish_with_reply(format!("$JS.API.{call}"), victim, body.to_string().into()).await.unwrap();
        }
    }
    let landed = if accounts { 0 } else { 2 };
    rig.wait_for(landed, &victim["wakeline.".len()..]).await;
    let mut overheard = client.subscribe("_INBOX_bridge.>").await.unwrap();
    connect("bridge").await.request("$JS.API.STREAM.INFO.WAKELINE", "".into()).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(1), overheard.next()).await.is_err());
    assert!(!accounts || rig.events(&victim["wakeline.".len()..]).await.is_empty());
    assert!(events().await == before && rig.events(">").await[0].sequence == first);
}

#[tokio::test]
async fn two_clusters_share_one_bus_and_neithers_functions_touch_the_other() {
    let east = Rig::own_cluster().await;
    let west = Rig { namespace: east.namespace.clone(), ..Rig::own_cluster().await };
    west.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": west.namespace}})).await;
    let mut running = Vec::new();
    for (rig, name) in [(&east, "east"), (&west, "west")] {
        rig.configure(&format!(
            "[functions.cascade-cleaner]\nnamespaces = ['NAMESPACE']\ngrace = '0s'\n[[functions.node-labeller.rules]]\nname = 'a'\nlabels = {{ {name} = 'yes' }}"
        ));
        running.push(rig.spawn(rig.command("wakeline").args([
            "up",
            "--cluster",
            name,
            "--nats-url",
            &east.nats.url(),
        ])));
        east.wait_for(14, &format!("sys.{name}.bridge.*.synced")).await;
    }
    let doomed = apps::whole(&east, "web").await;
    let namesake = apps::whole(&west, "web").await;
    for (rig, name) in [(&east, "east"), (&west, "west")] {
        let node = node(rig, "n1", json!({})).await;
        let labelled = rig.api.once("it is labelled", &node, |node| node.label(name).is_some()).await;
        assert_eq!(labelled["metadata"]["labels"], json!({name: "yes"}));
    }
    east.api.delete(&doomed[0]).await;
    east.wait_for(4, "fn.east.cascade-cleaner.*.*.*.*.applied").await;
    east.idle("west_cascade-cleaner").await;
    for object in &namesake {
        assert!(west.api.get(object).await.is_some());
    }
    assert_eq!(east.events("fn.west.>").await.len(), 2);

    let mut astray = west.spawn(west.command(BRIDGE).args(["--cluster", "east", "--nats-url", &east.nats.url()]));
    assert!(!astray.exit().await.success() && astray.output().contains("Check the kubeconfig"));
}
