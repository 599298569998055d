//! `wakeline import`

use serde_json::json;
use wakeline_bus::log::Log;
use wakeline_settings::Settings;

pub use crate::verify::ArchiveFiles;
use crate::{
    PROGRAM,
    output::{Output, count, progress_bar},
};

pub async fn run(settings: &Settings, archives: &ArchiveFiles, output: Output) -> anyhow::Result<()> {
    anyhow::ensure!(!settings.dry_run, "an import has no dry run; `wakeline verify` checks the files");
    let series = archives.open()?;
    let log = Log::connect(settings, PROGRAM).await?;
    let stored = wakeline_history::import(&log, series, &progress_bar()).await?;
    let line = format!("Stored {} in {}.", count(stored, "event"), log.stream_name());
    Ok(output.print(json!({"stream": log.stream_name(), "events": stored}), line)?)
}
