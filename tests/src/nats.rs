//! nats-server with JetStream: one, or a cluster.

use std::{
    collections::BTreeMap,
    fs,
    ops::Index,
    path::{Path, PathBuf},
};

use serde_json::Value;
use wakeline_bus::log::Log;
use wakeline_settings::Settings;

use crate::{Folder, Process, built, free_port, http_get, installed};

pub struct Nats {
    proxy: Option<Process>,
    servers: Vec<Server>,
    folder: Folder,
}

struct Server {
    port: u16,
    monitor_port: u16,
    process: Option<Process>,
    /// The leaf node that has the port for clients, if the server has none.
    leaf: Option<Process>,
}

/// A free port in place of each one that the chart's NATS Pod listens on.
pub struct PodPorts(BTreeMap<u16, u16>);

impl Default for PodPorts {
    fn default() -> Self {
        Self([4222, 4223, 6222, 6223, 7422, 8222, 8223].map(|port| (port, free_port())).into())
    }
}

impl Index<u16> for PodPorts {
    type Output = u16;

    fn index(&self, usual: u16) -> &u16 {
        &self.0[&usual]
    }
}

impl PodPorts {
    /// A server's configuration, changed to listen on these.
    pub fn on_loopback(&self, config: &str) -> String {
        let config = config.replace("0.0.0.0", "127.0.0.1");
        self.0.iter().fold(config, |text, (usual, own)| text.replace(&format!(":{usual}\n"), &format!(":{own}\n")))
    }
}

impl Nats {
    pub fn start(count: usize) -> Self {
        Self::with_config(count, "")
    }

    /// `config` is added to each server's configuration file.
    pub fn with_config(count: usize, config: &str) -> Self {
        Self::launch(count, config, "")
    }

    /// Each server may store so many bytes.
    pub fn with_storage(count: usize, bytes: i64) -> Self {
        Self::launch(count, "", &format!(", max_file_store: {bytes}"))
    }

    /// One server whose JetStream is the domain `name`. `config` links it to others.
    pub fn in_domain(name: &str, config: &str) -> Self {
        Self::launch(1, &format!("server_name: {name}\n{config}"), &format!(", domain: {name}"))
    }

