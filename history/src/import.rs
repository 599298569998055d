//! Fills an unused stream from archives.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use async_nats::HeaderName;
use futures::future::try_join_all;
use indicatif::ProgressBar;
use serde_json::value::RawValue;
use tokio::task::coop::unconstrained;
use wakeline_bus::log::{Fence, Log, Publication};
use wakeline_schemas::{Envelope, Subject};

use crate::archive::{CHAIN_HEADER, HORIZON_HEADER, IMPORTED_KEY, PublicKey, STORED_HEADER, Series, verify};

const IN_FLIGHT: usize = 256;

/// Verifies every file first. Gives the number of events stored, without those that an earlier run stored.
pub async fn import(
    log: &Log,
    files: &[PathBuf],
    key: Option<PublicKey>,
    progress: &ProgressBar,
) -> anyhow::Result<u64> {
    let summaries = verify(files, key.clone(), progress).await?;
    log.create_missing().await?;
    let state = log.state().await?;
    let stream = log.stream_name();
    let remedy = "import into a stream of its own, with another `log.stream` and `log.prefix`";
    let functions = log.function_consumers("*").await?;
    ensure!(functions.is_empty(), "functions read the stream {stream}, and would act on old events: {remedy}");
    let in_use = || format!("the stream {stream} holds other events, whose states these would hide: {remedy}");
    let mut resume_after = match log.message(state.last_sequence).await.ok().flatten() {
        Some(last) => Some(last.header(CHAIN_HEADER).with_context(in_use)?.to_owned()),
        None => None,
    };
    ensure!(resume_after.is_some() || state.messages == 0, in_use());

    let mut series = Series::new(files, key);
    let mut last = state.last_sequence;
    let mut batch = Vec::<Publication>::new();
    progress.set_length(summaries.iter().map(|summary| summary.end.events).sum());
    progress.set_position(0);
    while let Some(line) = series.next()? {
        progress.inc(1);
        if let Some(chain) = &resume_after {
            resume_after = (chain != line.chain).then(|| chain.clone());
            continue;
        }
        let (Ok(envelope), Ok(subject)) =
            (serde_json::from_slice::<Envelope<Option<&RawValue>>>(line.whole), line.subject.parse::<Subject>())
        else {
            tracing::warn!("line {} of an archive is no event, and is left out", line.number);
            continue;
        };
        let envelope = Envelope { sequence: None, ..envelope };
        let mut publication = log
            .prepare(subject, envelope, Fence::Id, state.largest_message)
            .at_end(last)
            .header(HeaderName::from_static(CHAIN_HEADER), line.chain)
            .header(HeaderName::from_static(STORED_HEADER), &line.message().time.to_string());
        if let Some(horizon) = summaries[0].begin.period.horizon.filter(|_| last == 0) {
            publication = publication.header(HeaderName::from_static(HORIZON_HEADER), &horizon.to_string());
        }
        last += 1;
        // Storing a body takes a while, and what follows it must not overtake it.
        let is_alone = !publication.is_whole();
        batch.push(publication);
        if is_alone || batch.len() >= IN_FLIGHT {
            store(log, &mut batch).await?;
        }
    }
    store(log, &mut batch).await?;
    ensure!(resume_after.is_none(), "{}, or name the archives that it was filled from too", in_use());
    log.state_bucket().put(IMPORTED_KEY, &summaries.last().map(|last| &last.begin.period), None).await?;
    Ok(last - state.last_sequence)
}

async fn store(log: &Log, batch: &mut Vec<Publication>) -> anyhow::Result<()> {
    // After 128 operations Tokio would make the remaining publishes yield, and they would resume out of order.
    let stored = unconstrained(try_join_all(batch.iter().map(|publication| log.publish(publication.clone())))).await;
    batch.clear();
    stored.map(drop).context("the import stopped; run it again to go on")
}
