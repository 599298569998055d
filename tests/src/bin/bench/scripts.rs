//! Scripts: beside kopf and a Rust function, by the thousand, and among many objects.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::StreamExt;
use serde_json::{Value, json};
use wakeline_lab::{
    ControlPlane, Process, Rig, apps, built, free_port, http_get, memory_of, run as output_of, synthetic, until,
};

use crate::{
    labeller::{self, first_write, label_nodes},
    peers,
    table::{MEGABYTE, ROUNDS, Table, median},
};

const RUNNER: &str = "wakeline-runner";
const CONSUMER: &str = "lab_runner";
const LABELS: &str = r#"export const meta = { watch: { resource: "nodes", selector: "karpenter.sh/capacity-type=spot" }, writes: { nodes: ["patch"] } };
export function reconcile(node, ctx) {
  ctx.patch(node, { metadata: { labels: { "cluster.x-k8s.io/interruptible": "" } } }, "It is spot.");
}"#;
const MARKS: &str = r#"export const meta = { watch: "configmaps", writes: { configmaps: ["patch"] } };
export function reconcile(map, ctx) {
  ctx.patch(map, { metadata: { labels: { seen: "yes" } } }, "Marks it.");
}"#;
const WORKLOADS: usize = 10_000;
const READERS: usize = 10;

pub async fn run_many() {
    idle().await;
    readers().await;
    let catalogue = concat!(env!("CARGO_MANIFEST_DIR"), "/../functions/catalogue");
    let seconds = (0..ROUNDS).map(|_| {
        let began = Instant::now();
        output_of(built("wakeline").args(["fn", "test", catalogue])).expect("the catalogue's cases pass");
        began.elapsed().as_secs_f64()
    });
    println!("`wakeline fn test` of the whole catalogue takes {:.2} s.\n", median(seconds));
}

/// The runner's interpreters are processes of their own.
pub fn children(process: &Process) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.id())).unwrap_or_default();
    listed.split_whitespace().flat_map(str::parse).collect()
}

pub fn cpu_with_children(process: &Process) -> Duration {
    let nanoseconds =
        |child: u32| fs::read_to_string(format!("/proc/{child}/schedstat")).ok()?.split(' ').next()?.parse().ok();
    process.cpu() + children(process).into_iter().filter_map(nanoseconds).map(Duration::from_nanos).sum::<Duration>()
}

pub async fn run() {
    let (mut kopf, mut rust) = (Table::default(), Table::default());
    for _ in 0..ROUNDS {
        let rig = Rig::alone().await;
        label_nodes(&rig, &[], true).await;
        let mut figures = Vec::new();
        for (program, table) in
            [(RUNNER, "[functions.labels]\nscript = 'labels.js'"), (labeller::PROGRAM, "[functions.node-labeller]")]
        {
            let rig = Rig::on(rig.plane.clone(), 1).await;
            rig.folder.write("labels.js", LABELS);
            rig.configure(&format!("[bridge]\nwatch = ['nodes']\n{table}"));
            rig.cli(&["init"]).await;
            let bridge = rig.start("wakeline-bridge");
            rig.synced("nodes").await;
            let (_, function) = first_write(&rig, || rig.start(program)).await;
            figures.push(label_nodes(&rig, &[&bridge, &function], false).await);
        }
        let peer = peers::kopf(&rig, "kopf_labeller.py");
        // It has started once it has labelled these.
        label_nodes(&rig, &[], false).await;
        let theirs = label_nodes(&rig, &[&peer], false).await;
        for (at, row) in ["Label 1,000 new Nodes, s", "Label 1,000 new Nodes, s of CPU"].into_iter().enumerate() {
            kopf.record(row, [figures[0][at], theirs[at]]);
            rust.record(row, [figures[0][at], figures[1][at]]);
        }
    }
    kopf.print(["A script", "kopf"]);
    rust.print(["A script", "The Rust labeller"]);
}

