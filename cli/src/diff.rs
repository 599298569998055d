//! `wakeline diff`

use std::collections::{BTreeMap, BTreeSet};

use anstyle::AnsiColor;
use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use wakeline_history::{Difference, DifferenceKind, describe, field_changes::Edit};
use wakeline_schemas::Data;
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectFlags, misuse, parse_time},
    output::{self, Output, field_diff},
};

/// For each kind. While the bridge is down all objects are unknown, and would hide the changes.
const MAX_UNKNOWN: usize = 20;

/// Show what was added, changed and removed between two times
#[derive(clap::Args)]
pub struct Arguments {
    /// `2h`, `14:00`, or RFC 3339
    #[arg(value_name = "FROM", value_parser = parse_time)]
    earlier: Timestamp,
    /// The same, or `now`
    #[arg(value_name = "TO", value_parser = parse_time)]
    later: Timestamp,
    #[command(flatten)]
    objects: ObjectFlags,
    /// Leave out changes of `status`
    #[arg(long)]
    no_status: bool,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { earlier, later, objects, no_status } = arguments;
    ensure!(earlier <= later, misuse("FROM is after TO: swap them"));
    let (history, selection) = objects.open(settings).await?;
    let [first, second] = history.snapshots(&selection, [*earlier, *later]).await?;
    history.store.progress.finish_and_clear();
    let mut report = Report::default();
    for topic in BTreeSet::from_iter(first.topics().chain(second.topics())) {
        for difference in first.differences(&second, topic).await? {
            let difference = if *no_status { difference.without_status() } else { Some(difference) };
            match difference.filter(|found| found.before.iter().chain(&found.after).any(|state| objects.takes(state))) {
                Some(difference) if output == Output::Json => print_json(&difference)?,
                Some(Difference { before, after, .. }) if output == Output::Name => {
                    after.or(before).map_or(Ok(()), |state| output::line(describe::name_in(&state.event)))?;
                }
                Some(difference) => report.print(&difference, output)?,
                None => {}
            }
        }
    }
    if output.is_text() {
        report.finish()?;
    }
    let mut limitations = history.limitations(&selection, Some(*earlier), Some(*later));
    limitations.extend(first.reconstruction_limitations());
    output::limitations(history.coverage(&selection, Some(*later)).as_slice());
    output::limitations(&limitations);
    Ok(())
}

fn colour(kind: DifferenceKind) -> AnsiColor {
    match kind {
        DifferenceKind::Added => AnsiColor::Green,
        DifferenceKind::Changed => AnsiColor::Yellow,
        DifferenceKind::Removed => AnsiColor::Red,
        DifferenceKind::Unknown => AnsiColor::Magenta,
    }
}

fn print_json(Difference { kind, before, after, patch, changes, unknown }: &Difference) -> std::io::Result<()> {
    let Some(state) = after.as_ref().or(before.as_ref()) else { return Ok(()) };
    let redacted = changes.fields.iter().filter(|field| field.edit == Edit::Redacted);
    let redacted: Vec<&String> = redacted.map(|field| &field.path).collect();
    let mut line = json!({"change": kind.to_string(), "subject": state.event.topic().to_string(),
        "object": state.object, "patch": patch, "redactedChanges": (!redacted.is_empty()).then_some(redacted),
        "note": changes.unseen.map(|unseen| unseen.to_string()), "unknown": unknown});
    line.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    output::json(line)
}

#[derive(Default)]
struct Report {
    added: usize,
    changed: usize,
    removed: usize,
    /// By kind.
    unknown: BTreeMap<String, usize>,
}

impl Report {
    fn print(&mut self, difference: &Difference, output: Output) -> std::io::Result<()> {
        let Difference { kind, before, after, changes, unknown, .. } = difference;
        let Some(state) = after.as_ref().or(before.as_ref()) else { return Ok(()) };
        let about = describe::parts(&state.event).0;
        let count = match kind {
            DifferenceKind::Added => &mut self.added,
            DifferenceKind::Changed => &mut self.changed,
            DifferenceKind::Removed => &mut self.removed,
            DifferenceKind::Unknown => {
                let resource = match &state.event.data {
                    Data::Cloud(data) => data.resource.clone(),
                    Data::Plugin(plugin) => plugin.r#type.clone(),
                    _ => state.object.kind().to_lowercase(),
                };
                self.unknown.entry(resource).or_default()
            }
        };
        *count += 1;
        if *kind == DifferenceKind::Unknown && *count > MAX_UNKNOWN {
            return Ok(());
        }
        let changed_back = (*kind == DifferenceKind::Changed && changes.is_empty()).then_some("changed back");
        let unseen = changes.unseen.map(|unseen| unseen.to_string()).or(changed_back.map(str::to_owned));
        let remarks = unseen.into_iter().chain(unknown.as_ref().map(describe::unknown));
        let line = remarks.fold(format!("{kind:<8} {about}"), |line, remark| format!("{line}  ({remark})"));
        output::styled(colour(*kind).on_default().bold(), &line)?;
        field_diff::print(&changes.fields, output)
    }

    fn finish(self) -> std::io::Result<()> {
        let Self { added, changed, removed, unknown } = self;
        for (resource, count) in unknown.iter().filter(|(_, count)| **count > MAX_UNKNOWN) {
            output::line(format!("unknown  {} more of the kind {resource}; `-o json` lists all", count - MAX_UNKNOWN))?;
        }
        let unknown =
            if unknown.is_empty() { String::new() } else { format!(", {} unknown", unknown.values().sum::<usize>()) };
        output::line(format!("{added} added, {changed} changed, {removed} removed{unknown}."))
    }
}
