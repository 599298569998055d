//! `wakeline history`

use anstyle::{AnsiColor, Style};
use anyhow::ensure;
use jiff::Timestamp;
use wakeline_history::{Certainty, Entry, Lifecycle, describe, field_changes::Changes};
use wakeline_schemas::{Change, Event};
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectArgument, Scope, Source, parse_time},
    output::{self, Output, field_diff},
};

/// Show one object's life: each change, who made it, and what functions did to it and why
#[derive(clap::Args)]
pub struct Arguments {
    /// Such as `deploy/web`, `server/ID` or `plugin/NAME`
    #[arg(value_name = "KIND/NAME", value_parser = ObjectArgument::parse_one)]
    object: ObjectArgument,
    #[command(flatten)]
    scope: Scope,
    /// Leave out what came before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Leave out changes of `status` alone
    #[arg(long)]
    no_status: bool,
    #[command(flatten)]
    source: Source,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let history = arguments.source.open_for(&arguments.scope, settings).await?;
    let selection = history.select(arguments.scope.query(&history, settings, Some(&arguments.object))).await?;
    let topic = history.locate(&selection).await?;
    let mut answer = history.object_history(&topic).await?;
    history.store.progress.finish_and_clear();
    ensure!(!answer.is_empty(), history.not_found(&selection));
    let mut has_state = false;
    let mut has_hint = false;
    answer.for_each(|entry, previous| {
        has_hint |= entry.actor.as_ref().is_some_and(|actor| actor.certainty == Certainty::Hint);
        if arguments.since.is_some_and(|since| entry.event.time < since) {
            return Ok(());
        }
        let is_repeat = has_state && Lifecycle::of(&entry.event) == Some(Lifecycle::Listed);
        match output {
            _ if arguments.no_status && entry.event.change() == Some(Change::StatusUpdated) => {}
            Output::Json => output::json(wakeline_history::with_user(&entry.event, entry.actor.as_ref()))?,
            // A repeat says nothing new, and nor does a write that is about to be reported as made.
            _ if is_repeat || entry.is_carried_out => {}
            _ => print(entry, previous)?,
        }
        has_state |= *entry.event.topic() == topic;
        Ok(())
    })?;
    match (&answer.unknown, output) {
        (Some(unknown), Output::Text) => {
            let line = format!("{}  {:<14}  {}", describe::full_time(unknown.since), "unknown", unknown.reason);
            output::styled(AnsiColor::Yellow.on_default().bold(), &line)?;
        }
        (Some(unknown), _) => output::note(describe::unknown(unknown)),
        (None, _) => {}
    }
    if has_hint {
        output::note(
            "A hint is the field manager that a client named. Users come from the audit webhook, which trails by up to 30s.",
        );
    }
    output::limitations(&answer.limitations);
    Ok(())
}

fn print(Entry { event, actor, cause, .. }: &Entry, previous: Option<&Event>) -> std::io::Result<()> {
    let colour = match Lifecycle::of(event) {
        Some(Lifecycle::Created) => Some(AnsiColor::Green),
        Some(Lifecycle::Deleted | Lifecycle::Vanished | Lifecycle::Failed) => Some(AnsiColor::Red),
        _ if event.outcome().is_some() => Some(AnsiColor::Cyan),
        _ => None,
    };
    let by = actor.as_ref().map(|actor| format!("by {}", describe::actor(actor)));
    let changes = Changes::of(event, previous);
    let detail = if event.patch().is_some() { describe::remarks(event, &changes) } else { describe::parts(event).1 };
    let parts: Vec<String> = by.into_iter().chain([detail]).filter(|part| !part.is_empty()).collect();
    let heading = format!("{}  {:<14}  {}", describe::full_time(event.time), event.subject.last, parts.join("  "));
    output::styled(Style::new().bold().fg_color(colour.map(Into::into)), heading.trim_end())?;
    if let Some((_, outcome)) = event.outcome() {
        let why = cause
            .as_ref()
            .map_or_else(|| format!("{}, which the log no longer has", outcome.cause.subject), describe::cause);
        output::styled(Style::new().dimmed(), &format!("    because of {why}"))?;
    }
    field_diff::print(&changes.fields)
}
