//! The Helm chart, as `helm template` renders it.

use std::{collections::BTreeMap, process::Command, sync::LazyLock};

use serde_json::{Value, json};
use wakeline_bus::log::Issuer;
use wakeline_schemas::Object;

use crate::{Folder, Nats, Process, Rig, free_port, http_get, installed, unique, until};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/wakeline");
/// Values that turn everything on.
pub const EVERYTHING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/values.yaml");

static AGENT_ISSUER: LazyLock<[String; 2]> = LazyLock::new(|| Issuer::generate().expect("a key"));

pub struct Rendered {
    pub text: String,
    pub objects: Vec<Object>,
}

/// It keeps its caches in `folder`, and reads no kubeconfig unless it is given one.
pub fn helm(folder: &Folder) -> Command {
    let mut command = installed("helm");
    command.env("HOME", &**folder).env("KUBECONFIG", "/nonexistent");
    command
}

impl Rendered {
    /// The release `w` in the namespace `wakeline`, with `values` over those in `files`. The error is Helm's.
    pub fn new(files: &[&str], values: Value) -> Result<Self, String> {
        Self::with_flags(files, values, &[])
    }

    /// With more flags for `helm template`.
    pub fn with_flags(files: &[&str], values: Value, flags: &[&str]) -> Result<Self, String> {
        let folder = Folder::default();
        let mut command = helm(&folder);
        command.args(["template", "w", CHART, "--namespace", "wakeline"]).args(flags);
        command.args(files.iter().flat_map(|file| ["--values", file]));
        let text = crate::run(command.arg("--values").arg(folder.write("values.json", values.to_string())))?;
        let documents = wakeline_settings::read_yaml(&folder.write("all.yaml", &text)).expect("Helm writes YAML");
        Ok(Self { text, objects: documents.into_iter().filter(Value::is_object).map(Object::from).collect() })
    }

    pub fn find(&self, kind: &str, name: &str) -> &Object {
        let found = self.objects.iter().find(|object| object.kind() == kind && object.name() == name);
        found.unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
    }

    pub fn of_kinds(&self, kinds: &[&str]) -> Vec<&Object> {
        self.objects.iter().filter(|object| kinds.contains(&object.kind())).collect()
    }

    /// The Pod template of each workload, by the workload's name.
    pub fn pods(&self) -> BTreeMap<String, Value> {
        let with_template = |object: &Object| {
            let template = object.pointer("/spec/template").or(object.pointer("/spec/jobTemplate/spec/template"))?;
            Some((object.name().to_owned(), template.clone()))
        };
        self.objects.iter().filter_map(with_template).collect()
    }

    pub fn settings(&self) -> &str {
        self.find("ConfigMap", "w-settings").text("/data/wakeline.yaml").expect("the settings")
    }

    /// With the bundled server's users, and their proxy. Each one's password is its name, with `_` for `-`, and no
    /// login means `init`.
    pub fn start_nats(&self, servers: usize) -> Nats {
        let file = |name: &str| {
            let text = self.find("ConfigMap", "w-nats")["data"][name].as_str()?;
            Some(text.replace("$PASSWORD_", "").replace("$AGENT_ISSUER_PUBLIC", &AGENT_ISSUER[1]))
        };
        let config = file("nats.conf").expect("the server's configuration");
        let mut nats = if let Some(leaf) = file("leaf.conf") {
            Nats::behind_leaves(servers, &config, &format!("{leaf}\nno_auth_user: init"))
        } else {
            let users = &config[config.rfind("accounts {").or(config.rfind("authorization {")).expect("its users")..];
            Nats::with_config(servers, &format!("{users}\nno_auth_user: init"))
        };
        if self.pods().contains_key("w-consumer-proxy") {
            nats.start_proxy();
        }
        nats
    }

    /// Starts the program that admits agents to the server of [`Self::start_nats`].
    pub async fn start_agent_authorizer(&self, rig: &Rig) -> Process {
        let pod = Object::from(self.pods()["w-agent-authorizer"].clone());
        let arguments = pod.items("/spec/containers/0/args").iter().filter_map(Value::as_str);
        let mut command = rig.command("wakeline");
        let port = free_port();
        command
            .args(arguments.map(|argument| argument.replace("0.0.0.0:9090", &format!("127.0.0.1:{port}"))))
            .env("AGENT_ISSUER", &AGENT_ISSUER[0]);
        command.env("WAKELINE_NATS__USER", "agent-authorizer").env("WAKELINE_NATS__PASSWORD", "agent_authorizer");
        let authorizer = rig.spawn(&mut command);
        until("the authorizer is ready", async || http_get(port, "/readyz").is_some_and(|(status, _)| status == 200))
            .await;
        authorizer
    }
}

/// The variables with which a program logs in to the server of [`Rendered::start_nats`].
pub fn login(user: &str) -> [(&'static str, String); 3] {
    [
        ("WAKELINE_NATS__USER", user.to_owned()),
        ("WAKELINE_NATS__PASSWORD", user.replace('-', "_")),
        ("WAKELINE_NATS__INBOX_PREFIX", format!("_INBOX_{user}")),
    ]
}

/// A Pod of the service account `account` in the release's namespace. Gives its uid, and its token for `audience`.
pub async fn pod_with_token(rig: &Rig, account: &str, node: &str, audience: &str) -> [String; 2] {
    let metadata = |name: &str| json!({"name": name, "namespace": "wakeline"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "wakeline"}});
    for object in [namespace, json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(account)})] {
        rig.plane.kubectl(&["apply", "--server-side", "-f", "-"], &object.to_string());
    }
    let spec = json!({"serviceAccountName": account, "nodeName": node, "containers": [{"name": "a", "image": "a"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(&unique("pod")), "spec": spec});
    let pod = rig.api.create(pod).await;
    let bound = ["--audience", audience, "--bound-object-kind", "Pod", "--bound-object-name", pod.name()];
    let token = rig.plane.kubectl(&[&["-n", "wakeline", "create", "token", account], &bound[..]].concat(), "");
    [pod.uid().to_owned(), token.trim().to_owned()]
}
