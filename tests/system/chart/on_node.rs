//! What the tests that install the chart on a real kubelet have in common.

use std::{os::unix::fs::symlink, path::PathBuf};

use wakeline_lab::Node;

use super::*;

pub const SPOT_LABEL: &str = "cluster.x-k8s.io/interruptible";

/// The image of Wakeline with `wakeline` and these programs, the image `nats-server`, and a volume for NATS.
pub async fn prepare(node: &Node, programs: &[&str]) {
    let names = programs.iter().map(|name| format!("wakeline-{name}")).chain(["wakeline".to_owned()]);
    node.load_image("wakeline", &Vec::from_iter(names.map(|name| PathBuf::from(built(&name).get_program()))));
    // What the chart uses of NATS's Alpine image.
    let mut nats = vec![installed("nats-server").get_program().into()];
    for name in ["sh", "sleep", "sha256sum", "mkdir", "rm", "mv", "ln"] {
        symlink(installed("busybox").get_program(), node.folder.join(name)).unwrap();
        nats.push(node.folder.join(name));
    }
    node.load_image("nats-server", &nats);
    volume(node, "data-w-nats-0").await;
    node.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "wakeline"}})).await;
}

/// For the claim of this name. Its folder has the name too.
pub async fn volume(node: &Node, name: &str) {
    run(Command::new("install").args(["-d", "-m", "777"]).arg(node.folder.join(name))).unwrap();
    let claim = json!({"namespace": "wakeline", "name": name});
    let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": claim, "hostPath": {"path": node.folder.join(name)}});
    node.api
        .create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
        .await;
}

/// Values for those images, which keep the Pods off the Nodes that have no kubelet.
pub fn values_with(functions: Value) -> Value {
    json!({"config": {"functions": functions}, "defaults": {"nodeSelector": {"kubernetes.io/hostname": "n1"}},
        "nats": {"image": "localhost/nats-server:0.1.0", "reload": true}})
}

/// With no kube-proxy, each write would wait a second for the webhook's Service. The first route is the Pods'.
pub fn refuse_service_addresses() {
    for route in ["10.0.200.0/24 dev cni0", "unreachable 10.0.0.0/17", "unreachable 10.0.128.0/17"] {
        run(Command::new("ip").args(["route", "add"]).args(route.split(' '))).unwrap();
    }
}

/// With no kubelet.
pub async fn spot_node(node: &Node, name: &str) -> Object {
    let metadata = json!({"name": name, "labels": {"karpenter.sh/capacity-type": "spot"}});
    node.api
        .create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": true}}))
        .await
}

/// Runs Helm in the namespace `wakeline`, and waits until all is ready.
pub async fn run_helm(node: &Node, arguments: &[&str], values: Option<&Value>) {
    let mut command = helm(&node.folder);
    command.env("KUBECONFIG", node.plane.kubeconfig()).args(arguments);
    command.args(["--namespace", "wakeline", "--wait", "--timeout=3m"]);
    if let Some(values) = values {
        command.arg("--values").arg(node.folder.write("values.json", values.to_string()));
    }
    if let Err(error) = tokio::task::spawn_blocking(move || run(&mut command)).await.unwrap() {
        panic!("{arguments:?}: {error}{}{}", node.plane.kubectl(&["get", "pods,events", "-A"], ""), node.logs());
    }
}

/// The Pods of one of the release's programs that are not being deleted.
pub async fn pods_of(node: &Node, program: &str) -> Vec<Object> {
    let path = format!("/api/v1/namespaces/wakeline/pods?labelSelector=app.kubernetes.io/component={program}");
    node.api.list(&path).await.into_iter().filter(|pod| !pod.is_deleting()).collect()
}
