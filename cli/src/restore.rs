//! `wakeline restore`. It brings an app back, or names what it could not do and fails.

pub mod prompt;
pub mod value_flags;

use std::io::Write;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use wakeline_cascade_cleaner::CascadeCleaner;
use wakeline_history::{
    describe,
    restore::{self, Destination, Item, Restored, SuppliedValues},
};
use wakeline_runtime::Function;
use wakeline_schemas::{Action, Family, Object, Outcome, Target};
use wakeline_settings::Settings;

use crate::{
    arguments::{ObjectFlags, misuse, parse_time},
    output::{self, Output, count},
    recorder::Recorder,
};

/// The function of its outcomes.
const FUNCTION: &str = "wakeline-restore";

/// Print the manifests of deleted objects; --apply creates them
///
/// With only -n, -l or a kind, it takes all that is gone since --at, or else what was deleted last.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    objects: ObjectFlags,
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
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let objects = arguments.objects.list.objects()?;
    let ObjectFlags { source, selector, scope, .. } = &arguments.objects;
    let is_one = matches!(&objects[..], [only] if only.name.is_some()) && selector.is_none();
    if objects.is_empty() && selector.is_none() && scope.namespace.is_none() {
        return Err(misuse(
            "say what to restore: an object such as `deploy/web`, a namespace with -n, or labels with -l",
        ));
    }
    if scope.all_clusters && !is_one {
        return Err(misuse("choose one cluster, with --cluster or --context"));
    }
    let history = if arguments.apply { source.open_unchecked(settings).await? } else { source.open(settings).await? };
    let selection = arguments.objects.select(&history, settings, objects).await?;
    let deleted = if is_one {
        let topic = history.locate(&selection).await?;
        ensure!(topic.family == Family::K8s, "only Kubernetes objects can be restored; `wakeline at` prints this one");
        history.find_deleted(&topic, arguments.at, arguments.cascade.then_some(CascadeCleaner::NAME)).await?
    } else {
        history.find_gone(&selection, &selector.clone().unwrap_or_default(), arguments.at).await?
    };
    history.store.progress.finish_and_clear();
    output::limitations(&deleted.limitations);
    let items = restore::items(&deleted, arguments.cascade, arguments.new_volumes, output::note);
    let mut values = SuppliedValues::new(arguments.values.read()?, &items, prompt::on_terminal(!arguments.apply))?;
    let mut destination = None;
    let mut recorder = None;
    if arguments.apply {
        let origin = deleted.states[0].event.clusteruid.as_deref().filter(|_| !arguments.other_cluster);
        let connected = Destination::connect(settings, origin, arguments.cascade || !is_one).await?;
        let first = &deleted.states[0];
        let command = arguments.at.map_or_else(|| "restore".to_owned(), |time| format!("restore --at {time}"));
        if !settings.dry_run {
            recorder = Some(
                Recorder::connect(
                    settings,
                    &connected.cluster,
                    FUNCTION,
                    &command,
                    first.event.topic().clone(),
                    first.object.uid(),
                )
                .await,
            );
        }
        destination = Some(connected);
    }

    let mut failed = Vec::new();
    for item in &items {
        let result = match &mut destination {
            Some(destination) => create(item, &mut values, destination, recorder.as_mut(), output).await,
            None if output == Output::Name => match &item.manifest {
                Ok(_) => Ok(output::line(describe::name(&item.old.reference()))?),
                Err(reason) => Err(anyhow::anyhow!("{reason}")),
            },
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
    if !arguments.apply && !is_one {
        let objects = count(items.len() - failed.len(), "object");
        output::note(match history.is_copy {
            true => format!(
                "Archives do not show what exists now. Of these {objects}, --apply would create the missing ones, in this order."
            ),
            false => format!("--apply would create {objects}, in this order."),
        });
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
        write!(std::io::stdout(), "{}", manifest.as_comment())?;
    }
    let object = completed?;
    if let Some(address) = restore::cluster_ip(&object) {
        item.note(&format!(
            "It asks for its old address, {address}. If that is taken, remove `clusterIP` and `clusterIPs`."
        ));
    }
    output.manifest(object)
}

async fn create(
    item: &Item,
    values: &mut SuppliedValues,
    to: &mut Destination,
    recorder: Option<&mut Recorder>,
    output: Output,
) -> anyhow::Result<()> {
    let result = item.create(values, to).await;
    match (&result, recorder, &item.manifest) {
        (Ok(Restored::Created), Some(recorder), Ok(manifest)) => {
            // As the log has it, without the values that were supplied.
            let object = Object::from(manifest.object.clone());
            let action = Action::Create { object: object.clone() };
            recorder.record(Outcome::Applied, &object, Some(&action), "this was created again").await;
        }
        // The error may quote such a value.
        (Err(_), Some(recorder), _) => {
            recorder.record(Outcome::Refused, &item.old, None, "this could not be created again").await;
        }
        _ => {}
    }
    let result = result?;
    if output == Output::Name {
        return Ok(output::line(describe::name(&item.old.reference()))?);
    }
    let value = json!({"object": Target::from(item.old.reference()), "result": result.to_string()});
    Ok(output.print(value, format!("{}: {result}", item.name))?)
}
