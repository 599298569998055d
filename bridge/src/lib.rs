//! Publishes every change of its sources to the log. One module a source.

mod ageing;
pub mod diff;
mod kubernetes;
pub mod plugins;

use wakeline_bus::{log::Log, program::Program};

/// The name that the bridge gives NATS and the API server.
pub const PROGRAM: &str = "wakeline-bridge";

/// Runs every source until the program is asked to stop.
pub async fn run(program: &Program, log: &Log) -> anyhow::Result<()> {
    kubernetes::run(program, log).await
}
