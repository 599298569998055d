//! `wakeline-node-labeller` as a program of its own, beside the bridge.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use wakeline_lab::{Api, ControlPlane, Process, Proxy, Rig, until};
use wakeline_schemas::Object;

use super::FEED;
use crate::{BRIDGE, concurrently, node, own_the_nodes, upstream};

const LABELLER: &str = "wakeline-node-labeller";
const CONSUMER: &str = "lab_node-labeller";
const LABEL: &str = "cluster.x-k8s.io/interruptible";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const NO_WATCH: &str = "[bridge]\nwatch = []\n";

async fn start(rig: &Rig, table: &str) -> [Process; 2] {
    rig.configure(&format!("{NO_WATCH}[functions.node-labeller]\n{table}"));
    rig.cli(&["init"]).await;
    let processes = [rig.start(BRIDGE), rig.function(LABELLER, FEED, &[])];
    rig.synced("nodes").await;
    processes
}

async fn define_stand_ins(rig: &Rig) {
    rig.api.define("cluster.x-k8s.io", "Machine", &["v1beta2"]).await;
    rig.api.define(INFRASTRUCTURE, "ToyMachine", &["v1"]).await;
}

fn provider_id(rig: &Rig, name: &str) -> String {
    format!("toy:///{}/{name}", rig.namespace)
}

async fn toy_machine(rig: &Rig, name: &str, interruptible: Value) -> Object {
    let toy = rig.create(&format!("{INFRASTRUCTURE}/v1"), "ToyMachine", name, json!({})).await;
    rig.api.patch_status(&toy, json!({"interruptible": interruptible})).await;
    let reference = json!({"apiGroup": INFRASTRUCTURE, "kind": "ToyMachine", "name": name});
    let spec = json!({"clusterName": "c", "providerID": provider_id(rig, name), "infrastructureRef": reference});
    rig.create("cluster.x-k8s.io/v1beta2", "Machine", name, json!({"spec": spec})).await
}

async fn its_node(rig: &Rig, name: &str) -> Object {
    node(rig, name, json!({"spec": {"providerID": provider_id(rig, name)}})).await
}

async fn labelled(api: &Api, node: &Object) {
    api.once("it is labelled", node, |node| node.label(LABEL) == Some("")).await;
}

only_once! {
#[tokio::test]
#[ignore = "needs the folder UPSTREAM_SCHEMAS"]
async fn upstream_cluster_api_crds_work() {
    let files = ["capi-clusters", "capi-machines", "capi-machinepools", "capa-awsmachines", "capa-awsmachinepools"];
    let rig = Rig::own_cluster().await;
    let _running = start(&rig, "").await;
    files.iter().for_each(|file| drop(rig.plane.kubectl(&["create", "-f", &upstream(&format!("{file}.yaml"))], "")));
    let aws = format!("{INFRASTRUCTURE}/v1beta2");
    let aws_machine = async |name: &str, spot: Value| {
        rig.create(&aws, "AWSMachine", name, json!({"spec": {"instanceType": "m5.large", "spotMarketOptions": spot}}))
            .await
    };
    let spec = |name: &str, cluster: &str, reference: Value| {
        json!({"clusterName": cluster,
        "providerID": provider_id(&rig, name), "bootstrap": {"dataSecretName": "x"}, "infrastructureRef": reference})
    };
    let machine = async |name: &str, cluster: &str| {
        let reference = json!({"apiGroup": INFRASTRUCTURE, "kind": "AWSMachine", "name": name});
        rig.create("cluster.x-k8s.io/v1beta2", "Machine", name, json!({"spec": spec(name, cluster, reference)})).await
    };

    let paused_cluster =
        rig.create("cluster.x-k8s.io/v1beta2", "Cluster", "paused", json!({"spec": {"paused": true}})).await;
    rig.wait_for(1, "k8s.lab.cluster_x-k8s_io.cluster.>").await;
    let mut nodes = Vec::new();
    for (name, cluster, spot) in
        [("spot", "c", json!({})), ("by-status", "c", Value::Null), ("paused", "paused", json!({}))]
    {
        nodes.push((aws_machine(name, spot).await, machine(name, cluster).await, its_node(&rig, name).await));
    }
    labelled(&rig.api, &nodes[0].2).await;
    assert!(rig.wait_for(1, "fn.lab.node-labeller.core.node._.paused.refused").await[0].reason().contains("is paused"));
    rig.idle(CONSUMER).await;
    for (.., node) in &nodes[1..] {
        assert_eq!(rig.api.get(node).await.unwrap().label(LABEL), None);
    }
    rig.api.patch_status(&nodes[1].0, json!({"interruptible": true})).await;
    labelled(&rig.api, &nodes[1].2).await;
    rig.api.patch(&paused_cluster, json!({"spec": {"paused": false}})).await;
    labelled(&rig.api, &nodes[2].2).await;

    let pooled = its_node(&rig, "pooled").await;
    let template = json!({"spec": {"minSize": 1, "maxSize": 2, "awsLaunchTemplate": {"spotMarketOptions": {}}}});
    rig.create(&aws, "AWSMachinePool", "pool", template).await;
    let reference = json!({"apiGroup": INFRASTRUCTURE, "kind": "AWSMachinePool", "name": "pool"});
    let pool = json!({"clusterName": "c", "providerIDList": [provider_id(&rig, "pooled")],
        "template": {"spec": spec("", "c", reference)}});
    rig.create("cluster.x-k8s.io/v1beta2", "MachinePool", "pool", json!({"spec": pool})).await;
    labelled(&rig.api, &pooled).await;

    // As an older Cluster API serves it.
    let definition: Object = rig
        .api
        .cluster
        .get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/machines.cluster.x-k8s.io")
        .await
        .unwrap();
    let mut versions = definition.items("/spec/versions").to_vec();
    for version in &mut versions {
        let is_old = version["name"] == "v1beta1";
        version["served"] = is_old.into();
        version["storage"] = is_old.into();
    }
    rig.api.patch(&definition, json!({"spec": {"versions": versions}})).await;
    until("the old version is watched", async || {
        let synced = rig.events("sys.lab.bridge.machines_cluster_x-k8s_io.synced").await;
        synced.iter().any(|event| event["data"]["resource"]["version"] == "v1beta1")
    })
    .await;
    aws_machine("old", json!({})).await;
    let reference = json!({"apiVersion": aws, "kind": "AWSMachine", "name": "old"});
    rig.create("cluster.x-k8s.io/v1beta1", "Machine", "old", json!({"spec": spec("old", "c", reference)})).await;
    labelled(&rig.api, &its_node(&rig, "old").await).await;
    assert!(rig.events("fn.lab.node-labeller.*.*.*.*.failed").await.is_empty());
}
}

