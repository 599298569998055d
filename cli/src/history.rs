//! `wakeline history`

use anstyle::{AnsiColor, Style};
use anyhow::ensure;
use wakeline_history::{
    Certainty, Entry, EventFilter, History, Lifecycle, describe,
    field_changes::Changes,
    rollouts::{Folded, Rollouts},
};
use wakeline_schemas::{Event, Topic};
use wakeline_settings::Settings;

use crate::{
    arguments::{ChangeFlags, ObjectFlags},
    output::{
        self, Output,
        event_lines::{FOLDED, FoldFlags},
        field_diff,
    },
};

/// Show one object's life: each change, who made it, and what functions did to it and why
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    objects: ObjectFlags,
    #[command(flatten)]
    changes: ChangeFlags,
    #[command(flatten)]
    fold: FoldFlags,
}

pub async fn run(
    settings: &Settings,
    Arguments { objects, changes, fold }: &Arguments,
    output: Output,
) -> anyhow::Result<()> {
    objects.require_names()?;
    let filter = changes.filter()?;
    let history = objects.source.open_for(&objects.scope, settings).await?;
    let topics = objects.topics(&history, settings).await?;
    for topic in &topics {
        print_life(&history, topic, &filter, fold.rollouts(output), topics.len() > 1, output).await?;
    }
    Ok(())
}

async fn print_life(
    history: &History,
    topic: &Topic,
    filter: &EventFilter,
    mut rollouts: Option<Rollouts>,
    mut needs_heading: bool,
    output: Output,
) -> anyhow::Result<()> {
    let mut answer = history.object_history(topic).await?;
    history.store.progress.finish_and_clear();
    ensure!(!answer.is_empty(), history.not_found(&history.select_topic(topic)));
    let mut has_state = false;
    let mut has_hint = false;
    answer.for_each(|entry, previous| {
        if !filter.takes(&entry.event, entry.actor.as_ref())? {
            return Ok(());
        }
        if rollouts.as_mut().is_some_and(|rollouts| rollouts.folds(&entry.event, entry.actor.as_ref())) {
            return Ok(());
        }
        // Before the next change, however soon that comes.
        print_summaries(&mut rollouts)?;
        has_hint |=
            output != Output::Name && entry.actor.as_ref().is_some_and(|actor| actor.certainty == Certainty::Hint);
        if output.is_text() && std::mem::take(&mut needs_heading) {
            output::styled(Style::new().bold().underline(), &describe::parts(&entry.event).0)?;
        }
        let is_repeat = has_state && entry.repeats(previous);
        match output {
            Output::Json => output::json(wakeline_history::with_user(&entry.event, entry.actor.as_ref()))?,
            Output::Name if entry.event.topic() == topic && !has_state => {
                output::line(describe::name_in(&entry.event))?
            }
            Output::Name => {}
            // A repeat says nothing new, and nor does a write that is about to be reported as made.
            _ if is_repeat || entry.is_carried_out => {}
            _ => print(entry, previous, output)?,
        }
        has_state |= entry.event.topic() == topic;
        Ok(())
    })?;
    print_summaries(&mut rollouts)?;
    match (&answer.unknown, output) {
        (Some(unknown), Output::Text | Output::Wide) => {
            let line = format!("{}  {:<14}  {}", describe::full_time(unknown.since), "unknown", unknown.reason);
            output::styled(AnsiColor::Yellow.on_default().bold(), &line)?;
        }
        (Some(unknown), _) => output::note(describe::unknown(unknown)),
        (None, _) => {}
    }
    if has_hint {
        output::note(
            "Users come from the admission webhook or from audit records, which trail by up to 30s. See docs/who.md.",
        );
    }
    output::limitations(&answer.limitations);
    Ok(())
}

fn print_summaries(rollouts: &mut Option<Rollouts>) -> std::io::Result<()> {
    rollouts.iter_mut().flat_map(Rollouts::take_all).try_for_each(|Folded { time, summary, .. }| {
        output::styled(Style::new().dimmed(), &format!("{}  {FOLDED:<14}  {summary}", describe::full_time(time)))
    })
}

fn print(Entry { event, actor, cause, .. }: &Entry, previous: Option<&Event>, output: Output) -> std::io::Result<()> {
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
    if let Some((_, outcome)) = event.outcome().filter(|(_, outcome)| !outcome.cause.subject.is_empty()) {
        let why = cause
            .as_ref()
            .map_or_else(|| format!("{}, which the log no longer has", outcome.cause.subject), describe::cause);
        output::styled(Style::new().dimmed(), &format!("    because of {why}"))?;
    }
    field_diff::print(&changes.fields, output)
}
