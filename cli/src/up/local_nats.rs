//! The nats-server that `wakeline up` starts when the settings name none. Only its user can read its password.

use std::{
    cell::OnceCell,
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use wakeline_bus::log::{Log, WriteProblem};
use wakeline_settings::{BridgeSettings, NatsSettings, Settings, data_folder};

use crate::passwords::random_password;

const USUAL_PORT: u16 = 4222;
const USER: &str = "wakeline";
/// With less, a restarted server would soon fail again.
const ROOM_TO_RESTART: u64 = 32 << 20;

pub struct LocalNats {
    server: Server,
    folder: PathBuf,
    port: u16,
    _lock: File,
}

struct Server {
    process: Child,
    /// Ends the server when its input closes, which happens even if this process is killed.
    watchdog: Child,
}

impl LocalNats {
    /// `None` if another `wakeline up` runs the server already. Other commands find it through its URL file.
    pub async fn start() -> anyhow::Result<Option<Self>> {
        let folder = data_folder();
        let unwritable = || format!("cannot write to {}; set XDG_DATA_HOME or `nats.url`", folder.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(unwritable)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).with_context(unwritable)?;
        let lock = File::create(folder.join("nats.lock")).with_context(unwritable)?;
        if lock.try_lock().is_err() {
            tracing::info!("no NATS is configured, so using the local nats-server of another `wakeline up`");
            return Ok(None);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT))
            .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let port = listener?.local_addr()?.port();
        let password = configure(&folder, port).with_context(unwritable)?;
        let local = Self { server: Server::start(&folder, port).await?, folder: folder.clone(), port, _lock: lock };
        write_private(&NatsSettings::local_url_file(), &format!("nats://{USER}:{password}@127.0.0.1:{port}"))
            .with_context(unwritable)?;
        tracing::info!(
            "no NATS is configured, so started a local nats-server at nats://127.0.0.1:{port}, with its data in {}; \
             `wakeline env` prints what other clients need",
            folder.join("nats").display()
        );
        Ok(Some(local))
    }

    /// Fails if the server exits by itself. A server that met a full disk writes no more until it is restarted, so
    /// this restarts it once there is room.
    pub async fn supervise(&mut self, log: &OnceCell<Log>) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                failure = self.server.failure(&self.folder) => return Err(failure),
                () = tokio::time::sleep(Duration::from_secs(2)) => {}
            }
            if log.get().and_then(Log::write_problem) == Some(WriteProblem::Unacknowledged)
                && free_bytes(&self.folder).is_ok_and(|free| free > ROOM_TO_RESTART)
            {
                tracing::warn!("the local nats-server takes no writes although its disk has room; restarting it");
                self.server.stop().await;
                self.server = Server::start(&self.folder, self.port).await?;
            }
        }
    }

    pub async fn stop(&mut self) {
        fs::remove_file(NatsSettings::local_url_file()).ok();
        self.server.stop().await;
    }
}

impl Server {
    async fn start(folder: &Path, port: u16) -> anyhow::Result<Self> {
        let log_file = folder.join("nats.log");
        // Both get process groups of their own, so that Ctrl-C leaves the server up for the drain.
        let process = Command::new(find_server()?)
            .arg("--config")
            .arg(folder.join("nats.conf"))
            .arg("--store_dir")
            .arg(folder.join("nats"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log_file).with_context(|| format!("cannot write to {}", log_file.display()))?)
            .process_group(0)
            .spawn()
            .context("cannot start nats-server")?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", "read -r _; kill \"$0\"", &process.id().unwrap_or_default().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut server = Self { process, watchdog };
        let listening = async {
            while tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            () = listening => Ok(server),
            failure = server.failure(folder) => Err(failure),
        }
    }

    async fn failure(&mut self, folder: &Path) -> anyhow::Error {
        self.process.wait().await.ok();
        self.watchdog.kill().await.ok();
        anyhow!("the local nats-server stopped; {} says why", folder.join("nats.log").display())
    }

    async fn stop(&mut self) {
        // Waiting closes the watchdog's input.
        self.watchdog.wait().await.ok();
        self.process.wait().await.ok();
    }
}

/// Writes the server's configuration, and gives its password. Both that and the storage limit outlive a restart:
/// clients keep working, and a log that has grown does not lower its own limit.
fn configure(folder: &Path, port: u16) -> anyhow::Result<String> {
    let file = folder.join("nats.conf");
    let earlier: Value = fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
    let password =
        earlier["authorization"]["password"].as_str().map_or_else(random_password, |kept| Ok(kept.into()))?;
    let limit = (free_bytes(folder)? + bytes_in(&folder.join("nats"))) / 4 * 3;
    let config = json!({
        "listen": format!("127.0.0.1:{port}"),
        "jetstream": {"max_file_store": limit.max(earlier["jetstream"]["max_file_store"].as_u64().unwrap_or_default())},
        "authorization": {"user": USER, "password": password},
    });
    write_private(&file, &format!("{config:#}\n"))?;
    Ok(password)
}

/// Keeps digests comparable across restarts, where the settings give no key.
pub fn keep_digest_key(settings: &Settings) -> anyhow::Result<()> {
    if settings.bridge.digest_key()?.is_none() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(data_folder()).ok();
        // In a folder that cannot be written, each run has a key of its own.
        write_private(&BridgeSettings::local_digest_key_file(), &random_password()?).ok();
    }
    Ok(())
}

fn write_private(file: &Path, text: &str) -> io::Result<()> {
    let draft = file.with_added_extension("new");
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(text.as_bytes())?;
    fs::rename(draft, file)
}

fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail * disk.f_frsize)
}

fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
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
