//! Connects to NATS with any usual kind of authentication, and waits for it at a program's start.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_nats::{Auth, AuthError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use tokio::sync::watch;
use wakeline_service::{Backoff, Program, metrics::Gauge};
use wakeline_settings::{NatsSettings, Secret, Settings};

use super::{Log, write_problem::Failures};

static WRITES_BLOCKED: Gauge<0> =
    Gauge::new("log_writes_blocked", "1 while NATS takes no writes from this program", []);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot reach NATS at {servers}: {cause}. Start it (`wakeline up` starts a local one), or set `nats.url`")]
    Unreachable { servers: String, cause: String },
    #[error("NATS at {servers} did not accept the connection: {cause}. Check the credentials and TLS under [nats]")]
    Rejected { servers: String, cause: String },
    #[error("NATS {0} is too old: Wakeline needs 2.11 or newer, since older servers ignore the fence against repeats")]
    TooOld(String),
    #[error("{0}")]
    Settings(String),
}

/// What a program that waits for NATS does when NATS rejects its login.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnRejection {
    Fail,
    Retry,
}

impl Log {
    /// Connects once. After that the client reconnects by itself.
    pub async fn connect(settings: &Settings, program: &str) -> Result<Self, ConnectError> {
        let servers = servers(&settings.nats).map_err(ConnectError::Settings)?;
        let named = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect::<Vec<_>>();
        let nats = settings.nats.clone();
        login(&nats, b"").map_err(ConnectError::Settings)?;
        let options = ConnectOptions::with_auth_callback(move |nonce| {
            std::future::ready(login(&nats, &nonce).map_err(AuthError::new))
        });
        let (notify, reconnected) = watch::channel(());
        let failures = Arc::<Failures>::default();
        let noted = failures.clone();
        let options = with_tls(options, &settings.nats)
            .name(program)
            .custom_inbox_prefix(settings.nats.inbox_prefix.as_deref().unwrap_or("_INBOX"))
            .ping_interval(Duration::from_secs(5))
            // The client also waits this long before its very first attempt.
            .reconnect_delay_callback(|attempt| match attempt {
                0 | 1 => Duration::ZERO,
                _ => Backoff::default().delay((attempt - 1).try_into().unwrap_or(u32::MAX)),
            })
            .event_callback(move |event| {
                match event {
                    Event::Connected => {
                        noted.forget();
                        notify.send_replace(());
                    }
                    Event::Disconnected => tracing::warn!("lost the connection to NATS; reconnecting"),
                    Event::ServerError(error) => {
                        // The protocol has no code for it.
                        if error.to_string().to_lowercase().contains("permissions violation") {
                            noted.note_denial();
                        }
                        tracing::warn!("NATS says: {error}");
                    }
                    Event::ClientError(error) => {
                        wakeline_service::report_outage(&format!("cannot connect to NATS again: {error}"))
                    }
                    other => tracing::debug!("NATS: {other}"),
                }
                std::future::ready(())
            });
        let client = options.connect(servers).await.map_err(|error| {
            let servers = named.join(", ");
            let cause = error.to_string();
            match error.kind() {
                ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::TimedOut => {
                    ConnectError::Unreachable { servers, cause }
                }
                _ => ConnectError::Rejected { servers, cause },
            }
        })?;
        let remote_api: Option<Arc<str>> = settings.nats.remote_api().map(Into::into);
        let client = client.into();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "localhost".to_owned());
        let client_name = format!("{host} (process {}, {:08x})", std::process::id(), fastrand::u32(..)).into();
        let settings = Arc::new(settings.log.clone());
        let log = Self { client, settings, remote_api, reconnected, client_name, failures, loss_check: None };
        log.check_version()?;
        Ok(log)
    }

    /// Connects, waiting for a server that is not up yet.
    pub async fn connect_with_retry(
        settings: &Settings,
        program: &str,
        on_rejection: OnRejection,
    ) -> Result<Self, ConnectError> {
        let mut backoff = Backoff::default();
        loop {
            match Self::connect(settings, program).await {
                Err(error @ ConnectError::Unreachable { .. }) => backoff.after(error.to_string()).await,
                Err(error @ ConnectError::Rejected { .. }) if on_rejection == OnRejection::Retry => {
                    backoff.after(error.to_string()).await
                }
                other => return other,
            }
        }
    }

    /// Makes the program's readiness depend on this connection.
    pub fn report_readiness(&self, program: &Program) {
        let probed = self.clone();
        program.readiness.set_nats_check(move || probed.waiting_for());
    }

    /// Opens the program's probes, and waits until the log is there. `None` if asked to stop meanwhile.
    pub async fn start(program: &Program, name: &str) -> anyhow::Result<Option<Self>> {
        Self::start_with(program, name, OnRejection::Fail).await
    }

    /// Like [`Self::start`], where a rejected login need not be the end.
    pub async fn start_with(program: &Program, name: &str, on_rejection: OnRejection) -> anyhow::Result<Option<Self>> {
        program.start_telemetry(name).await?;
        let connecting = async {
            let log = Self::connect_with_retry(&program.settings, name, on_rejection).await?;
            log.create_missing_with_retry().await?;
            log.report_readiness(program);
            Ok(log)
        };
        program.stop.run_until_cancelled(connecting).await.transpose()
    }

    fn waiting_for(&self) -> Option<String> {
        let problem = self.write_problem();
        WRITES_BLOCKED.set([], problem.is_some().into());
        if !self.is_connected() {
            return Some("NATS".to_owned());
        }
        problem.map(|problem| format!("NATS to take writes. {problem}"))
    }

    /// Refuses a server that would ignore the wildcard fence.
    pub fn check_version(&self) -> Result<(), ConnectError> {
        if self.is_server_at_least([2, 11]) {
            Ok(())
        } else {
            Err(ConnectError::TooOld(self.client.server_info().version))
        }
    }

    pub(crate) fn is_server_at_least<const N: usize>(&self, version: [u32; N]) -> bool {
        let own = self.client.server_info().version;
        own.split('.').map_while(|number| number.parse::<u32>().ok()).ge(version)
    }
}

