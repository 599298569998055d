//! `wakeline restore`

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;
use wakeline_bus::{
    cluster::{Catalog, Cluster},
    settings::Settings,
};
use wakeline_cascade_cleaner::CascadeCleaner;
use wakeline_history::manifest::{self, Manifest};
use wakeline_schemas::{Family, Object, Target};
use wakeline_sdk::Function;

use super::{Scope, Source, say_caveats};
use crate::{
    PROGRAM,
    arguments::{ObjectArgument, parse_time},
    describe,
    output::{self, Output, count},
};

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// Such as `deploy/web`
    #[arg(value_name = "KIND/NAME", value_parser = ObjectArgument::parse_one)]
    object: ObjectArgument,
    #[command(flatten)]
    scope: Scope,
    /// As it was at this time, and not as it last was
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Also all that the cascade cleaner took with it
    #[arg(long)]
    cascade: bool,
    /// Create it. A living object is never overwritten
    #[arg(long)]
    apply: bool,
    /// Allow a cluster other than the one that it lived in
    #[arg(long, requires = "apply")]
    other_cluster: bool,
    #[command(flatten)]
    source: Source,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let past = arguments.source.open(settings).await?;
    let topic = past.locate(&arguments.scope.select(&past, settings, Some(&arguments.object)).await?).await?;
    ensure!(topic.family == Family::K8s, "only Kubernetes objects can be restored; `wakeline at` prints this one");
    let lost = past.lost(&topic, arguments.at, arguments.cascade.then_some(CascadeCleaner::NAME)).await?;
    past.store.progress.finish_and_clear();
    say_caveats(&lost.caveats);
    let mut target = None;
    if arguments.apply {
        let cluster = Cluster::connect(&settings.kubernetes, PROGRAM).await?;
        let is_other =
            cluster.uid().await?.zip(lost.states[0].event.clusteruid.as_ref()).is_some_and(|(is, was)| is != *was);
        ensure!(
            arguments.other_cluster || !is_other,
            "it did not live in the cluster at {}: check the kubeconfig, or pass --other-cluster",
            cluster.url()
        );
        target = Some((Catalog::discover(&cluster).await?, cluster));
    }

    let mut failures = 0_u32;
    for (index, state) in lost.states.iter().enumerate() {
        let (reference, is_root) = (state.object.reference(), index == 0);
        let name = describe::object(&reference);
        if !is_root && state.object.kind() == "Pod" {
            output::note(format!("{name} is left out: its workload makes new Pods."));
            continue;
        }
        let restoring = async {
            let Manifest { object, notes } = manifest::clean(state).map_err(anyhow::Error::msg)?;
            notes.iter().for_each(|note| output::note(format!("{name}: {note}")));
            let Some((catalog, cluster)) = &target else { return output.manifest(object) };
            let result = match create(cluster, catalog, &object.into(), settings.dry_run).await? {
                true if settings.dry_run => "would be created",
                true => "created",
                false if arguments.cascade => "exists, and is left as it is",
                false => bail!("it exists, and is never overwritten; without --apply its manifest is printed"),
            };
            Ok(output.print(
                json!({"object": Target::from(reference.clone()), "result": result}),
                format!("{name}: {result}"),
            )?)
        };
        match restoring.await {
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) if is_root && lost.states.len() == 1 => {
                return Err(error.context(format!("{name} is not restored")));
            }
            Err(error) => {
                failures += 1;
                output::note(format!("{name} is not restored: {error:#}."));
            }
            Ok(()) => {}
        }
    }
    ensure!(failures == 0, "{} could not be restored", count(failures, "object"));
    Ok(())
}

/// False if the name is taken.
async fn create(cluster: &Cluster, catalog: &Catalog, object: &Object, dry_run: bool) -> anyhow::Result<bool> {
    let resource = catalog.served(object.api_version(), object.kind());
    let resource = resource
        .with_context(|| format!("the cluster does not serve it in {}: apply its CRD", object.api_version()))?;
    // Asked first, since a Service's port that is taken would be reported before its name.
    if cluster.find::<Object>(&resource.object_path(object.namespace(), object.name())).await?.is_some() {
        return Ok(false);
    }
    let path = format!(
        "{}?fieldManager={PROGRAM}{}",
        resource.path(object.namespace()),
        if dry_run { "&dryRun=All" } else { "" }
    );
    match cluster.write(Method::POST, &path, object).await {
        Err(error) if error.code() == Some(409) => Ok(false),
        Err(error) if error.code() == Some(404) => bail!("{error}; restore its namespace first"),
        created => Ok(created.map(|_| true)?),
    }
}
