//! One installation of Wakeline: a NATS of its own, a cluster, a namespace, a settings file and the built programs.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
    time::Duration,
};

use async_nats::jetstream;
use serde_json::{Value, json};
use wakeline_schemas::Object;

use crate::{Api, ControlPlane, Folder, Logged, Nats, Process, built, events, eventually, unique};

/// How a function gets its events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feed {
    Pull,
    /// From a forwarder, as under Knative.
    Http,
}

pub struct Rig {
    pub api: Api,
    pub namespace: String,
    pub jetstream: jetstream::Context,
    pub nats: Nats,
    pub plane: Arc<ControlPlane>,
    pub folder: Folder,
    /// For every program that it starts.
    pub variables: Vec<(&'static str, String)>,
}

impl Rig {
    /// On the shared control plane, with so many NATS servers.
    pub async fn new(servers: usize) -> Self {
        Self::on(ControlPlane::shared(), servers).await
    }

    /// With an API server of its own. On the shared one, listing what other tests left can outlast a short retention.
    pub async fn alone() -> Self {
        Self::on(ControlPlane::start().into(), 1).await
    }

    pub async fn on(plane: Arc<ControlPlane>, servers: usize) -> Self {
        Self::with(plane, Nats::start(servers)).await
    }

    /// With one NATS server, and a control plane that no other test uses.
    pub async fn own_cluster() -> Self {
        Self::on(Arc::new(ControlPlane::start()), 1).await
    }

    pub async fn with(plane: Arc<ControlPlane>, nats: Nats) -> Self {
        let api = Api::connect(&plane.kubeconfig()).await;
        let mut jetstream =
            jetstream::new(async_nats::connect(nats.url().split(',').collect::<Vec<_>>()).await.expect("NATS is up"));
        jetstream.set_timeout(Duration::from_secs(3));
        if nats.count() > 1 {
            // A new cluster's leader counts a peer as offline until that has reported its storage.
            let trial =
                jetstream::stream::Config { name: "TRIAL".into(), num_replicas: nats.count(), ..Default::default() };
            eventually("NATS can place a stream on each server", async || jetstream.create_stream(trial.clone()).await)
                .await;
            crate::nats_faults::delete_stream(&jetstream, "TRIAL").await;
        }
        let rig = Self {
            namespace: api.namespace().await,
            api,
            jetstream,
            nats,
            plane,
            folder: Folder::default(),
            variables: Vec::new(),
        };
        rig.configure("");
        rig
    }

    /// Writes the settings. The cluster is named `lab`, and `NAMESPACE` stands for the rig's namespace.
    pub fn configure(&self, settings: &str) {
        self.folder
            .write("wakeline.toml", format!("cluster = \"lab\"\n{}", settings.replace("NAMESPACE", &self.namespace)));
    }

    pub fn settings_file(&self) -> PathBuf {
        self.folder.join("wakeline.toml")
    }

    /// A program with the rig's settings, as the cluster's administrator.
    pub fn command(&self, program: &str) -> Command {
        let mut command = built(program);
        command.env("WAKELINE_CONFIG", self.settings_file()).env("KUBECONFIG", self.plane.kubeconfig());
        command.env("WAKELINE_NATS__URL", self.nats.url()).env("WAKELINE_LOG__REPLICAS", self.nats.count().to_string());
        command.env("XDG_DATA_HOME", &*self.folder).envs(self.variables.iter().cloned());
        command
    }

    /// `wakeline` with no NATS configured, and its data in the rig's folder.
    pub fn local_command(&self) -> Command {
        let mut command = self.command("wakeline");
        command.env_remove("WAKELINE_NATS__URL");
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::start(command, self.folder.join(format!("wakeline.{}.log", unique("run"))))
    }

    pub fn start(&self, program: &str) -> Process {
        self.spawn(&mut self.command(program))
    }

    pub fn start_with(&self, program: &str, kubeconfig: &Path) -> Process {
        self.spawn(self.command(program).env("KUBECONFIG", kubeconfig))
    }

