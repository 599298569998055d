//! `wakeline verify`

use std::path::PathBuf;

use wakeline_history::{
    archive::{self, PublicKey, Series},
    describe,
};
use wakeline_settings::Settings;

use crate::output::{self, Output, progress_bar};

/// Check that archives are whole and unaltered
#[derive(clap::Args)]
pub struct ArchiveFiles {
    /// Archives that continue one another, oldest first, or their folder
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// They must be signed with the key whose public half this is, in PEM
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl ArchiveFiles {
    pub fn open(&self) -> anyhow::Result<Series> {
        Ok(Series::new(&archive::files(&self.files)?, self.key.as_deref().map(PublicKey::read).transpose()?))
    }
}

pub async fn run(_: &Settings, archives: &ArchiveFiles, output: Output) -> anyhow::Result<()> {
    let summaries = archives.open()?.verify(&progress_bar()).await?;
    for summary in &summaries {
        output.print(summary, format!("{} It is whole.", describe::archive(summary)))?;
    }
    if archives.key.is_none() {
        output::note(
            "Anyone can rewrite an archive with all its chains. Pass --key, or compare the chain with one kept elsewhere.",
        );
    }
    if summaries[0].begin.previous.is_some() {
        output::note(format!("{} continues an archive that was not named.", summaries[0].file.display()));
    }
    Ok(())
}
