//! `wakeline verify`

use std::{io::Write, path::PathBuf};

use anyhow::ensure;
use wakeline_bus::{archive_state::ArchiveProgress, log::Log};
use wakeline_history::{
    archive::{self, PublicKey, Series},
    bucket::{self, Bucket},
    describe,
};
use wakeline_schemas::escaping::printable;
use wakeline_settings::Settings;

use crate::{
    PROGRAM,
    output::{self, Output, count, progress_bar},
};

/// Check that archives are whole and unaltered
#[derive(clap::Args)]
pub struct ArchiveFiles {
    /// Archives that continue one another, oldest first, or their folder. `verify` also takes a bucket's URL
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// They must be signed with the key whose public half this is, in PEM
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl ArchiveFiles {
    pub fn open(&self) -> anyhow::Result<Series> {
        ensure!(
            archive::bucket_in(&self.files)?.is_none(),
            "queries read a bucket as it is: set `archive.url`, or pass it to --from"
        );
        Ok(Series::new(&archive::files(&self.files)?, self.key()?))
    }

    fn key(&self) -> anyhow::Result<Option<PublicKey>> {
        self.key.as_deref().map(PublicKey::read).transpose()
    }
}

pub async fn run(settings: &Settings, archives: &ArchiveFiles, output: Output) -> anyhow::Result<()> {
    match archive::bucket_in(&archives.files)? {
        Some(url) => verify_bucket(settings, &Bucket::open(&url)?, archives.key()?, output).await?,
        None => verify_files(archives.open()?, output).await?,
    }
    if archives.key.is_none() {
        output::note(
            "Anyone can rewrite an archive with all its chains. Pass --key, or compare the chain with one kept elsewhere.",
        );
    }
    Ok(())
}

/// How far the archiver says it has written to this bucket. Only a bucket of these settings belongs to their log.
async fn progress_in(settings: &Settings, bucket: &Bucket) -> Option<ArchiveProgress> {
    settings.archive.as_ref().filter(|archive| archive.url == bucket.url)?;
    let asking = async { anyhow::Ok(Log::connect(settings, PROGRAM).await?.archive_progress().await?) };
    let unchecked = |error: &anyhow::Error| output::note(format!("The newest archives could be missing: {error:#}."));
    let progress = asking.await.inspect_err(unchecked).ok()?;
    progress.filter(|progress| progress.url == bucket.url.as_str())
}

async fn verify_bucket(
    settings: &Settings,
    bucket: &Bucket,
    key: Option<PublicKey>,
    output: Output,
) -> anyhow::Result<()> {
    // First, since the archiver goes on meanwhile.
    let progress = progress_in(settings, bucket).await;
    let verified = bucket::verify(bucket, key.as_ref(), progress.as_ref(), &progress_bar()).await?;
    verified.notes.iter().for_each(output::note);
    for problem in &verified.problems {
        writeln!(std::io::stderr(), "error: {}", printable(problem))?;
    }
    ensure!(verified.problems.is_empty(), "{} has {}", bucket.url, count(verified.problems.len(), "problem"));
    let size = format!("{} in {}", count(verified.events, "event"), count(verified.files, "archive"));
    let line = format!(
        "{}: {size} up to {}; chain {}. It is whole.",
        bucket.url,
        describe::clock(verified.last.begin.period.end),
        verified.last.chain
    );
    Ok(output.print(&verified, line)?)
}

async fn verify_files(series: Series, output: Output) -> anyhow::Result<()> {
    let summaries = series.verify(&progress_bar()).await?;
    for summary in &summaries {
        output.print(summary, format!("{} It is whole.", describe::archive(summary)))?;
    }
    if summaries[0].begin.previous.is_some() {
        output::note(format!("{} continues an archive that was not named.", summaries[0].file.display()));
    }
    Ok(())
}