#[tokio::test]
async fn the_label_comes_back_and_a_malformed_value_is_refused_once() {
    let rig = Rig::new(1).await;
    let _turn = own_the_nodes(&rig).await;
    define_stand_ins(&rig).await;
    let spot = its_node(&rig, "spot").await;
    let odd = its_node(&rig, "odd").await;
    let _running = start(&rig, "").await;
    toy_machine(&rig, "spot", json!(true)).await;
    toy_machine(&rig, "odd", json!("yes")).await;
    labelled(&rig.api, &spot).await;
    rig.api.patch(&odd, json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    rig.api.patch(&spot, json!({"metadata": {"labels": {LABEL: null}}})).await;
    labelled(&rig.api, &spot).await;

    let about_odd = format!("fn.lab.node-labeller.*.*.{}.odd.*", rig.namespace);
    rig.wait_for(1, &about_odd).await;
    rig.idle(CONSUMER).await;
    let said = rig.events(&about_odd).await;
    assert!(
        said.len() == 1 && said[0].action() == "refused" && said[0].reason().contains("status.interruptible"),
        "{said:?}"
    );
    assert_eq!(rig.api.get(&odd).await.unwrap().label(LABEL), None);
}

#[tokio::test]
async fn a_rule_changed_while_scaled_to_zero_reaches_existing_nodes_and_heartbeats_wake_nothing() {
    let rig = Rig::new(1).await;
    let _turn = own_the_nodes(&rig).await;
    let theirs = json!({"key": "theirs", "effect": "NoSchedule"});
    let gpu = node(
        &rig,
        "gpu",
        json!({"metadata": {"labels": {"pool": "gpu", "shared": "1"}}, "spec": {"taints": [theirs]}}),
    )
    .await;
    let rule = "[[functions.node-labeller.rules]]\nname = 'gpu'\nselector = 'pool=gpu'\n\
                labels = { 'example.com/gpu' = 'true', shared = '1' }\ntaints = [{ key = 'gpu', effect = 'NoSchedule' }]";
    let [_bridge, labeller] = start(&rig, &format!("interruptible = false\n{rule}")).await;
    let marked = rig.api.once("the rule is applied", &gpu, |node| node.label("example.com/gpu").is_some()).await;
    assert_eq!(marked.items("/spec/taints").len(), gpu.items("/spec/taints").len() + 1);
    rig.wait_for(1, "k8s.lab.core.node._.gpu.updated").await;
    rig.idle(CONSUMER).await;
    assert!(labeller.terminate().await.success());
    rig.api.patch_status(&gpu, json!({"phase": "Running"})).await;
    rig.wait_for(1, "k8s.lab.core.node._.gpu.status-updated").await;
    assert_eq!(rig.lag(CONSUMER).await, 0);

    rig.configure(&format!("{NO_WATCH}[functions.node-labeller]\ninterruptible = false"));
    assert!(rig.cli(&["status"]).await.contains("run `wakeline init`"));
    rig.cli(&["init"]).await;
    assert_eq!(rig.lag(CONSUMER).await, 1);
    let _labeller = rig.function(LABELLER, FEED, &[]);
    let bare = rig.api.once("the rule is withdrawn", &gpu, |node| node.label("example.com/gpu").is_none()).await;
    assert_eq!((&bare["metadata"]["labels"], &bare["spec"]), (&gpu["metadata"]["labels"], &gpu["spec"]));
    assert!(bare["metadata"]["annotations"].is_null());
}

#[tokio::test]
async fn a_workload_clusters_node_is_reached_through_its_secret_unless_that_is_unsafe() {
    let rig = Rig::new(1).await;
    let _turn = own_the_nodes(&rig).await;
    define_stand_ins(&rig).await;
    let workload = ControlPlane::start();
    let remote = Api::connect(&workload.kubeconfig()).await;
    let spec = json!({"providerID": provider_id(&rig, "far")});
    let far = remote
        .create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "any-name"}, "spec": spec}))
        .await;
    let reads_file = workload.kubeconfig_value();
    let mut inline = reads_file.clone();
    let cluster = inline["clusters"][0]["cluster"].as_object_mut().unwrap();
    cluster.remove("certificate-authority");
    cluster.insert("certificate-authority-data".into(), BASE64_STANDARD.encode(workload.certificate()).into());
    let mut runs_command = inline.clone();
    let evidence = rig.folder.join("ran");
    runs_command["users"][0]["user"] =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [evidence]}});

    let secret =
        rig.create("v1", "Secret", "c-kubeconfig", json!({"stringData": {"value": runs_command.to_string()}})).await;
    let machine = toy_machine(&rig, "far", json!(true)).await;
    let [_bridge, labeller] = start(&rig, "workload_clusters = true").await;
    let refusals = format!("fn.lab.node-labeller.*.machine.{}.far.refused", rig.namespace);
    assert!(rig.wait_for(1, &refusals).await[0].reason().contains("runs a command"));
    let change_to = async |kubeconfig: &Value, round: &str| {
        rig.api.patch(&secret, json!({"stringData": {"value": kubeconfig.to_string()}})).await;
        rig.api.patch_status(&machine, json!({"phase": round, "nodeRef": {"name": "any-name"}})).await;
    };
    change_to(&reads_file, "1").await;
    assert!(rig.wait_for(2, &refusals).await[1].reason().contains("reads a local file"));
    assert!(!evidence.exists());

    change_to(&inline, "2").await;
    labelled(&remote, &far).await;
    remote.patch(&far, json!({"metadata": {"labels": {LABEL: null}}})).await;
    change_to(&inline, "3").await;
    labelled(&remote, &far).await;
    let token = inline["users"][0]["user"]["token"].as_str().unwrap();
    assert!(!rig.nats.stores(token) && !labeller.output().contains(token));
}

