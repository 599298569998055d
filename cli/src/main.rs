//! The `wakeline` command. Each subcommand is the module of the same name, and `fn` is `scripts`.

mod admission;
mod arguments;
mod at;
mod audit;
mod authorize_agents;
mod blame;
mod cascade;
mod certificate;
mod check;
mod completions;
mod crds;
mod dead_letters;
mod diff;
mod env;
mod events;
mod export;
mod function_status;
mod functions;
mod history;
mod import;
mod init;
mod output;
mod passwords;
mod pools;
mod proxy_consumers;
mod recorder;
mod replay;
mod restore;
mod revert;
mod scripts;
mod status;
mod tail;
mod ui;
mod up;
mod verify;
mod version;
mod withdraw;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use wakeline_service::{Flags, Program};

use crate::output::Output;

const PROGRAM: &str = "wakeline";

const EXAMPLES: &str = "Examples:
  wakeline up                        Publish the changes of kubectl's current cluster
  wakeline tail deploy/web -n shop   Follow one object
  wakeline diff 14:00 14:20          See what changed
  wakeline history deploy/web        See who changed it, and what functions did
  wakeline at 14:00 -- kubectl get po
                                     Look at the cluster as it was
  wakeline -c wakeline.toml check    Validate a settings file

Exit status: 0 success, 1 failure, 2 misuse.";

/// Publishes every change in Kubernetes and OpenStack as a CloudEvent on NATS, and runs small functions on those events.
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// `json` prints one JSON value a line, and `jsonpath=…` a part of each. Queries also know `wide` and `name`, `at` `yaml`, and `events` `csv`
    #[arg(long, short, global = true, default_value = "text", value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

/// Makes the `Command` enum and its dispatch. Each module has a `run(settings, arguments, output)`, and the doc comment
/// of its arguments is its help. The three that run as services differ.
macro_rules! commands {
    ($($(#[$attribute:meta])* $name:ident($module:ident::$arguments:ident),)*) => {
        #[derive(Subcommand)]
        enum Command {
            Up(Box<up::Arguments>),
            $($(#[$attribute])* $name(Box<$module::$arguments>),)*
            AuthorizeAgents(Box<authorize_agents::Arguments>),
            /// Check the other NATS users' requests for consumers, as the Helm chart does. It needs the user `init`
            ProxyConsumers,
        }

        async fn run(command: &Command, program: &Program, output: Output) -> anyhow::Result<()> {
            functions::check_keys(&program.settings)?;
            match command {
                Command::Up(arguments) => up::run(program, arguments).await,
                Command::AuthorizeAgents(arguments) => authorize_agents::run(program, arguments).await,
                Command::ProxyConsumers => proxy_consumers::run(program).await,
                $(Command::$name(arguments) => $module::run(&program.settings, arguments, output).await,)*
            }
        }
    };
}

// In the order of `wakeline --help`.
commands! {
    Init(init::Command),
    Check(check::Arguments),
    Status(status::Arguments),
    Env(env::Arguments),
    #[command(subcommand)] Fn(scripts::Command),
    Tail(tail::Arguments),
    Events(events::Arguments),
    History(history::Arguments),
    Blame(blame::Arguments),
    At(at::Arguments),
    Diff(diff::Arguments),
    Replay(replay::Arguments),
    Revert(revert::Arguments),
    Restore(restore::Arguments),
    Export(export::Arguments),
    Verify(verify::ArchiveFiles),
    /// Fill an unused stream from archives
    Import(import::ArchiveFiles),
    Ui(ui::Arguments),
    #[command(subcommand)] DeadLetters(dead_letters::Command),
    Cascade(cascade::Arguments),
    Withdraw(withdraw::Arguments),
    #[command(subcommand)]
    Audit(audit::Command),
    #[command(subcommand)]
    Admission(admission::Command),
    Passwords(passwords::Arguments),
    #[command(subcommand)] Pools(pools::Command),
    Crds(crds::Arguments),
    Completions(completions::Arguments),
    Version(version::Arguments),
}

impl Command {
    /// The part of it that would write in spite of `--dry-run`.
    fn without_dry_run(&self) -> Option<&'static str> {
        let erasing = "--prune, --shrink or --adopt";
        match self {
            Self::Init(command) if command.arguments.may_erase() => Some(erasing),
            Self::Up(arguments) if arguments.init.may_erase() => Some(erasing),
            Self::DeadLetters(command) if !matches!(**command, dead_letters::Command::List { .. }) => {
                Some("this command")
            }
            Self::Admission(command) if matches!(**command, admission::Command::Setup { .. }) => Some("this command"),
            _ => None,
        }
    }
}

fn main() -> ExitCode {
    if let Some(code) = wakeline_runner::run_as_interpreter() {
        return code;
    }
    let CommandLine { command, output, flags } =
        CommandLine::parse_from(arguments::with_flags_after_command(&CommandLine::command(), std::env::args_os()));
    let is_query = matches!(
        command,
        Command::At(_)
            | Command::Events(_)
            | Command::Tail(_)
            | Command::History(_)
            | Command::Blame(_)
            | Command::Diff(_)
            | Command::Replay(_)
            | Command::Revert(_)
    );
    // The others leave nothing out of their usual text.
    let output = if output == Output::Wide && !is_query { Output::Text } else { output };
    let has_format = match output {
        Output::Yaml => match &command {
            Command::Fn(command) => matches!(**command, scripts::Command::Manifest(_)),
            command => matches!(
                command,
                Command::At(_) | Command::Restore(_) | Command::Crds(_) | Command::Pools(_) | Command::Admission(_)
            ),
        },
        Output::Name => match &command {
            Command::Fn(command) => matches!(**command, scripts::Command::List(_)),
            command => is_query || matches!(command, Command::Restore(_) | Command::Cascade(_)),
        },
        Output::Csv => matches!(command, Command::Events(_)),
        Output::Text | Output::Wide | Output::Json => true,
    };
    if !has_format {
        let message = "this command lacks that format: use `-o json`";
        CommandLine::command().error(clap::error::ErrorKind::InvalidValue, message).exit();
    }
    if let Some(what) = command.without_dry_run().filter(|_| flags.dry_run) {
        let message = format!("{what} has no dry run, so nothing was done: leave out --dry-run to do it for real");
        CommandLine::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
    // These print what is built in, so broken settings must not stop them.
    let flags = match &command {
        Command::Completions(_) | Command::Crds(_) | Command::Env(_) | Command::Pools(_) | Command::Version(_) => {
            Flags::default()
        }
        Command::Check(arguments) if arguments.schema => Flags::default(),
        _ => flags,
    };
    let drains = matches!(command, Command::Up(_));
    let runs_until_stopped =
        matches!(command, Command::Tail(_) | Command::Ui(_) | Command::AuthorizeAgents(_) | Command::ProxyConsumers)
            || matches!(&command, Command::Fn(command) if command.runs_until_stopped());
    wakeline_service::main(&flags, async |program| {
        tokio::select! {
            result = run(&command, &program, output) => result.map_err(|error| match error.downcast::<clap::Error>() {
                Ok(misuse) => misuse.exit(),
                Err(error) => error,
            }),
            () = program.stop.cancelled(), if !drains => {
                if runs_until_stopped { Ok(()) } else { anyhow::bail!("interrupted") }
            }
        }
    })
}
