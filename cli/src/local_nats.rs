//! The nats-server that `wakeline up` starts when the settings name none.

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow};
use tokio::process::{Child, Command};
use wakeline_bus::settings::{NatsSettings, data_folder};

const USUAL_PORT: u16 = 4222;

pub struct LocalNats {
    server: Child,
    /// Ends the server when its input closes, which happens even if this process is killed.
    watchdog: Child,
    log_file: PathBuf,
    _lock: File,
}

impl LocalNats {
    /// `None` if another `wakeline up` runs the server already. Other commands find it through its URL file.
    pub async fn start() -> anyhow::Result<Option<Self>> {
        let folder = data_folder();
        let unwritable = || format!("cannot write to {}; set XDG_DATA_HOME or `nats.url`", folder.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(unwritable)?;
        let lock = File::create(folder.join("nats.lock")).with_context(unwritable)?;
        if lock.try_lock().is_err() {
            tracing::info!("no NATS is configured, so using the local nats-server of another `wakeline up`");
            return Ok(None);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT))
            .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let port = listener?.local_addr()?.port();
        let (store, log_file) = (folder.join("nats"), folder.join("nats.log"));
        // Both get process groups of their own, so that Ctrl-C leaves the server up for the drain.
        let server = Command::new(find_server()?)
            .args(["--jetstream", "--addr", "127.0.0.1", "--port", &port.to_string(), "--store_dir"])
            .arg(&store)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log_file).with_context(unwritable)?)
            .process_group(0)
            .spawn()
            .context("cannot start nats-server")?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", "read -r _; kill \"$0\"", &server.id().unwrap_or_default().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut local = Self { server, watchdog, log_file, _lock: lock };
        let listening = async {
            while tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            () = listening => {}
            failure = local.failure() => return Err(failure),
        }
        let url = format!("nats://127.0.0.1:{port}");
        fs::write(NatsSettings::local_url_file(), &url).with_context(unwritable)?;
        tracing::info!(
            "no NATS is configured, so started a local nats-server at {url}, with its data in {}",
            store.display()
        );
        Ok(Some(local))
    }

    /// Returns if the server exits by itself.
    pub async fn failure(&mut self) -> anyhow::Error {
        self.server.wait().await.ok();
        self.watchdog.kill().await.ok();
        anyhow!("the local nats-server stopped; {} says why", self.log_file.display())
    }

    pub async fn stop(&mut self) {
        fs::remove_file(NatsSettings::local_url_file()).ok();
        // Waiting closes the watchdog's input.
        self.watchdog.wait().await.ok();
        self.server.wait().await.ok();
    }
}

/// On PATH, or where the repository's `scripts/install-lab` puts it.
fn find_server() -> anyhow::Result<PathBuf> {
    let cache =
        env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        env::split_paths(&path).chain([cache.join("wakeline/lab/bin")]).map(|folder| folder.join("nats-server"));
    candidates.find(|file| file.is_file()).context(
        "no NATS is configured and nats-server is not on PATH: install 2.11 or newer from \
         https://github.com/nats-io/nats-server/releases, or set `nats.url`",
    )
}
