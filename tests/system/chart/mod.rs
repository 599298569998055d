//! The Helm chart: what it renders, the rights that it gives, and a real install.

mod bad_values;
mod cert_manager;
mod knative;
mod kubelet;
mod nats_server;
mod network;
mod on_node;
mod restarts;
mod rights;
mod same_as_programs;
mod upgrade;
mod validation;
mod values;
mod webhook_and_page;

use std::{collections::BTreeSet, fs, process::Command, sync::Arc};

use serde_json::{Value, json};
use wakeline_lab::{
    ControlPlane, Folder, Process, Rig, built,
    chart::{CHART, EVERYTHING, Rendered, helm},
    eventually, free_port, http_get, installed, run, unique, until,
};
use wakeline_schemas::Object;

use crate::BRIDGE;

const MODES: [&str; 3] = ["fixed", "keda", "knative"];

async fn cluster_with(rendered: &Rendered, kinds: &[&str]) -> Rig {
    // The cleaner may list MutatingAdmissionPolicies, which this server does not serve by default.
    let flags = [
        "--allow-privileged",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let rig = Rig::on(Arc::new(ControlPlane::with_flags(&flags)), 1).await;
    rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "wakeline"}})).await;
    for object in rendered.of_kinds(kinds) {
        rig.api.create(Value::clone(object)).await;
    }
    rig
}

fn is_hook(object: &Object) -> bool {
    object.annotation("helm.sh/hook").is_some()
}

fn arguments_of(job: &Object) -> Vec<&str> {
    job.items("/spec/template/spec/containers/0/args").iter().filter_map(Value::as_str).collect()
}

/// In place of kube-proxy. The certificate must still be that of the Service.
fn send_webhook_to(plane: &ControlPlane, address: &str, port: &Value) {
    let alias = json!({"spec": {"type": "ExternalName", "externalName": address, "sessionAffinity": "None"}});
    plane.kubectl(&["-n", "wakeline", "patch", "service/w-admission", "-p", &alias.to_string()], "");
    let port = json!({"webhooks": [{"name": "who.wakeline.io", "clientConfig": {"service": {"port": port}}}]});
    plane.kubectl(&["patch", "validatingwebhookconfiguration/w.wakeline.wakeline.io", "-p", &port.to_string()], "");
}
