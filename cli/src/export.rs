//! `wakeline export`

use std::path::PathBuf;

use jiff::Timestamp;
use wakeline_bus::log::Log;
use wakeline_history::{
    ClusterFlags, Export, History, Store,
    archive::{self, Series, SigningKey},
    describe,
};
use wakeline_settings::Settings;

use crate::{
    PROGRAM,
    arguments::parse_time,
    output::{self, Output, progress_bar},
};

/// Write the log to a hash-chained archive
#[derive(clap::Args)]
pub struct Arguments {
    /// A new file, compressed if it ends in `.zst`; `-`; or a folder, whose newest archive is continued
    file: PathBuf,
    /// Continue from this archive
    #[arg(long, value_name = "FILE", conflicts_with = "since")]
    after: Option<PathBuf>,
    /// Only what was stored from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only what was stored up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Sign it with this Ed25519 private key, in PEM
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    flags: ClusterFlags,
}

pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let is_bucket = arguments.file.to_string_lossy().contains("://") || arguments.file.join("events").is_dir();
    anyhow::ensure!(!is_bucket, "only the archiver writes to a bucket: set `archive.url`, or export to another folder");
    let (file, newest) = archive::next_file(&arguments.file)?;
    let after = arguments.after.clone().or(newest);
    let key = arguments.key.as_deref().map(SigningKey::read).transpose()?;
    let mut store = Store::of_log(Log::connect(settings, PROGRAM).await?);
    store.progress = progress_bar();
    let after = Series::new(after.as_slice(), None).verify(&store.progress).await?.pop();
    let since = arguments.since.filter(|_| after.is_none());
    if since != arguments.since {
        output::note("--since is ignored, as this continues the folder's last archive.");
    }
    let mut history = History::load(store, output::note).await?;
    // An archive has every cluster of the log. The one that was asked for must be among them.
    if arguments.flags.names_a_kubeconfig() {
        history.choose_cluster(&arguments.flags, settings).await?;
    }
    let request = Export { file, after, since, until: arguments.until, key };
    let summary = wakeline_history::export(&history, &request).await?;
    if summary.file.as_os_str() == "-" {
        output::note(describe::archive(&summary));
        return Ok(());
    }
    Ok(output.print(&summary, describe::archive(&summary))?)
}
