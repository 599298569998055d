//! The memory at rest of the bridge, the plugin agent and four functions, beside kopf's.

use std::time::Duration;

use serde_json::json;
use wakeline_lab::{ControlPlane, Rig, apps, built};

use crate::{
    peers,
    table::{MEGABYTE, ROUNDS, Table},
};

pub async fn run() {
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        let rig = Rig::on(ControlPlane::start().into(), 1).await;
        let kopf = peers::kopf(&rig, "kopf_labeller.py");
        for (program, megabytes) in idle_programs(&rig).await {
            table.record(&format!("`{program}`, MB"), [megabytes, kopf.resident_bytes() as f64 / MEGABYTE]);
        }
    }
    table.print(["Wakeline", "kopf"]);
}

/// Gives each program something to do, and then its memory once it has rested.
async fn idle_programs(rig: &Rig) -> Vec<(&'static str, f64)> {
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
    apps::deployment(rig, "chat", 1).await;
    rig.api.delete(&apps::whole(rig, "web").await[0]).await;
    for name in functions {
        rig.wait_for(1, &format!("fn.lab.{name}.*.*.*.*.applied")).await;
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    running.iter().map(|(name, process)| (*name, process.resident_bytes() as f64 / MEGABYTE)).collect()
}
