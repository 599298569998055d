//! `wakeline-plugin-agent` and `wakeline-plugin-registrar`, with a real kubelet where the machine can run one.

use std::{path::Path, sync::Arc};

use serde_json::json;
use wakeline_lab::{ControlPlane, Kubelet, Logged, Process, Relay, Rig, built, eventually, until};
use wakeline_schemas::Object;

use super::FEED;
use crate::BRIDGE;

const RECORDS: &str = "/apis/wakeline.io/v1alpha1/pluginregistrations";

async fn plugin(rig: &Rig, socket: &Path, [kind, name, version]: [&str; 3]) -> Process {
    let plugin = rig.spawn(built("toy-plugin").arg(socket).args([kind, name, version]));
    until("it listens", async || std::os::unix::net::UnixStream::connect(socket).is_ok()).await;
    plugin
}

fn agent(rig: &Rig, root: &Path) -> Process {
    let mut command = rig.command("wakeline-plugin-agent");
    command.env("KUBECONFIG", "/nonexistent").args(["--node", "n1", "--probe-every", "500ms", "--registry"]);
    rig.spawn(command.arg(root.join("plugins_registry")))
}

fn told(events: &[Logged]) -> Vec<String> {
    let line = |event: &Logged| {
        format!(
            "{}{}",
            event.subject.strip_prefix("wakeline.plugin.lab.n1.").unwrap(),
            if event.is_inferred() { "?" } else { "" }
        )
    };
    events.iter().map(line).collect()
}

#[tokio::test]
async fn the_agent_only_observes_and_after_a_restart_reports_what_it_missed() {
    let rig = Rig::new(1).await;
    let registry = rig.folder.join("plugins_registry");
    let devices = rig.folder.join("device-plugins");
    let mut misdirected = agent(&rig, &rig.folder);
    assert!(!misdirected.exit().await.success() && misdirected.output().contains("point --registry at"));
    [&registry, &devices].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let csi =
        async |name: &str| plugin(&rig, &registry.join(format!("{name}-reg.sock")), ["CSIPlugin", name, "1.0.0"]).await;
    let steady = csi("steady.csi").await;
    let dying = csi("dying").await;
    let leaving = csi("leaving").await;
    let running = agent(&rig, &rig.folder);
    rig.wait_for(1, "sys.lab.plugin-agent.n1.synced").await;
    let listed = rig.events("plugin.>").await;
    assert_eq!(told(&listed), ["CSIPlugin.dying.listed", "CSIPlugin.leaving.listed", "CSIPlugin.steady_csi.listed"]);
    assert_eq!(
        (&listed[2]["data"]["versions"], &listed[2]["data"]["socket"]),
        (&json!(["1.0.0"]), &json!("plugins_registry/steady.csi-reg.sock"))
    );

    let device = plugin(&rig, &devices.join("acme-gpu.sock"), ["DevicePlugin", "-", "-"]).await;
    rig.wait_for(4, "plugin.>").await;
    drop(running);
    drop(dying);
    leaving.terminate().await;
    let _new = csi("new *").await;
    let _running = agent(&rig, &rig.folder);
    rig.wait_for(2, "sys.lab.plugin-agent.n1.synced").await;
    let missed = [
        "DevicePlugin.acme-gpu.appeared",
        "CSIPlugin.leaving.vanished?",
        "CSIPlugin.dying.unresponsive?",
        "CSIPlugin.new=20=2A.appeared?",
    ];
    assert_eq!(told(&rig.events("plugin.>").await[3..]), missed);

    steady.freeze();
    rig.wait_for(8, "plugin.>").await;
    steady.thaw();
    let events = rig.wait_for(9, "plugin.>").await;
    assert_eq!(told(&events[7..]), ["CSIPlugin.steady_csi.unresponsive", "CSIPlugin.steady_csi.appeared"]);
    assert!(
        steady.output().lines().count() > 1
            && steady.output().lines().all(|method| method == "GetInfo")
            && device.output().is_empty()
    );
    assert_eq!(rig.cli(&["history", "plugin/steady.csi", "-o", "name"]).await, "CSIPlugin steady.csi on n1\n");
}

#[tokio::test]
async fn a_dead_agents_late_event_does_not_stay_a_plugins_last() {
    let rig = Rig::new(1).await;
    let registry = "plugins_registry";
    rig.configure("[log]\nretention = '40s'");
    std::fs::create_dir(rig.folder.join(registry)).unwrap();
    let relay = Relay::to(rig.nats.port());
    let mut command = rig.command("wakeline-plugin-agent");
    command.env("WAKELINE_NATS__URL", format!("127.0.0.1:{}", relay.port));
    let first = rig.spawn(command.args(["--node", "n1", "--registry"]).arg(rig.folder.join(registry)));
    rig.wait_for(1, "sys.lab.plugin-agent.n1.synced").await;
    relay.stall_at(".brief.appeared");
    let brief = plugin(&rig, &rig.folder.join(registry).join("brief.sock"), ["CSIPlugin", "brief", "1.0.0"]).await;
    until("the event is on its way", async || relay.is_stalled()).await;
    drop(first);
    brief.terminate().await;
    let _second = agent(&rig, &rig.folder);
    rig.wait_for(2, "sys.lab.plugin-agent.n1.synced").await;
    relay.stall(false);
    assert_eq!(told(&rig.wait_for(2, "plugin.>").await), ["CSIPlugin.brief.appeared", "CSIPlugin.brief.vanished?"]);
}

