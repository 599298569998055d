//! `wakeline dead-letters`

use anyhow::bail;
use serde_json::json;
use wakeline_bus::{consumers::DeadLetter, log::Log};
use wakeline_history::{ClusterFlags, describe};
use wakeline_settings::Settings;

use crate::{
    PROGRAM,
    arguments::cluster_in,
    output::{self, Output},
};

/// See the events that functions gave up on, and send them again
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each open dead letter, with its id and why it failed
    #[command(next_help_heading = None)]
    List {
        /// Only those of this function
        #[arg(long, short, value_name = "NAME")]
        function: Option<String>,
        #[command(flatten)]
        flags: ClusterFlags,
    },
    /// Have the function handle them again; those that succeed are resolved
    Retry(Choice),
    /// Mark them resolved without handling them
    Dismiss(Choice),
}

#[derive(clap::Args)]
#[command(next_help_heading = None)]
#[group(required = true, multiple = true, args = ["ids", "function", "all"])]
pub struct Choice {
    /// The ids that `list` shows
    #[arg(value_name = "ID", conflicts_with = "all")]
    ids: Vec<u64>,
    /// Those of this function
    #[arg(long, short, value_name = "NAME")]
    function: Option<String>,
    /// Every one
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    flags: ClusterFlags,
}

pub async fn run(settings: &Settings, command: &Command, output: Output) -> anyhow::Result<()> {
    let log = Log::connect(settings, PROGRAM).await?;
    let (function, ids, flags) = match command {
        Command::List { function, flags } => (function, &[][..], flags),
        Command::Retry(choice) | Command::Dismiss(choice) => (&choice.function, choice.ids.as_slice(), &choice.flags),
    };
    let cluster = cluster_in(&log, flags, settings).await?;
    let mut letters = log.dead_letters(&cluster, function.as_deref()).await?;
    if let Some(id) = ids.iter().find(|id| letters.iter().all(|letter| letter.sequence != **id)) {
        bail!("there is no open dead letter {id}; `wakeline dead-letters list` shows the ids");
    }
    letters.retain(|letter| ids.is_empty() || ids.contains(&letter.sequence));
    if letters.is_empty() && output == Output::Text {
        return Ok(output::line("No dead letters.")?);
    }
    if matches!(command, Command::List { .. }) && output == Output::Text {
        return Ok(output::table(["ID", "FAILED", "FUNCTION", "TARGET", "REASON"], letters.iter().map(row))?);
    }
    for letter in &letters {
        let done = match command {
            Command::List { .. } => "open",
            Command::Retry(_) => letter.retry(&log).await.map(|()| "sent again")?,
            Command::Dismiss(_) => letter.resolve(&log, "It was dismissed.").await.map(|()| "dismissed")?,
        };
        let mut value = json!(letter.data);
        value["id"] = letter.sequence.into();
        value["time"] = json!(letter.time);
        value["state"] = done.into();
        let [id, _, function, target, _] = row(letter);
        output.print(value, format!("{id} {done}: {function}, {target}"))?;
    }
    Ok(())
}

fn row(letter: &DeadLetter) -> [String; 5] {
    let data = letter.data.clone();
    let target = describe::object(&data.target.object);
    [letter.sequence.to_string(), describe::clock(letter.time), data.function, target, data.reason]
}
