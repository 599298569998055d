//! `wakeline at`

use std::collections::BTreeMap;

use anyhow::bail;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use wakeline_history::{ObjectState, Unknown, describe};
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectFlags, TimeArgument},
    output::{self, Output, count},
};

/// Marks an object whose printed state is only the last that the log has.
const UNKNOWN_SINCE: &str = "wakeline.io/unknown-since";

/// Show objects as they were at a time
#[derive(clap::Args)]
pub struct Arguments {
    /// `2h`, `14:00`, `now`, or RFC 3339
    time: TimeArgument,
    #[command(flatten)]
    objects: ObjectFlags,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { time: TimeArgument { time, is_time_of_day }, objects } = arguments;
    if *is_time_of_day {
        let in_full = time.to_zoned(TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S%.f%:z");
        output::note(format!("The time has no date, so this shows {in_full}."));
    }
    let (history, selection) = objects.open(settings).await?;
    let [snapshot] = history.snapshots(&selection, [*time]).await?;
    history.store.progress.finish_and_clear();
    let mut rows = Vec::new();
    let mut found = 0_u64;
    let mut unknowns = BTreeMap::<String, u64>::new();
    for topic in snapshot.topics() {
        let Some(state) = snapshot.state(topic).await?.filter(|state| objects.takes(state)) else { continue };
        let unknown = snapshot.unknown(&state).await?;
        found += 1;
        unknown.iter().for_each(|unknown| *unknowns.entry(unknown.reason.clone()).or_default() += 1);
        match output {
            Output::Json | Output::Yaml => output.manifest(marked(state, unknown))?,
            _ => rows.push([
                topic.origin.clone(),
                describe::parts(&state.event).0,
                match unknown {
                    Some(unknown) => format!("unknown since {}", describe::clock(unknown.since)),
                    None => describe::status(&state.object),
                },
                state.created().map(describe::clock).unwrap_or_default(),
            ]),
        }
    }
    if !rows.is_empty() {
        output::table(["CLUSTER", "OBJECT", "STATUS", "CREATED"], rows)?;
    }
    for (reason, number) in unknowns {
        output::note(format!("{} unknown at that time, and shown as last seen. {reason}", count(number, "object")));
    }
    output::limitations(history.coverage(&selection, Some(*time)).as_slice());
    output::limitations(&snapshot.limitations(&selection));
    if found == 0 && objects.object.as_ref().is_some_and(|object| object.name.is_some()) {
        let reason =
            snapshot.unseen().next().map(|unknown| format!(" {}", describe::unknown(unknown))).unwrap_or_default();
        bail!("the log has no such object at that time; `wakeline history` shows its life.{reason}");
    }
    if found == 0 {
        output::note("The log has no such objects at that time.");
    }
    Ok(())
}

fn marked(state: ObjectState, unknown: Option<Unknown>) -> Value {
    let mut object = state.object.into_value();
    if let Some(unknown) = unknown {
        object["metadata"]["annotations"][UNKNOWN_SINCE] = json!(unknown.since);
    }
    object
}
