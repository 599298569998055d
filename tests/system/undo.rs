//! `replay` and `restore`.

use std::sync::Arc;

use futures::StreamExt;
use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Receiver, Rig, apps, until};
use wakeline_schemas::Object;

use crate::{BRIDGE, WATCH_CONFIG_MAPS, json_lines, node, notes, refused, sorted};

const RULES: &str = "[bridge]\nwatch = ['nodes', 'ns', 'pods', 'svc', { resource = 'cm', namespaces = ['NAMESPACE'] }]\n\
    [functions.cascade-cleaner]\nnamespaces = ['NAMESPACE']\ngrace = '1s'\n\
    [[functions.node-labeller.rules]]\nname = 'gpu'\nselector = 'pool=gpu'\nlabels = { gpu = 'yes' }\n\
    [[functions.toleration-patcher.rules]]\nname = 'a'\nselector = 'app=web'\ntarget = 'workload'\ntolerations = [{ key = 'a', operator = 'Exists' }]\n";

/// With no cluster to ask.
async fn replay(rig: &Rig, function: &str) -> Vec<String> {
    let arguments = ["replay", function, "--since", "1h", "-o", "json", "--kubeconfig", "/nonexistent"];
    let line = |found: &Value| {
        [&found["verdict"], &found["target"]["kind"], &found["target"]["name"]]
            .map(|text| text.as_str().unwrap())
            .join(" ")
    };
    sorted(json_lines(&rig.cli(&arguments).await).iter().map(line).collect())
}

#[tokio::test]
async fn replay_gives_the_plans_that_were_applied_and_restore_brings_the_app_back() {
    let rig = Rig::on(Arc::new(ControlPlane::start().with_controllers()), 1).await;
    rig.configure(RULES);
    let up = rig.up();
    rig.wait_for(14, "sys.lab.bridge.*.synced").await;
    node(&rig, "a", json!({"metadata": {"labels": {"pool": "gpu"}}})).await;
    node(&rig, "b", json!({"metadata": {"labels": {"pool": "cpu"}}})).await;
    let mut app = Vec::from(apps::whole(&rig, "web").await);
    let annotations = json!({"wakeline.io/delete-with": "svc/web"});
    app.push(
        rig.create("v1", "ConfigMap", "chained", json!({"metadata": {"annotations": annotations}, "data": {"a": "b"}}))
            .await,
    );
    app[0] =
        rig.api.once("it is patched", &app[0], |web| web.items("/spec/template/spec/tolerations").len() == 1).await;
    rig.api.delete_with(&app[0], json!({"propagationPolicy": "Foreground"})).await;
    rig.wait_for(5, "fn.lab.cascade-cleaner.*.*.*.*.applied").await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.chained.deleted").await;
    rig.idle("lab_cascade-cleaner").await;
    assert!(up.terminate().await.success());

    let before = rig.events(">").await.len();
    let taken =
        ["ConfigMap chained", "HorizontalPodAutoscaler web", "Ingress web", "PodDisruptionBudget web", "Service web"];
    assert_eq!(replay(&rig, "cascade-cleaner").await, taken.map(|object| format!("same {object}")));
    assert_eq!(replay(&rig, "node-labeller").await, ["same Node a"]);
    assert_eq!(replay(&rig, "toleration-patcher").await, ["same Deployment web"]);
    let history = rig.cli(&["history", "svc/web"]).await;
    assert!(history.contains("    because of deployment/web -n ") && !history.contains("started"), "{history}");

    let bucket = format!("file://{}", rig.folder.join("bucket").display());
    rig.configure(&format!("{RULES}[archive]\nurl = '{bucket}'\nevery = '1s'\n"));
    let archiver = rig.start("wakeline-archiver");
    crate::bucket::all_is_archived(&rig).await;
    assert!(archiver.terminate().await.success());
    // With an archive, the log is read only from where that ends.
    assert_eq!(replay(&rig, "cascade-cleaner").await, taken.map(|object| format!("same {object}")));
    assert_eq!(replay(&rig, "node-labeller").await, ["same Node a"]);

    rig.configure(&RULES.replace("pool=gpu", "pool=cpu").replace("namespaces = ['NAMESPACE']\n", ""));
    assert_eq!(replay(&rig, "node-labeller").await, ["dropped Node a", "new Node a", "new Node b"]);
    assert_eq!(replay(&rig, "cascade-cleaner").await.iter().filter(|line| line.starts_with("dropped")).count(), 4);
    rig.configure("[functions.plugin-registrar]");
    let said = notes(&rig, &["replay", "plugin-registrar", "--since", "1h"]).await;
    assert!(said.contains("csinode") && said.contains("the log never held it"), "{said}");
    assert_eq!(rig.events(">").await.len(), before);

    rig.configure(RULES);
    let _up = rig.up();
    let manifests = rig.cli(&["restore", "deploy/web", "--cascade"]).await;
    rig.plane.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", "-"], &manifests);
    assert_eq!(
        rig.cli(&["restore", "deploy/web", "--cascade", "--apply", "--dry-run"])
            .await
            .matches("would be created")
            .count(),
        6
    );
    assert_eq!(rig.api.get(&app[0]).await, None);
    assert_eq!(rig.cli(&["restore", "deploy/web", "--cascade", "--apply"]).await.matches(": created").count(), 6);
    let content = |object: &Object| json!([object["spec"], object["data"], object["metadata"]["labels"]]);
    for object in &app {
        assert_eq!(content(&rig.api.get(object).await.unwrap()), content(object), "{}", object.reference());
    }
    apps::pods(&rig, "web", 2).await;
    assert!(refused(&rig, &["restore", "deploy/web", "--apply"]).await.contains("never overwritten"));
    assert_eq!(rig.cli(&["restore", "deploy/web", "--cascade", "--apply"]).await.matches("left as it is").count(), 6);
}

