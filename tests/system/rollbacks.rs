//! Settings that are changed and then changed back: other rules, a dry run, or no table at all.

use serde_json::json;
use wakeline_lab::{ControlPlane, Logged, Process, Rig, apps, free_port, http_get, until};
use wakeline_schemas::Object;

use crate::{BRIDGE, node};

const CLEANER: &str = "wakeline-cascade-cleaner";
const CONSUMER: &str = "lab_cascade-cleaner";
const OFF: &str = "[bridge]\nwatch = ['deployments', 'services']\n";

async fn own_cluster() -> Rig {
    Rig::on(ControlPlane::start().into(), 1).await
}

/// A labeller that sets `version`, and the port of its probes.
async fn labeller(rig: &Rig, version: &str) -> (Process, u16) {
    let port = free_port();
    let rule = format!("[[functions.node-labeller.rules]]\nname = 'r'\nlabels = {{ version = '{version}' }}");
    rig.configure(&format!("listen = '127.0.0.1:{port}'\n{rule}"));
    let process = rig.start("wakeline-node-labeller");
    process.says("node-labeller").await;
    (process, port)
}

async fn readiness_is(port: u16, status: u16) {
    until(&format!("/readyz answers {status}"), async || {
        http_get(port, "/readyz").is_some_and(|(code, _)| code == status)
    })
    .await;
}

#[tokio::test]
async fn earlier_settings_return_once_the_newer_replicas_have_stopped() {
    let rig = own_cluster().await;
    let node = node(&rig, "n", json!({})).await;
    let labelled =
        async |version: &str| rig.api.once(version, &node, |now| now.label("version") == Some(version)).await;
    rig.configure("[bridge]\nwatch = []");
    let bridge = rig.start(BRIDGE);
    until("the bridge has read its settings", async || !bridge.output().is_empty()).await;
    let (a, a_port) = labeller(&rig, "a").await;
    labelled("a").await;

    // A rollout that is undone halfway: the first replica is never restarted.
    let (b, _) = labeller(&rig, "b").await;
    labelled("b").await;
    a.says("standing by").await;
    readiness_is(a_port, 503).await;
    drop(b);
    labelled("a").await;
    readiness_is(a_port, 200).await;

    // A rollback: the Deployment stops the replica in force once the other is ready.
    let (b, b_port) = labeller(&rig, "b").await;
    b.says("standing by").await;
    readiness_is(b_port, 200).await;
    a.terminate().await;
    labelled("b").await;
    rig.idle("lab_node-labeller").await;
    assert_eq!(rig.events("fn.lab.node-labeller.*.*.*.*.applied").await.len(), 4);
}

fn cleaner(dry_run: bool) -> String {
    format!("{OFF}[functions.cascade-cleaner]\nnamespaces = ['NAMESPACE']\ngrace = '0s'\ndry_run = {dry_run}")
}

/// Makes an app and deletes its Deployment. Gives the Service that this leaves behind.
async fn delete_app(rig: &Rig, name: &str) -> Object {
    let deployment = apps::deployment(rig, name, 0).await;
    let service = apps::service(rig, name, json!({"app": name})).await;
    for kind in ["apps.deployment", "core.service"] {
        rig.wait_for(1, &format!("k8s.lab.{kind}.*.{name}.*")).await;
    }
    rig.api.delete(&deployment).await;
    rig.wait_for(1, &format!("k8s.lab.apps.deployment.*.{name}.deleted")).await;
    service
}

async fn outcome(rig: &Rig, service: &Object, outcome: &str) {
    rig.wait_for(1, &format!("fn.lab.cascade-cleaner.core.service.*.{}.{outcome}", service.name())).await;
}

/// Shows that a live cleaner is at work, and that it has nothing left to do.
async fn cleans(rig: &Rig, name: &str) {
    outcome(rig, &delete_app(rig, name).await, "applied").await;
    rig.idle(CONSUMER).await;
}

async fn running(process: Process) -> Process {
    process.says("cascade-cleaner is running").await;
    process
}

