//! Checks every file of a bucket's series, and that the index leads to exactly the events that the archives have.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, RandomState},
    pin::pin,
};

use anyhow::Context;
use bytes::Bytes;
use futures::StreamExt;
use indicatif::ProgressBar;
use serde::Serialize;
use wakeline_bus::archive_state::ArchiveProgress;
use wakeline_schemas::Data;

use super::{
    Bucket, BucketSeries,
    client::Unavailable,
    exports,
    index_rows::Pointer,
    indexer::rows_of,
    manifest::Manifest,
    names,
    table::{ALTERED, Table},
};
use crate::archive::{PublicKey, Summary};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    pub files: u64,
    pub events: u64,
    /// The newest archive.
    pub last: Summary,
    /// One for each file that is missing, cut off or altered.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

struct Check<'a> {
    series: &'a BucketSeries,
    key: Option<&'a PublicKey>,
    verified: Verified,
    previous: Option<Summary>,
    /// Rows are compared by the sum of their hashes, which takes no memory.
    hasher: RandomState,
    run_sum: u64,
    states: BTreeMap<String, String>,
    /// Of the gaps and outages.
    spans: Vec<u64>,
    copied: HashSet<String>,
}

/// `written` is what the archiver had last reported before.
pub async fn verify(
    bucket: &Bucket,
    key: Option<&PublicKey>,
    written: Option<&ArchiveProgress>,
    progress: &ProgressBar,
) -> anyhow::Result<Verified> {
    let series =
        BucketSeries::read(bucket.clone(), true).await?.with_context(|| format!("{} holds no archive", bucket.url))?;
    let verified = Verified { last: series.summary.clone(), ..Verified::default() };
    let mut check = Check {
        series: &series,
        key,
        verified,
        previous: None,
        hasher: RandomState::new(),
        run_sum: 0,
        states: BTreeMap::new(),
        spans: Vec::new(),
        copied: HashSet::new(),
    };
    progress.set_length(series.last + 1 - series.first);
    let mut archives = pin!(bucket.archives(series.first..=series.last));
    while let Some((number, file)) = archives.next().await {
        let result = check.archive(number, file).await;
        check.note(result)?;
        progress.inc(1);
    }
    if let Some(manifest) = &series.manifest {
        let result = check.index(manifest).await;
        check.note(result)?;
    }
    let Summary { begin, end, .. } = &series.summary;
    if written.is_some_and(|written| written.stream_id == begin.stream_id && written.sequence > end.last_sequence) {
        check.note(Err(bucket.damaged(&names::archive(series.last + 1), "it was written, and is missing")))?;
    }
    let strays =
        exports::list(bucket).await?.into_iter().filter(|(file, _)| series.first == 1 && !check.copied.contains(file));
    check.verified.notes.extend(
        strays.map(|(file, _)| format!("{} came after the series began, and is not part of it.", bucket.url_of(&file))),
    );
    Ok(check.verified)
}

impl Check<'_> {
    fn note(&mut self, result: anyhow::Result<()>) -> anyhow::Result<()> {
        match result {
            Err(error) if !error.is::<Unavailable>() => self.verified.problems.push(format!("{error:#}")),
            other => other?,
        }
        Ok(())
    }

    fn sum(&self, key: &str, value: &str) -> u64 {
        let hashes =
            Pointer::each(value, self.series.first).map(|pointer| self.hasher.hash_one((key, pointer.to_string())));
        hashes.fold(0, u64::wrapping_add)
    }

    async fn sum_of(&self, table: &Table) -> anyhow::Result<u64> {
        let mut sum = 0_u64;
        table
            .rows(&self.series.bucket, "")
            .await?
            .for_each(|key, value| sum = sum.wrapping_add(self.sum(key, value)))
            .await?;
        Ok(sum)
    }

    /// An index cannot agree with archives that are damaged, and is not blamed for that.
    fn expect(&self, agrees: bool, file: &str) -> anyhow::Result<()> {
        if agrees || !self.verified.problems.is_empty() {
            Ok(())
        } else {
            Err(self.series.bucket.damaged(file, "it does not agree with the archives"))
        }
    }

    async fn archive(&mut self, number: u64, file: anyhow::Result<Bytes>) -> anyhow::Result<()> {
        let BucketSeries { bucket, first, .. } = self.series;
        let previous = self.previous.take();
        let file = file?;
        let reader = bucket.reader(number, file.clone())?.expecting(self.key, previous.as_ref())?;
        let summary = tokio::task::spawn_blocking(|| reader.finish()).await??;
        let rows = rows_of(bucket, number, &summary, file).await?;
        self.verified.files += 1;
        self.verified.events += summary.end.events;
        self.copied.extend(summary.begin.copy_of.clone());
        if number == *first && number > 1 {
            self.verified.notes.push(format!(
                "The {} archives before {} are no longer kept.",
                number - 1,
                summary.file.display()
            ));
        }
        if number >= self.series.first_unindexed() {
            self.previous = Some(summary);
            return Ok(());
        }
        self.run_sum = rows.run().iter().fold(self.run_sum, |sum, (key, value)| sum.wrapping_add(self.sum(key, value)));
        for (key, value) in rows.states() {
            if value.is_empty() {
                self.states.remove(&key)
            } else {
                self.states.insert(key, value)
            };
        }
        let spans =
            rows.notices.iter().flat_map(|notice| notice.decode()).filter(|event| matches!(event.data, Data::Span(_)));
        self.spans.extend(spans.map(|event| event.sequence));
        let manifest = Manifest::read(bucket, number).await?;
        if manifest.summary.chain != summary.chain {
            return Err(bucket.damaged(&names::archive(number), ALTERED));
        }
        let agrees = serde_json::to_value(&manifest.summary)? == serde_json::to_value(&summary)?;
        self.previous = Some(summary);
        self.expect(agrees, &names::manifest(number))?;
        let Some((_, snapshot)) = manifest.snapshot.filter(|(taken, _)| *taken == number) else { return Ok(()) };
        let expected = self.states.iter().fold(0_u64, |sum, (key, value)| sum.wrapping_add(self.sum(key, value)));
        self.expect(self.sum_of(&snapshot).await? == expected, &snapshot.parts[0])
    }

    async fn index(&self, manifest: &Manifest) -> anyhow::Result<()> {
        let mut sum = 0_u64;
        for (_, run) in &manifest.runs {
            sum = sum.wrapping_add(self.sum_of(run).await?);
        }
        let notices: HashSet<u64> =
            manifest.read_notices(&self.series.bucket).await?.iter().map(|notice| notice.sequence).collect();
        self.expect(
            sum == self.run_sum && self.spans.iter().all(|span| notices.contains(span)),
            &names::manifest(manifest.number),
        )
    }
}
