//! The bundled NATS server, started as its Pod starts it.

use std::{collections::BTreeSet, env, path::Path};

use wakeline_bus::log::Log;
use wakeline_lab::{Certificates, PodPorts, Receiver, chart::login};
use wakeline_settings::Settings;

use super::*;

#[test]
fn the_chart_ships_the_release_of_nats_that_the_tests_run() {
    let tested = run(installed("nats-server").arg("--version")).unwrap();
    let minor = |text: &str| text.split(['.', '-']).nth(1).unwrap().parse::<u32>().unwrap();
    let pods = Rendered::new(&[], json!({})).unwrap().pods();
    let shipped = pods["w-nats"]["spec"]["containers"][0]["image"].as_str().unwrap();
    // A machine's own server may be older.
    assert!(minor(shipped) >= minor(tested.rsplit(' ').next().unwrap()), "{shipped} is older than {tested}");
}

/// One Pod's folder for the ConfigMap, and its port in place of each usual one.
struct Server {
    folder: Folder,
    ports: PodPorts,
}

impl Server {
    fn new() -> Self {
        Self { folder: Folder::default(), ports: PodPorts::default() }
    }

    /// With loopback and the test's folders in place of the Pod's.
    fn localised(&self, text: &str, tls: &Path) -> String {
        let folder = self.folder.display();
        let text = text.replace("/etc/nats-tls", tls.to_str().unwrap()).replace("/etc/nats/", &format!("{folder}/"));
        self.ports.on_loopback(&text.replace("\"/data", &format!("\"{folder}/data")))
    }

    /// Each file changes at once, as in a volume.
    fn mount(&self, rendered: &Rendered, tls: &Path) {
        for (name, text) in rendered.find("ConfigMap", "w-nats")["data"].as_object().unwrap() {
            let new = self.folder.write("new", self.localised(text.as_str().unwrap(), tls));
            fs::rename(new, self.folder.join(name)).unwrap();
        }
    }

    /// Starts each container of the Pod. Each password is its user's name.
    fn start(&self, rendered: &Rendered, tls: &Path, all: &[Self]) -> Vec<Process> {
        let name = unique("nats");
        let with_addresses = |value: &str| {
            let mut value = value.replace("$(POD_NAME)", &name).replace("$(PASSWORD_route)", "route");
            for (index, server) in all.iter().enumerate() {
                for port in [6222, 6223] {
                    let address = format!("w-nats-{index}.w-nats.wakeline.svc:{port}");
                    value = value.replace(&address, &format!("localhost:{}", server.ports[port]));
                }
            }
            value.replace("w-nats.wakeline.svc", "localhost").replace(":7422", &format!(":{}", self.ports[7422]))
        };
        let start = |container: &Value| {
            let entrypoint = json!(["nats-server"]);
            let words = [container.get("command").unwrap_or(&entrypoint), &container["args"]];
            let words = words.into_iter().flat_map(|words| words.as_array().unwrap());
            let mut words = words.map(|word| self.localised(word.as_str().unwrap(), tls));
            let mut command = Command::new(words.next().unwrap());
            let server = installed("nats-server");
            let bin = Path::new(server.get_program()).parent().unwrap().display();
            command.args(words).env("PATH", format!("{bin}:{}", env::var("PATH").unwrap()));
            for variable in container["env"].as_array().unwrap() {
                let value = variable["valueFrom"]["secretKeyRef"]["key"].as_str().or(variable["value"].as_str());
                command.env(variable["name"].as_str().unwrap(), with_addresses(value.unwrap_or(&name)));
            }
            let log = self.folder.join(format!("{}.log", container["name"].as_str().unwrap()));
            Process::start(command.env("STORE_DIR", self.folder.join("data")), log)
        };
        rendered.pods()["w-nats"]["spec"]["containers"].as_array().unwrap().iter().map(start).collect()
    }

    fn start_alone(&self, nats: Value) -> Process {
        self.start_pod(nats).remove(0)
    }