#[tokio::test]
async fn up_does_not_act_on_what_happened_in_a_dry_run_or_while_the_function_was_off() {
    let rig = own_cluster().await;
    let mut spared = Vec::new();
    rig.configure(&cleaner(false));
    let mut live = running(rig.up()).await;
    for (name, settings) in [("dry", cleaner(true)), ("off", OFF.to_owned())] {
        live.terminate().await;
        rig.configure(&settings);
        let other = rig.up();
        other.says("not in the settings").await;
        let service = delete_app(&rig, name).await;
        if name == "dry" {
            outcome(&rig, &service, "planned").await;
        }
        spared.push(service);
        other.terminate().await;
        rig.configure(&cleaner(false));
        live = running(rig.up()).await;
        cleans(&rig, &format!("after-{name}")).await;
    }
    for service in spared {
        assert!(rig.api.get(&service).await.is_some(), "{} was deleted", service.name());
    }
    assert_eq!(rig.events("sys.lab.cascade-cleaner._.gap").await.len(), 2);
}

#[tokio::test]
async fn a_dry_run_pauses_a_live_cleaner_only_where_it_takes_its_place() {
    let rig = own_cluster().await;
    rig.configure(&cleaner(false));
    let _bridge = rig.start(BRIDGE);
    let live = running(rig.start(CLEANER)).await;
    let dry = running(rig.spawn(rig.command(CLEANER).arg("--dry-run"))).await;
    cleans(&rig, "beside").await;

    // As if it were scaled to zero, and this deletion woke it.
    live.terminate().await;
    let service = delete_app(&rig, "asleep").await;
    outcome(&rig, &service, "planned").await;
    let live = running(rig.start(CLEANER)).await;
    outcome(&rig, &service, "applied").await;

    live.terminate().await;
    let alone = delete_app(&rig, "alone").await;
    outcome(&rig, &alone, "planned").await;
    drop(dry);
    let live = running(rig.start(CLEANER)).await;
    cleans(&rig, "back").await;
    assert!(rig.api.get(&alone).await.is_some());

    // With `init`, the dry run need not even start.
    rig.cli(&["init", "--dry-run"]).await;
    cleans(&rig, "still").await;
    live.terminate().await;
    let declared = delete_app(&rig, "declared").await;
    until("status explains the dry run's lag", async || rig.cli(&["status"]).await.contains("no dry run reads it"))
        .await;
    rig.cli(&["init", "--prune"]).await;
    let _live = running(rig.start(CLEANER)).await;
    cleans(&rig, "again").await;
    assert!(rig.api.get(&declared).await.is_some());
}

#[tokio::test]
async fn a_late_resolved_does_not_open_a_later_dead_letter_again() {
    let rig = own_cluster().await;
    let node = node(&rig, "n", json!({})).await;
    rig.configure(
        "[bridge]\nwatch = []\n[functions.node-labeller]\nattempts = 1\nrules = [{ name = 'r', labels = { a = 'b' } }]",
    );
    let _bridge = rig.start(BRIDGE);
    let _without_rights = rig.start_with("wakeline-node-labeller", &rig.plane.kubeconfig_as("nobody"));
    let mut resolved: Vec<Logged> = Vec::new();
    for round in 1..=2 {
        rig.wait_for(round, "fn.lab.node-labeller.*.*.*.*.failed").await;
        rig.idle("lab_node-labeller").await;
        let last = rig.events("fn.lab.node-labeller.*.*.*.*.failed").await.pop().unwrap();
        rig.cli(&["dead-letters", "dismiss", &last.sequence.to_string()]).await;
        resolved = rig.events("fn.lab.node-labeller.*.*.*.*.resolved").await;
        if round == 1 {
            rig.api.patch(&node, json!({"metadata": {"labels": {"touched": "yes"}}})).await;
            rig.wait_for(1, "k8s.lab.core.node._.n.updated").await;
        }
    }
    rig.jetstream.publish(resolved[0].subject.clone(), resolved[0].to_string().into()).await.unwrap().await.unwrap();
    assert_eq!(rig.cli(&["dead-letters", "list"]).await, "No dead letters.\n");
}
