//! A whole cluster of one Node that runs Pods, in namespaces of its own.

use std::{
    env,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use tokio::net::UdpSocket;
use wakeline_schemas::Object;

use crate::{Api, ControlPlane, Folder, Kubelet, Process, installed, run};

const INSIDE: &str = "LAB_INSIDE_NODE";
/// The first Service address. With no kube-proxy, the API server itself listens there.
const GATEWAY: &str = "10.0.0.1";

pub struct Node {
    kubelet: Kubelet,
    pub plane: Arc<ControlPlane>,
    pub api: Api,
    pub folder: Folder,
}

impl Node {
    pub const ADDRESS: &str = GATEWAY;

    /// Outside, it runs the calling test again in new network, mount and pid namespaces, and then gives `None`.
    pub async fn enter(test: &str) -> Option<Self> {
        if env::var_os(INSIDE).is_none() {
            let network = format!(
                "ip link set lo up && ip link add cni0 type bridge && ip address add {GATEWAY}/16 dev cni0 && ip link set cni0 up"
            );
            let mut command = Command::new("unshare");
            command.args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c"]);
            command.arg(format!("{network} && \"$@\"")).arg("sh").arg(env::current_exe().expect("this program"));
            let scratch = Folder::default();
            let printed = run(command.args([test, "--exact", "--ignored"]).env(INSIDE, "1").env("TMPDIR", &*scratch));
            // Only those of ended containers are empty, and only those can be removed.
            run(Command::new("sh").args(["-c", "rmdir /sys/fs/cgroup/k8s.io/*/ /sys/fs/cgroup/*/k8s.io/*/"])).ok();
            assert!(
                printed.as_ref().is_ok_and(|text| text.contains("1 passed")),
                "{}",
                printed.unwrap_or_else(|text| text)
            );
            return None;
        }
        let plane = Arc::new(ControlPlane::for_pods(GATEWAY).with_controllers());
        let api = Api::connect(&plane.kubeconfig()).await;
        let kubelet = Kubelet::with_pods(&plane.kubeconfig(), GATEWAY);
        tokio::spawn(answer_names(api.clone()));
        let node = Self { kubelet, plane, api, folder: Folder::default() };
        // It stands in for the sandbox's image, which is in no package. A sandbox gets no arguments, and must keep running.
        let mut sandbox = node.packing("busybox");
        node.import(sandbox.env("ARGUMENTS", r#"["sleep", "1000000"]"#).arg(installed("busybox").get_program()));
        Some(node)
    }

    /// Gives containerd one image with all these programs, which starts the one called `name`.
    pub fn load_image(&self, name: &str, programs: &[PathBuf]) {
        self.import(self.packing(name).args(programs));
    }

    fn packing(&self, name: &str) -> Command {
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/images"));
        command.arg(self.folder.join("images")).env("NAME", name);
        command
    }

    /// Gives containerd each image whose path the command prints.
    pub fn import(&self, packing: &mut Command) {
        for image in run(packing).expect("the images are made").lines() {
            let mut ctr = installed("ctr");
            ctr.arg("--address").arg(self.kubelet.containerd());
            run(ctr.args(["--namespace", "k8s.io", "images", "import", image])).expect("containerd takes the image");
        }
    }

    /// Starts kube-proxy and the controllers that Services need. Without them, only NATS's name reaches a Pod.
    pub fn route_services(&self) -> [Process; 2] {
        // Services' addresses are in the Pods' subnet, so the Node must answer for all of it but the Pods' 10.0.200.0/24.
        for range in ["0.0/17", "128.0/18", "192.0/21", "201.0/24", "202.0/23", "204.0/22", "208.0/20", "224.0/19"] {
            run(Command::new("ip").args(["route", "add", "local", &format!("10.0.{range}"), "dev", "lo"]))
                .expect("a route");
        }
        std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").expect("the network is this test's own");
        self.plane.kubectl(&["label", "service/kubernetes", "service.kubernetes.io/service-proxy-name=none"], "");
        let kubeconfig = format!("--kubeconfig={}", self.plane.kubeconfig().display());
        let mut proxy = installed("kube-proxy");
        proxy.args([&kubeconfig, "--hostname-override=n1", "--masquerade-all", "--oom-score-adj=0"]);
        // With zero, it leaves the machine's own settings alone.
        proxy.args(
            ["max-per-core=0", "tcp-timeout-established=0", "tcp-timeout-close-wait=0"]
                .map(|flag| format!("--conntrack-{flag}")),
        );
        let mut manager = installed("kube-controller-manager");
        manager.current_dir(&*self.folder).args([&kubeconfig, "--secure-port=0", "--leader-elect=false"]);
        manager.arg("--controllers=endpoint,endpointslice,endpointslicemirroring,clusterrole-aggregation");
        [(proxy, "kube-proxy.log"), (manager, "endpoints.log")]
            .map(|(mut command, log)| Process::start(&mut command, self.folder.join(log)))
    }

    /// The last 12 lines that each container has printed.
    pub fn logs(&self) -> String {
        let mut reading = Command::new("sh");
        run(reading.args(["-c", "tail -n 12 \"$0\"/*/*/*.log"]).arg(self.kubelet.pod_logs()))
            .unwrap_or_else(|text| text)
    }
}

/// The address of a Service's name. Any other name is the NATS Pod's, which has the only headless Service.
async fn address_of(api: &Api, mut name: String) -> Option<Ipv4Addr> {
    let services = api.list("/api/v1/services").await;
    loop {
        let is_named =
            |service: &&Object| name.split('.').take(2).eq([service.name(), service.namespace().unwrap_or_default()]);
        let target = |service: &Object| {
            service.text("/spec/externalName").or(service.text("/spec/clusterIP")).map(str::to_owned)
        };
        let Some(next) = services.iter().find(is_named).and_then(target) else { break };
        if let Ok(address) = next.parse() {
            return Some(address);
        }
        name = next;
    }
    let pods = api.list("/api/v1/pods?labelSelector=app.kubernetes.io/component=nats").await;
    pods.first()?.text("/status/podIP")?.parse().ok()
}

/// All the DNS that the Pods need.
async fn answer_names(api: Api) {
    let socket = UdpSocket::bind((GATEWAY, 53)).await.expect("the port is free");
    let mut query = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut query).await {
        let Some(name_end) = query[12..length].iter().position(|byte| *byte == 0).map(|at| at + 13) else { continue };
        let starts = std::iter::successors(Some(12), |at| {
            Some(at + usize::from(query[*at]) + 1).filter(|next| *next < name_end - 1)
        });
        let labels = starts.map(|at| String::from_utf8_lossy(&query[at + 1..=at + usize::from(query[at])]));
        let name = Vec::from_iter(labels).join(".");
        let address = address_of(&api, name).await.filter(|_| query[name_end..name_end + 2] == [0, 1]);
        let mut answer =
            [&query[..2], &[0x81, 0x80, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0], &query[12..name_end + 4]]
                .concat();
        answer.extend(
            address
                .into_iter()
                .flat_map(|address| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4][..], &address.octets()].concat()),
        );
        socket.send_to(&answer, asker).await.ok();
    }
}