async fn record(rig: &Rig, plugin: &str, phase: &str, restarts: u64) -> Object {
    eventually(&format!("{plugin} is {phase}"), async || {
        let found = rig.api.list(RECORDS).await.into_iter().find(|record| record["spec"]["plugin"] == plugin);
        let status = found.as_ref().map(|record| record["status"].clone()).unwrap_or_default();
        found.filter(|_| status["phase"] == phase && status["restarts"] == restarts).ok_or(status)
    })
    .await
}

async fn registrar(rig: &Rig, table: &str) -> [Process; 2] {
    rig.plane.kubectl(&["apply", "-f", "-"], &rig.cli(&["crds"]).await);
    rig.configure(&format!("[bridge]\nwatch = []\n[functions.plugin-registrar]\n{table}"));
    rig.cli(&["init"]).await;
    let running = [rig.start(BRIDGE), rig.function("wakeline-plugin-registrar", FEED, &[])];
    rig.synced("pluginregistrations_wakeline_io").await;
    running
}

only_once! {
#[tokio::test]
#[ignore = "needs root, namespaces and `scripts/install-lab tests`"]
async fn real_kubelet_registers_rejects_loses_and_restarts() {
    let rig = Rig::on(Arc::new(ControlPlane::start().with_controllers()), 1).await;
    let mut kubelet = Kubelet::start(&rig.plane.kubeconfig());
    let _running =
        registrar(&rig, "settle = '2s'\ngates = [{ taint = 'example.com/starting', requires = ['good.csi'] }]").await;
    let _agent = agent(&rig, &kubelet.root());
    let registry = kubelet.root().join("plugins_registry");
    let node = Object::from(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}}));
    rig.api.once("the kubelet has made its Node", &node, |_| true).await;
    rig.plane.kubectl(&["taint", "node", "n1", "example.com/starting:NoSchedule"], "");
    let start_good = async || plugin(&rig, &registry.join("good-reg.sock"), ["CSIPlugin", "good.csi", "1.0.0"]).await;

    let good = start_good().await;
    let _old = plugin(&rig, &registry.join("old-reg.sock"), ["CSIPlugin", "old.csi", "0.3.0"]).await;
    let device = plugin(&rig, &registry.join("toy.sock"), ["DevicePlugin", "example.com/toy", "v1beta1"]).await;
    record(&rig, "good.csi", "Registered", 0).await;
    record(&rig, "old.csi", "Pending", 0).await;
    record(&rig, "example.com/toy", "Registered", 0).await;
    rig.api.once("the gate has opened", &node, |node| !node["spec"].to_string().contains("example.com/starting")).await;
    let table = rig.plane.kubectl(&["get", "pluginregistrations"], "");
    println!("{table}");
    assert!(table.lines().any(|line| line.split_whitespace().skip(1).take(4).eq([
        "n1",
        "CSIPlugin",
        "old.csi",
        "Pending"
    ])));

    drop(good);
    assert!(
        record(&rig, "good.csi", "Stale", 0).await["status"]["message"].as_str().unwrap().contains("socket is dead")
    );
    let good = start_good().await;
    record(&rig, "good.csi", "Registered", 1).await;
    device.terminate().await;
    record(&rig, "example.com/toy", "Gone", 0).await;

    // A socket that goes while the kubelet is down stays in CSINode for good.
    let lost = plugin(&rig, &registry.join("lost-reg.sock"), ["CSIPlugin", "lost.csi", "1.0.0"]).await;
    record(&rig, "lost.csi", "Registered", 0).await;
    kubelet.stop();
    lost.terminate().await;
    let notices = || good.output().matches("NotifyRegistrationStatus").count();
    let before = notices();
    kubelet.start_again();
    until("the new kubelet has registered the live plugin", async || notices() > before).await;
    record(&rig, "lost.csi", "Stale", 0).await;
    let steady = record(&rig, "good.csi", "Registered", 1).await;

    let events = rig
        .api
        .list(&format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={}", steady.name()))
        .await;
    let reasons = crate::sorted(events.iter().map(|event| event.text("/reason").unwrap()).collect());
    assert_eq!(reasons, ["Registered", "Registered", "Stale"]);
    kubelet.stop();
    rig.api.delete(&node).await;
    until("the records have gone with the Node", async || rig.api.list(RECORDS).await.is_empty()).await;
    assert!(rig.events("fn.lab.plugin-registrar.*.*.*.*.failed").await.is_empty());
}
}

#[tokio::test]
async fn a_node_whose_agent_has_stopped_is_not_called_stale() {
    let rig = Rig::own_cluster().await;
    let _running = registrar(&rig, "settle = '0s'").await;
    std::fs::create_dir(rig.folder.join("plugins_registry")).unwrap();
    let stopped = agent(&rig, &rig.folder);
    rig.wait_for(1, "sys.lab.plugin-agent.n1.synced").await;
    assert!(stopped.terminate().await.success());

    crate::node(&rig, "n1", json!({})).await;
    let spec = json!({"drivers": [{"name": "unseen.csi", "nodeID": "n1"}]});
    rig.api
        .create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "n1"}, "spec": spec}))
        .await;
    assert_eq!(record(&rig, "unseen.csi", "Registered", 0).await["status"]["conditions"][1]["status"], "Unknown");
    let _agent = agent(&rig, &rig.folder);
    record(&rig, "unseen.csi", "Stale", 0).await;
}
