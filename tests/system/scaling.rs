//! What KEDA sees, and what it does about it.

use std::{process::Command, sync::Arc, time::Duration};

use serde_json::{Value, json};
use wakeline_lab::{Certificates, ControlPlane, Process, Rig, chart::Rendered, free_port, http_get, until};
use wakeline_schemas::Object;

use crate::{BRIDGE, node, on_one_and_three_servers};

const LABELLER: &str = "wakeline-node-labeller";

on_one_and_three_servers!(lag_on_the_monitoring_endpoint_is_above_zero_just_while_work_remains);

fn rendered(monitor: &str, has_leaf: bool) -> Rendered {
    let keda = json!({"monitoringEndpoint": monitor, "pollingInterval": 1, "cooldownPeriod": 2});
    let values = json!({"config": {"cluster": "lab", "functions": {"node-labeller": {}, "runner": {}}}, "scaling": {"mode": "keda", "keda": keda},
        "nats": {"keepGlobalAccount": has_leaf}});
    Rendered::new(&[], values).unwrap()
}

/// KEDA asks for the lag by the name of the log's account.
async fn with_the_charts_accounts(rendered: &Rendered, servers: usize) -> Rig {
    let nats = rendered.start_nats(servers);
    Rig::with(Arc::new(ControlPlane::start()), nats).await
}

