//! Adds each new archive to the index: a run, the notices, now and then a snapshot, and last a manifest.

use std::{collections::BTreeMap, pin::pin};

use anyhow::ensure;
use bytes::Bytes;
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_blocking;
use wakeline_bus::log::Message;
use wakeline_schemas::{Data, Notice, token};
use wakeline_settings::Period;

use super::{
    Bucket, BucketSeries,
    index_rows::{IndexRows, Pointer},
    manifest::{FORMAT, Manifest, notice_row, read_notice_row},
    names,
    table::{ALTERED, Rows, Table},
};
use crate::archive::Summary;

/// After a merge, each run is at least so many times as large as the next, so ten times the events add about one run.
const RUN_RATIO: u64 = 6;
/// During a backlog, runs are merged only once there are so many. That rewrites each row half as often.
const MOST_RUNS: usize = 12;
const SMALLEST_RUN: u64 = 64 << 10;
/// `at` reads all archives since the last snapshot, so one is taken after so many events, or so many archives.
const SNAPSHOT_EVENTS: u64 = 16_000;
const SNAPSHOT_BYTES_PER_EVENT: u64 = 64;
const SNAPSHOT_ARCHIVES: u64 = 48;
/// A retention that was lowered takes effect in steps, so that it holds up no new archive.
const MOST_EXPIRED_AT_ONCE: u64 = 500;
/// Before the key of each watch's last notice. The other keys are sequences.
const LAST: &str = "last ";

pub struct Indexer {
    bucket: Bucket,
    retention: Option<Period>,
    /// Before the first archive, its number is the one before that.
    pub manifest: Manifest,
    /// Since the last snapshot.
    states: BTreeMap<String, String>,
    events: u64,
    /// What each watch's last notice said, if that was a `synced`.
    last_synced: BTreeMap<String, String>,
}

pub async fn rows_of(bucket: &Bucket, number: u64, summary: &Summary, file: Bytes) -> anyhow::Result<IndexRows> {
    let offset = summary.begin.sequence_offset;
    let rows = spawn_blocking(move || IndexRows::of(number, offset, &file)).await?;
    rows.ok_or_else(|| bucket.damaged(&names::archive(number), ALTERED))
}

impl Indexer {
    pub fn new(bucket: &Bucket, retention: Option<Period>) -> Self {
        let manifest = Manifest { format: FORMAT, first: 1, ..Manifest::default() };
        Self {
            bucket: bucket.clone(),
            retention,
            manifest,
            states: BTreeMap::new(),
            events: 0,
            last_synced: BTreeMap::new(),
        }
    }

    /// Reads the archives since the last snapshot again, and indexes those that no manifest covers.
    pub async fn resume(series: &BucketSeries, retention: Option<Period>) -> anyhow::Result<Self> {
        let mut this = Self::new(&series.bucket, retention);
        let unindexed = Manifest { number: series.first - 1, first: series.first, ..this.manifest };
        this.manifest = series.manifest.clone().unwrap_or(unindexed);
        let mut archives = pin!(series.bucket.archives(this.first_after_snapshot()..=series.last));
        while let Some((number, file)) = archives.next().await {
            let file = file?;
            let previous =
                Some(&this.manifest.summary).filter(|_| number == this.manifest.number + 1 && number > series.first);
            let reader = series.bucket.reader(number, file.clone())?.expecting(None, previous)?;
            let summary = spawn_blocking(|| reader.finish()).await??;
            let rows = rows_of(&this.bucket, number, &summary, file).await?;
            if number > this.manifest.number {
                this.add(summary, rows).await?;
            } else {
                this.events += summary.end.events;
                this.states.extend(rows.states());
            }
        }
        Ok(this)
    }

    fn first_after_snapshot(&self) -> u64 {
        self.manifest.snapshot.as_ref().map_or(0, |(number, _)| number + 1).max(self.manifest.first)
    }

    /// After an error, drop it and [resume](Self::resume).
    pub async fn add(&mut self, summary: Summary, rows: IndexRows) -> anyhow::Result<()> {
        self.manifest.number += 1;
        let Manifest { number, first, .. } = self.manifest;
        if number == first {
            self.manifest.horizon = summary.begin.period.horizon;
            self.manifest.first_ends = summary.begin.period.end;
        }
        self.events += summary.end.events;
        self.states.extend(rows.states());
        self.manifest.summary = summary;
        self.expire().await?;
        self.add_run(&rows.run()).await?;
        self.add_notices(&rows.notices).await?;
        // In a large cluster, snapshots would otherwise outgrow the events between them.
        let last_size = self.manifest.snapshot.as_ref().map_or(0, |(_, table)| table.bytes);
        if self.events >= SNAPSHOT_EVENTS.max(last_size / SNAPSHOT_BYTES_PER_EVENT)
            || number + 1 - self.first_after_snapshot() >= SNAPSHOT_ARCHIVES
        {
            self.take_snapshot().await?;
        }
        let file = self.bucket.url_of(&names::manifest(number));
        ensure!(
            self.manifest.create(&self.bucket).await?,
            "{file} exists. If this goes on, {}",
            self.bucket.damaged(names::INDEX, ALTERED)
        );
        Ok(())
    }

