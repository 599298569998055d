//! `wakeline fn dev`

use std::{fs, time::Duration};

use anstyle::AnsiColor;
use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_history::describe;
use wakeline_kubernetes::Cluster;
use wakeline_runner::offline::redacted;
use wakeline_runtime::{ApiOnlyReader, ClusterReader, LiveRead};
use wakeline_schemas::{Action, GroupKind, Step};
use wakeline_settings::{DnsLabel, Settings};

use super::Params;
use crate::{
    PROGRAM,
    output::{self, count},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Show what a script would do to kubectl's current cluster, again each time that you save it
///
/// It runs on a copy in memory, writes nothing, and needs no NATS.
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// The script's file, or an entry of the catalogue
    file: String,
    /// Run it as a Function of this namespace. By default it sees the whole cluster
    #[arg(long, short)]
    namespace: Option<DnsLabel>,
    #[command(flatten)]
    params: Params,
    /// Stop after the first run
    #[arg(long)]
    pub once: bool,
}

pub async fn run(settings: &Settings, arguments: &Arguments) -> anyhow::Result<()> {
    let reader = ApiOnlyReader::new(Cluster::connect(&settings.kubernetes, PROGRAM).await?, PROGRAM);
    if arguments.once || !super::is_file(&arguments.file) {
        return run_once(settings, arguments, &reader).await;
    }
    let saved_at = || fs::metadata(&arguments.file).and_then(|file| file.modified()).ok();
    loop {
        let last = saved_at();
        if let Err(error) = run_once(settings, arguments, &reader).await {
            output::styled(AnsiColor::Red.on_default(), &format!("error: {error:#}"))?;
        }
        output::note(format!("Waiting for {} to be saved. Ctrl-C stops.", arguments.file));
        // An editor may remove the file before it writes the new one.
        while saved_at().is_none_or(|time| Some(time) == last) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

async fn run_once(settings: &Settings, arguments: &Arguments, reader: &ApiOnlyReader) -> anyhow::Result<()> {
    let (spec, namespace) = (arguments.params.spec(&arguments.file, settings)?, arguments.namespace.as_ref());
    if let Some(name) = namespace {
        // A team may not be allowed to read it.
        let found = reader.live(&LiveRead::one(&GroupKind::new("", "Namespace").named(None, name))).await;
        anyhow::ensure!(!found.is_ok_and(|found| found.is_empty()), "the cluster has no namespace {name}");
    }
    let function = super::load_within(namespace, spec, settings, &*reader.catalog(None).await?).await?;
    if function.handles_events() {
        output::note(format!("`handle` needs events: try `wakeline replay {} --since 1h`.", arguments.file));
    }
    let sandbox = function.sandbox(Timestamp::now());
    let mut objects = Vec::new();
    for list in function.lists() {
        objects.extend(reader.live(&list).await?);
    }
    let read = objects.len();
    sandbox.start_with(objects);
    sandbox.try_settle().await?;
    function.take_printed().iter().try_for_each(|line| output::line(format!("printed: {line}")))?;
    let mut writes = sandbox.writes();
    let mut seen = std::collections::HashSet::new();
    writes.retain(|step| !matches!(step.action, Action::External { .. }) || seen.insert(step.target.clone()));
    writes.iter().try_for_each(print)?;
    let mut refusals = sandbox.refusals();
    refusals.dedup();
    for refusal in &refusals {
        let (word, colour) =
            if refusal.is_failure { ("failed", AnsiColor::Red) } else { ("refused", AnsiColor::Yellow) };
        output::styled(
            colour.on_default(),
            &format!("{word} {}: {}", describe::object(&refusal.target.object), refusal.reason),
        )?;
    }
    output::line(format!(
        "It read {}, and would make {}. Nothing was written.",
        count(read, "object"),
        count(writes.len(), "write")
    ))?;
    let failures = refusals.iter().filter(|refusal| refusal.is_failure).count();
    anyhow::ensure!(failures == 0, "{} failed", count(failures, "decision"));
    Ok(())
}

fn print(step: &Step) -> std::io::Result<()> {
    let target = describe::object(&step.target.object);
    let (verb, before, after) = match &step.action {
        Action::Create { object } => ("create", Value::Null, Value::clone(object)),
        Action::Patch { patch, .. } => {
            let before = step.seen().map(|seen| redacted(seen).object.into_value()).unwrap_or_default();
            let mut after = before.clone();
            json_patch::merge(&mut after, patch);
            ("patch", before, after)
        }
        Action::Delete { .. } => ("delete", Value::Null, Value::Null),
        Action::Evict => ("evict", Value::Null, Value::Null),
        Action::External { details, .. } => return output::line(format!("emit {}", json!(details))),
    };
    let hidden = if step.secret.is_some() { " Its secret values are not shown." } else { "" };
    output::line(format!("{verb} {target}: {}{hidden}", step.reason))?;
    output::yaml_diff(&before, &after)
}
