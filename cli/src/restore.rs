//! `wakeline restore`. It brings an app back, or names what it could not do and fails.

mod prompt;
mod value_flags;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use wakeline_cascade_cleaner::CascadeCleaner;
use wakeline_history::restore::{self, Destination, Item, SuppliedValues};
use wakeline_runtime::Function;
use wakeline_schemas::{Family, Target};
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectArgument, Scope, Source, parse_time},
    output::{self, Output, count},
};

/// Print a deleted object's manifest; --apply creates it
#[derive(clap::Args)]
pub struct Arguments {
    /// Such as `deploy/web`
    #[arg(value_name = "KIND/NAME", value_parser = ObjectArgument::parse_one)]
    object: ObjectArgument,
    #[command(flatten)]
    scope: Scope,
    /// As it was at this time, and not as it last was
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Also all that the cascade cleaner took with it; for a namespace, all that was in it
    #[arg(long)]
    cascade: bool,
    /// Create it. A living object is never overwritten
    #[arg(long)]
    apply: bool,
    /// Allow a cluster other than the one that it lived in
    #[arg(long, requires = "apply")]
    other_cluster: bool,
    /// Give each volume claim a new, empty volume in place of its old one
    #[arg(long)]
    new_volumes: bool,
    #[command(flatten)]
    values: value_flags::ValueFlags,
    #[command(flatten)]
    source: Source,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let source = &arguments.source;
    let history = if arguments.apply { source.open_unchecked(settings).await? } else { source.open(settings).await? };
    let selection = history.select(arguments.scope.query(&history, settings, Some(&arguments.object))).await?;
    let topic = history.locate(&selection).await?;
    ensure!(topic.family == Family::K8s, "only Kubernetes objects can be restored; `wakeline at` prints this one");
    let deleted = history.find_deleted(&topic, arguments.at, arguments.cascade.then_some(CascadeCleaner::NAME)).await?;
    history.store.progress.finish_and_clear();
    output::limitations(&deleted.limitations);
    let items = restore::items(&deleted, arguments.cascade, arguments.new_volumes, output::note);
    let mut values = SuppliedValues::new(arguments.values.read()?, &items, prompt::on_terminal(!arguments.apply))?;
    let mut destination = None;
    if arguments.apply {
        let origin = deleted.states[0].event.clusteruid.as_deref().filter(|_| !arguments.other_cluster);
        destination = Some(Destination::connect(settings, origin, arguments.cascade).await?);
    }

    let mut failed = Vec::new();
    for item in &items {
        let result = match &mut destination {
            Some(destination) => create(item, &mut values, destination, output).await,
            None => print_manifest(item, &mut values, output).await,
        };
        match result {
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => {
                output::note(format!("{} is not restored: {error:#}.", item.name));
                failed.push(item.old.reference());
            }
            Ok(()) => {}
        }
    }
    let mut missing = 0;
    if let Some(destination) = &destination {
        missing = destination.missing(&history, &deleted, &failed).await?;
    }
    let problems = [
        (!failed.is_empty()).then(|| format!("{} could not be restored", count(failed.len(), "object"))),
        (missing > 0).then(|| format!("the app needs {} that restore did not find ready", count(missing, "object"))),
    ];
    let problems: Vec<String> = problems.into_iter().flatten().collect();
    ensure!(problems.is_empty(), "{}", problems.join(", and "));
    Ok(())
}

async fn print_manifest(item: &Item, values: &mut SuppliedValues, output: Output) -> anyhow::Result<()> {
    let completed = item.complete(values).await;
    if let (Err(_), Ok(manifest), Output::Text | Output::Yaml) = (&completed, &item.manifest, output) {
        // As a comment, so that a person sees the rest and `kubectl apply` writes no blank.
        output::commented_manifest(&manifest.object)?;
    }
    let object = completed?;
    if let Some(address) = restore::cluster_ip(&object) {
        item.note(&format!(
            "It asks for its old address, {address}. If that is taken, remove `clusterIP` and `clusterIPs`."
        ));
    }
    output.manifest(object)
}

async fn create(item: &Item, values: &mut SuppliedValues, to: &mut Destination, output: Output) -> anyhow::Result<()> {
    let result = item.create(values, to).await?;
    let value = json!({"object": Target::from(item.old.reference()), "result": result.to_string()});
    Ok(output.print(value, format!("{}: {result}", item.name))?)
}
