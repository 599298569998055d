//! `wakeline at` and `wakeline diff`

use anstyle::{AnsiColor, Style};
use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use wakeline_bus::settings::{Selector, Settings};
use wakeline_history::{Difference, State};

use super::{Scope, Source, say_caveats};
use crate::{
    arguments::{ObjectArgument, parse_time},
    describe, fields,
    output::{self, Format, Output},
};

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct At {
    /// `2h`, `14:00`, `now`, or RFC 3339
    #[arg(value_parser = parse_time)]
    time: Timestamp,
    #[command(flatten)]
    objects: Objects,
}

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Diff {
    /// `2h`, `14:00`, or RFC 3339
    #[arg(value_name = "FROM", value_parser = parse_time)]
    earlier: Timestamp,
    /// The same, or `now`
    #[arg(value_name = "TO", value_parser = parse_time)]
    later: Timestamp,
    #[command(flatten)]
    objects: Objects,
    /// Leave out changes of `status`
    #[arg(long)]
    no_status: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = None)]
struct Objects {
    /// Only this kind or object: `pods`, `deploy/web`, `servers`, `plugins`
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<ObjectArgument>,
    /// Only objects with these labels
    #[arg(long, short = 'l')]
    selector: Option<Selector>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    source: Source,
}

impl Objects {
    fn takes(&self, state: &State) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&state.object["metadata"]["labels"]))
    }
}

pub async fn at(settings: &Settings, At { time, objects }: &At, format: Format) -> anyhow::Result<()> {
    let past = objects.source.open(settings).await?;
    let selection = objects.scope.select(&past, settings, objects.object.as_ref()).await?;
    let [moment] = past.moments(&selection, [*time]).await?;
    past.store.progress.finish_and_clear();
    let (mut rows, mut is_empty) = (Vec::new(), true);
    for topic in moment.topics() {
        let Some(state) = moment.state(topic).await?.filter(|state| objects.takes(state)) else { continue };
        is_empty = false;
        match format {
            Format::Json => output::json(&state.object)?,
            Format::Yaml => Output::Text.manifest(&state.object)?,
            _ => {
                let created = state.object.created().or_else(|| state.object.text("/created_at")?.parse().ok());
                let created = created.map(describe::clock).unwrap_or_default();
                rows.push([
                    topic.origin.clone(),
                    describe::parts(&state.event).0,
                    describe::status(&state.object),
                    created,
                ]);
            }
        }
    }
    if !rows.is_empty() {
        output::table(["CLUSTER", "OBJECT", "STATUS", "CREATED"], rows)?;
    }
    say_caveats(&moment.caveats(&selection));
    let is_named = objects.object.as_ref().is_some_and(|object| object.name.is_some());
    ensure!(!(is_empty && is_named), "the log has no such object at that time; `wakeline history` shows its life");
    if is_empty {
        output::note("The log has no such objects at that time.");
    }
    Ok(())
}

pub async fn diff(settings: &Settings, arguments: &Diff, output: Output) -> anyhow::Result<()> {
    let Diff { earlier, later, objects, no_status } = arguments;
    ensure!(earlier <= later, "FROM is after TO: swap them");
    let past = objects.source.open(settings).await?;
    let selection = objects.scope.select(&past, settings, objects.object.as_ref()).await?;
    let [first, second] = past.moments(&selection, [*earlier, *later]).await?;
    past.store.progress.finish_and_clear();
    let mut counts = [0; 3];
    for topic in first.topics_with(&second) {
        for Difference { before, after, mut patch } in first.differences(&second, topic).await? {
            let is_status = |path: &str| path == "/status" || path.starts_with("/status/");
            patch.retain(|operation| !(*no_status && is_status(operation.path())));
            let (which, word, colour, state) = match (&before, &after) {
                _ if !before.iter().chain(&after).any(|state| objects.takes(state)) => continue,
                (None, Some(state)) => (0, "added", AnsiColor::Green, state),
                (Some(_), Some(_)) if *no_status && fields::of(&patch).is_empty() => continue,
                (Some(_), Some(state)) => (1, "changed", AnsiColor::Yellow, state),
                (Some(state), None) => (2, "removed", AnsiColor::Red, state),
                (None, None) => continue,
            };
            counts[which] += 1;
            if output == Output::Json {
                output::json(
                    json!({"change": word, "subject": topic.to_string(), "object": state.object, "patch": patch}),
                )?;
                continue;
            }
            let unseen = if which == 1 && fields::of(&patch).is_empty() {
                "  (changed back, or in a redacted value)"
            } else {
                ""
            };
            let line = format!("{word:<8} {}{unseen}", describe::parts(&state.event).0);
            output::styled(Style::new().bold().fg_color(Some(colour.into())), &line)?;
            fields::print(&patch)?;
        }
    }
    if output == Output::Text {
        output::line(format!("{} added, {} changed, {} removed.", counts[0], counts[1], counts[2]))?;
    }
    let mut caveats = past.caveats(&selection, Some(*earlier), Some(*later));
    caveats.extend(first.worked_back());
    say_caveats(&caveats);
    Ok(())
}
