//! `wakeline fn manifest`

use std::time::Duration;

use wakeline_kubernetes::Catalog;
use wakeline_runner::{catalogue, manifest::Deployment, offline::with_usual_kinds};
use wakeline_runtime::Error;
use wakeline_settings::{DnsLabel, Settings};

use super::Params;
use crate::{
    check::{parse_release, served_catalog},
    output::Output,
};

const ASK_THE_CLUSTER_FOR: Duration = Duration::from_secs(3);

/// Print a script's Function, its account and its least RBAC, for `kubectl apply -f -` or Git
///
/// A script that needs more than one namespace becomes a ClusterFunction. With --dry-run, the function writes nothing.
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct Arguments {
    /// The script's file, or an entry of the catalogue
    file: String,
    /// The namespace of the Function and of its account
    #[arg(long, short)]
    namespace: DnsLabel,
    /// Make a ClusterFunction, which works in every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// The Helm release whose runner and bridge get rights for it
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "wakeline/wakeline", value_parser = parse_release)]
    release: (String, String),
    #[command(flatten)]
    params: Params,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { file, namespace, all_namespaces, release, params } = arguments;
    let mut spec = params.spec(file, settings)?;
    anyhow::ensure!(spec.source().is_some(), "{file} is a service: write its Function by hand");
    spec.table.runtime.dry_run |= settings.dry_run;
    let entry = catalogue::ENTRIES.iter().find(|entry| !super::is_file(file) && Some(entry.source) == spec.source());
    // Only custom resources need the cluster.
    let mut catalog = with_usual_kinds(&Catalog::default());
    if let Err(error) = super::load(spec.clone(), settings, &catalog).await
        && matches!(error.downcast_ref(), Some(Error::Failure(_)))
    {
        let served = tokio::time::timeout(ASK_THE_CLUSTER_FOR, served_catalog(settings)).await.ok().flatten();
        let unknown =
            "it names a resource that Kubernetes does not have, and no cluster answers that could have its CRD";
        catalog = with_usual_kinds(&served.ok_or_else(|| error.context(unknown))?);
    }
    let function = super::load_within(Some(namespace).filter(|_| !all_namespaces), spec, settings, &catalog).await?;
    let deployment =
        Deployment { namespace, release: (&release.0, &release.1), catalogue: entry.map(|entry| entry.name) };
    deployment.objects(&function).iter().try_for_each(|object| output.manifest(object))
}
