//! Small apps for the demo and the tests. Nothing runs their Pods.

use serde_json::{Value, json};
use wakeline_schemas::Object;

use crate::{Rig, eventually};

/// Labelled `app=<name>` and `tier=front`.
pub fn template(name: &str, restart_policy: &str) -> Value {
    let spec = json!({"restartPolicy": restart_policy, "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "app", "image": "app"}]});
    json!({"metadata": {"labels": {"app": name, "tier": "front"}}, "spec": spec})
}

pub async fn deployment(rig: &Rig, name: &str, replicas: u32) -> Object {
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name, "Always")});
    rig.create("apps/v1", "Deployment", name, json!({"spec": spec})).await
}

pub async fn service(rig: &Rig, name: &str, selector: Value) -> Object {
    rig.create("v1", "Service", name, json!({"spec": {"selector": selector, "ports": [{"port": 80}]}})).await
}

/// A Deployment, then its Service, Ingress, autoscaler and disruption budget, all of one name.
pub async fn whole(rig: &Rig, name: &str) -> [Object; 5] {
    let routes = json!({"defaultBackend": {"service": {"name": name, "port": {"number": 80}}}});
    let scales =
        json!({"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}});
    let protects = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": name}}});
    [
        deployment(rig, name, 2).await,
        service(rig, name, json!({"app": name})).await,
        rig.create("networking.k8s.io/v1", "Ingress", name, json!({"spec": routes})).await,
        rig.create("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": scales})).await,
        rig.create("policy/v1", "PodDisruptionBudget", name, json!({"spec": protects})).await,
    ]
}

/// Waits until an app has so many Pods.
pub async fn pods(rig: &Rig, name: &str, count: usize) -> Vec<Object> {
    let path = format!("/api/v1/namespaces/{}/pods?labelSelector=app={name}", rig.namespace);
    eventually("the Pods are made", async || {
        Some(rig.api.list(&path).await).filter(|pods| pods.len() >= count).ok_or(name)
    })
    .await
}

/// A Node that the scheduler will use, for Pods that tolerate its one taint.
pub async fn tainted_node(rig: &Rig, name: &str, key: &str, value: &str) -> Object {
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "100"});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
        "status": {"capacity": room, "allocatable": room}});
    // The server adds `not-ready` to a new Node, and no kubelet would take it off.
    let node = rig.api.create(node).await;
    rig.api.patch(&node, json!({"spec": {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}})).await
}
