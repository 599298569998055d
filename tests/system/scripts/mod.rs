//! Scripts and services under `wakeline-runner`, with only the rights that the chart and `wakeline fn manifest` give.

mod applying;
mod catalogue;
mod commands;
mod durability;
mod failures;
mod metrics;
mod reconciler;
mod services;
mod tenancy;

use std::{path::PathBuf, process::Command, sync::Arc};

use serde_json::{Value, json};
use wakeline_lab::{ControlPlane, Process, Rig, chart::Rendered, eventually, run};
use wakeline_schemas::Object;

const RUNNER: &str = "lab_runner";
const QUOTA: &str = include_str!("../../../examples/javascript/quota.js");

/// The release `wakeline/w` on a cluster of its own. The rig's namespace is `shop`.
struct Installation {
    rig: Rig,
    settings: PathBuf,
    bridge: Option<Process>,
}

impl Installation {
    async fn new() -> Self {
        Self::with(json!({"runner": {}}), json!({})).await
    }

    async fn with(functions: Value, programs: Value) -> Self {
        let config = json!({"cluster": "lab", "bridge": {"watch": []}, "functions": functions});
        let rendered = Rendered::new(&[], json!({"config": config, "programs": programs})).unwrap();
        let nats = rendered.start_nats(1);
        let rig = Rig { namespace: "shop".to_owned(), ..Rig::with(Arc::new(ControlPlane::start()), nats).await };
        let settings = rig.folder.write("w.yaml", rendered.settings());
        let mut this = Self { rig, settings, bridge: None };
        for name in ["wakeline", "shop", "platform"] {
            this.namespace(name, json!({})).await;
        }
        let kinds = [
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "CustomResourceDefinition",
            "ServiceAccount",
            "ClusterRole",
            "ClusterRoleBinding",
        ];
        for object in rendered.of_kinds(&kinds) {
            this.rig.api.create(Value::clone(object)).await;
        }
        this.rig.plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "");
        run(this.command("wakeline", "init").arg("init")).unwrap();
        this.bridge = Some(this.start("bridge"));
        this
    }

    fn command(&self, program: &str, user: &str) -> Command {
        let token = self.rig.plane.kubectl(&["-n", "wakeline", "create", "token", &format!("w-{user}")], "");
        let mut kubeconfig = self.rig.plane.kubeconfig_value();
        kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
        let mut command = self.rig.command(program);
        command.env("KUBECONFIG", self.rig.folder.write(&format!("{user}.json"), kubeconfig.to_string()));
        command.env("WAKELINE_CONFIG", &self.settings).envs(wakeline_lab::chart::login(user));
        command
    }

    fn start(&self, program: &str) -> Process {
        self.rig.spawn(&mut self.command(&format!("wakeline-{program}"), program))
    }

    async fn namespace(&self, name: &str, labels: Value) -> Object {
        self.rig
            .api
            .create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}))
            .await
    }

    /// Applies what `wakeline fn manifest` prints for a file or an entry, and gives the Function or ClusterFunction.
    async fn deploy_named(&self, name: &str, flags: &[&str]) -> Object {
        let arguments =
            [&["fn", "manifest", name, "-n", &self.rig.namespace, "--release", "wakeline/w"], flags].concat();
        let applied = self.rig.plane.kubectl(&["apply", "-o", "json", "-f", "-"], &self.rig.cli(&arguments).await);
        serde_json::from_str::<Value>(&applied).unwrap()["items"].as_array_mut().unwrap().pop().unwrap().into()
    }

    async fn deploy(&self, name: &str, source: &str, flags: &[&str]) -> Object {
        self.deploy_named(self.rig.folder.write(&format!("{name}.js"), source).to_str().unwrap(), flags).await
    }

    /// Waits until its `Ready` condition has this reason for its present spec, and gives the message.
    async fn becomes(&self, function: &Object, reason: &str) -> String {
        eventually(&format!("{} is {reason}", function.name()), async || {
            let found = self.rig.api.get(function).await.unwrap();
            let ready = &found["status"]["conditions"][0];
            let is_current = found["status"]["observedGeneration"] == found["metadata"]["generation"];
            let message = ready["message"].as_str().unwrap_or_default().to_owned();
            if is_current && ready["reason"] == reason { Ok(message) } else { Err(found["status"].clone()) }
        })
        .await
    }

    async fn find(&self, api_version: &str, kind: &str, namespace: &str, name: &str) -> Option<Object> {
        let name = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        self.rig.api.get(&name.into()).await
    }

    /// Waits until an object of the core group has this value at a pointer. Null is also that of a missing object.
    async fn has(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        pointer: &str,
        wanted: impl Into<Value>,
    ) -> Option<Object> {
        let wanted = wanted.into();
        eventually(&format!("{pointer} of {kind} {namespace}/{name} is {wanted}"), async || {
            let found = self.find("v1", kind, namespace, name).await;
            let value = found.as_ref().and_then(|found| found.pointer(pointer)).cloned().unwrap_or_default();
            if value == wanted { Ok(found) } else { Err(found) }
        })
        .await
    }

    /// Waits until the runner has taken every event and has nothing due soon.
    async fn settle(&self) {
        self.rig.idle(RUNNER).await;
        eventually("no function is busy", async || {
            let listed = crate::json_lines(&self.rig.cli(&["fn", "list", "-o", "json"]).await);
            let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
            let is_busy =
                |row: &&Value| row["due"].as_str().is_some_and(|due| due.parse::<jiff::Timestamp>().unwrap() < soon);
            listed.iter().find(is_busy).cloned().map_or(Ok(()), Err)
        })
        .await;
    }

    /// The reason of the first outcome under `fn.lab.<filter>`.
    async fn reason(&self, filter: &str) -> String {
        self.rig.wait_for(1, &format!("fn.lab.{filter}")).await[0].reason().to_owned()
    }
}

/// Watches the ConfigMaps labelled `for=<name>`, and may patch any.
fn on_config_maps(name: &str, body: &str) -> String {
    let meta =
        format!("{{ watch: {{ resource: 'cm', selector: 'for={name}' }}, writes: {{ cm: ['patch', 'apply'] }} }}");
    format!("export const meta = {meta};\nexport function reconcile(map, ctx) {{\n{body}\n}}\n")
}

async fn config_map_for(rig: &Rig, function: &str, name: &str) -> Object {
    rig.create("v1", "ConfigMap", name, json!({"metadata": {"labels": {"for": function}}, "data": {"a": "1"}})).await
}
