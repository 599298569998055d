//! Copies the log into an archive.

mod background_writer;
mod validation;

use std::{
    convert::Infallible,
    io::{self, Write},
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use jiff::Timestamp;
use tempfile::NamedTempFile;
use wakeline_bus::log::Start;

use self::{background_writer::BackgroundWriter, validation::validate};
use crate::{
    History,
    archive::{Begin, End, SigningKey, Summary, is_compressed, line::Origin, write::Writer},
    parallel_parsing::parsed,
    stored_period::StoredPeriod,
};

const BATCHES_AHEAD: usize = 8;

pub struct Export {
    /// `-` is standard output.
    pub file: PathBuf,
    pub after: Option<Summary>,
    /// `since` and `until` are compared with the time when an event was stored.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub key: Option<SigningKey>,
}

/// The file appears only once it is complete, and never replaces another.
pub async fn export(history: &History, export: &Export) -> anyhow::Result<Summary> {
    let file = &export.file;
    if file.as_os_str() == "-" {
        return Ok(copy(history, export, io::stdout()).await?.0);
    }
    ensure!(!file.exists(), "{} exists: name another file, and this one with --after", file.display());
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let unwritable = || format!("cannot write to {}", folder.display());
    let partial = tempfile::Builder::new().prefix(".wakeline-").suffix(".partial").tempfile_in(folder);
    let partial = partial.with_context(unwritable)?;
    let output = partial.as_file().try_clone().with_context(unwritable)?;
    let writing = async {
        if !is_compressed(file) {
            return anyhow::Ok(copy(history, export, output).await?.0);
        }
        let (result, encoder) = copy(history, export, zstd::Encoder::new(output, 1)?).await?;
        encoder.finish().with_context(unwritable)?;
        Ok(result)
    };
    let result = tokio::select! {
        result = writing => result?,
        Err(error) = keep_syncing(&partial) => return Err(error).with_context(unwritable),
    };
    partial.as_file().sync_all().with_context(unwritable)?;
    partial.persist_noclobber(file).with_context(unwritable)?;
    Ok(result)
}

/// Flushes to disk during the export, so that the last sync has little to do.
async fn keep_syncing(partial: &NamedTempFile) -> io::Result<Infallible> {
    // A failed write is reported once to each open file. Reopen it, so that the last sync still gets the error.
    let file = Arc::new(partial.reopen()?);
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let file = file.clone();
        tokio::task::spawn_blocking(move || file.sync_data()).await??;
    }
}

async fn copy<W: Write + Send + 'static>(
    history: &History,
    export: &Export,
    output: W,
) -> anyhow::Result<(Summary, W)> {
    let log = history.store.log.as_ref().context("an export reads from NATS")?;
    let state = log.state().await?;
    let previous = export.after.as_ref();
    let continued =
        previous.filter(|last| last.begin.stream_id == state.id && last.end.last_sequence <= state.last_sequence);
    let period = StoredPeriod {
        horizon: previous.map(|last| last.begin.period.end).or(history.period.horizon.max(export.since)),
        ..history.period_at(export.until.map_or(history.period.end, |until| until.min(history.period.end)))
    };
    let begin =
        Begin { stream_id: state.id, previous: previous.map(|last| last.chain.clone()), period, ..Begin::default() };
    let mut background = BackgroundWriter::start(Writer::begin(output, begin.clone(), export.key.clone())?);
    let mut last_sequence = continued.map_or(0, |last| last.end.last_sequence);
    let mut set_aside = 0;

    let mut last_time = previous.map(|last| last.begin.period.end);
    let mut has_gap = previous.is_some() && continued.is_none();
    if has_gap {
        let first = history.store.scan([">".to_owned()], Start::First).headers_only().next().await?;
        let to = first.map_or(begin.period.end, |first| first.time);
        background.push_gap(1, last_time.take(), to, "The stream was made anew, or lost its newest events.").await;
    }
    let start = export.since.map_or(Start::Sequence(last_sequence + 1), Start::Time);
    let mut batches = pin!(parsed(history.store.scan([">".to_owned()], start), validate, BATCHES_AHEAD));
    'copying: while let Some(batch) = batches.try_next().await? {
        for (validity, message) in batch {
            let expected = last_sequence + 1;
            let sequence = message.sequence;
            let stored = message.time;
            if export.until.is_some_and(|until| stored > until) {
                break 'copying;
            }
            if last_time.is_some() && sequence > expected && Box::pin(log.state()).await?.first_sequence > expected {
                let reason = "The log dropped events before they were exported.";
                background.push_gap(expected, last_time, stored, reason).await;
                has_gap = true;
            }
            last_sequence = sequence;
            last_time = Some(stored);
            let Some(event) = validity.event(log, &message).await? else {
                set_aside += 1;
                continue;
            };
            if !background.push(&Origin { sequence, stored, subject: &message.subject }, &event).await {
                break 'copying;
            }
        }
    }
    let mut writer = background.finish().await?;
    // Otherwise the next export would begin with the events that `since` left out of this one.
    if last_sequence == 0 && export.since.is_some() {
        let next = history.store.scan([">".to_owned()], start).headers_only().next().await?;
        last_sequence = next.map_or(state.last_sequence, |next| next.sequence - 1);
    }
    writer.end = End { last_sequence, set_aside, ..writer.end };
    let finished = writer.finish(export.file.clone())?;
    history.store.progress.finish_and_clear();
    if has_gap {
        let note = "The log had dropped events that no archive has, and this one says `gap` there. Export more often.";
        (history.note)(note.to_owned());
    }
    Ok(finished)
}
