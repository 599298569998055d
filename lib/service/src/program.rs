//! The one way that every program starts and stops: settings, tracing, probes, and a drain on SIGTERM.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::prelude::*;
use wakeline_settings::{LogFormat, Settings, SettingsError};

use crate::{
    probes::{self, Readiness},
    spans,
};

/// The flags that every program takes. Each overrides the setting of the same name.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// The settings file, TOML or YAML
    #[arg(long, short, global = true, env = "WAKELINE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The cluster's name in subjects
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The NATS server
    #[arg(long, global = true, value_name = "URL")]
    pub nats_url: Option<String>,
    /// The kubeconfig, in place of KUBECONFIG
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<String>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Functions publish what they would do, and write nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    /// Serve /healthz, /readyz and /metrics here, such as 0.0.0.0:9090
    #[arg(long, global = true, value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// How diagnostics are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", value_parser = ["text", "json"])]
    pub log_format: Option<String>,
    /// error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL")]
    pub log_level: Option<String>,
}

impl Flags {
    pub fn settings(&self) -> Result<Settings, SettingsError> {
        let flags = [
            ("cluster", self.cluster.clone()),
            ("nats.url", self.nats_url.clone()),
            ("kubernetes.kubeconfig", self.kubeconfig.clone()),
            ("kubernetes.context", self.context.clone()),
            ("dry_run", self.dry_run.then(|| "true".to_owned())),
            ("listen", self.listen.clone()),
            ("log_format", self.log_format.clone()),
            ("log_level", self.log_level.clone()),
        ];
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let flags = flags.into_iter().filter_map(|(key, value)| Some((key, value?)));
        Settings::load(self.config.as_deref(), variables, flags)
    }
}

/// What a running program is given.
#[derive(Clone)]
pub struct Program {
    pub settings: Arc<Settings>,
    /// Cancelled by the first SIGTERM or SIGINT: finish what is in hand, then return.
    pub stop: CancellationToken,
    pub readiness: Readiness,
}

impl Program {
    /// Opens the probes if `listen` is set, and exports spans if `otlp_endpoint` is.
    pub async fn start_telemetry(&self, name: &str) -> anyhow::Result<()> {
        if let Some(address) = self.settings.listen {
            probes::serve(address, self.readiness.clone(), self.stop.clone()).await?;
        }
        spans::start(&self.settings, name)
    }
}

/// Runs `work` as a program's `main`. One signal drains; a second, or `drain_timeout`, ends it at once.
pub fn main(flags: &Flags, work: impl AsyncFnOnce(Program) -> anyhow::Result<()>) -> ExitCode {
    let settings = match flags.settings() {
        Ok(settings) => settings,
        Err(error) => return fail(&error.into(), LogFormat::Text),
    };
    let format = settings.log_format;
    start_tracing(&settings);
    crate::tls::provider().install_default().ok();
    // One thread: the work is mostly waiting, and handing it between threads would cost more than doing it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.context("cannot start the async runtime").and_then(|runtime| {
        let result = runtime.block_on(supervise(settings, work));
        runtime.block_on(spans::flush());
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => fail(&error, format),
    }
}

async fn supervise(settings: Settings, work: impl AsyncFnOnce(Program) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let stop = CancellationToken::new();
    let drain_timeout = settings.drain_timeout;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut signalled = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
    let signals = async {
        signalled().await;
        stop.cancel();
        match tokio::time::timeout(drain_timeout.0, signalled()).await {
            Ok(()) => bail!("stopped by a second signal; unfinished work will be done again"),
            Err(_) => bail!("could not finish within `drain_timeout` ({drain_timeout}); the rest will be done again"),
        }
    };
    let program = Program { settings: Arc::new(settings), stop: stop.clone(), readiness: Readiness::default() };
    tokio::select! {
        result = work(program) => result,
        result = signals => result,
    }
}

fn start_tracing(settings: &Settings) {
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let lines = match settings.log_format {
        LogFormat::Text => lines.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(settings.log_filter().unwrap_or_default()).init();
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn fail(error: &anyhow::Error, format: LogFormat) -> ExitCode {
    match format {
        LogFormat::Text => eprintln!("error: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}
