//! `wakeline status`

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde_json::json;
use wakeline_bus::{
    Lease,
    log::{Log, WriteProblem},
    source_state::{self, Health, Sources},
};
use wakeline_history::{ClusterFlags, bucket::ArchiveStatus};
use wakeline_settings::{Period, Settings};

use crate::{
    PROGRAM,
    arguments::cluster_in,
    function_status::{FunctionStatus, function_statuses},
    output::{self, Output, count},
};

/// Show the sources, the archive, each consumer's lag, and dead letters
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: ClusterFlags,
}

pub async fn run(settings: &Settings, Arguments { flags }: &Arguments, output: Output) -> anyhow::Result<()> {
    let log = Log::connect(settings, PROGRAM).await?;
    let problem = log.announced_write_problem().await;
    // A full server may not even answer requests.
    report(settings, flags, log, problem.as_ref(), output).await.map_err(|error| problem.map_or(error, Into::into))
}

async fn report(
    settings: &Settings,
    flags: &ClusterFlags,
    log: Log,
    problem: Option<&WriteProblem>,
    output: Output,
) -> anyhow::Result<()> {
    let cluster = &*cluster_in(&log, flags, settings).await?;
    let state = log.state().await?;
    let mut scopes: Vec<String> =
        wakeline_bridge::sources(settings).iter().filter_map(|source| source.scope()).collect();
    // The flags may have chosen another cluster than that of the settings.
    scopes.retain(|scope| **scope != *settings.cluster);
    let mut bridge = None;
    let mut sources = Sources::new();
    for scope in [cluster].into_iter().chain(scopes.iter().map(String::as_str)) {
        // The health that a stopped bridge left behind is out of date.
        if let Some(holder) = Lease::holder(&log, &source_state::lease_key(scope)).await? {
            sources.extend(
                log.state_bucket().peek::<Sources>(&source_state::sources_key(scope)).await?.unwrap_or_default(),
            );
            bridge.get_or_insert(holder);
        }
    }
    if problem.is_some() {
        let blocked = Health::Failing("its changes cannot be stored".to_owned());
        sources.values_mut().filter(|health| **health == Health::Watching).for_each(|health| *health = blocked.clone());
    }
    let letters = log.dead_letters(cluster, None).await?;
    let functions = function_statuses(settings, cluster, &log.function_consumers(cluster).await?, &letters)?;

    let scripts = crate::scripts::functions(&log, cluster).await?.into_iter();
    let stuck: BTreeMap<_, _> = scripts.filter_map(|(name, record)| Some((name, record.problem?))).collect();

    let archive = ArchiveStatus::read(settings, &log).await?;
    let consumers = log.other_consumers().await?;
    let consumers = consumers.iter().map(|info| {
        (&info.name, info.num_pending + info.num_ack_pending as u64, info.num_waiting > 0 || info.push_bound)
    });
    if output == Output::Json {
        let consumers: Vec<_> =
            consumers.map(|(name, lag, active)| json!({"name": name, "lag": lag, "active": active})).collect();
        let stream = json!({"stream": log.stream_name(), "events": state.messages, "bytes": state.bytes,
            "maxBytes": state.max_bytes, "problem": problem.as_ref().map(ToString::to_string),
            "firstSequence": state.first_sequence, "lastSequence": state.last_sequence});
        let status = json!({"cluster": cluster, "log": stream, "bridge": bridge, "sources": sources,
            "functions": functions, "scriptProblems": stuck, "deadLetters": letters.len(), "archive": archive, "consumers": consumers});
        return Ok(output::json(status)?);
    }
    let retention = state.retention.map_or_else(|| "ever".to_owned(), |time| Period(time).to_string());
    let bound =
        state.max_bytes.map_or_else(|| "with no bound".to_owned(), |most| format!("of at most {}", ByteSize(most)));
    let size = format!("{}, {} {bound}", count(state.messages, "event"), ByteSize(state.bytes));
    output::line(format!("Cluster:  {cluster}"))?;
    output::line(format!("Log:      {}, {size}, kept for {retention}", log.stream_name()))?;
    let bridge = match (bridge, problem) {
        (Some(holder), _) => format!("active on {holder}"),
        (None, Some(_)) => "not active".to_owned(),
        (None, None) => "not running".to_owned(),
    };
    output::line(format!("Bridge:   {bridge}"))?;
    if let Some(archive) = &archive {
        output::line(format!("Archive:  {}", archive.summary()))?;
        archive.warnings.iter().try_for_each(|warning| output::line(format!("Warning:  {warning}")))?;
    }
    problem.iter().try_for_each(|problem| output::line(format!("Problem:  {problem}.")))?;
    if !sources.is_empty() {
        output::line("")?;
        output::table(["SOURCE", "STATE", "PROBLEM"], sources.into_iter().map(source_row))?;
    }
    if !functions.is_empty() {
        output::line("")?;
        let header = ["FUNCTION", "MODE", "STATE", "LAG", "DEAD LETTERS", "NOTE"];
        output::table(header, functions.iter().map(function_row))?;
    }
    if consumers.len() > 0 {
        output::line("")?;
        let row = |(name, lag, active): (&String, u64, bool)| {
            [name.clone(), if active { "listening" } else { "not listening" }.to_owned(), lag.to_string()]
        };
        output::table(["CONSUMER", "STATE", "LAG"], consumers.map(row))?;
    }
    for (name, problem) in &stuck {
        output::line(format!("{name}: {}. {}", problem.reason, problem.message))?;
    }
    if !letters.is_empty() {
        output::line("")?;
        output::line(format!("{}: see `wakeline dead-letters list`.", count(letters.len(), "dead letter")))?;
    }
    Ok(())
}

/// With the words of `-o json`.
fn source_row((name, health): (String, Health)) -> [String; 3] {
    let [state, problem] = ["state", "detail"].map(|field| json!(health)[field].as_str().map(str::to_owned));
    [name, state.unwrap_or_default(), problem.unwrap_or_default()]
}

fn function_row(status: &FunctionStatus) -> [String; 6] {
    let mode = match (status.off, status.dry_run) {
        (true, _) => "off",
        (false, true) => "dry run",
        (false, false) => "live",
    };
    let state = if status.active { "listening" } else { "not listening" };
    let lag = status.lag.to_string();
    let letters = status.dead_letters.to_string();
    let name = status.consumer.split('_').skip(1).filter(|part| *part != "dry-run").collect::<Vec<_>>().join(" ");
    [&name, mode, state, &lag, &letters, status.note.unwrap_or_default()].map(str::to_owned)
}
