//! The bundled NATS server, started as its Pod starts it.

use std::{env, path::Path};

use wakeline_bus::log::Log;
use wakeline_lab::{Certificates, Receiver};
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

/// One server's folder for the ConfigMap, and its ports for clients, monitoring and routes.
struct Server {
    folder: Folder,
    ports: [u16; 3],
}

impl Server {
    /// With loopback and the test's folders in place of the Pod's.
    fn localised(&self, text: &str, tls: &Path) -> String {
        let folder = self.folder.display();
        let text = text.replace("/etc/nats-tls", tls.to_str().unwrap()).replace("/etc/nats/", &format!("{folder}/"));
        let text = text.replace("\"/data", &format!("\"{folder}/data"));
        let ports = [4222, 8222, 6222].into_iter().zip(self.ports);
        ports.fold(text, |text, (usual, own)| text.replace(&format!("0.0.0.0:{usual}"), &format!("127.0.0.1:{own}")))
    }

    /// Each file changes at once, as in a volume.
    fn mount(&self, rendered: &Rendered, tls: &Path) {
        for (name, text) in rendered.find("ConfigMap", "w-nats")["data"].as_object().unwrap() {
            let new = self.folder.write("new", self.localised(text.as_str().unwrap(), tls));
            fs::rename(new, self.folder.join(name)).unwrap();
        }
    }

    /// Each password is its user's name.
    fn start(&self, rendered: &Rendered, tls: &Path, all: &[Self]) -> Process {
        let container = &rendered.pods()["w-nats"]["spec"]["containers"][0];
        let entrypoint = json!(["nats-server"]);
        let words = [container.get("command").unwrap_or(&entrypoint), &container["args"]];
        let words = words.into_iter().flat_map(|words| words.as_array().unwrap());
        let mut words = words.map(|word| self.localised(word.as_str().unwrap(), tls));
        let mut command = Command::new(words.next().unwrap());
        let server = installed("nats-server");
        let bin = Path::new(server.get_program()).parent().unwrap().display();
        command.args(words).env("PATH", format!("{bin}:{}", env::var("PATH").unwrap()));
        for variable in container["env"].as_array().unwrap() {
            if let Some(user) = variable["valueFrom"]["secretKeyRef"]["key"].as_str() {
                command.env(variable["name"].as_str().unwrap(), user);
            } else if let Some(value) = variable["value"].as_str() {
                command.env(variable["name"].as_str().unwrap(), value);
            }
        }
        command.env("STORE_DIR", self.folder.join("data"));
        for (index, server) in all.iter().enumerate() {
            command.env(format!("ROUTE_{index}"), format!("nats://route:route@localhost:{}", server.ports[2]));
        }
        Process::start(command.env("POD_NAME", unique("nats")), self.folder.join("log"))
    }

    fn start_alone(&self, mut nats: Value) -> Process {
        nats["storage"] = json!({"size": "1Gi"});
        let rendered = Rendered::new(&[], json!({"nats": nats})).unwrap();
        self.mount(&rendered, &self.folder);
        self.start(&rendered, &self.folder, &[])
    }

    /// Creates the log if there is none.
    async fn log_id(&self) -> String {
        let url = format!("nats://init:init@127.0.0.1:{}", self.ports[0]);
        run(built("wakeline").env("WAKELINE_NATS__URL", &url).args(["init", "--wait", "1m"])).unwrap();
        let settings = Settings::load(None, [], [("nats.url", url)]).unwrap();
        Log::connect(&settings, "test").await.unwrap().state().await.unwrap().id
    }

    async fn delete_streams(&self) {
        let options = async_nats::ConnectOptions::with_user_and_password("init".into(), "init".into());
        let client = options.connect(format!("127.0.0.1:{}", self.ports[0])).await.unwrap();
        let jetstream = async_nats::jetstream::new(client);
        for stream in ["WAKELINE", "KV_WAKELINE_state", "KV_WAKELINE_leases", "OBJ_WAKELINE_bodies"] {
            jetstream.delete_stream(stream).await.unwrap();
        }
    }
}

