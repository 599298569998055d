use std::process::ExitCode;

use clap::Parser;
use wakeline_bridge::{
    Context, Source,
    plugins::{self, Agent},
};
use wakeline_bus::log::{Log, OnRejection};
use wakeline_service::Flags;

/// Publishes an event when a kubelet plugin of one node appears, vanishes or stops answering.
///
/// It only observes, and needs no Kubernetes credentials. Plugins' sockets usually admit only root.
#[derive(Parser)]
#[command(name = plugins::PROGRAM, version)]
struct Arguments {
    #[command(flatten)]
    agent: Agent,
    #[command(flatten)]
    flags: Flags,
}

fn main() -> ExitCode {
    let Arguments { agent, flags } = Arguments::parse();
    wakeline_service::main(&flags, async |program| {
        agent.check().await?;
        // Under the chart, NATS rejects an agent for as long as the program that checks its token is not up.
        match Log::start_with(&program, plugins::PROGRAM, OnRejection::Retry).await? {
            Some(log) => agent.run(Context::new(&agent, &program, &log)).await,
            None => Ok(()),
        }
    })
}
