//! The chart's certificates from a real cert-manager, on a real kubelet.

use std::{path::PathBuf, time::Duration};

use wakeline_lab::Node;

use super::{on_node::*, *};

const TEST: &str = "chart::cert_manager::real_kubelet_and_real_cert_manager_secure_nats_and_the_webhook";
/// The kubelet updates a mounted Secret within about a minute, and the bridge reads its certificate once a minute.
const RELOAD: Duration = Duration::from_secs(200);

fn start_cert_manager(node: &Node) -> [Process; 2] {
    let source = PathBuf::from(std::env::var("CERT_MANAGER").expect("CERT_MANAGER is not set"));
    node.plane.kubectl(&["create", "-f", source.join("deploy/crds").to_str().unwrap()], "");
    node.plane.kubectl(&["wait", "crd", "--all", "--for", "condition=Established"], "");
    ["controller", "cainjector"].map(|name| {
        let mut command = Command::new(source.join("bin").join(name));
        command.arg("--leader-elect=false").env("KUBECONFIG", node.plane.kubeconfig());
        Process::start(&mut command, node.folder.join(format!("wakeline.{name}.log")))
    })
}

/// Makes the webhook's failure that of the write, and waits until a write passes.
async fn webhook_answers(node: &Node) {
    let pod = pods_of(node, "bridge").await.remove(0);
    send_webhook_to(&node.plane, pod.text("/status/podIP").unwrap(), &json!(8444));
    let set = |policy: &str| {
        let patch = json!({"webhooks": [{"name": "who.wakeline.io", "failurePolicy": policy}]}).to_string();
        node.plane.kubectl(&["patch", "validatingwebhookconfiguration/w.wakeline.wakeline.io", "-p", &patch], "");
    };
    set("Fail");
    let began = std::time::Instant::now();
    loop {
        // The API server also takes a moment to learn of the policy.
        tokio::time::sleep(Duration::from_secs(3)).await;
        let Err(error) = run(&mut node.plane.kubectl_command(&["create", "serviceaccount", &unique("a")])) else {
            break;
        };
        assert!(began.elapsed() < RELOAD, "{error}");
    }
    set("Ignore");
}

#[tokio::test]
#[ignore = "needs what a real kubelet needs, and cert-manager in CERT_MANAGER"]
async fn real_kubelet_and_real_cert_manager_secure_nats_and_the_webhook() {
    let Some(node) = Node::enter(TEST).await else { return };
    let _cert_manager = start_cert_manager(&node);
    prepare(&node, &["bridge", "node-labeller"]).await;
    refuse_service_addresses();
    let mut values = values_with(json!({"node-labeller": {}}));
    let more =
        json!({"certManager": {"enabled": true}, "nats": {"tls": {"enabled": true}}, "admission": {"enabled": true}});
    json_patch::merge(&mut values, &more);
    run_helm(&node, &["install", "w", CHART], Some(&values)).await;
    let spot = spot_node(&node, "a").await;
    node.api.once("the Node is labelled", &spot, |node| node.label(SPOT_LABEL).is_some()).await;
    node.plane.kubectl(&["-n", "wakeline", "wait", "certificate", "--all", "--for", "condition=Ready"], "");
    run_helm(&node, &["upgrade", "w", CHART], Some(&values)).await;
    webhook_answers(&node).await;

    let secrets = async || node.api.list("/api/v1/namespaces/wakeline/secrets?labelSelector=!owner").await;
    let key = |all: &[Object], name: &str, key: &str| {
        all.iter().find(|secret| secret.name() == name).unwrap()["data"][key].as_str().unwrap().to_owned()
    };
    let before = secrets().await;
    assert_eq!(key(&before, "w-admission", "ca.crt"), key(&before, "w-ca", "tls.crt"));
    for name in ["w-admission", "w-nats"] {
        let renewal = r#"{"spec": {"commonName": "renewed"}}"#;
        node.plane.kubectl(&["-n", "wakeline", "patch", "certificate", name, "--type=merge", "-p", renewal], "");
    }
    until("both are renewed", async || {
        let now = secrets().await;
        ["w-admission", "w-nats-tls"].iter().all(|name| key(&now, name, "tls.key") != key(&before, name, "tls.key"))
    })
    .await;
    assert_eq!(key(&secrets().await, "w-admission", "token"), key(&before, "w-admission", "token"));

    // New Pods take the renewed certificates at once.
    node.plane.kubectl(&["-n", "wakeline", "delete", "pod", "w-nats-0"], "");
    values["programs"] = json!({"bridge": {"podLabels": {"new": "pod"}}});
    // The conflicts are with this test's own changes to the webhook.
    run_helm(&node, &["upgrade", "w", CHART, "--force-conflicts"], Some(&values)).await;
    let spot = spot_node(&node, "b").await;
    node.api.once("the Node is labelled", &spot, |node| node.label(SPOT_LABEL).is_some()).await;
    webhook_answers(&node).await;
}
