//! `wakeline at`

mod command;

use std::{collections::BTreeMap, ffi::OsString, io::Write};

use anyhow::bail;
use jiff::tz::TimeZone;
use serde_json::json;
use wakeline_history::{describe, kubectl::columns};
use wakeline_schemas::Data;
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectFlags, TimeArgument, misuse},
    output::{self, Output, count, jsonpath},
};

/// Show objects as they were at a time, or run kubectl or k9s against that moment
#[derive(clap::Args)]
pub struct Arguments {
    /// `2h`, `14:00`, `now`, or RFC 3339
    time: TimeArgument,
    #[command(flatten)]
    objects: ObjectFlags,
    /// Run this with a KUBECONFIG whose server is a read-only Kubernetes API of that moment
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { time: TimeArgument { time, is_time_of_day }, objects, command } = arguments;
    if *is_time_of_day {
        let in_full = time.to_zoned(TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S%.f%:z");
        output::note(format!("The time has no date, so this shows {in_full}."));
    }
    if !command.is_empty() {
        return command::run(settings, objects, *time, command).await;
    }
    if objects
        .list
        .objects()
        .is_ok_and(|all| all.first().is_some_and(|first| ["kubectl", "k9s"].contains(&first.resource.parts().0)))
    {
        return Err(misuse("put `--` before the command, as in `wakeline at 14:00 -- kubectl get pods`"));
    }
    let (history, selection) = objects.open(settings).await?;
    let [snapshot] = history.snapshots(&selection, [*time]).await?;
    history.store.progress.finish_and_clear();
    let mut rows = Vec::new();
    let mut items = Vec::new();
    let mut found = 0_u64;
    let mut omitted = std::collections::BTreeSet::new();
    let mut unknowns = BTreeMap::<String, u64>::new();
    for topic in snapshot.topics() {
        let Some(state) = snapshot.state(topic).await?.filter(|state| objects.takes(state)) else { continue };
        let unknown = snapshot.unknown(&state).await?;
        found += 1;
        if let (Data::Change(data), Output::Json | Output::Yaml) = (&state.event.data, output) {
            omitted.extend(data.omitted.iter().cloned());
        }
        unknown.iter().for_each(|unknown| *unknowns.entry(unknown.reason.clone()).or_default() += 1);
        match output {
            _ if jsonpath::chosen().is_some() => items.push(state.marked(unknown.as_ref())),
            Output::Json | Output::Yaml => output.manifest(state.marked(unknown.as_ref()))?,
            Output::Name => output::line(describe::name_in(&state.event))?,
            _ => rows.push([
                topic.origin.clone(),
                describe::parts(&state.event).0,
                match unknown {
                    Some(unknown) => format!("unknown since {}", describe::clock(unknown.since)),
                    None => describe::status(&state.object),
                },
                state.created().map(describe::clock).unwrap_or_default(),
                if output == Output::Wide { details(&state.object, *time) } else { String::new() },
            ]),
        }
    }
    if let Some(template) = jsonpath::chosen() {
        // As in kubectl: one named object stands alone, and no line end is added.
        let is_one = objects.list.one().is_ok() && items.len() == 1;
        let value = if is_one { items.remove(0) } else { json!({"apiVersion": "v1", "kind": "List", "items": items}) };
        write!(std::io::stdout(), "{}", template.render(&value))?;
        std::io::stdout().flush()?;
    }
    if output == Output::Wide && !rows.is_empty() {
        output::table(["CLUSTER", "OBJECT", "STATUS", "CREATED", "DETAILS"], rows)?;
    } else if !rows.is_empty() {
        output::table(
            ["CLUSTER", "OBJECT", "STATUS", "CREATED"],
            rows.into_iter().map(|[cluster, object, status, created, _]| [cluster, object, status, created]),
        )?;
    }
    for (reason, number) in unknowns {
        output::note(format!("{} unknown at that time, and shown as last seen. {reason}", count(number, "object")));
    }
    if !omitted.is_empty() {
        output::note(format!("Of some objects, the log does not hold {}.", Vec::from_iter(omitted).join(", ")));
    }
    output::limitations(history.coverage(&selection, Some(*time)).as_slice());
    output::limitations(&snapshot.limitations(&selection));
    if found == 0 && selection.is_by_name() {
        let reason =
            snapshot.unseen().next().map(|unknown| format!(" {}", describe::unknown(unknown))).unwrap_or_default();
        bail!("the log has no such object at that time; `wakeline history` shows its life.{reason}");
    }
    if found == 0 {
        output::note("The log has no such objects at that time.");
    }
    Ok(())
}

/// The cells that `kubectl get -o wide` would show.
fn details(object: &wakeline_schemas::Object, now: jiff::Timestamp) -> String {
    let cells = columns::of(object, now)
        .into_iter()
        .filter(|column| !["Name", "Age", "Status"].contains(&column.name) && column.value != "<none>");
    cells
        .map(|column| format!("{}={}", column.name.to_lowercase().replace(' ', "-"), column.value))
        .collect::<Vec<_>>()
        .join(" ")
}