async fn spot_node(rig: &Rig, name: &str) -> Object {
    node(rig, name, json!({"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}})).await
}

/// As KEDA reads it: from the server that leads the consumer, since the others say 0.
fn lag(rig: &Rig, trigger: &Value) -> Option<u64> {
    rig.nats.monitor_ports().find_map(|port| {
        let get = |path: &str| serde_json::from_str::<Value>(&http_get(port, path)?.1).ok();
        let own = get("/varz")?;
        let all = get(&format!("/jsz?acc={}&consumers=true&config=true", trigger["account"].as_str()?))?;
        let stream = all["account_details"][0]["stream_detail"]
            .as_array()?
            .iter()
            .find(|stream| stream["name"] == trigger["stream"])?;
        let consumer =
            stream["consumer_detail"].as_array()?.iter().find(|consumer| consumer["name"] == trigger["consumer"])?;
        let leads = rig.nats.count() == 1 || consumer["cluster"]["leader"] == own["server_name"];
        leads.then_some(consumer["num_pending"].as_u64()? + consumer["num_ack_pending"].as_u64()?)
    })
}

async fn lag_on_the_monitoring_endpoint_is_above_zero_just_while_work_remains(servers: usize) {
    let rendered = rendered("", false);
    let rig = with_the_charts_accounts(&rendered, servers).await;
    let trigger = rendered.find("ScaledObject", "w-node-labeller")["spec"]["triggers"][0]["metadata"].clone();
    let becomes =
        async |wanted: u64| until(&format!("the lag is {wanted}"), async || lag(&rig, &trigger) == Some(wanted)).await;
    rig.configure("[bridge]\nwatch = ['cm']\n[functions.node-labeller]");
    rig.cli(&["init"]).await;
    let _bridge = rig.start(BRIDGE);
    rig.synced("nodes").await;
    let spot = spot_node(&rig, "a").await;
    // With the sweep that `init` asked for.
    becomes(2).await;
    let labeller = rig.start(LABELLER);
    rig.wait_for(1, "k8s.lab.core.node._.a.updated").await;
    becomes(0).await;
    assert!(labeller.terminate().await.success());

    rig.api.patch_status(&spot, json!({"conditions": [{"type": "Ready", "status": "True"}]})).await;
    rig.config_map("churn", "").await;
    rig.wait_for(1, "k8s.lab.core.node._.a.status-updated").await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.churn.*").await;
    assert_eq!(lag(&rig, &trigger), Some(0));
    spot_node(&rig, "b").await;
    becomes(1).await;
}

/// KEDA's operator, and the chart's Deployment of one function, which it scales.
async fn scaled_by_keda(rig: &Rig, function: &str, has_leaf: bool) -> (Process, Object) {
    let variable = |name: &str| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let certificates = Certificates::default();
    rig.plane.kubectl(&["create", "-f", &variable("KEDA_CRDS")], "");
    for name in ["keda", "wakeline"] {
        rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }
    for (name, file) in
        [("tls.crt", certificates.certificate()), ("tls.key", certificates.key()), ("ca.crt", certificates.authority())]
    {
        std::fs::copy(file, rig.folder.join(name)).unwrap();
    }
    let mut operator = Command::new(variable("KEDA_OPERATOR"));
    operator
        .env("KUBECONFIG", rig.plane.kubeconfig())
        .env("WATCH_NAMESPACE", "")
        .env("POD_NAMESPACE", "keda")
        .env("KEDA_CLUSTER_OBJECT_NAMESPACE", "keda");
    operator.args(
        ["metrics", "health-probe", "metrics-service"]
            .map(|name| format!("--{name}-bind-address=127.0.0.1:{}", free_port())),
    );
    let operator = rig.spawn(operator.arg("--cert-dir").arg(&*rig.folder));
    let chart = rendered(&format!("127.0.0.1:{}", rig.nats.monitor_ports().next().unwrap()), has_leaf);
    // KEDA reads every Secret that its target names.
    rig.plane.kubectl(
        &["-n", "wakeline", "create", "secret", "generic", "w-passwords", &format!("--from-literal={function}=a")],
        "",
    );
    let deployment = rig.api.create(Value::clone(chart.find("Deployment", &format!("w-{function}")))).await;
    rig.api.create(Value::clone(chart.find("ScaledObject", &format!("w-{function}")))).await;
    (operator, deployment)
}

#[tokio::test]
#[ignore = "needs KEDA's operator in KEDA_OPERATOR, and its CRDs in the folder KEDA_CRDS"]
async fn real_keda_wakes_the_runner_for_a_new_function_an_event_and_a_timer() {
    let rig = with_the_charts_accounts(&rendered("", false), 1).await;
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    rig.configure("[bridge]\nwatch = []\n[functions.runner]");
    rig.cli(&["init"]).await;
    let _bridge = rig.start(BRIDGE);
    let (_operator, deployment) = scaled_by_keda(&rig, "runner", false).await;
    let has = async |replicas: u8| {
        rig.api.once("KEDA has scaled it", &deployment, |found| found["spec"]["replicas"] == replicas).await
    };
    // No kubelet is here, so the test runs the replica that the Deployment asks for.
    let wakes_and_writes = async |writes: usize| {
        has(1).await;
        let replica = rig.start("wakeline-runner");
        rig.wait_for(writes, "fn.lab.*.*.*.*.*.applied").await;
        has(0).await;
        assert!(replica.terminate().await.success());
        assert_eq!(rig.events("fn.lab.*.*.*.*.*.applied").await.len(), writes);
    };
    wakes_and_writes(0).await;
    let script = "export const meta = { watch: 'cm', writes: { cm: ['patch'] } };
        export function reconcile(map, ctx) {
          const isDue = Date.now() >= Date.parse(map.data.value);
          if (map.data.value && !isDue) ctx.requeueAt(map.data.value);
          ctx.patch(map, { data: { state: map.data.value ? String(isDue) : 'seen' } }, 'Notes its state.');
        }";
    let file = rig.folder.write("timer.js", script);
    let map = rig.config_map("a", "").await;
    rig.plane.kubectl(
        &["apply", "-f", "-"],
        &rig.cli(&["fn", "manifest", file.to_str().unwrap(), "-n", &rig.namespace]).await,
    );
    wakes_and_writes(1).await;
    rig.api.patch(&map, json!({"data": {"value": jiff::Timestamp::now() + Duration::from_secs(25)}})).await;
    wakes_and_writes(2).await;
    wakes_and_writes(3).await;
    assert_eq!(rig.api.get(&map).await.unwrap()["data"]["state"], "true");
}

#[tokio::test]
#[ignore = "needs KEDA's operator in KEDA_OPERATOR, and its CRDs in the folder KEDA_CRDS"]
async fn real_keda_wakes_a_function_from_zero_and_puts_it_back() {
    wake_a_function(false).await;
}

#[tokio::test]
#[ignore = "needs KEDA's operator in KEDA_OPERATOR, and its CRDs in the folder KEDA_CRDS"]
async fn real_keda_finds_the_log_behind_a_leaf_node_too() {
    wake_a_function(true).await;
}

async fn wake_a_function(has_leaf: bool) {
    let rig = with_the_charts_accounts(&rendered("", has_leaf), 1).await;
    rig.configure("[bridge]\nwatch = []\n[functions.node-labeller]");
    rig.cli(&["init"]).await;
    let _bridge = rig.start(BRIDGE);
    let (_operator, deployment) = scaled_by_keda(&rig, "node-labeller", has_leaf).await;
    let has = async |replicas: u8| {
        rig.api.once("KEDA has scaled it", &deployment, |found| found["spec"]["replicas"] == replicas).await
    };

    // No kubelet is here, so the test runs the replica that the Deployment asks for.
    for name in ["a", "b"] {
        let spot = spot_node(&rig, name).await;
        has(1).await;
        let replica = rig.start(LABELLER);
        rig.api.once("it is labelled", &spot, |node| node.label("cluster.x-k8s.io/interruptible").is_some()).await;
        has(0).await;
        assert!(replica.terminate().await.success());
    }
}
