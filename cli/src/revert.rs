//! `wakeline revert`

use std::collections::HashSet;

use anstyle::Style;
use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use wakeline_history::{
    ObjectState, describe,
    restore::{Destination, Item, Revert, SuppliedValues},
};
use wakeline_schemas::{Action, Outcome, Target};
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectFlags, misuse, parse_time},
    output::{self, Output, count, field_diff},
    recorder::Recorder,
    restore::{prompt, value_flags::ValueFlags},
};

/// The function of its outcomes.
const FUNCTION: &str = "wakeline-revert";

/// Show what takes a living object back to an earlier time; --apply does it
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    objects: ObjectFlags,
    /// `2h`, `14:00`, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Timestamp,
    /// Make the change. Without it, it is only shown
    #[arg(long)]
    apply: bool,
    /// Also revert what a controller or an autoscaler sets
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    values: ValueFlags,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { objects, to, .. } = arguments;
    objects.require_names()?;
    if *to > Timestamp::now() {
        return Err(misuse("--to is in the future"));
    }
    if objects.scope.all_clusters {
        return Err(misuse("choose one cluster, with --cluster or --context"));
    }
    let history = objects.source.open(settings).await?;
    let mut states = Vec::new();
    for topic in objects.topics(&history, settings).await? {
        let selection = history.select_topic(&topic);
        let [snapshot] = history.snapshots(&selection, [*to]).await?;
        let state = snapshot.state(&topic).await?.filter(|state| state.event.object().is_some());
        ensure!(
            state.is_some() || objects.selector.is_some(),
            "the log has no such Kubernetes object at that time ({}, at {to}); `wakeline history` shows its life",
            topic.key
        );
        // What a controller makes follows its owner.
        let Some(state) = state.filter(|state| {
            objects.selector.is_none() || (objects.takes(state) && state.object.controller().is_none())
        }) else {
            continue;
        };
        if let Some(unknown) = snapshot.unknown(&state).await? {
            output::note(format!(
                "{} may have been otherwise at that time. {}",
                describe::object(&state.object.reference()),
                describe::unknown(&unknown)
            ));
        }
        states.push(state);
    }
    history.store.progress.finish_and_clear();
    ensure!(!states.is_empty(), "no object had these labels at that time");
    let items: Vec<Item> = states.iter().filter_map(|state| Item::new(state, false, output::note)).collect();
    let mut values =
        SuppliedValues::new(arguments.values.read()?, &items, prompt::on_terminal(false).filter(|_| arguments.apply))?;
    let destination = Destination::connect(settings, states[0].event.clusteruid.as_deref(), false).await?;
    let mut failed = 0;
    for (item, state) in items.iter().zip(&states) {
        let changed = history.redacted_changes(state.event.topic(), *to).await?;
        match revert(settings, arguments, (item, state, &changed), &mut values, &destination, output).await {
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => {
                output::note(format!("{} is not as it was: {error:#}.", item.name));
                failed += 1;
            }
            Ok(()) => {}
        }
    }
    ensure!(failed == 0, "{} could not be reverted in full", count(failed, "object"));
    Ok(())
}

async fn revert(
    settings: &Settings,
    arguments: &Arguments,
    (item, state, changed): (&Item, &ObjectState, &HashSet<String>),
    values: &mut SuppliedValues,
    destination: &Destination,
    output: Output,
) -> anyhow::Result<()> {
    let plan = Revert::plan(item, values, destination, changed, arguments.force).await?;
    if output.is_text() && !plan.changes.is_empty() {
        output::styled(Style::new().bold(), &item.name)?;
        field_diff::print(&plan.changes.fields, output)?;
    }
    plan.notes.iter().for_each(|note| item.note(note));
    let patch = plan.patch(values).await?;
    let fields: Vec<&str> = plan.changes.fields.iter().map(|field| &*field.path).collect();
    let result = match (patch == json!({}), arguments.apply, settings.dry_run) {
        (true, ..) if plan.unreverted.is_empty() => "nothing to revert",
        (true, ..) => "nothing else to revert",
        (_, false, _) => "--apply would make this change",
        (_, _, true) => plan.apply(patch, values, destination).await.map(|()| "would be reverted")?,
        _ => {
            let command = format!("revert --to {}", arguments.to);
            let topic = state.event.topic().clone();
            let mut recorder =
                Recorder::connect(settings, &destination.cluster, FUNCTION, &command, topic, plan.live.uid()).await;
            // Only the fields' names, since the patch may hold secrets. The change itself has the redacted values.
            let action =
                Action::External { name: "revert".to_owned(), details: json!({"to": arguments.to, "fields": fields}) };
            let why = format!("this takes back {}", count(fields.len(), "field"));
            recorder.record(Outcome::Started, &plan.live, Some(&action), &why).await;
            let applied = plan.apply(patch, values, destination).await;
            match &applied {
                Ok(()) => recorder.record(Outcome::Applied, &plan.live, Some(&action), &why).await,
                Err(_) => recorder.record(Outcome::Refused, &plan.live, None, "the write failed").await,
            }
            applied.map(|()| "reverted")?
        }
    };
    if output == Output::Name {
        output::line(describe::name(&item.old.reference()))?;
    } else {
        let value = json!({"object": Target::from(&plan.live), "fields": fields, "result": result});
        output.print(value, format!("{}: {result}", item.name))?;
    }
    let names = plan.unreverted.join(", ");
    ensure!(
        names.is_empty(),
        "{names} changed since, and the log never held the old value, so the new one stays; give the old one with --set"
    );
    Ok(())
}