    fn start_pod(&self, mut nats: Value) -> Vec<Process> {
        nats["storage"] = json!({"size": "1Gi"});
        let rendered = Rendered::new(&[], json!({"nats": nats})).unwrap();
        self.mount(&rendered, &self.folder);
        self.start(&rendered, &self.folder, &[])
    }

    /// Creates the log if there is none.
    async fn log(&self) -> Log {
        let url = format!("nats://init:init@127.0.0.1:{}", self.ports[4222]);
        run(built("wakeline").env("WAKELINE_NATS__URL", &url).args(["init", "--wait", "1m"])).unwrap();
        let settings = Settings::load(None, [], [("nats.url", url)]).unwrap();
        Log::connect(&settings, "test").await.unwrap()
    }

    async fn log_id(&self) -> String {
        self.log().await.state().await.unwrap().id
    }

    async fn delete_streams(&self) {
        let options = async_nats::ConnectOptions::with_user_and_password("init".into(), "init".into());
        let client = options.connect(format!("127.0.0.1:{}", self.ports[4222])).await.unwrap();
        let jetstream = async_nats::jetstream::new(client);
        for stream in ["WAKELINE", "KV_WAKELINE_state", "KV_WAKELINE_leases", "OBJ_WAKELINE_bodies"] {
            jetstream.delete_stream(stream).await.unwrap();
        }
    }
}

#[tokio::test]
async fn three_servers_speak_only_tls_and_take_a_renamed_route_and_a_new_certificate_without_a_restart() {
    speak_tls_and_reload(false).await;
}

#[tokio::test]
async fn so_do_three_servers_behind_leaf_nodes() {
    speak_tls_and_reload(true).await;
}

async fn speak_tls_and_reload(has_leaves: bool) {
    let receiver = Receiver::start().await;
    let rig = Rig::new(1).await;
    let render = |route: &str| {
        let subjects = [format!("wakeline.k8s.lab.core.configmap.{}.{route}.>", rig.namespace)];
        let routes = json!([{"name": route, "subjects": subjects, "url": receiver.url()}]);
        let watch = json!([{"resource": "configmaps", "namespaces": [rig.namespace]}]);
        let config =
            json!({"cluster": "lab", "bridge": {"watch": watch}, "functions": {"forwarder": {"routes": routes}}});
        let nats = json!({"replicas": 3, "tls": {"enabled": true, "existingSecret": "a"}, "storage": {"size": "1Gi"},
            "keepGlobalAccount": has_leaves});
        Rendered::new(&[], json!({"config": config, "nats": nats})).unwrap()
    };
    let tls = Folder::default();
    let install = |certificates: &Certificates| {
        let files = [
            ("tls.key", certificates.key()),
            ("tls.crt", certificates.certificate()),
            ("ca.crt", certificates.authority()),
        ];
        for (name, file) in files {
            fs::copy(file, tls.join("new")).unwrap();
            fs::rename(tls.join("new"), tls.join(name)).unwrap();
        }
    };
    install(&Certificates::for_names(&["localhost"]));
    let servers = [(); 3].map(|()| Server::new());
    let old = render("old");
    let mut running = Vec::new();
    for server in &servers {
        server.mount(&old, &tls);
        running.extend(server.start(&old, &tls, &servers));
    }
    let as_user = |rendered: &Rendered, program: &str, user: &str| {
        let settings = rendered.settings().replace("/etc/wakeline/nats", tls.to_str().unwrap());
        let mut command = rig.command(program);
        command.env("WAKELINE_CONFIG", rig.folder.write(&format!("{}.yaml", unique("w")), settings));
        command.env("WAKELINE_NATS__URL", format!("nats://localhost:{}", servers[0].ports[4222]));
        command.envs(login(user)).env_remove("WAKELINE_LOG__REPLICAS");
        command
    };
    let init = |rendered: &Rendered| run(as_user(rendered, "wakeline", "init").args(["init", "--wait", "1m"])).unwrap();
    init(&old);
    let _proxy = rig.spawn(as_user(&old, "wakeline", "init").arg("proxy-consumers"));
    let _bridge = rig.spawn(&mut as_user(&old, BRIDGE, "bridge"));
    for server in &servers {
        let state =
            |port: u16| serde_json::from_str::<Value>(&http_get(server.ports[port], "/varz").unwrap().1).unwrap();
        let (of_log, of_clients) = (state(8222), state(if has_leaves { 8223 } else { 8222 }));
        assert!(of_clients["tls_required"] == true && of_clients["cluster"]["tls_verify"] == true, "{of_clients}");
        assert!(of_log["cluster"]["tls_verify"] == true && of_log["leaf"]["tls_required"].is_boolean() == has_leaves);
    }

    // Each leaf node reaches its own server by an address that the certificate does not name.
    assert!(!running.iter().any(|server| server.output().contains("x509")), "{}", running[1].output());

    // The kubelet updates the server's ConfigMap some time after the new forwarder has started.
    let new = render("new");
    init(&new);
    let _forwarder = rig.spawn(&mut as_user(&new, "wakeline-forwarder", "forwarder"));
    running[usize::from(has_leaves)].says("Violation").await;
    rig.config_map("new", "").await;
    servers.iter().for_each(|server| server.mount(&new, &tls));
    until("the renamed route delivers", async || receiver.count() > 0).await;

    // A client that trusts only the new authority connects once the server has the new certificate.
    install(&Certificates::for_names(&["localhost"]));
    eventually("the server has the new certificate", async || run(as_user(&new, "wakeline", "reader").arg("status")))
        .await;
    assert!(running.iter_mut().all(Process::is_running));
}

