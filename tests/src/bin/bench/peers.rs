//! Starts the programs that Wakeline is compared with.

use std::{env, process::Command};

use serde_json::json;
use wakeline_lab::{Process, Rig, lab_folder};

/// Runs a script of `tests/peers`, for the rig's namespace and whatever has none.
pub fn kopf(rig: &Rig, script: &str) -> Process {
    let mut kopf = Command::new(lab_folder().join("python/bin/kopf"));
    kopf.args(["run", "--standalone", "--quiet", "--namespace", &rig.namespace]);
    kopf.arg(format!("{}/peers/{script}", env!("CARGO_MANIFEST_DIR")));
    kopf.env("KUBECONFIG", rig.plane.kubeconfig()).env("NATS_URL", rig.nats.url()).env("PYTHONDONTWRITEBYTECODE", "1");
    rig.spawn(&mut kopf)
}

/// Knative's ApiServerSource adapter, if `KNATIVE_ADAPTER` names it. It posts the namespace's ConfigMaps to `sink`.
pub fn knative(rig: &Rig, sink: &str) -> Option<Process> {
    let mut adapter = Command::new(env::var_os("KNATIVE_ADAPTER")?);
    let resources = json!([{"gvr": {"Group": "", "Version": "v1", "Resource": "configmaps"}}]);
    let source = json!({"namespaces": [rig.namespace], "resources": resources, "mode": "Resource"});
    adapter.env("KUBECONFIG", rig.plane.kubeconfig()).env("K_SOURCE_CONFIG", source.to_string()).env("K_SINK", sink);
    adapter.env("NAMESPACE", &rig.namespace).env("SYSTEM_NAMESPACE", &rig.namespace).env("NAME", "bench");
    let logging = json!({"zap-logger-config": json!({"level": "error"}).to_string()});
    Some(rig.spawn(adapter.env("K_LOGGING_CONFIG", logging.to_string())))
}