    /// As the chart's Pods run them with these two files: each server has a leaf node in front of it.
    pub fn behind_leaves(count: usize, server: &str, leaf: &str) -> Self {
        let folder = Folder::default();
        let pods = Vec::from_iter((0..count).map(|_| PodPorts::default()));
        let url = |index: usize, port: u16| format!("nats://route:route@127.0.0.1:{}", pods[index][port]);
        for (index, ports) in pods.iter().enumerate() {
            let others = Vec::from_iter((1..=count).map(|step| url((index + step) % count, 7422)));
            for (name, text, route_port) in [("conf", server, 6222), ("leaf.conf", leaf, 6223)] {
                let mut changes = vec![
                    ("\"/data\"".to_owned(), format!("{:?}", folder.join(index.to_string()))),
                    ("$POD_NAME".to_owned(), format!("n{index}")),
                    ("$LEAF_ADDRESS".to_owned(), "127.0.0.1:4222".to_owned()),
                    // Or a client would find a way round the relay that a test has given it.
                    ("cluster {".to_owned(), "cluster { no_advertise: true".to_owned()),
                ];
                changes.extend((0..count).map(|peer| (format!("$ROUTE_{peer}"), url(peer, route_port))));
                changes.extend([("$OWN_SERVER".into(), url(index, 7422)), ("$ANY_SERVER".into(), others.join(", "))]);
                let text = changes.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new));
                folder.write(&format!("{index}.{name}"), ports.on_loopback(&text));
            }
        }
        let servers =
            pods.iter().map(|ports| Server { port: ports[4222], monitor_port: ports[8222], process: None, leaf: None });
        let mut nats = Self { proxy: None, servers: servers.collect(), folder };
        nats.start_stopped();
        nats
    }

    fn launch(count: usize, config: &str, jetstream: &str) -> Self {
        let folder = Folder::default();
        let route_ports: Vec<u16> = (0..count).map(|_| free_port()).collect();
        let routes: Vec<String> = route_ports.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect();
        let mut servers = Vec::new();
        for (index, route_port) in route_ports.iter().enumerate() {
            let port = free_port();
            let monitor_port = free_port();
            let store = folder.join(index.to_string());
            let mut text = format!(
                "server_name: n{index}\nlisten: 127.0.0.1:{port}\nhttp: 127.0.0.1:{monitor_port}\n\
                 jetstream {{ store_dir: {store:?}{jetstream} }}\n{config}\n"
            );
            if count > 1 {
                text += &format!(
                    "cluster {{ name: lab, no_advertise: true, listen: 127.0.0.1:{route_port}, routes: {routes:?} }}\n"
                );
            }
            folder.write(&format!("{index}.conf"), text);
            servers.push(Server { port, monitor_port, process: None, leaf: None });
        }
        let mut nats = Self { proxy: None, servers, folder };
        nats.start_stopped();
        nats
    }

    /// Starts the consumer proxy, which the chart's accounts need, and blocks until it is ready.
    pub fn start_proxy(&mut self) {
        let port = free_port();
        let mut command = built("wakeline");
        command.args(["proxy-consumers", "--listen", &format!("127.0.0.1:{port}"), "--nats-url", &self.url()]);
        let mut proxy = Process::start(&mut command, self.folder.join("proxy.log"));
        proxy.wait_until(|| http_get(port, "/readyz").is_some_and(|(status, _)| status == 200));
        self.proxy = Some(proxy);
    }

    pub fn stop_proxy(&mut self) {
        self.proxy = None;
    }

    pub fn count(&self) -> usize {
        self.servers.len()
    }

    pub fn store(&self, index: usize) -> PathBuf {
        self.folder.join(index.to_string())
    }

    pub fn port(&self) -> u16 {
        self.servers[0].port
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.servers.iter().map(|server| server.port)
    }

    pub fn monitor_ports(&self) -> impl Iterator<Item = u16> {
        self.servers.iter().map(|server| server.monitor_port)
    }

    /// While it runs.
    pub fn process(&self, index: usize) -> Option<&Process> {
        self.servers[index].process.as_ref()
    }

    pub fn url(&self) -> String {
        self.servers.iter().map(|server| format!("nats://127.0.0.1:{}", server.port)).collect::<Vec<_>>().join(",")
    }

    /// A connection with default settings.
    pub async fn log(&self) -> Log {
        let settings = Settings::load(None, [], [("nats.url", self.url())]).expect("the settings are valid");
        Log::connect(&settings, "test").await.expect("NATS is up")
    }

    /// `kill -9` for one server. Its leaf node stays.
    pub fn kill(&mut self, index: usize) {
        self.servers[index].process = None;
    }

    /// `kill -9` for each server and leaf node.
    pub fn kill_all(&mut self) {
        self.servers.iter_mut().for_each(|server| (server.process, server.leaf) = (None, None));
    }

    /// SIGTERM for all.
    pub async fn stop(&mut self) {
        futures::future::join_all(
            self.servers.iter_mut().filter_map(|server| server.process.take()).map(Process::terminate),
        )
        .await;
    }

    /// Starts the servers again with nothing stored.
    pub async fn lose_disks(&mut self) {
        self.stop().await;
        for index in 0..self.count() {
            std::fs::remove_dir_all(self.store(index)).unwrap();
        }
        self.start_stopped();
    }

    /// Starts each server that is not running, and blocks until all are healthy.
    pub fn start_stopped(&mut self) {
        for (index, server) in self.servers.iter_mut().enumerate().filter(|(_, server)| server.process.is_none()) {
            let config = self.folder.join(format!("{index}.conf"));
            let log = self.folder.join(format!("{index}.log"));
            server.process = Some(Process::start(installed("nats-server").arg("-c").arg(config), log));
        }
        // A server is healthy before it has all its routes, of which there are four to each other server.
        let routes = 4 * (self.count() - 1);
        for (index, Server { monitor_port, process, leaf, .. }) in self.servers.iter_mut().enumerate() {
            let healthy = || http_get(*monitor_port, "/healthz").is_some_and(|(status, _)| status == 200);
            let is_joined = || {
                let state = http_get(*monitor_port, "/varz").and_then(|(_, state)| state.parse::<Value>().ok());
                state.is_some_and(|state| state["routes"] == routes)
            };
            process.as_mut().expect("just started").wait_until(|| healthy() && is_joined());
            let config = self.folder.join(format!("{index}.leaf.conf"));
            if leaf.is_none() && config.exists() {
                let log = self.folder.join(format!("{index}.leaf.log"));
                let is_linked = || http_get(*monitor_port, "/leafz").is_some_and(|(_, links)| links.contains("$G"));
                leaf.insert(Process::start(installed("nats-server").arg("-c").arg(config), log)).wait_until(is_linked);
            }
        }
    }

    /// Whether any file of any server holds `text`.
    pub fn stores(&self, text: &str) -> bool {
        fn search(path: &Path, text: &str) -> bool {
            let found = match path.is_dir() {
                true => fs::read_dir(path).map(|entries| entries.flatten().any(|entry| search(&entry.path(), text))),
                false => fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).contains(text)),
            };
            // The server replaces files while it runs.
            found.unwrap_or_else(|error| match error.kind() {
                std::io::ErrorKind::NotFound => false,
                _ => panic!("cannot read {}: {error}", path.display()),
            })
        }
        search(&self.folder, text)
    }
}
