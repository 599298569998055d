//! The cleaner's memory on a log with many dead objects, and on one with a long history of a single object.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Process, Rig, apps, memory_of, synthetic, unique};
use wakeline_schemas::Object;

use crate::table::{MEGABYTE, ROUNDS, Table};

pub const CONSUMER: &str = "lab_cascade-cleaner";
const PODS: [u64; 2] = [5_000, 100_000];
const FEW_UPDATES: u64 = 500;
const UPDATES: [u64; 2] = [5_000, 50_000];

pub async fn run() {
    let plane = Arc::new(ControlPlane::start());
    let mut updates = Table::default();
    let mut pods = Table::default();
    for _ in 0..ROUNDS {
        let few = with_updates(&plane, FEW_UPDATES).await;
        for count in UPDATES {
            updates.record(&format!("{count} updates, highest MB"), [with_updates(&plane, count).await, few]);
        }
        with_dead_pods(&plane, &mut pods).await;
    }
    updates.print(["The cleaner on one 5 KB object", "With 500 updates"]);
    pods.print(["The cleaner after Pods and their Jobs came and went", "Before"]);
}

/// Milliseconds until a cleaner that starts after the grace has deleted a declared dependent. To find that, it builds
/// its index of Services, ConfigMaps and Ingresses. A bridge must run.
pub async fn first_deletion(rig: &Rig) -> f64 {
    let name = unique("app");
    let owner = apps::deployment(rig, &name, 0).await;
    let metadata = json!({"annotations": {"wakeline.io/delete-with": format!("deploy/{name}")}});
    let service = json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}});
    let key = rig.create("v1", "Service", &name, service).await.reference().key();
    for key in [&key, &owner.reference().key()] {
        rig.wait_for(1, &format!("k8s.lab.{key}.*")).await;
    }
    rig.api.delete(&owner).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let applied = rig.jetstream.client().subscribe(format!("wakeline.fn.lab.cascade-cleaner.{key}.applied")).await;
    let mut applied = applied.expect("NATS is up");
    let began = Instant::now();
    let cleaner = rig.start("wakeline-cascade-cleaner");
    tokio::time::timeout(Duration::from_secs(120), applied.next()).await.expect("the Service is deleted");
    let took = began.elapsed().as_secs_f64() * 1000.0;
    rig.idle(CONSUMER).await;
    assert!(cleaner.terminate().await.success());
    took
}

async fn with_dead_pods(plane: &Arc<ControlPlane>, table: &mut Table) {
    let (rig, cleaner) = start(plane).await;
    clean_up_an_app(&rig, "before").await;
    let before = memory(&cleaner);
    let mut stored = 0;
    for count in PODS {
        synthetic::fill_with_ci_runs(&rig.jetstream, &rig.namespace, stored..count).await;
        stored = count;
        while rig.lag(CONSUMER).await > 0 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        clean_up_an_app(&rig, &format!("after-{count}")).await;
        let after = memory(&cleaner);
        for (index, figure) in ["resident", "highest"].iter().enumerate() {
            table.record(&format!("{count} Pods, {figure} MB"), [after[index], before[index]]);
        }
    }
}

/// The highest megabytes of a cleaner that has deleted a ConfigMap with so many updates.
async fn with_updates(plane: &Arc<ControlPlane>, count: u64) -> f64 {
    let (rig, cleaner) = start(plane).await;
    let data: Value = (0..200).map(|key| (format!("key-{key:03}"), "0123456789ab")).collect();
    let metadata = json!({"annotations": {"wakeline.io/delete-with": "cm/owner"}});
    let busy = rig.create("v1", "ConfigMap", "busy", json!({"metadata": metadata, "data": data})).await;
    synthetic::fill_with_updates(&rig.jetstream, &busy, count).await;
    delete_through_a_bridge(&rig, &rig.config_map("owner", "").await, &busy).await;
    memory(&cleaner)[1]
}

async fn start(plane: &Arc<ControlPlane>) -> (Rig, Process) {
    let mut rig = Rig::on(plane.clone(), 1).await;
    rig.jetstream.set_timeout(Duration::from_secs(60));
    let watch = "{ resource = 'configmaps', namespaces = ['NAMESPACE'] }";
    rig.configure(&format!("[bridge]\nwatch = [{watch}]\n[functions.cascade-cleaner]\ngrace = '1s'"));
    rig.cli(&["init"]).await;
    let cleaner = rig.start("wakeline-cascade-cleaner");
    (rig, cleaner)
}

async fn clean_up_an_app(rig: &Rig, name: &str) {
    let service = apps::service(rig, name, json!({"app": name})).await;
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": apps::template(name, "Always")});
    let metadata = json!({"annotations": {"wakeline.io/cascade": "true"}});
    let deployment = rig.create("apps/v1", "Deployment", name, json!({"metadata": metadata, "spec": spec})).await;
    delete_through_a_bridge(rig, &deployment, &service).await;
}

/// A bridge runs only meanwhile, since it would take the made-up events for those of another leader.
async fn delete_through_a_bridge(rig: &Rig, owner: &Object, dependent: &Object) {
    let bridge = rig.start("wakeline-bridge");
    rig.wait_for(1, &format!("k8s.lab.{}.*", owner.reference().key())).await;
    rig.api.delete(owner).await;
    rig.wait_for(1, &format!("fn.lab.cascade-cleaner.{}.applied", dependent.reference().key())).await;
    assert!(bridge.terminate().await.success());
}

/// Resident and highest megabytes.
fn memory(process: &Process) -> [f64; 2] {
    ["VmRSS", "VmHWM"].map(|figure| memory_of(process.id(), figure).expect("it runs") as f64 / MEGABYTE)
}
