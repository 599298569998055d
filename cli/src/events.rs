//! `wakeline events`

use std::io::{self, BufWriter, IsTerminal, Write};

use wakeline_history::{Actor, describe};
use wakeline_schemas::{Data, Event, escaping::printable};
use wakeline_settings::Settings;

use crate::{
    arguments::{EventFlags, ObjectArgument},
    output::{self, Output},
};

/// List past events, with the user behind each
#[derive(clap::Args)]
pub struct Arguments {
    /// Only this kind or object: `pods`, `deploy/web`, `servers`, `plugins`
    #[arg(value_name = "KIND[/NAME]", conflicts_with = "kind")]
    object: Option<ObjectArgument>,
    #[command(flatten)]
    flags: EventFlags,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { object, flags } = arguments;
    let history = flags.open(settings).await?;
    let filter = flags.filter()?;
    let selection = history.select(flags.query(&history, settings, object.as_ref())).await?;
    let mut events = history.events(&selection, &filter);
    let mut count = 0_u64;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
    let is_terminal = io::stdout().is_terminal();
    if output == Output::Csv {
        out.write_all(&output::csv(CSV_HEADER.map(str::to_owned)))?;
    }
    while let Some((event, actor)) = events.next().await? {
        if count == 0 && is_terminal {
            // From here on the lines themselves show the progress.
            history.store.progress.finish_and_clear();
        }
        match output {
            Output::Json => writeln!(out, "{}", output::to_json(wakeline_history::with_user(&event, actor.as_ref()))?)?,
            Output::Csv => out.write_all(&output::csv(csv_row(&event, actor.as_ref())))?,
            _ => {
                if count == 0 {
                    writeln!(out, "{}", row(["TIME", "ACTION", "OBJECT", "USER", "DETAIL"]))?;
                }
                let (about, detail) = describe::parts(&event);
                let user = actor.as_ref().map(describe::actor);
                let about = if flags.scope.all_clusters { format!("{}: {about}", event.topic().origin) } else { about };
                let time = describe::full_time(event.time);
                writeln!(out, "{}", row([&time, &event.subject.last, &about, &user.unwrap_or_default(), &detail]))?;
            }
        }
        count += 1;
        if is_terminal {
            out.flush()?;
        }
    }
    history.store.progress.finish_and_clear();
    out.flush()?;
    if count == 0 {
        output::note("No event fits.");
    }
    let mut limitations = history.limitations(&selection, filter.since, filter.until);
    if filter.user.is_some() {
        limitations.extend(history.audit_limitation(&selection.cluster, &filter).await?);
    }
    output::limitations(history.coverage(&selection, filter.until).as_slice());
    output::limitations(&limitations);
    Ok(())
}

/// Fixed widths, since the rows are printed as they come.
fn row([time, action, object, user, detail]: [&str; 5]) -> String {
    printable(format!("{time:<23}  {action:<14}  {object:<44}  {user:<24}  {detail}").trim_end())
}

const CSV_HEADER: [&str; 12] =
    ["sequence", "time", "source", "cluster", "action", "kind", "namespace", "name", "user", "match", "detail", "id"];

fn csv_row(event: &Event, actor: Option<&Actor>) -> [String; 12] {
    let text = |value: Option<&String>| value.cloned().unwrap_or_default();
    let (kind, namespace, name) = match &event.data {
        Data::Plugin(plugin) => (Some(&plugin.r#type), Some(&plugin.node), Some(&plugin.name)),
        Data::Audit(write) => (Some(&write.resource), write.namespace.as_ref(), write.name.as_ref()),
        _ => (event.kind.as_ref(), event.namespace.as_ref(), event.name.as_ref()),
    };
    [
        event.sequence.to_string(),
        event.time.to_string(),
        event.topic().family.to_string(),
        event.topic().origin.clone(),
        event.subject.last.clone(),
        text(kind),
        text(namespace),
        text(name),
        text(actor.map(|actor| &actor.name)),
        actor.map(|actor| actor.certainty.to_string()).unwrap_or_default(),
        describe::parts(event).1,
        event.id.clone(),
    ]
}
