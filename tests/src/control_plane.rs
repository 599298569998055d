//! etcd and kube-apiserver, and on request the controller manager and scheduler. There is no kubelet.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, LazyLock, Mutex},
};

use serde_json::{Value, json};

use crate::{Folder, Process, free_port, http_get, installed};

const CONTROLLERS: &str = "garbagecollector,namespace,deployment,replicaset,replicationcontroller,job,cronjob,\
                           statefulset,daemonset,disruption,serviceaccount";
const CONTROLLERS_USER: &str = "system:kube-controller-manager";
const FOR_PODS: &str = ",root-ca-cert-publisher,persistentvolume-binder,pvc-protection";

pub struct ControlPlane {
    api_server: Mutex<Option<Process>>,
    others: Vec<Process>,
    etcd_port: u16,
    port: u16,
    token: String,
    flags: Vec<String>,
    /// Where Pods reach it, if any run.
    gateway: Option<String>,
    folder: Folder,
}

impl ControlPlane {
    /// One for all tests of this process that keep to namespaces of their own.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| ControlPlane::start().with_controllers().into());
        SHARED.clone()
    }

    pub fn start() -> Self {
        Self::with_flags(&[])
    }

    /// With further flags for the API server.
    pub fn with_flags(flags: &[&str]) -> Self {
        Self::new(flags, None)
    }

    /// Only for a network namespace of its own: it listens on port 443 of every address.
    pub(crate) fn for_pods(gateway: &str) -> Self {
        Self::new(&["--bind-address=0.0.0.0", &format!("--advertise-address={gateway}")], Some(gateway.to_owned()))
    }

    fn new(flags: &[&str], gateway: Option<String>) -> Self {
        let folder = Folder::default();
        let etcd_port = free_port();
        let token = random_token();
        let key = rcgen::KeyPair::generate().expect("a key");
        folder.write("accounts.key", key.serialize_pem());
        folder.write("accounts.pub", key.public_key_pem());
        folder.write(
            "tokens.csv",
            ["admin", "ann", "bob", CONTROLLERS_USER]
                .map(|user| format!("{token}-{user},{user},{user},system:masters\n"))
                .concat(),
        );

        let etcd = start_etcd(&folder, etcd_port);
        let flags = flags.iter().map(ToString::to_string).collect();
        let port = if gateway.is_some() { 443 } else { free_port() };
        let plane =
            Self { api_server: None.into(), others: vec![etcd], etcd_port, port, token, flags, gateway, folder };
        plane.start_api_server();
        plane
    }

    pub fn with_controllers(mut self) -> Self {
        let mut kubeconfig = self.kubeconfig_value();
        kubeconfig["users"][0]["user"]["token"] = self.token_of(CONTROLLERS_USER).into();
        self.folder.write("controllers.kubeconfig", kubeconfig.to_string());
        let mut manager = installed("kube-controller-manager");
        let mut scheduler = installed("kube-scheduler");
        let controllers = format!("{CONTROLLERS}{}", if self.gateway.is_some() { FOR_PODS } else { "" });
        manager.args(["--controllers", &controllers, "--flex-volume-plugin-dir", "flex", "--kube-api-qps", "200"]);
        manager.args(["--root-ca-file", "certs/apiserver.crt"]);
        for (command, log) in [(&mut scheduler, "scheduler.log"), (&mut manager, "controller-manager.log")] {
            command.current_dir(&*self.folder).args([
                "--kubeconfig",
                "controllers.kubeconfig",
                "--secure-port",
                "0",
                "--leader-elect=false",
            ]);
            self.others.push(Process::start(command, self.folder.join(log)));
        }
        let mut asking = self.kubectl_command(&["get", "serviceaccount", "default"]);
        self.others.last_mut().expect("just started").wait_until(|| succeeds(&mut asking));
        self
    }

    /// For a plane made [with controllers](Self::with_controllers).
    pub fn controller_manager(&self) -> &Process {
        self.others.last().expect("it was started last")
    }

    /// `kill -9`. Watches from before it can no longer be resumed.
    pub fn stop_api_server(&self) {
        *self.api_server.lock().expect("no test panicked here") = None;
    }

    pub fn start_api_server(&self) {
        let mut command = installed("kube-apiserver");
        command.current_dir(&*self.folder).args([
            &format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_port),
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--enable-bootstrap-token-auth",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://lab.invalid",
            "--service-cluster-ip-range=10.0.0.0/16",
        ]);
        // No controller would take the first taint off a real Node.
        let unwanted = if self.gateway.is_some() { "TaintNodesByCondition" } else { "ServiceAccount" };
        command.arg(format!("--disable-admission-plugins={unwanted}"));
        let mut server = Process::start(command.args(&self.flags), self.folder.join("api-server.log"));
        self.folder.write("kubeconfig", self.kubeconfig_value().to_string());
        server.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        let mut asking = self.kubectl_command(&["get", "--raw", "/readyz"]);
        server.wait_until(|| succeeds(&mut asking));
        *self.api_server.lock().expect("no test panicked here") = Some(server);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Gives `action` etcd's data folder, while neither it nor the API server runs.
    pub async fn with_etcd_stopped(&mut self, action: impl FnOnce(&std::path::Path)) {
        self.stop_api_server();
        self.others.remove(0).terminate().await;
        action(&self.folder.join("default.etcd"));
        self.others.insert(0, start_etcd(&self.folder, self.etcd_port));
        self.start_api_server();
    }

    /// Makes etcd forget all but the present.
    pub fn compact(&self) {
        let call = |name: &str, body: Value| {
            let (status, answer) =
                crate::plain_http::http(self.etcd_port, "POST", &format!("/v3/kv/{name}"), &body.to_string())
                    .expect("etcd is up");
            assert!(status == 200 || answer.contains("has been compacted"), "{answer}");
            serde_json::from_str::<Value>(&answer).expect("JSON")
        };
        call("compaction", json!({"revision": call("range", json!({"key": "AA=="}))["header"]["revision"]}));
    }

    /// Of `admin`, `ann` or `bob`, who may all do anything.
    pub fn token_of(&self, user: &str) -> String {
        format!("{}-{user}", self.token)
    }

    /// An administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// For a user who has only the rights that the test grants.
    pub fn kubeconfig_as(&self, user: &str) -> PathBuf {
        let mut kubeconfig = self.kubeconfig_value();
        kubeconfig["users"][0]["user"]["as"] = user.into();
        self.folder.write(&format!("{user}.kubeconfig"), kubeconfig.to_string())
    }

    pub fn certificate(&self) -> Vec<u8> {
        fs::read(self.folder.join("certs/apiserver.crt")).expect("the API server wrote its certificate")
    }

    pub fn kubeconfig_value(&self) -> Value {
        // Its certificate has the address that it is bound to, or where that is every address, this name.
        let host = if self.gateway.is_some() { "localhost" } else { "127.0.0.1" };
        let server = format!("https://{host}:{}", self.port);
        let authority = self.folder.join("certs/apiserver.crt");
        kubeconfig(
            json!({"server": server, "certificate-authority": authority}),
            json!({"token": self.token_of("admin")}),
        )
    }

    /// Runs kubectl with `input` on its standard input, and gives what it prints.
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let mut command = self.kubectl_command(arguments);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("kubectl runs");
        child.stdin.take().expect("piped").write_all(input.as_bytes()).expect("kubectl reads its input");
        let output = child.wait_with_output().expect("kubectl ends");
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn kubectl_command(&self, arguments: &[&str]) -> Command {
        let mut command = installed("kubectl");
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .arg("--cache-dir")
            .arg(self.folder.join("cache"))
            .args(arguments);
        command
    }
}

fn start_etcd(folder: &Folder, etcd_port: u16) -> Process {
    let client = format!("http://127.0.0.1:{etcd_port}");
    let peer = format!("http://127.0.0.1:{}", free_port());
    let mut command = installed("etcd");
    command.current_dir(&**folder).args(["--unsafe-no-fsync", "--initial-cluster", &format!("default={peer}")]);
    command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
    command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    let mut etcd = Process::start(&mut command, folder.join("etcd.log"));
    etcd.wait_until(|| http_get(etcd_port, "/health").is_some_and(|(status, _)| status == 200));
    etcd
}

pub fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    })
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

fn random_token() -> String {
    let mut bytes = [0; 16];
    std::io::Read::read_exact(&mut fs::File::open("/dev/urandom").expect("/dev/urandom"), &mut bytes)
        .expect("random bytes");
    format!("{:032x}", u128::from_le_bytes(bytes))
}
