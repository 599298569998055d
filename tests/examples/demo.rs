//! Runs Wakeline against a throwaway cluster, shows its functions at work, and stays up until Ctrl-C.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use wakeline_lab::{ControlPlane, Process, Rig, apps, built, until};

const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
/// Lets the events print before what follows.
const PAUSE: Duration = Duration::from_secs(1);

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
    let mut rig = Rig::on(Arc::new(ControlPlane::start().with_controllers()), 1).await;
    rig.namespace = "default".to_owned();
    // Stand-ins for Cluster API's CRDs, with the same names.
    rig.api.define("cluster.x-k8s.io", "Machine", &["v1beta2"]).await;
    rig.api.define("infrastructure.cluster.x-k8s.io", "AWSMachine", &["v1beta2"]).await;
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    let registry = rig.folder.join("plugins_registry");
    std::fs::create_dir(&registry).expect("the scratch folder is writable");
    let url = rig.nats.url();
    let kubeconfig = rig.plane.kubeconfig();
    let settings = include_str!("../fixtures/demo.toml");
    rig.configure(&format!("{settings}\n[nats]\nurl = {url:?}\n\n[kubernetes]\nkubeconfig = {kubeconfig:?}\n"));

    println!("Running `wakeline up`, and `wakeline tail` to show each event.");
    let _wakeline = rig.spawn(
        rig.command("wakeline").args(["up", "--node", "spot-1", "--probe-every", "1s", "--registry"]).arg(&registry),
    );
    for resource in
        ["nodes", "pods", "services", "machines_cluster_x-k8s_io", "awsmachines_infrastructure_cluster_x-k8s_io"]
    {
        rig.synced(resource).await;
    }
    let _tail = show_events(&rig).await;

    run_a_script(&rig).await;
    label_a_spot_node(&rig).await;
    schedule_onto_a_tainted_node(&rig).await;
    clean_up_an_app(&rig).await;
    notice_a_dead_plugin(&rig, &registry).await;

    let programs = Path::new(built("wakeline").get_program()).with_file_name("");
    println!("\nThe cluster is yours to play with. In another terminal:\n");
    println!("  export KUBECONFIG={}", kubeconfig.display());
    println!("  export WAKELINE_CONFIG={}", rig.settings_file().display());
    println!("  export PATH={}:$PATH:{}", programs.display(), wakeline_lab::lab_folder().join("bin").display());
    println!("  kubectl label node spot-1 {INTERRUPTIBLE}-    # it comes back");
    println!("  kubectl label node spot-1 pool=gpu    # a rule adds a label and a taint");
    println!("  wakeline status");
    println!("\nEvents go on below. Ctrl-C stops everything.\n");
    std::future::pending().await
}

async fn run_a_script(rig: &Rig) {
    let script = include_str!("../../examples/javascript/quota.js");
    println!(
        "\n== A function in one file, quota.js, is applied with kubectl. Then a namespace gets a team.\n\n{script}"
    );
    println!("$ wakeline fn manifest quota.js -n default -p pods=20 | kubectl apply -f -");
    let file = rig.folder.write("quota.js", script).display().to_string();
    rig.plane
        .kubectl(&["apply", "-f", "-"], &rig.cli(&["fn", "manifest", &file, "-n", "default", "-p", "pods=20"]).await);
    rig.api
        .create(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "sales"}}}),
        )
        .await;
    until("it has its quota", async || !rig.api.list("/api/v1/namespaces/shop/resourcequotas").await.is_empty()).await;
    show(rig, &["get", "clusterfunctions,resourcequotas", "-n", "shop"]).await;
}

async fn label_a_spot_node(rig: &Rig) {
    println!("\n== A spot Machine and its Node appear.");
    let group = "infrastructure.cluster.x-k8s.io";
    let provider_id = "aws:///eu-west-1a/i-0123";
    let spot = json!({"spec": {"spotMarketOptions": {}}});
    rig.create(&format!("{group}/v1beta2"), "AWSMachine", "spot-1", spot).await;
    let reference = json!({"apiGroup": group, "kind": "AWSMachine", "name": "spot-1"});
    let spec = json!({"clusterName": "demo", "providerID": provider_id, "infrastructureRef": reference});
    rig.create("cluster.x-k8s.io/v1beta2", "Machine", "spot-1", json!({"spec": spec})).await;
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "spot-1"},
        "spec": {"providerID": provider_id}});
    let node = rig.api.create(node).await;
    rig.api.once("the Node is labelled", &node, |node| node.label(INTERRUPTIBLE).is_some()).await;
    show(rig, &["get", "node", "spot-1", "--show-labels"]).await;
}

async fn schedule_onto_a_tainted_node(rig: &Rig) {
    println!("\n== A Pod has nowhere to run but a tainted Node, and gets the toleration.");
    apps::tainted_node(rig, "dedicated-1", "dedicated", "chat").await;
    let pod = rig.create("v1", "Pod", "chat", apps::template("chat", "Always")).await;
    rig.api.once("the Pod is scheduled", &pod, |pod| pod.text("/spec/nodeName").is_some()).await;
    show(rig, &["get", "pod", "chat", "-o", "custom-columns=NAME:.metadata.name,NODE:.spec.nodeName"]).await;
}

async fn clean_up_an_app(rig: &Rig) {
    println!("\n== An app is made, then only its Deployment is deleted. A Service that it shares stays.");
    apps::service(rig, "shared", json!({"tier": "front"})).await;
    let [deployment, service, ..] = apps::whole(rig, "web").await;
    apps::pods(rig, "web", 2).await;
    let tree = rig.cli(&["cascade", "deploy/web"]).await;
    tokio::time::sleep(PAUSE).await;
    println!("\n$ wakeline cascade deploy/web\n{tree}\n$ kubectl delete deploy/web");
    rig.api.delete(&deployment).await;
    until("the app has gone", async || rig.api.get(&service).await.is_none()).await;
    show(rig, &["get", "deploy,service,ingress,hpa,pdb"]).await;
}

async fn notice_a_dead_plugin(rig: &Rig, registry: &Path) {
    println!("\n== A CSI driver registers and then dies. This cluster has no kubelet, so the demo writes the CSINode.");
    let plugin = rig.spawn(built("toy-plugin").arg(registry.join("toy-reg.sock")).args([
        "CSIPlugin",
        "toy.csi.example.com",
        "1.0.0",
    ]));
    rig.wait_for(1, "plugin.>").await;
    let spec = json!({"drivers": [{"name": "toy.csi.example.com", "nodeID": "spot-1"}]});
    rig.api
        .create(
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "spot-1"}, "spec": spec}),
        )
        .await;
    let records = "/apis/wakeline.io/v1alpha1/pluginregistrations";
    let becomes = async |phase: &str| {
        until(phase, async || rig.api.list(records).await.iter().any(|record| record["status"]["phase"] == phase)).await
    };
    becomes("Registered").await;
    drop(plugin);
    becomes("Stale").await;
    show(rig, &["get", "pluginregistrations"]).await;
}

async fn show(rig: &Rig, arguments: &[&str]) {
    tokio::time::sleep(PAUSE).await;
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
