//! Fills an unused stream from archives.

use anyhow::{Context, ensure};
use async_nats::HeaderName;
use futures::future::try_join_all;
use indicatif::ProgressBar;
use serde_json::value::RawValue;
use tokio::task::coop::unconstrained;
use wakeline_bus::log::{Fence, Log, Publication};
use wakeline_schemas::{Envelope, Subject};

use crate::archive::{CHAIN_HEADER, HORIZON_HEADER, IMPORTED_KEY, STORED_HEADER, Series};

const IN_FLIGHT: usize = 256;

/// Verifies every file first. Gives the number of events stored, without those that an earlier run stored.
pub async fn import(log: &Log, mut series: Series, progress: &ProgressBar) -> anyhow::Result<u64> {
    let summaries = series.verify(progress).await?;
    log.create_missing().await?;
    let state = log.state().await?;
    let stream = log.stream_name();
    let remedy = "import into a stream of its own, with another `log.stream` and `log.prefix`";
    let functions = log.function_consumers("*").await?;
    ensure!(functions.is_empty(), "functions read the stream {stream}, and would act on old events: {remedy}");
    let in_use = || format!("the stream {stream} holds other events, whose states these would hide: {remedy}");
    let newest = log.message(state.last_sequence).await.ok().flatten();
    let mut resume_after = newest.as_ref().map(|last| last.header(CHAIN_HEADER).with_context(in_use)).transpose()?;
    ensure!(resume_after.is_some() || state.messages == 0, in_use());

    let mut last = state.last_sequence;
    let mut batch = Vec::<Publication>::new();
    progress.set_length(summaries.iter().map(|summary| summary.end.events).sum());
    progress.set_position(0);
    while let Some(line) = series.next()? {
        progress.inc(1);
        if resume_after.is_some() {
            resume_after.take_if(|chain| *chain == line.chain);
            continue;
        }
        let envelope = serde_json::from_slice::<Envelope<Option<&RawValue>>>(line.whole);
        let (Ok(envelope), Ok(subject)) = (envelope, line.subject.parse::<Subject>()) else {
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
    let stored = unconstrained(try_join_all(batch.drain(..).map(|publication| log.publish(publication)))).await;
    stored.map(drop).context("the import stopped; run it again to go on")
}