/// A volume with a log in separate `accounts` or in the shared one, and the id of that log.
async fn volume_with_log(accounts: bool) -> (Server, String) {
    let server = Server::new();
    let running = server.start_alone(json!({"accounts": accounts}));
    let id = server.log_id().await;
    running.terminate().await;
    (server, id)
}

#[tokio::test]
async fn one_server_takes_its_log_to_the_other_account_and_back() {
    for accounts in [false, true] {
        let (server, id) = volume_with_log(accounts).await;
        for accounts in [!accounts, accounts, !accounts] {
            let running = server.start_alone(json!({"accounts": accounts}));
            assert_eq!(server.log_id().await, id);
            assert_eq!(http_get(server.ports[8222], "/healthz").unwrap().0, 200);
            running.terminate().await;
        }
    }
}

#[tokio::test]
async fn a_log_that_is_deleted_after_a_move_stays_deleted_and_its_successor_moves_too() {
    // With no script, the server reaches the log through links, as after a rollback to version 0.1.0.
    for deleting in [json!({"accounts": true}), json!({"accounts": false, "reload": false})] {
        for is_made_anew in [false, true] {
            let (server, first) = volume_with_log(false).await;
            let running = server.start_alone(json!({"accounts": true}));
            assert_eq!(server.log_id().await, first);
            running.terminate().await;

            let running = server.start_alone(deleting.clone());
            assert_eq!(server.log_id().await, first);
            server.delete_streams().await;
            let second = if is_made_anew { Some(server.log_id().await) } else { None };
            running.terminate().await;

            let running = server.start_alone(json!({"accounts": true}));
            let found = server.log_id().await;
            assert!(found != first && second.is_none_or(|second| found == second), "{deleting} {is_made_anew}");
            assert_eq!(http_get(server.ports[8222], "/healthz").unwrap().0, 200, "{deleting} {is_made_anew}");
            running.terminate().await;
        }
    }
}

#[tokio::test]
async fn a_volume_with_a_log_in_each_account_keeps_both_and_says_so() {
    let (server, shared) = volume_with_log(false).await;
    let running = server.start_alone(json!({"keepGlobalAccount": false, "reload": false}));
    let separate = server.log_id().await;
    assert_ne!(separate, shared);
    running.terminate().await;

    for (accounts, log) in [(true, separate), (false, shared)] {
        let running = server.start_alone(json!({"accounts": accounts}));
        assert_eq!(server.log_id().await, log);
        running.says(&format!("to use that, set nats.keepGlobalAccount to {accounts}")).await;
        running.terminate().await;
    }
}

