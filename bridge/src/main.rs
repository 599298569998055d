use std::process::ExitCode;

use clap::Parser;
use wakeline_bus::log::Log;
use wakeline_service::Flags;

/// Publishes every change in Kubernetes and OpenStack as a CloudEvent on NATS JetStream.
///
/// Run two for a standby. `wakeline check` validates the settings and `wakeline status` shows each source.
#[derive(Parser)]
#[command(name = wakeline_bridge::PROGRAM, version)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

fn main() -> ExitCode {
    wakeline_service::main(&Arguments::parse().flags, async |program| {
        let sources = wakeline_bridge::sources(&program.settings);
        match Log::start(&program, wakeline_bridge::PROGRAM).await? {
            Some(log) => tokio::select! {
                result = wakeline_bridge::run(&sources, &program, &log) => result,
                // The bridge is the one program that is never scaled to zero.
                never = log.track_idle_consumers(&program.settings.cluster) => never,
            },
            None => Ok(()),
        }
    })
}