only_once! {
#[tokio::test]
async fn labelling_1000_new_nodes_takes_at_most_1100_requests() {
    let rig = Rig::own_cluster().await;
    define_stand_ins(&rig).await;
    rig.configure(&format!("{NO_WATCH}[functions.node-labeller]"));
    let proxy = Proxy::start(&rig.plane.kubeconfig()).await;
    let _running = [
        rig.function(LABELLER, FEED, &[("KUBECONFIG", proxy.kubeconfig())]),
        rig.start_with(BRIDGE, &proxy.kubeconfig()),
    ];
    rig.wait_for(3, "sys.lab.bridge.*.synced").await;
    // Half by their platform's label; half by a Machine that comes at the same moment, so that events race for the Node.
    concurrently((0..1000).map(async |n| {
        let name = format!("n-{n}");
        if n % 2 == 0 {
            node(&rig, &name, json!({"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}})).await;
        } else {
            tokio::join!(toy_machine(&rig, &name, json!(true)), its_node(&rig, &name));
        }
    }))
    .await;
    rig.wait_for(1000, "k8s.lab.core.node._.*.updated").await;
    rig.idle(CONSUMER).await;
    assert!(rig.api.list("/api/v1/nodes").await.iter().all(|node| node.label(LABEL) == Some("")));
    let requests = proxy.requests();
    let writes = requests.iter().filter(|request| request.starts_with("PATCH")).count();
    println!("{} requests of the bridge and the labeller together, {writes} of them writes", requests.len());
    assert!(requests.len() <= 1100, "{} requests, {writes} of them writes", requests.len());
}
}