#[tokio::test]
async fn a_server_that_cannot_move_the_log_does_not_start_beside_it() {
    for accounts in [false, true] {
        let (server, _) = volume_with_log(accounts).await;
        for mut nats in [json!({"replicas": 3}), json!({"jetstream": {"key": "a"}})] {
            nats["accounts"] = (!accounts).into();
            let mut refused = server.start_alone(nats);
            assert!(!refused.exit().await.success());
            let remedy = format!("set nats.keepGlobalAccount to {}", !accounts);
            assert!(refused.output().contains(&remedy), "{}", refused.output());
        }
    }
}

#[tokio::test]
async fn a_log_that_cannot_be_moved_opens_behind_a_leaf_node_and_again_without_it() {
    for kind in [json!({"jetstream": {"key": "a"}}), json!({"reload": false})] {
        let server = Server::new();
        let (mut logs, mut runs) = (BTreeSet::new(), BTreeSet::new());
        for accounts in [false, true, true, false] {
            let mut nats = kind.clone();
            (nats["accounts"], nats["keepGlobalAccount"]) = (accounts.into(), true.into());
            let running = server.start_pod(nats);
            assert_eq!(running.len(), 1 + usize::from(accounts));
            let log = server.log().await;
            logs.insert(log.state().await.unwrap().id);
            runs.insert(log.server_run().await.unwrap());
            futures::future::join_all(running.into_iter().map(Process::terminate)).await;
        }
        // The bridge still notices each restart.
        assert_eq!((logs.len(), runs.len()), (1, 4), "{kind}");
    }
}

#[tokio::test]
async fn accounts_are_separate_by_default_and_on_leaf_nodes_where_the_log_cannot_move() {
    let rig = Rig::new(1).await;
    let render = |mode: &str, value: &str| {
        let mut command = helm(&rig.folder);
        command.env("KUBECONFIG", rig.plane.kubeconfig()).args(["template", "w", CHART, &format!("--dry-run={mode}")]);
        command.args(["--namespace", &rig.namespace, "--set", "crds=false", "--set", value, "--take-ownership"]);
        let rendered = run(&mut command)?;
        assert!(rendered.contains("accounts {"), "{value}");
        Ok::<_, String>(rendered.contains("leaf.conf"))
    };
    let values = ["nats.replicas=1", "nats.replicas=3", "nats.image=nats:2.15"];
    let have_leaves = || values.map(|value| render("server", value).unwrap());
    assert_eq!(have_leaves(), [false; 3]);
    // Argo CD cannot see a log, and with no shell in the image neither can the server's Pod.
    assert!(values[..2].iter().all(|value| !render("client", value).unwrap()));
    assert!(render("client", values[2]).unwrap_err().contains("nats.keepGlobalAccount: without a shell in nats.image"));

    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    rig.create("v1", "PersistentVolumeClaim", "data-w-nats-0", json!({"spec": spec})).await;
    assert!(!render("server", values[0]).unwrap());
    assert!(render("server", values[1]).unwrap_err().contains("nats.keepGlobalAccount: the claim data-w-nats-0"));

    let installed = rig.create("v1", "ConfigMap", "w-nats", json!({"data": {"nats.conf": "authorization {}"}})).await;
    assert_eq!(have_leaves(), [false, true, true]);
    assert!(render("server", "nats.jetstream.key=a").unwrap());
    assert!(!render("server", "existingSecret=own,config.functions.plugin-registrar.dry_run=true").unwrap());
    // Each later upgrade keeps the log where it is.
    for is_global in [true, false] {
        let last = Rendered::new(&[], json!({"nats": {"keepGlobalAccount": is_global}})).unwrap();
        rig.api.patch(&installed, json!({"data": last.find("ConfigMap", "w-nats")["data"]})).await;
        assert_eq!(have_leaves(), [false, is_global, is_global]);
    }
}
