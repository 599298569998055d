use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use wakeline_bus::log::Log;
use wakeline_runner::Runner;
use wakeline_service::Flags;

const PROGRAM: &str = "wakeline-runner";

/// Runs the scripts in the settings, and with [functions.runner] also Function and ClusterFunction resources.
#[derive(Parser)]
#[command(name = PROGRAM, version)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

fn main() -> ExitCode {
    if let Some(code) = wakeline_runner::run_as_interpreter() {
        return code;
    }
    wakeline_service::main(&Arguments::parse().flags, async |program| {
        let runner = Runner::load(&program.settings)?;
        let runner = runner.context("it is off: add [functions.runner], or a table with `script`, to the settings")?;
        let Some(log) = Log::start(&program, PROGRAM).await? else { return Ok(()) };
        runner.run(&program, &log).await
    })
}