fn servers(nats: &NatsSettings) -> Result<Vec<ServerAddr>, String> {
    let local = NatsSettings::local_url();
    let urls = secret("url", &nats.url, &nats.url_file)?.or_else(|| local.clone());
    let parsed = urls.as_deref().unwrap_or("nats://127.0.0.1:4222").split(',').map(|url| url.trim().parse());
    // The URL may hold a password, so the message leaves it out.
    let servers: Vec<ServerAddr> =
        parsed.collect::<Result<_, _>>().map_err(|_| "`nats.url` is not a NATS URL such as nats://host:4222")?;
    // Whoever names the local server by its address gets its password all the same.
    let is_meant = |local: &ServerAddr| {
        matches!(&servers[..], [only] if only.username().is_none() && only.port() == local.port()
            && [local.host(), "localhost"].contains(&only.host()))
    };
    Ok(local.and_then(|url| url.parse().ok()).filter(is_meant).map(|local| vec![local]).unwrap_or(servers))
}

fn with_tls(mut options: ConnectOptions, nats: &NatsSettings) -> ConnectOptions {
    let tls = nats.tls.clone();
    if let Some(ca) = tls.ca_file {
        options = options.add_root_certificates(ca).require_tls(true);
    }
    if let Some((cert, key)) = tls.cert_file.zip(tls.key_file) {
        options = options.add_client_certificate(cert, key).require_tls(true);
    }
    if tls.first { options.tls_first() } else { options }
}

/// Reads each file afresh, so that a credential can rotate.
fn login(nats: &NatsSettings, nonce: &[u8]) -> Result<Auth, String> {
    let server = &servers(nats)?[0];
    let from_url = |part: Option<&str>| part.map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
    let mut auth = Auth::new();
    auth.token = secret("token", &nats.token, &nats.token_file)?;
    auth.password = secret("password", &nats.password, &nats.password_file)?.or_else(|| from_url(server.password()));
    match nats.user.clone().or_else(|| from_url(server.username())) {
        Some(user) if auth.password.is_some() => auth.username = Some(user),
        lone_user_is_a_token => auth.token = auth.token.or(lone_user_is_a_token),
    }
    let mut seed = secret("nkey", &nats.nkey, &nats.nkey_file)?;
    if let Some(credentials) = secret("credentials", &nats.credentials, &nats.credentials_file)? {
        let block = |title: &str| {
            let mut lines = credentials.lines().skip_while(|line| !line.contains(title));
            let problem = "`nats.credentials` is not the text of a .creds file; for its path use `credentials_file`";
            lines.nth(1).map(|line| line.trim().to_owned()).ok_or(problem)
        };
        auth.jwt = Some(block("BEGIN NATS USER JWT")?);
        seed = Some(block("BEGIN USER NKEY SEED")?);
    }
    if let Some(seed) = seed {
        let invalid = |_| "the NKey seed under [nats] is not valid: a user's seed begins with `SU`".to_owned();
        let pair = nkeys::KeyPair::from_seed(&seed).map_err(invalid)?;
        auth.signature = Some(pair.sign(nonce).map_err(invalid)?);
        auth.nkey = auth.jwt.is_none().then(|| pair.public_key());
    }
    Ok(auth)
}

fn secret(key: &str, value: &Option<Secret>, file: &Option<PathBuf>) -> Result<Option<String>, String> {
    let read = |file: &Path| match fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
        Err(error) => Err(format!("cannot read `nats.{key}_file`, {}: {error}", file.display())),
    };
    Ok(file.as_deref().map(read).transpose()?.or_else(|| value.as_ref().map(|value| value.expose().to_owned())))
}
