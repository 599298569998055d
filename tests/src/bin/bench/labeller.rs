//! A function beside kopf and beside the bare minimum: starting up, labelling Nodes, and working off a backlog.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull;
use futures::StreamExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Process, Rig, free_port, http_get, synthetic, unique};
use wakeline_schemas::Object;

use crate::{
    peers,
    table::{ROUNDS, Table, median},
};

const LABEL: &str = "cluster.x-k8s.io/interruptible";
pub const PROGRAM: &str = "wakeline-node-labeller";
const CONSUMER: &str = "lab_node-labeller";
const STARTS: usize = 5;
const NODES: usize = 1000;
const BACKLOG: u64 = 100_000;

pub async fn run() {
    let mut kopf = Table::default();
    let mut bare = Table::default();
    for _ in 0..ROUNDS {
        let rig = Rig::on(ControlPlane::start().into(), 1).await;
        rig.configure("[bridge]\nwatch = []\n[functions.node-labeller]");
        rig.cli(&["init"]).await;
        let ports = [free_port(), free_port()];
        let start =
            |program: &str, port: u16| rig.spawn(rig.command(program).arg(format!("--listen=127.0.0.1:{port}")));
        let bridge = start("wakeline-bridge", ports[0]);
        rig.synced("nodes").await;
        // Both servers are slower in their first seconds.
        label_nodes(&rig, &[], true).await;
        let (_, function) = first_write(&rig, || rig.start(PROGRAM)).await;
        rig.idle(CONSUMER).await;
        assert!(function.terminate().await.success());
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for _ in 0..STARTS {
            theirs.push(first_write(&rig, || peers::kopf(&rig, "kopf_labeller.py")).await.0);
            let (took, function) = first_write(&rig, || rig.start(PROGRAM)).await;
            assert!(function.terminate().await.success());
            ours.push(took);
        }
        kopf.record("From process start to the first write, ms", [ours, theirs].map(median));
        let (_, function) = first_write(&rig, || start(PROGRAM, ports[1])).await;

        let before = requests(&ports);
        let ours = label_nodes(&rig, &[&bridge, &function], false).await;
        bare.record("Label 1,000 new Nodes, requests", [requests(&ports) - before, NODES as f64]);
        let (_, peer) = {
            assert!(function.terminate().await.success());
            first_write(&rig, || peers::kopf(&rig, "kopf_labeller.py")).await
        };
        drop(bridge);
        let theirs = label_nodes(&rig, &[&peer], false).await;
        drop(peer);
        kopf.record("Label 1,000 new Nodes, s", [ours[0], theirs[0]]);
        kopf.record("Label 1,000 new Nodes, s of CPU", [ours[1], theirs[1]]);
        bare.record("Label 1,000 new Nodes, s", [ours[0], label_nodes(&rig, &[], true).await[0]]);
        work_off_a_backlog(Rig::on(rig.plane.clone(), 1).await, &mut bare).await;
    }
    kopf.print(["Wakeline", "kopf"]);
    bare.print(["Wakeline", "Bare"]);
}

async fn spot_node(rig: &Rig, spec: Value) -> Object {
    let metadata = json!({"name": unique(&unique("spot")), "labels": {"karpenter.sh/capacity-type": "spot"}});
    rig.api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec})).await
}

/// Milliseconds until the API server's watch shows the label of a Node that was waiting for it. Its provider id
/// makes the labeller build its index of Machines.
pub async fn first_write(rig: &Rig, start: impl Fn() -> Process) -> (f64, Process) {
    let node = spot_node(rig, json!({"providerID": unique("lab://server")})).await;
    rig.wait_for(1, &format!("k8s.lab.core.node._.{}.created", node.name())).await;
    let name = node.name();
    let version = node.resource_version();
    let path = format!("/api/v1/nodes?watch=true&fieldSelector=metadata.name%3D{name}&resourceVersion={version}");
    let mut watch = rig.api.cluster.stream(&path).await.expect("a watch");
    let began = Instant::now();
    let process = start();
    let change = tokio::time::timeout(Duration::from_secs(60), watch.frame()).await.expect("the Node is labelled");
    let took = began.elapsed().as_secs_f64() * 1000.0;
    let line = change.and_then(|frame| frame.ok()?.into_data().ok()).expect("a change");
    assert!(String::from_utf8_lossy(&line).contains(LABEL));
    tokio::time::sleep(Duration::from_millis(300)).await;
    (took, process)
}

/// What the programs that serve metrics on these ports have asked of the API server.
fn requests(ports: &[u16]) -> f64 {
    let pages = ports.iter().map(|port| http_get(*port, "/metrics").expect("its metrics").1).collect::<String>();
    let counts = pages.lines().filter(|line| line.starts_with("wakeline_api_requests_total"));
    counts.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

/// Seconds from the first creation until all have their label, and the seconds of CPU that `workers` took.
pub async fn label_nodes(rig: &Rig, workers: &[&Process], is_bare: bool) -> [f64; 2] {
    let cpu = || workers.iter().map(|worker| crate::scripts::cpu_with_children(worker)).sum::<Duration>();
    let began = Instant::now();
    let before = cpu();
    let writes = futures::stream::iter(0..NODES).for_each_concurrent(32, async |_| {
        let node = spot_node(rig, json!({})).await;
        if is_bare {
            rig.api.patch(&node, json!({"metadata": {"labels": {LABEL: ""}}})).await;
        }
    });
    writes.await;
    while !rig.api.list(&format!("/api/v1/nodes?limit=1&labelSelector=!{LABEL}")).await.is_empty() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let figures = [began.elapsed().as_secs_f64(), (cpu() - before).as_secs_f64()];
    rig.api.cluster.write(http::Method::DELETE, "/api/v1/nodes", &json!({})).await.expect("the Nodes can be deleted");
    figures
}

async fn work_off_a_backlog(rig: Rig, table: &mut Table) {
    rig.configure("[bridge]\nwatch = []\n[functions.node-labeller]");
    rig.cli(&["init"]).await;
    let bridge = rig.start("wakeline-bridge");
    let port = free_port();
    let function = rig.spawn(rig.command(PROGRAM).arg(format!("--listen=127.0.0.1:{port}")));
    rig.synced("nodes").await;
    rig.idle(CONSUMER).await;
    drop(bridge);
    let stream = rig.jetstream.get_stream("WAKELINE").await.expect("the log");
    let filter_subjects = stream.consumer_info(CONSUMER).await.expect("the consumer").config.filter_subjects;
    let deliver_policy = async_nats::jetstream::consumer::DeliverPolicy::New;
    let config =
        pull::Config { durable_name: Some("bare".into()), filter_subjects, deliver_policy, ..Default::default() };
    let consumer = stream.create_consumer(config).await.expect("a consumer");
    let before = requests(&[port]);
    function.freeze();
    synthetic::fill_with_nodes(&rig.jetstream, BACKLOG).await;
    let rate = async |began: Instant, consumer: &str| {
        while rig.lag(consumer).await > 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        BACKLOG as f64 / began.elapsed().as_secs_f64() / 1000.0
    };
    let began = Instant::now();
    let messages = consumer.messages().await.expect("messages");
    messages
        .take(BACKLOG as usize)
        .for_each(async |message| message.expect("a message").ack().await.expect("NATS is up"))
        .await;
    let theirs = rate(began, "bare").await;
    function.thaw();
    table.record(
        "A backlog that needs no write, thousand events a second",
        [rate(Instant::now(), CONSUMER).await, theirs],
    );
    println!("The backlog took {} API requests.\n", requests(&[port]) - before);
}