    async fn expire(&mut self) -> anyhow::Result<()> {
        let Some(oldest) = self.retention.and_then(|retention| Timestamp::now().checked_sub(retention.0).ok()) else {
            return Ok(());
        };
        let manifest = &mut self.manifest;
        let most = manifest.number.min(manifest.first + MOST_EXPIRED_AT_ONCE);
        while manifest.first < most && manifest.first_ends < oldest {
            manifest.horizon = Some(manifest.first_ends);
            manifest.first += 1;
            manifest.first_ends = match manifest.first == manifest.number {
                true => manifest.summary.begin.period.end,
                false => Manifest::read(&self.bucket, manifest.first).await?.summary.begin.period.end,
            };
        }
        Ok(())
    }

    async fn add_run(&mut self, rows: &BTreeMap<String, String>) -> anyhow::Result<()> {
        let Manifest { number, first, runs, summary, .. } = &mut self.manifest;
        runs.retain(|(last, _)| last >= first);
        let mut bytes: u64 = rows.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum();
        let mut inputs = vec![Rows::of(rows)];
        let merges = !summary.end.is_full || runs.len() >= MOST_RUNS;
        while let Some((_, run)) = runs.pop_if(|(_, run)| merges && run.bytes < SMALLEST_RUN.max(bytes * RUN_RATIO)) {
            bytes += run.bytes;
            inputs.insert(0, run.rows(&self.bucket, "").await?);
        }
        let first = *first;
        let combine = |values: &mut dyn Iterator<Item = &str>, joined: &mut String| match first {
            1 => joined.extend(values),
            _ => {
                joined.extend(values.flat_map(|value| Pointer::each(value, first)).map(|pointer| format!(" {pointer}")))
            }
        };
        runs.push((*number, Table::merge(&self.bucket, &format!("{}/", names::TABLES), inputs, combine).await?));
        Ok(())
    }

    /// Of the `synced` that the bridge repeats for as long as it runs, only the first and the last are kept.
    async fn add_notices(&mut self, notices: &[Message]) -> anyhow::Result<()> {
        let Manifest { number, first, summary, .. } = &self.manifest;
        let mut rows = BTreeMap::new();
        for notice in notices {
            let Ok(event) = notice.decode() else { continue };
            let (namespace, synced) = match &event.data {
                Data::Synced(synced) => {
                    let said = json!([summary.begin.stream_id, event.clusteruid, synced.resource, synced.filters]);
                    (&synced.namespace, Some(token::digest(said.to_string())))
                }
                Data::Span(span) => (&span.namespace, None),
                _ => continue,
            };
            let watch = format!("{LAST}{} {}", event.topic(), token::escape(namespace.as_deref().unwrap_or_default()));
            if synced.is_none() || self.last_synced.get(&watch) != synced.as_ref() {
                rows.insert(format!("{:020}", notice.sequence), notice_row(*number, notice));
            }
            self.last_synced.insert(watch.clone(), synced.unwrap_or_default());
            rows.insert(watch, notice_row(*number, notice));
        }
        if rows.is_empty() {
            return Ok(());
        }
        // An old `synced` still says since when its kind has been watched.
        let is_kept = |value: &&str| {
            *first == 1
                || read_notice_row(value).is_some_and(|(archive, notice)| {
                    archive >= *first || notice.subject.ends_with(<&str>::from(Notice::Synced))
                })
        };
        let stem = format!("{}/", names::TABLES);
        self.manifest.notices = Some(self.update(&stem, self.manifest.notices.as_ref(), &rows, is_kept).await?);
        Ok(())
    }

    async fn take_snapshot(&mut self) -> anyhow::Result<()> {
        let Manifest { number, first, ref snapshot, .. } = self.manifest;
        let previous = snapshot.as_ref().filter(|(taken, _)| *taken >= first).map(|(_, table)| table);
        let is_kept = |value: &&str| first == 1 || Pointer::each(value, first).next().is_some();
        let table = self
            .update(&format!("{}.snapshot-", names::stem(names::INDEX, number)), previous, &self.states, is_kept)
            .await?;
        self.manifest.snapshot = Some((number, table));
        self.states.clear();
        self.events = 0;
        Ok(())
    }

    /// A copy of `table`, in which `rows` replace those of the same keys.
    async fn update(
        &self,
        stem: &str,
        table: Option<&Table>,
        rows: &BTreeMap<String, String>,
        is_kept: impl Fn(&&str) -> bool,
    ) -> anyhow::Result<Table> {
        let old = match table {
            Some(table) => table.rows(&self.bucket, "").await?,
            None => Rows::default(),
        };
        Table::merge(&self.bucket, stem, vec![old, Rows::of(rows)], |values, new| {
            new.extend(values.last().filter(&is_kept))
        })
        .await
    }
}
