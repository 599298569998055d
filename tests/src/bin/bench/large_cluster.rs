//! The bridge and four functions on a cluster of the largest size that Kubernetes supports, while Pods come and go.

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, PodChurn, Process, Rig, apps, memory_of, unique};
use wakeline_settings::BridgeSettings;

use crate::table::{MEGABYTE, median};

const NODES: usize = 5000;
const PODS: u64 = 150_000;
const CRDS: usize = 300;
const PODS_PER_SECOND: u64 = 50;
const SAMPLE_EVERY: Duration = Duration::from_secs(10);
const FUNCTIONS: [&str; 4] = ["node-labeller", "cascade-cleaner", "toleration-patcher", "plugin-registrar"];

pub async fn run() {
    let minutes: u64 = std::env::var("SOAK_MINUTES").map_or(30, |text| text.parse().expect("SOAK_MINUTES is a number"));
    let mut rig = Rig::on(ControlPlane::start().into(), 1).await;
    rig.jetstream.set_timeout(Duration::from_secs(60));
    populate(&rig).await;
    let churn = PodChurn::start(&rig.plane.kubeconfig(), PODS, PODS_PER_SECOND).await;
    let began = Instant::now();
    let mut programs = vec![("bridge", rig.start_with("wakeline-bridge", &churn.kubeconfig()))];
    programs.extend(FUNCTIONS.map(|name| (name, rig.start(&format!("wakeline-{name}")))));
    let log = rig.jetstream.get_stream("WAKELINE").await.expect("the log");
    while log.get_last_raw_message_by_subject("wakeline.sys.lab.bridge.pods.synced").await.is_err() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    println!("The first sync took {:.0} s.", began.elapsed().as_secs_f64());
    // The cleaner holds each deletion for a few seconds.
    while lag(&rig).await > 20 * PODS_PER_SECOND {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    println!("The functions had caught up after {:.0} s.\n", began.elapsed().as_secs_f64());

    let nats = rig.nats.process(0).expect("it runs");
    let processes: Vec<(&str, &Process)> =
        programs.iter().map(|(name, process)| (*name, process)).chain([("nats-server", nats)]).collect();
    let mut memory = vec![Vec::new(); processes.len()];
    let mut delays = Vec::new();
    let mut lags = Vec::new();
    let mut timer = tokio::time::interval(SAMPLE_EVERY);
    let cpu_before: Vec<Duration> = processes.iter().map(|(_, process)| process.cpu()).collect();
    for sample in 0..minutes * 60 / SAMPLE_EVERY.as_secs() {
        timer.tick().await;
        if sample % 6 == 0 {
            give_each_function_work(&rig).await;
        }
        for (samples, (_, process)) in memory.iter_mut().zip(&processes) {
            samples.push(process.resident_bytes() as f64 / MEGABYTE);
        }
        let last = log.get_last_raw_message_by_subject("wakeline.k8s.lab.core.pod.>").await.expect("an event");
        let version = last.headers.get("Wakeline-Version").and_then(|version| version.as_str().parse().ok());
        delays.push(churn.age_of(version.expect("a version")).as_secs_f64() * 1000.0);
        lags.push(lag(&rig).await as f64);
        let latest = memory.iter().chain([&delays, &lags]).flat_map(|samples| samples.last());
        eprintln!("Memory, delay and lag: {:.0?}", latest.collect::<Vec<_>>());
    }

    println!("| | First third, MB | Second | Last | Highest | Share of a core |\n|---|---|---|---|---|---|");
    for (((name, process), samples), before) in processes.iter().zip(&memory).zip(cpu_before) {
        let thirds = samples.chunks(samples.len().div_ceil(3)).map(|third| format!("{:.0}", median(third.to_vec())));
        let highest = memory_of(process.id(), "VmHWM").expect("it runs") as f64 / MEGABYTE;
        let share = (process.cpu() - before).as_secs_f64() / (minutes * 60) as f64;
        println!("| `{name}` | {} | {highest:.0} | {:.1}% |", thirds.collect::<Vec<_>>().join(" | "), share * 100.0);
    }
    println!();
    for (what, samples) in [("The age of the newest stored change, ms", delays), ("All functions' lag, events", lags)] {
        let highest = samples.iter().copied().fold(0.0, f64::max);
        println!("{what}: median {:.0}, highest {highest:.0}.", median(samples));
    }
    let state = log.get_info().await.expect("the log's state").state;
    let megabytes = state.bytes as f64 / MEGABYTE;
    println!("The log holds {} events under {} subjects, in {megabytes:.0} MB.", state.messages, state.subjects_count);
    for name in FUNCTIONS.iter().filter(|name| **name != "plugin-registrar") {
        println!("`{name}` made {} writes.", rig.events(&format!("fn.lab.{name}.*.*.*.*.applied")).await.len());
    }
}

/// Creates the Nodes and CRDs on the real server, and has the bridge watch them all.
async fn populate(rig: &Rig) {
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    let objects = (0..CRDS).map(crd).chain((0..NODES).map(node));
    futures::stream::iter(objects).for_each_concurrent(16, async |object| drop(rig.api.create(object).await)).await;
    let usual = BridgeSettings::default().watch.into_iter().map(|rule| rule.resource.to_string());
    let watch: Value = usual.chain((0..CRDS).map(|number| format!("kind{number}s.example.com"))).collect();
    let functions = include_str!("../../../fixtures/demo.toml").replace("\"default\"", "\"NAMESPACE\"");
    rig.configure(&format!("{functions}\n[bridge]\nwatch = {watch}"));
    rig.cli(&["init"]).await;
}

fn crd(number: usize) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("kind{number}s.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced",
            "names": {"kind": format!("Kind{number}"), "plural": format!("kind{number}s")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}})
}

fn node(number: usize) -> Value {
    let labels: Value = (0..20).map(|key| (format!("example.com/label-{key}"), "a-plain-value")).collect();
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node-{number}"), "labels": labels},
        "spec": {"providerID": format!("lab://node-{number}")}})
}

/// So that each has built its indexes, and reads as it does in use.
async fn give_each_function_work(rig: &Rig) {
    let metadata = json!({"name": unique("gpu"), "labels": {"pool": "gpu"}});
    rig.api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
    let labels = json!({"app": "chat"});
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": apps::template("chat", "Always")});
    rig.create("apps/v1", "Deployment", &unique("chat"), json!({"metadata": {"labels": labels}, "spec": spec})).await;
    rig.api.delete(&apps::whole(rig, &unique("web")).await[0]).await;
}

async fn lag(rig: &Rig) -> u64 {
    let mut sum = 0;
    for name in FUNCTIONS {
        sum += rig.lag(&format!("lab_{name}")).await;
    }
    sum
}
