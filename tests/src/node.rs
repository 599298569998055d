//! A whole cluster of one Node that runs Pods, in namespaces of its own.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use crate::{Api, ControlPlane, Folder, Kubelet, Process, installed, node_dns::answer_names, run};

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
        // The tests name the other images, whatever Wakeline's version is.
        command.envs((name != "wakeline").then_some(("TAG", "0.1.0")));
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
        self.tail("12").unwrap_or_else(|text| text)
    }

    pub fn whole_logs(&self) -> String {
        self.tail("+1").expect("the containers have logs")
    }

    fn tail(&self, lines: &str) -> Result<String, String> {
        run(Command::new("sh").args(["-c", "tail -n \"$1\" \"$0\"/*/*/*.log"]).arg(self.kubelet.pod_logs()).arg(lines))
    }
}
