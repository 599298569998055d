//! Runs Wakeline against a throwaway cluster, shows its functions at work, and stays up until Ctrl-C.

use std::{
    io::{BufRead, BufReader},
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use wakeline_lab::{ControlPlane, Process, Rig, built};

const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";

#[tokio::main]
async fn main() {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => println!("\nStopped everything."),
        () = run() => {}
    }
}

async fn run() {
    println!("Starting nats-server, etcd, kube-apiserver, the controller manager and the scheduler on 127.0.0.1 ...");
    let rig = Rig::on(Arc::new(ControlPlane::start().with_controllers()), 1).await;
    // Stand-ins for Cluster API's CRDs, with the same names.
    rig.api.define("cluster.x-k8s.io", "Machine", &["v1beta2"]).await;
    rig.api.define("infrastructure.cluster.x-k8s.io", "AWSMachine", &["v1beta2"]).await;
    let (url, kubeconfig) = (rig.nats.url(), rig.plane.kubeconfig());
    let settings = include_str!("../../fixtures/demo.toml");
    rig.configure(&format!("{settings}\n[nats]\nurl = {url:?}\n\n[kubernetes]\nkubeconfig = {kubeconfig:?}\n"));

    println!("Running `wakeline up`, and `wakeline tail` to show each event.");
    let _wakeline = rig.up();
    for resource in ["nodes", "machines_cluster_x-k8s_io", "awsmachines_infrastructure_cluster_x-k8s_io"] {
        rig.synced(resource).await;
    }
    let _tail = show_events(&rig).await;

    label_a_spot_node(&rig).await;

    let wakeline = built("wakeline").get_program().display().to_string();
    println!("\nThe cluster is yours to play with. In another terminal:\n");
    println!("  export KUBECONFIG={}", kubeconfig.display());
    println!("  export WAKELINE_CONFIG={}", rig.settings_file().display());
    println!("  export PATH=$PATH:{}", wakeline_lab::lab_folder().join("bin").display());
    println!("  kubectl label node spot-1 {INTERRUPTIBLE}-    # it comes back");
    println!("  kubectl label node spot-1 pool=gpu    # a rule adds a label and a taint");
    println!("  {wakeline} status");
    println!("\nEvents go on below. Ctrl-C stops everything.\n");
    std::future::pending().await
}

async fn label_a_spot_node(rig: &Rig) {
    println!("\n== A spot Machine and its Node appear.");
    let (group, provider_id) = ("infrastructure.cluster.x-k8s.io", "aws:///eu-west-1a/i-0123");
    let spot = json!({"spec": {"spotMarketOptions": {}}});
    rig.create(&format!("{group}/v1beta2"), "AWSMachine", "spot-1", spot).await;
    let reference = json!({"apiGroup": group, "kind": "AWSMachine", "name": "spot-1"});
    let spec = json!({"clusterName": "demo", "providerID": provider_id, "infrastructureRef": reference});
    rig.create("cluster.x-k8s.io/v1beta2", "Machine", "spot-1", json!({"spec": spec})).await;
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "spot-1"}, "spec": {"providerID": provider_id}});
    let node = rig.api.create(node).await;
    rig.api.once("the Node is labelled", &node, |node| node.label(INTERRUPTIBLE).is_some()).await;
    show(rig, &["get", "node", "spot-1", "--show-labels"]).await;
}

async fn show(rig: &Rig, arguments: &[&str]) {
    // Lets the events print first.
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("\n$ kubectl {}\n{}", arguments.join(" "), rig.plane.kubectl(arguments, "").trim_end());
}

async fn show_events(rig: &Rig) -> Process {
    let file = rig.folder.write("tail.log", "");
    let tail = Process::start(rig.command("wakeline").arg("tail"), file.clone());
    let mut lines = BufReader::new(std::fs::File::open(file).expect("just written"));
    std::thread::spawn(move || {
        let mut line = String::new();
        while lines.read_line(&mut line).is_ok() {
            if line.ends_with('\n') {
                print!("{}", std::mem::take(&mut line));
            } else {
                std::thread::sleep(Duration::from_millis(30));
            }
        }
    });
    tokio::time::sleep(Duration::from_millis(500)).await;
    tail
}
