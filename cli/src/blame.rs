//! `wakeline blame`

use anstyle::Style;
use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use wakeline_history::{FieldOrigin, describe};
use wakeline_schemas::Family;
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectFlags, parse_time},
    output::{self, Output},
};

const MAX_VALUE_CHARS: usize = 60;

/// Show each field of an object, with when it was last set and by whom
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    objects: ObjectFlags,
    /// As it was at this time
    #[arg(long, alias = "at", value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Leave out the fields of `status`
    #[arg(long)]
    no_status: bool,
}

pub async fn run(
    settings: &Settings,
    Arguments { objects, until, no_status }: &Arguments,
    output: Output,
) -> anyhow::Result<()> {
    objects.require_names()?;
    let history = objects.source.open_for(&objects.scope, settings).await?;
    let topics = objects.topics(&history, settings).await?;
    for topic in &topics {
        ensure!(topic.family == Family::K8s, "only Kubernetes objects have fields to blame: use `wakeline history`");
        let mut blame = history.blame(topic, *until).await?;
        history.store.progress.finish_and_clear();
        ensure!(!blame.fields.is_empty() || until.is_some(), history.not_found(&history.select_topic(topic)));
        let Some(object) = &blame.object else {
            // A selector finds each object that ever had the labels.
            if objects.selector.is_some() {
                continue;
            }
            anyhow::bail!("the log has no such object at that time; `wakeline history` shows its life")
        };
        blame.fields.retain(|field| !no_status || field.path.split(['.', '[']).next() != Some("status"));
        if output == Output::Json {
            for FieldOrigin { path, value, time, is_exact, actor } in &blame.fields {
                let (user, certainty) = actor.as_ref().map(|actor| (&actor.name, actor.certainty.to_string())).unzip();
                output::json(
                    json!({"object": object, "field": path, "value": value, "time": time, "exact": is_exact, "user": user, "match": certainty}),
                )?;
            }
        } else if output == Output::Name {
            output::line(describe::name(object))?;
        } else {
            if topics.len() > 1 {
                output::styled(Style::new().bold().underline(), &describe::object(object))?;
            }
            output::table(["SET", "BY", "FIELD"], blame.fields.iter().map(|field| row(field, output)))?;
        }
        blame.deleted.iter().for_each(|time| {
            output::note(format!("It was deleted at {}. These were its last fields.", describe::clock(*time)))
        });
        if !blame.omitted.is_empty() {
            output::note(format!("The log does not hold its {}.", blame.omitted.join(", ")));
        }
        blame.unknown.iter().for_each(|unknown| output::note(describe::unknown(unknown)));
        output::limitations(&blame.limitations);
    }
    Ok(())
}

fn row(FieldOrigin { path, value, time, is_exact, actor }: &FieldOrigin, output: Output) -> [String; 3] {
    let value = value.to_string();
    [
        format!("{}{}", describe::clock(*time), if *is_exact { "" } else { " or earlier" }),
        actor.as_ref().map_or_else(|| "unknown".to_owned(), describe::actor),
        format!("{path}: {}", output.shortened(&value, MAX_VALUE_CHARS)),
    ]
}