#[tokio::test]
async fn three_servers_speak_only_tls_and_take_a_renamed_route_and_a_new_certificate_without_a_restart() {
    let receiver = Receiver::start().await;
    let rig = Rig::new(1).await;
    let render = |route: &str| {
        let subjects = [format!("wakeline.k8s.lab.core.configmap.{}.{route}.>", rig.namespace)];
        let routes = json!([{"name": route, "subjects": subjects, "url": receiver.url()}]);
        let watch = json!([{"resource": "configmaps", "namespaces": [rig.namespace]}]);
        let config =
            json!({"cluster": "lab", "bridge": {"watch": watch}, "functions": {"forwarder": {"routes": routes}}});
        let nats = json!({"replicas": 3, "tls": {"enabled": true, "existingSecret": "a"}, "storage": {"size": "1Gi"}});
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
    install(&Certificates::default());
    let servers = [(); 3].map(|()| Server { folder: Folder::default(), ports: [(); 3].map(|()| free_port()) });
    let old = render("old");
    let mut running = Vec::new();
    for server in &servers {
        server.mount(&old, &tls);
        running.push(server.start(&old, &tls, &servers));
    }
    let as_user = |rendered: &Rendered, program: &str, user: &str| {
        let settings = rendered.settings().replace("/etc/wakeline/nats", tls.to_str().unwrap());
        let mut command = rig.command(program);
        command.env("WAKELINE_CONFIG", rig.folder.write(&format!("{}.yaml", unique("w")), settings));
        command.env("WAKELINE_NATS__URL", format!("nats://127.0.0.1:{}", servers[0].ports[0]));
        command.env("WAKELINE_NATS__USER", user).env("WAKELINE_NATS__PASSWORD", user);
        command.env("WAKELINE_NATS__INBOX_PREFIX", format!("_INBOX_{user}")).env_remove("WAKELINE_LOG__REPLICAS");
        command
    };
    let init = async |rendered: &Rendered| {
        eventually("init succeeds", async || run(as_user(rendered, "wakeline", "init").args(["init", "--wait", "1m"])))
            .await
    };
    init(&old).await;
    let _proxy = rig.spawn(as_user(&old, "wakeline", "init").arg("proxy-consumers"));
    let _bridge = rig.spawn(&mut as_user(&old, BRIDGE, "bridge"));
    for server in &servers {
        let state: Value = serde_json::from_str(&http_get(server.ports[1], "/varz").unwrap().1).unwrap();
        assert!(state["tls_required"] == true && state["cluster"]["tls_verify"] == true, "{state}");
    }

    // The kubelet updates the server's ConfigMap some time after the new forwarder has started.
    let new = render("new");
    init(&new).await;
    let _forwarder = rig.spawn(&mut as_user(&new, "wakeline-forwarder", "forwarder"));
    running[0].says("Violation").await;
    rig.config_map("new", "").await;
    servers.iter().for_each(|server| server.mount(&new, &tls));
    until("the renamed route delivers", async || receiver.count() > 0).await;

    // A client that trusts only the new authority connects once the server has the new certificate.
    install(&Certificates::default());
    eventually("the server has the new certificate", async || run(as_user(&new, "wakeline", "reader").arg("status")))
        .await;
    assert!(running.iter_mut().all(Process::is_running));
}

/// A volume with a log in separate `accounts` or in the shared one, and the id of that log.
async fn volume_with_log(accounts: bool) -> (Server, String) {
    let server = Server { folder: Folder::default(), ports: [(); 3].map(|()| free_port()) };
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
            assert_eq!(http_get(server.ports[1], "/healthz").unwrap().0, 200);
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
            assert_eq!(http_get(server.ports[1], "/healthz").unwrap().0, 200, "{deleting} {is_made_anew}");
            running.terminate().await;
        }
    }
}

#[tokio::test]
async fn a_volume_with_a_log_in_each_account_keeps_both_and_says_so() {
    let (server, shared) = volume_with_log(false).await;
    let running = server.start_alone(json!({"accounts": true, "reload": false}));
    let separate = server.log_id().await;
    assert_ne!(separate, shared);
    running.terminate().await;

    for (accounts, log) in [(true, separate), (false, shared)] {
        let running = server.start_alone(json!({"accounts": accounts}));
        assert_eq!(server.log_id().await, log);
        running.says(&format!("to use that, set nats.accounts to {}", !accounts)).await;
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
            assert!(refused.output().contains(&format!("set nats.accounts to {accounts}")), "{}", refused.output());
        }
    }
}

#[tokio::test]
async fn accounts_are_separate_by_default_unless_that_would_hide_a_log() {
    let rig = Rig::new(1).await;
    let render = |mode: &str, value: &str| {
        let mut command = helm(&rig.folder);
        command.env("KUBECONFIG", rig.plane.kubeconfig()).args(["template", "w", CHART, &format!("--dry-run={mode}")]);
        command.args(["--namespace", &rig.namespace, "--set", "crds=false", "--set", value, "--take-ownership"]);
        run(&mut command).map(|rendered| rendered.contains("accounts {"))
    };
    let values = ["nats.replicas=1", "nats.replicas=3", "nats.image=nats:2.15"];
    let are_separate = |mode: &str| values.map(|value| render(mode, value).unwrap());
    assert_eq!(are_separate("server"), [true; 3]);
    // Argo CD cannot see a log, and with no shell in the image neither can the server's Pod.
    assert!(values[..2].iter().all(|value| render("client", value).unwrap()));
    assert!(render("client", values[2]).unwrap_err().contains("nats.accounts: without a shell in nats.image"));

    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    rig.create("v1", "PersistentVolumeClaim", "data-w-nats-0", json!({"spec": spec})).await;
    assert!(render("server", values[0]).unwrap());
    assert!(render("server", values[1]).unwrap_err().contains("nats.accounts: the claim data-w-nats-0"));

    let installed = rig.create("v1", "ConfigMap", "w-nats", json!({"data": {"nats.conf": "authorization {}"}})).await;
    assert_eq!(are_separate("server"), [true, false, false]);
    assert!(!render("server", "existingSecret=own,config.functions.plugin-registrar.dry_run=true").unwrap());
    let separate = Rendered::new(&[], json!({})).unwrap();
    rig.api.patch(&installed, json!({"data": separate.find("ConfigMap", "w-nats")["data"]})).await;
    assert_eq!(are_separate("server"), [true; 3]);
}