#[tokio::test]
async fn restore_gives_an_earlier_state_or_a_job_and_refuses_blanks_and_another_cluster() {
    let rig = Rig::new(1).await;
    let watch = ["cm", "secrets", "jobs"].map(|kind| format!("{{ resource = '{kind}', namespaces = ['NAMESPACE'] }}"));
    rig.configure(&format!("[bridge]\nwatch = [{}]", watch.join(", ")));
    let object = rig.config_map("a", "first").await;
    let secret = rig.create("v1", "Secret", "a", json!({"stringData": {"password": "x"}})).await;
    let job = rig.create("batch/v1", "Job", "a", json!({"spec": {"template": apps::template("job", "Never")}})).await;
    let _bridge = rig.start(BRIDGE);
    rig.wait_for(3, "sys.lab.bridge.*.synced").await;
    let then = jiff::Timestamp::now().to_string();
    rig.api.patch(&object, json!({"data": {"value": "second"}})).await;
    for gone in [&object, &secret, &job] {
        rig.api.delete_with(gone, json!({"propagationPolicy": "Background"})).await;
    }
    rig.wait_for(3, "k8s.lab.*.*.*.a.deleted").await;

    let last = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": rig.namespace}, "data": {"value": "second"}});
    assert_eq!(json_lines(&rig.cli(&["restore", "cm/a", "-o", "json"]).await), [last]);
    let other = ControlPlane::start();
    let elsewhere = other.kubeconfig().display().to_string();
    assert!(
        refused(&rig, &["restore", "cm/a", "--apply", "--kubeconfig", &elsewhere]).await.contains("--other-cluster")
    );
    rig.cli(&["restore", "cm/a", "--at", &then, "--apply"]).await;
    assert_eq!(rig.api.get(&object).await.unwrap()["data"]["value"], "first");
    rig.cli(&["restore", "job/a", "--apply"]).await;
    assert!(rig.api.get(&job).await.is_some());
    assert!(
        refused(&rig, &["restore", "secret/a", "--apply"]).await.contains("never held its values at /data/password")
    );
    assert_eq!(rig.api.get(&secret).await, None);
}

#[tokio::test]
async fn past_events_go_to_a_subject_or_a_url_marked_and_never_into_the_log() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    for name in ["a", "b", "c"] {
        rig.config_map(name, "").await;
        rig.wait_for(1, &format!("k8s.lab.*.*.*.{name}.created")).await;
    }
    let before = rig.events(">").await.len();
    let replay = ["replay", "--since", "1h", "--source", "k8s"];
    let client = rig.jetstream.client();
    let heard = client.subscribe("again.>").await.unwrap();
    client.flush().await.unwrap();
    assert!(notes(&rig, &[&replay[..], &["--to-subject", "again.>"]].concat()).await.contains("Sent 3 events"));
    for (message, name) in heard.take(3).collect::<Vec<_>>().await.iter().zip(["a", "b", "c"]) {
        let event: Value = serde_json::from_slice(&message.payload).unwrap();
        assert_eq!((&event["replayed"], &event["name"]), (&json!("true"), &json!(name)));
        assert!(message.subject.starts_with("again.k8s.lab.core.configmap."));
    }
    for subject in ["wakeline.>", "wakeline.again"] {
        assert!(refused(&rig, &[&replay[..], &["--to-subject", subject]].concat()).await.contains("lies in the log"));
    }

    let receiver = Receiver::start().await;
    receiver.answer([200, 503, 200, 400]);
    let url = format!("{}/?MARKER", receiver.url());
    let stopped = refused(&rig, &[&replay[..], &["--to-url", &url]].concat()).await;
    assert!(stopped.contains("answered 400") && !stopped.contains("MARKER"), "{stopped}");
    let after = stopped.split("--after ").nth(1).unwrap().split(':').next().unwrap();
    rig.cli(&[&replay[..], &["--to-url", &url, "--after", after]].concat()).await;
    until("all have come", async || receiver.requests().len() == 5).await;
    let names: Vec<Value> = receiver.requests().iter().map(|request| request.json()["name"].clone()).collect();
    assert_eq!(names, ["a", "b", "b", "c", "c"]);
    assert_eq!(rig.events(">").await.len(), before);
}
