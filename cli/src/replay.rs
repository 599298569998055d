//! `wakeline replay`

mod forwarder;
mod resend;

use std::collections::BTreeSet;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, bail, ensure};
use futures::future::OptionFuture;
use serde_json::json;
use wakeline_history::{
    History, describe,
    replay::{Finding, Verdict},
};
use wakeline_runner::{Spec, offline::with_usual_kinds};
use wakeline_runtime::Loaded;
use wakeline_settings::{FORWARDER, Settings};

use self::resend::Destination;
use crate::{
    arguments::{EventFlags, Scope, misuse},
    functions,
    output::{self, Names, Output, count},
    scripts::{self, Params},
};

/// Run a function over past events and compare with what was done, or send past events again
///
/// A function's replay writes nothing and needs no cluster.
#[derive(clap::Args)]
#[command(mut_arg("since", |since| since.required(true)))]
pub struct Arguments {
    /// A script's file, or a function or `forwarder` with its table in the settings. With --to-…, the events that it would get
    #[arg(required_unless_present_any = ["to_subject", "to_url"])]
    function: Option<String>,
    #[command(flatten)]
    params: Params,
    /// Show only what differs from what was done
    #[arg(long, conflicts_with_all = ["to_subject", "to_url"])]
    differences: bool,
    #[command(flatten)]
    flags: EventFlags,
    #[command(flatten)]
    destination: Destination,
}

fn is_script(name: &str) -> bool {
    functions::BUILT_IN.iter().all(|known| known.name != name)
}

/// A Function's outcomes and applied objects carry its namespace, so a script is compared with them under that name.
async fn as_deployed(spec: Spec, scope: &Scope, history: &History, settings: &Settings) -> anyhow::Result<Spec> {
    if scope.namespace.is_some() || scope.all_namespaces {
        return Ok(spec.deployed_in(scope.namespace.as_deref()));
    }
    let Some(log) = &history.store.log else { return Ok(spec) };
    let running = scripts::functions(log, &history.cluster(settings)).await?;
    if running.iter().any(|(name, _)| name == spec.name()) {
        return Ok(spec);
    }
    let suffix = format!(".{}", spec.name());
    match Vec::from_iter(BTreeSet::from_iter(running.iter().filter_map(|(name, _)| name.strip_suffix(&suffix))))[..] {
        [] => Ok(spec),
        [namespace] => {
            output::note(format!(
                "This replays it as {namespace}{suffix}, which is deployed. -n or -A chooses otherwise."
            ));
            Ok(spec.deployed_in(Some(namespace).filter(|name| !name.is_empty())))
        }
        _ => bail!(
            "{} is deployed more than once: choose a Function with -n, or the ClusterFunction with -A",
            spec.name()
        ),
    }
}

async fn load(settings: &Settings, name: &str, arguments: &Arguments) -> anyhow::Result<Loaded> {
    let Arguments { params, flags, destination, .. } = arguments;
    if is_script(name) {
        let mut spec = params.spec(name, settings)?;
        let history = flags.open(settings).await?;
        if !destination.is_given() {
            spec = as_deployed(spec, &flags.scope, &history, settings).await?;
        }
        let catalog = with_usual_kinds(&history.catalog(&history.cluster(settings)));
        return Ok(scripts::load(spec, settings, &catalog).await?.loaded());
    }
    let found = functions::load(settings)?.into_iter().find(|function| function.name() == name);
    let remedy = format!("give --config a file with its table, [functions.{name}]");
    found.with_context(|| format!("the settings have no built-in function {name}: {remedy}"))
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { function, differences, flags, destination, .. } = arguments;
    if function.as_deref() == Some(FORWARDER) {
        return forwarder::run(settings, arguments, output).await;
    }
    ensure!(destination.route.is_none() || destination.is_given(), misuse("--route goes with `forwarder` or --to-url"));
    let mut flags = flags.clone();
    if function.as_deref().is_some_and(is_script) && !destination.is_given() {
        // It says where the script is deployed, and is no filter.
        flags.scope.namespace = None;
    }
    let function =
        OptionFuture::from(function.as_deref().map(|name| load(settings, name, arguments))).await.transpose()?;
    let Some(function) = function.as_ref().filter(|_| !destination.is_given()) else {
        return destination.send(settings, &flags, function.as_ref()).await;
    };
    let history = flags.open(settings).await?;
    let filter = flags.filter()?;
    ensure!(
        !flags.has_filters(),
        misuse("a function is replayed over all that wakes it: filters go with --to-subject or --to-url")
    );
    let since = filter.since.context("--since is needed")?;
    let report = history.replay(function, &history.cluster(settings), since, filter.until).await?;
    history.store.progress.finish_and_clear();
    let mut names = Names::default();
    for finding in &report.findings {
        match output {
            _ if *differences && matches!(finding.verdict, Verdict::Same | Verdict::Refused) => {}
            Output::Json => output::json(finding)?,
            Output::Name if matches!(finding.verdict, Verdict::Same | Verdict::New) => {
                names.print(&finding.target.object)?
            }
            Output::Name => {}
            _ => print(finding, output)?,
        }
    }
    if output.is_text() {
        let [same, new, dropped, refused, undecided] =
            [Verdict::Same, Verdict::New, Verdict::Dropped, Verdict::Refused, Verdict::Undecided]
                .map(|verdict| report.findings.iter().filter(|finding| finding.verdict == verdict).count());
        output::line(format!(
            "{}: {} as applied, {new} new, {dropped} applied but no longer planned, {refused} refused, \
             {undecided} undecided. Nothing was written.",
            count(report.decisions, "decision"),
            count(same, "write")
        ))?;
    }
    output::limitations(&report.limitations);
    Ok(())
}

fn print(Finding { verdict, time, target, actions, reason, .. }: &Finding, output: Output) -> std::io::Result<()> {
    let colour = match verdict {
        Verdict::Same | Verdict::Refused => None,
        Verdict::New => Some(AnsiColor::Green),
        Verdict::Dropped => Some(AnsiColor::Red),
        Verdict::Undecided => Some(AnsiColor::Yellow),
    };
    let line = format!("{}  {verdict:<9}  {}  {reason}", describe::full_time(*time), describe::object(&target.object));
    output::styled(Style::new().fg_color(colour.map(Into::into)), &line)?;
    let details = actions.iter().map(|action| format!("    {}", output.shortened(&json!(action).to_string(), 400)));
    details.into_iter().try_for_each(|line| output::styled(Style::new().dimmed(), &line))
}