fn function(namespace: &str, name: &str) -> Value {
    let spec = json!({"serviceAccountName": "a", "source": format!("// {namespace} {name}\n{MARKS}")});
    json!({"apiVersion": "wakeline.io/v1alpha1", "kind": "Function", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// Each has a namespace of its own.
async fn add_functions(rig: &Rig, numbers: std::ops::Range<usize>) {
    let total = numbers.end;
    let adding = futures::stream::iter(numbers).for_each_concurrent(16, async |number| {
        let namespace = format!("team-{number}");
        rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await;
        rig.api.create(function(&namespace, "marks")).await;
    });
    adding.await;
    until("all are running", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        rig.cli(&["fn", "list", "-o", "json"])
            .await
            .lines()
            .filter(|line| line.contains("Running") && line.contains("\"due\":null"))
            .count()
            >= total
    })
    .await;
}

/// Memory, NATS's CPU for each event of a kind that no function reads, and the time to a new Function's first write.
async fn at_rest(rig: &Rig, runner: &Process, round: usize) -> [f64; 3] {
    const EVENTS: u64 = 20_000;
    let memory = runner.resident_bytes()
        + children(runner).into_iter().filter_map(|child| memory_of(child, "VmRSS")).sum::<u64>();
    let nats = rig.nats.process(0).expect("it runs");
    let before = nats.cpu();
    synthetic::fill_with_nodes(&rig.jetstream, EVENTS).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let cpu = (nats.cpu() - before).as_secs_f64() / EVENTS as f64;

    let name = format!("new{round}");
    let mut new = function(&rig.namespace, &name);
    new["spec"]["source"] = MARKS.replace("seen", &name).into();
    let map = rig.config_map(&name, "").await;
    let began = Instant::now();
    rig.plane.kubectl(&["apply", "-f", "-"], &new.to_string());
    while rig.api.get(&map).await.is_none_or(|map| map.label(&name).is_none()) {
        assert!(began.elapsed() < Duration::from_secs(60), "the new Function does not write");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let took = began.elapsed().as_secs_f64();
    rig.api.delete(&new.into()).await;
    [memory as f64 / MEGABYTE, cpu * 1e6, took * 1e3]
}

async fn idle() {
    let rig = Rig::on(ControlPlane::start().into(), 1).await;
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    rig.plane.kubectl(
        &["create", "clusterrolebinding", "all", "--clusterrole=cluster-admin", "--group=system:serviceaccounts"],
        "",
    );
    rig.plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "");
    rig.configure("[bridge]\nwatch = ['configmaps']\n[functions.runner]");
    rig.cli(&["init"]).await;
    let _bridge = rig.start("wakeline-bridge");
    let runner = rig.start(RUNNER);
    let mut figures = Vec::new();
    for numbers in [0..10, 10..1000] {
        add_functions(&rig, numbers).await;
        for _ in 0..ROUNDS {
            figures.push(at_rest(&rig, &runner, figures.len()).await);
        }
    }
    let mut table = Table::default();
    let rows = [
        "The runner and its interpreters, MB",
        "NATS's CPU for an event that concerns none, µs",
        "From `kubectl apply` to a new Function's first write, ms",
    ];
    for (few, many) in figures[..ROUNDS].iter().zip(&figures[ROUNDS..]) {
        rows.iter().enumerate().for_each(|(at, row)| table.record(row, [many[at], few[at]]));
    }
    table.print(["1,000 idle Functions", "10"]);
    assert!(runner.terminate().await.success());
    let began = Instant::now();
    rig.start(RUNNER).says("runner is running").await;
    println!("A runner with 1,000 Functions starts in {:.1} s.\n", began.elapsed().as_secs_f64());
}

async fn readers() {
    let rig = Rig::alone().await;
    let source = "export const meta = { watch: 'deploy', reads: ['cm'] };\
        export function reconcile(app, ctx) { ctx.digest('cm', app.metadata.labels.settings); }";
    rig.configure(&format!("[bridge]\nwatch = ['deploy', 'cm']\n[functions.reads]\nsource = \"{source}\""));
    rig.cli(&["init"]).await;
    let creating = futures::stream::iter(0..WORKLOADS).for_each_concurrent(32, async |number| {
        let name = format!("app-{number}");
        let metadata = json!({"labels": {"settings": format!("map-{}", number / READERS)}});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": apps::template(&name, "Always")});
        rig.create("apps/v1", "Deployment", &name, json!({"metadata": metadata, "spec": spec})).await;
    });
    creating.await;
    let _bridge = rig.start("wakeline-bridge");
    rig.synced("deployments_apps").await;
    let port = free_port();
    let began = Instant::now();
    let runner = rig.spawn(rig.command(RUNNER).arg(format!("--listen=127.0.0.1:{port}")));
    runner.says("runner is running").await;
    let reconciled = async |least: usize| {
        let count = || {
            let page = http_get(port, "/metrics").map(|(_, page)| page).unwrap_or_default();
            let lines = page.lines().filter(|line| line.starts_with("wakeline_function_events_total"));
            lines.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum::<usize>()
        };
        until("they are reconciled", async || count() >= least).await;
        let took = began.elapsed();
        rig.idle(CONSUMER).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        (count(), took)
    };
    let (before, took) = reconciled(WORKLOADS).await;
    rig.config_map("map-7", "").await;
    let (after, _) = reconciled(before + 1).await;
    let megabytes = runner.resident_bytes() as f64 / MEGABYTE;
    println!(
        "A sweep of {WORKLOADS} Deployments takes {:.1} s, and the runner then holds {megabytes:.0} MB.",
        took.as_secs_f64()
    );
    println!("A ConfigMap that {READERS} of them read changes: {} are reconciled.\n", after - before);
}
