//! `wakeline pools`

use std::path::PathBuf;

use anyhow::anyhow;
use wakeline_schemas::escaping::printable;
use wakeline_settings::{DnsLabel, Settings, read_yaml};

use crate::output::Output;

const WARNINGS: [&str; 3] = [
    "The image must bring containerd, the kubelet and kubeadm: a pool installs nothing.",
    "Kubelet serving certificates need an approver, as machine-controller approves only those of its own Machines.",
    "A pool makes new servers. Scale the old workers down once it is ready.",
];

/// Convert other tools' workers into WorkerPools
#[derive(clap::Subcommand)]
pub enum Command {
    /// Print WorkerPools for a KubeOneCluster, `terraform output -json` or MachineDeployments
    ///
    /// What cannot be carried over is named on standard error. Credentials are never copied.
    Import {
        /// YAML or JSON; `-` is standard input
        file: PathBuf,
        /// The pools' namespace
        #[arg(long, short, default_value = "kube-system")]
        namespace: DnsLabel,
    },
}

pub async fn run(_: &Settings, Command::Import { file, namespace }: &Command, output: Output) -> anyhow::Result<()> {
    let documents = read_yaml(if file.as_os_str() == "-" { "/dev/stdin".as_ref() } else { file })?;
    let imported = wakeline_openstack_workers::import::import(documents, namespace)
        .map_err(|problem| anyhow!("{}: {}", file.display(), printable(&problem)))?;
    imported.pools.iter().try_for_each(|pool| output.manifest(pool))?;
    imported.notes.iter().for_each(crate::output::note);
    WARNINGS.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}
