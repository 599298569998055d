//! Runs a function's decisions and carries out its plans. Authors of functions use `wakeline-sdk`.
#![warn(missing_docs)]

mod api_error_redaction;
mod consumer;
mod engine;
mod error;
mod executor;
pub mod fields;
mod function;
mod host;
mod http_receiver;
mod live;
pub mod protection;
mod registration;
mod rights;
pub mod testing;
mod trigger;
mod view;
pub mod workloads;

use std::process::ExitCode;

use anyhow::Context;
pub use async_trait::async_trait;
use clap::{CommandFactory, FromArgMatches, Parser};
pub use consumer::serve;
use engine::Engine;
pub use engine::budget::Budget;
pub use error::{Error, Result, WriteError};
pub use executor::{Backend, OutcomeContent, Progress, StepResult, execute};
pub use function::{AnyFunction, Definition, Function, Loaded};
pub use host::{Host, Hosted};
pub use live::ApiOnlyReader;
use live::LiveReader;
pub use registration::best_catalog;
pub use rights::Right;
pub use trigger::{Source, Trigger};
pub use view::{ClusterReader, Events, Index, LiveRead, View, Visit};
use wakeline_bus::log::Log;
use wakeline_service::Flags;

#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Only create or update the function's consumer, as `wakeline init` does for the built-in ones
    #[arg(long)]
    init: bool,
    /// Take events from the forwarder, as CloudEvents over HTTP on $PORT
    #[arg(long, conflicts_with = "init")]
    http: bool,
    #[command(flatten)]
    flags: Flags,
}

/// The `main` of a function's program.
pub fn run<F: Function>() -> ExitCode {
    run_definition(Definition::of::<F>())
}

/// Not generic, or each program would compile the whole runtime again.
fn run_definition(definition: Definition) -> ExitCode {
    let function_name = definition.name;
    let name = format!("wakeline-{function_name}");
    let schema = definition.schema(&mut Default::default());
    let about = schema.get("description").and_then(|text| text.as_str()).unwrap_or_default();
    let command = Arguments::command().name(name.clone()).about(about.to_owned());
    let arguments = Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    wakeline_service::main(&arguments.flags, async |program| {
        let table = program.settings.functions()?.into_iter().find(|table| table.name == function_name);
        let table = table
            .with_context(|| format!("{function_name} is off: add [functions.{function_name}] to the settings file"))?;
        let function = definition.load(table)?;
        if arguments.init {
            let Some(log) = Log::start(&program, &name).await? else { return Ok(()) };
            let catalog = registration::best_catalog(&program.settings, &log).await?;
            return Ok(function.register(&log, &program.settings.cluster, &catalog).await.map(drop)?);
        }
        let home = live::Api::connect(&program.settings.kubernetes, function_name).await?;
        let Some(log) = Log::start(&program, &name).await? else { return Ok(()) };
        let http = if arguments.http { Some(http_receiver::HttpReceiver::listen(&program).await?) } else { None };
        consumer::serve_from(&program, &log, home, function, http.as_ref()).await
    })
}