    /// Starts a function's program with these further variables.
    pub fn function(&self, program: &str, feed: Feed, variables: &[(&str, PathBuf)]) -> Process {
        let mut command = self.command(program);
        command.envs(variables.iter().cloned());
        if feed == Feed::Pull {
            return self.spawn(&mut command);
        }
        let port = crate::free_port();
        let mut forwarder = self.command("wakeline-forwarder");
        let url = format!(
            "WAKELINE_FUNCTIONS__{}__URL",
            program.trim_start_matches("wakeline-").replace('-', "_").to_uppercase()
        );
        for command in [&mut command, &mut forwarder] {
            command
                .env(&url, format!("http://127.0.0.1:{port}"))
                .env("WAKELINE_HTTP__TOKEN", "lab")
                .env("WAKELINE_HTTP__ADDRESS", "127.0.0.1");
        }
        let mut process = self.spawn(command.arg("--http").env("PORT", port.to_string()));
        process.companion = Some(self.spawn(&mut forwarder).into());
        process
    }

    pub fn up(&self) -> Process {
        self.spawn(self.command("wakeline").arg("up"))
    }

    /// Runs kubectl in the rig's namespace as `admin`, `ann` or `bob`. `line` is split at each space.
    pub fn kubectl(&self, user: &str, line: &str) -> Result<String, String> {
        let token = self.plane.token_of(user);
        crate::run(self.plane.kubectl_command(&["--token", &token, "-n", &self.namespace]).args(line.split(' ')))
    }

    /// Changes a Deployment, and lets its controller react only once the log has that. Kinds are in no order otherwise.
    pub async fn roll_out(&self, user: &str, name: &str, line: &str) {
        self.plane.controller_manager().freeze();
        let version = self.kubectl(user, &format!("{line} -o jsonpath={{.metadata.resourceVersion}}")).expect(line);
        let filter = format!("k8s.lab.apps.deployment.{}.{name}.*", self.namespace);
        let is_it = |event: &Logged| event["resourceversion"] == version;
        crate::until("the log has the change", async || self.events(&filter).await.iter().any(is_it)).await;
        self.plane.controller_manager().thaw();
    }

    /// Runs `wakeline` to its end.
    pub async fn try_cli(&self, arguments: &[&str]) -> Output {
        tokio::process::Command::from(self.command("wakeline")).args(arguments).output().await.expect("wakeline runs")
    }

    /// What `wakeline` prints. It must succeed.
    pub async fn cli(&self, arguments: &[&str]) -> String {
        let output = self.try_cli(arguments).await;
        assert!(output.status.success(), "wakeline {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The events under `wakeline.<filter>`.
    pub async fn events(&self, filter: &str) -> Vec<Logged> {
        eventually("the log can be read", async || events::read(&self.jetstream, &format!("wakeline.{filter}")).await)
            .await
    }

    /// Waits until there are at least `count` such events, and gives all.
    pub async fn wait_for(&self, count: usize, filter: &str) -> Vec<Logged> {
        eventually(&format!("there are {count} of {filter}"), async || {
            let events = self.events(filter).await;
            if events.len() >= count { Ok(events) } else { Err((events.len(), events.last().cloned())) }
        })
        .await
    }

    /// Waits until the bridge has listed a resource, given as its subject token.
    pub async fn synced(&self, resource: &str) {
        self.wait_for(1, &format!("sys.lab.bridge.{resource}.synced")).await;
    }

    /// Events that a consumer has not finished: what KEDA scales on.
    pub async fn lag(&self, consumer: &str) -> u64 {
        let stream = self.jetstream.get_stream_no_info("WAKELINE").await.expect("no request is made");
        let info = eventually("the consumer exists", async || stream.consumer_info(consumer).await).await;
        info.num_pending + info.num_ack_pending as u64
    }

    pub async fn idle(&self, consumer: &str) {
        crate::until(&format!("{consumer} has no lag"), async || self.lag(consumer).await == 0).await;
    }

    /// Creates an object in the rig's namespace. `rest` holds its other fields, and may add to its metadata.
    pub async fn create(&self, api_version: &str, kind: &str, name: &str, mut rest: Value) -> Object {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"]["name"] = name.into();
        rest["metadata"]["namespace"] = self.namespace.as_str().into();
        self.api.create(rest).await
    }

    pub async fn config_map(&self, name: &str, value: &str) -> Object {
        self.create("v1", "ConfigMap", name, json!({"data": {"value": value}})).await
    }
}
