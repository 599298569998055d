//! Twenty clusters on one NATS cluster, while one of them floods the log.

use std::time::{Duration, Instant};

use async_nats::{Subscriber, jetstream::stream::Stream};
use futures::StreamExt;
use serde_json::json;
use wakeline_lab::{ControlPlane, PodChurn, Process, Rig, unique};

use crate::{
    labeller,
    table::{MEGABYTE, ROUNDS, Table, median},
};

const QUIET_CLUSTERS: usize = 19;
const OBJECTS: usize = 50;
/// Small, so that the flood replaces all of the log several times. It must hold four periods of the bridges' checks.
const LOG_BYTES: u64 = 200_000_000;
/// More than the bridge can store.
const FLOOD_STEPS_PER_SECOND: u64 = 10_000;
const PHASE: Duration = Duration::from_secs(60);

pub async fn run() {
    let mut rig = Rig::on(ControlPlane::start().into(), 3).await;
    rig.jetstream.set_timeout(Duration::from_secs(60));
    let watch = "{ resource = 'configmaps', namespaces = ['NAMESPACE'] }";
    rig.configure(&format!("[log]\nmax_bytes = {LOG_BYTES}\n[bridge]\nwatch = [{watch}]\n[functions.node-labeller]"));
    rig.cli(&["init"]).await;
    for number in 0..OBJECTS {
        rig.config_map(&format!("c-{number}"), "").await;
    }
    // One API server stands for all. Only the first cluster has a function.
    let names: Vec<String> = (1..QUIET_CLUSTERS).map(|number| format!("c{number}")).chain(["lab".into()]).collect();
    let start = |name: &String| rig.spawn(rig.command("wakeline-bridge").env("WAKELINE_CLUSTER", name));
    let _bridges: Vec<Process> = names.iter().map(start).collect();
    let _function = rig.start(labeller::PROGRAM);
    rig.wait_for(QUIET_CLUSTERS, "sys.*.bridge.configmaps.synced").await;
    let log = rig.jetstream.get_stream("WAKELINE").await.expect("the log");

    // Once, since a new subscription takes a while to reach the other servers during a flood.
    let applied = rig.jetstream.client().subscribe("wakeline.fn.lab.node-labeller.*.*.*.*.applied").await;
    let mut applied = applied.expect("NATS is up");

    // The flood evicts them from the log.
    let mut gaps = rig.jetstream.client().subscribe("wakeline.sys.*.*.*.gap").await.expect("NATS is up");

    let mut table = Table::default();
    let mut missing = 0;
    let mut checks = 0;
    for _ in 0..ROUNDS {
        let mut quiet = Vec::new();
        for _ in 0..20 {
            quiet.push(label_a_node(&rig, &mut applied).await);
        }
        let churn = PodChurn::start(&rig.plane.kubeconfig(), 100, FLOOD_STEPS_PER_SECOND).await;
        let mut flood = rig.command("wakeline-bridge");
        flood.env("WAKELINE_CLUSTER", unique("flood")).env("WAKELINE_BRIDGE__WATCH", "[pods]");
        let before = log.get_info().await.expect("the log's state").state.last_sequence;
        let flood = rig.spawn(flood.env("KUBECONFIG", churn.kubeconfig()));
        let began = Instant::now();
        let mut flooded = Vec::new();
        while began.elapsed() < PHASE {
            flooded.push(label_a_node(&rig, &mut applied).await);
            missing += count_missing(&log, &names[checks % names.len()], &rig.namespace).await;
            checks += 1;
        }
        drop(flood);
        let state = log.get_info().await.expect("the log's state").state;
        let stored = (state.last_sequence - before) as f64;
        println!(
            "The flood stored {:.0} events a second, {:.1} times what the log holds.",
            stored / began.elapsed().as_secs_f64(),
            stored / state.messages as f64
        );
        let longest = |times: &[f64]| times.iter().copied().fold(0.0, f64::max);
        table.record("From a new Node to its label, longest, ms", [longest(&flooded), longest(&quiet)]);
        table.record("From a new Node to its label, median, ms", [flooded, quiet].map(median));
    }
    println!("\nOf {} reads of a quiet cluster's live object, {missing} found no event.", checks * OBJECTS);
    gaps.drain().await.expect("NATS is up");
    let quiet_gaps = gaps.filter(|gap| std::future::ready(!gap.subject.contains(".flood-"))).count().await;
    println!("The quiet clusters published {quiet_gaps} gaps.");
    let memory = (0..3).map(|index| rig.nats.process(index).expect("it runs").resident_bytes() as f64 / MEGABYTE);
    println!("A NATS server holds {:.0} MB.\n", median(memory));
    table.print(["During the flood", "Before"]);
}

/// Milliseconds until the labeller has reported its write.
async fn label_a_node(rig: &Rig, applied: &mut Subscriber) -> f64 {
    let name = unique("spot");
    let metadata = json!({"name": name, "labels": {"karpenter.sh/capacity-type": "spot"}});
    let began = Instant::now();
    rig.api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
    let outcome = tokio::time::timeout(Duration::from_secs(60), applied.next()).await.expect("the Node is labelled");
    assert!(outcome.is_some_and(|outcome| outcome.subject.contains(&name)));
    began.elapsed().as_secs_f64() * 1000.0
}

async fn count_missing(log: &Stream, cluster: &str, namespace: &str) -> usize {
    let reads = (0..OBJECTS).map(async |number| {
        let topic = format!("wakeline.k8s.{cluster}.core.configmap.{namespace}.c-{number}.*");
        log.get_last_raw_message_by_subject(&topic).await.is_err()
    });
    futures::future::join_all(reads).await.into_iter().filter(|is_missing| *is_missing).count()
}
