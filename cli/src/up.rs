//! `wakeline up`

mod local_nats;

use std::cell::OnceCell;

use futures::{FutureExt, future::try_join_all};
use wakeline_bridge::plugins::Agent;
use wakeline_bus::log::Log;
use wakeline_forwarder::Forwarder;
use wakeline_history::bucket::Archiver;
use wakeline_runner::Runner;
use wakeline_service::Program;

use self::local_nats::LocalNats;
use crate::{PROGRAM, functions, init};

/// Run `init`, the bridge, the functions and the archiver in one process
///
/// With no NATS in the settings, it starts a local nats-server and keeps the log in your data folder.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = None)]
#[command(mut_arg("node", |node| node.required(false).help("Also run the plugin agent, for this node")))]
pub struct Arguments {
    #[command(flatten)]
    pub init: init::Arguments,
    #[command(flatten)]
    agent: Option<Agent>,
}

pub async fn run(program: &Program, Arguments { init: arguments, agent }: &Arguments) -> anyhow::Result<()> {
    let settings = &program.settings;
    let functions = functions::load(settings)?;
    let mut sources = wakeline_bridge::sources(settings);
    sources.extend(agent.clone().map(|agent| Box::new(agent) as _));
    // Before anything is started, so that a missing kubeconfig is reported first.
    for source in &sources {
        source.check().await?;
    }
    local_nats::keep_digest_key(settings)?;
    let archiver = settings.archive.as_ref().map(Archiver::new).transpose()?;
    let mut local = if settings.nats.is_configured() { None } else { LocalNats::start().await? };
    let connected = OnceCell::new();
    let working = async {
        let Some(log) = Log::start(program, PROGRAM).await? else { return Ok(()) };
        connected.get_or_init(|| log.clone());
        let initialising = init::set_up(settings, &log, arguments.for_up(settings)?);
        let Some(notes) = program.stop.run_until_cancelled(initialising).await else { return Ok(()) };
        notes?.iter().for_each(|note| tracing::info!("{note}"));
        let functions =
            functions.iter().map(|function| wakeline_runtime::serve(program, &log, function.clone()).boxed_local());
        let forwarder = Forwarder::load(settings)?;
        let routes = forwarder.iter().map(|forwarder| forwarder.run(program, &log).boxed_local());
        let bridge = wakeline_bridge::run(&sources, program, &log).boxed_local();
        let runner = Runner::load(settings)?;
        let scripts = runner.iter().map(|runner| runner.run(program, &log).boxed_local());
        let archiving = archiver.map(|archiver| archiver.run(program, &log).boxed_local());
        try_join_all(functions.chain(routes).chain(scripts).chain(archiving).chain([bridge])).await.map(drop)
    };
    let Some(server) = &mut local else { return working.await };
    let result = tokio::select! {
        result = working => result,
        failure = server.supervise(&connected) => failure,
    };
    server.stop().await;
    result
}
