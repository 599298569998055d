//! Measures the bridge beside kopf: both watch the same writes at the same time, and store each in JetStream.

use std::{process::Command, sync::Arc, time::Duration};

use async_nats::jetstream::stream;
use futures::StreamExt;
use serde_json::json;
use wakeline_lab::{ControlPlane, Process, Rig, apps, built, lab_folder, until};
use wakeline_schemas::Object;

use crate::table::{MEGABYTE, ROUNDS, Table};

const PACED: usize = 500;
const BURST: usize = 2000;

pub async fn run() {
    let (plane, mut rows, mut idle_kopf) = (Arc::new(ControlPlane::start()), Table::default(), 0.0);
    for _ in 0..ROUNDS {
        idle_kopf = measure_bridges(Rig::on(plane.clone(), 1).await, &mut rows).await;
    }
    rows.print(["Wakeline", "kopf"]);
    println!("| Idle after some work | MB | Ratio to idle kopf |\n|---|---|---|");
    for (program, megabytes) in idle_functions(Rig::on(plane, 1).await).await {
        println!("| `{program}` | {megabytes:.1} | {:.2} |", megabytes / idle_kopf);
    }
}

/// Gives each program something to do, and then its memory once it has rested.
async fn idle_functions(rig: Rig) -> Vec<(&'static str, f64)> {
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    rig.configure(&include_str!("../../../fixtures/demo.toml").replace("\"default\"", "\"NAMESPACE\""));
    rig.cli(&["init"]).await;
    let registry = rig.folder.join("plugins_registry");
    std::fs::create_dir(&registry).expect("the scratch folder is writable");
    let _plugin = rig.spawn(built("toy-plugin").arg(registry.join("toy.sock")).args(["CSIPlugin", "toy.csi", "1.0.0"]));
    let functions = ["node-labeller", "cascade-cleaner", "toleration-patcher", "plugin-registrar"];
    let mut running = Vec::from(functions.map(|name| (name, rig.start(&format!("wakeline-{name}")))));
    running.push((
        "plugin-agent",
        rig.spawn(rig.command("wakeline-plugin-agent").args(["--node", "n1", "--registry"]).arg(registry)),
    ));
    running.push(("bridge", rig.start("wakeline-bridge")));
    rig.synced("services").await;
    rig.synced("deployments_apps").await;
    rig.api
        .create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"pool": "gpu"}}}))
        .await;
    apps::deployment(&rig, "chat", 1).await;
    rig.api.delete(&apps::whole(&rig, "web").await[0]).await;
    for name in functions {
        rig.wait_for(1, &format!("fn.lab.{name}.*.*.*.*.applied")).await;
    }
    tokio::time::sleep(Duration::from_secs(15)).await;
    running.iter().map(|(name, process)| (*name, process.resident_bytes() as f64 / MEGABYTE)).collect()
}

struct Contest {
    bridges: [Process; 2],
    rig: Rig,
}

async fn measure_bridges(rig: Rig, rows: &mut Table) -> f64 {
    rig.configure("[bridge]\nwatch = [{ resource = 'configmaps', namespaces = ['NAMESPACE'] }]");
    let config = stream::Config { name: "KOPF".into(), subjects: vec!["kopf.>".into()], ..Default::default() };
    rig.jetstream.create_stream(config).await.expect("a stream for the peer");
    let mut kopf = Command::new(lab_folder().join("python/bin/kopf"));
    kopf.args(["run", "--standalone", "--quiet", "--namespace", &rig.namespace]);
    kopf.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/kopf_bridge.py"));
    kopf.env("KUBECONFIG", rig.plane.kubeconfig()).env("NATS_URL", rig.nats.url()).env("PYTHONDONTWRITEBYTECODE", "1");
    let contest = Contest { bridges: [rig.start("wakeline-bridge"), rig.spawn(&mut kopf)], rig };
    let rig = &contest.rig;
    rig.config_map("first", "").await;
    rig.synced("configmaps").await;
    contest.until_stored([1, 1]).await;
    let idle = contest.memory().await;
    rows.record("Idle memory, MB", idle);

    for (load, count, pause) in
        [("at 100 a second", PACED, Duration::from_millis(10)), ("in a burst", BURST, Duration::ZERO)]
    {
        let create = async |n: usize| rig.create("v1", "ConfigMap", &format!("c-{count}-{n}"), body(n)).await;
        let (objects, cost) = contest.cost(count, pause, create).await;
        rows.record(&format!("CPU per create {load}, µs"), cost);
        let update = async |n: usize| rig.api.patch(&objects[n], json!({"data": {"key-0": "changed"}})).await;
        rows.record(&format!("CPU per update {load}, µs"), contest.cost(count, pause, update).await.1);
    }
    rows.record("Memory after those 5,000 events, MB", contest.memory().await);
    let all = format!("/api/v1/namespaces/{}/configmaps", rig.namespace);
    drop(contest.bridges);
    rig.api.cluster.write(http::Method::DELETE, &all, &json!({})).await.ok();
    idle[1]
}

/// About 2 KB of JSON as the server sends it.
fn body(n: usize) -> serde_json::Value {
    let data: serde_json::Map<_, _> = (0..16).map(|key| (format!("key-{key}"), format!("{n:080}").into())).collect();
    json!({"metadata": {"labels": {"app": "bench", "tier": "web"}}, "data": data})
}

impl Contest {
    async fn stored(&self) -> [u64; 2] {
        let messages = async |name: &str| {
            self.rig.jetstream.get_stream(name).await.map_or(0, |found| found.cached_info().state.messages)
        };
        [messages("WAKELINE").await, messages("KOPF").await]
    }

    async fn until_stored(&self, wanted: [u64; 2]) {
        until("both have stored every event", async || {
            self.stored().await.iter().zip(wanted).all(|(have, want)| *have >= want)
        })
        .await;
    }

    async fn memory(&self) -> [f64; 2] {
        tokio::time::sleep(Duration::from_secs(5)).await;
        self.bridges.each_ref().map(|bridge| bridge.resident_bytes() as f64 / MEGABYTE)
    }

    /// Makes `count` writes, and gives each bridge's microseconds of CPU for one.
    async fn cost(
        &self,
        count: usize,
        pause: Duration,
        write: impl AsyncFn(usize) -> Object,
    ) -> (Vec<Object>, [f64; 2]) {
        let (stored, start) = (self.stored().await, tokio::time::Instant::now());
        let before = self.bridges.each_ref().map(Process::cpu);
        let writes = futures::stream::iter(0..count).map(async |n| {
            tokio::time::sleep_until(start + pause * n as u32).await;
            write(n).await
        });
        let objects = writes.buffered(32).collect().await;
        self.until_stored(stored.map(|messages| messages + count as u64)).await;
        (objects, [0, 1].map(|which| (self.bridges[which].cpu() - before[which]).as_secs_f64() * 1e6 / count as f64))
    }
}
