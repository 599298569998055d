//! The archiver: one replica at a time adds the log's new events to the bucket.
//!
//! It keeps nothing but the bucket. Each round reads where the series ends, so a crash or a second writer at any point
//! leaves each event there once.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use wakeline_bus::{Lease, archive_state::ArchiveProgress, log::Log};
use wakeline_schemas::token;
use wakeline_service::{
    Backoff, Program,
    metrics::{Counter, Gauge},
    report_outage,
};
use wakeline_settings::ArchiveSettings;

use super::{
    Bucket, BucketSeries,
    blocks::BlockWriter,
    expiry::Expiry,
    exports::{self, ExportCopier},
    index_rows::IndexRows,
    indexer::{Indexer, rows_of},
    names,
};
use crate::{
    Export, History, Store,
    archive::{SigningKey, Summary},
    background,
    export::Copier,
};

static EVENTS: Counter<0> = Counter::new("archive_events", "Events written to the bucket", []);
static FAILING: Gauge<0> = Gauge::new("archive_failing", "1 while the archiver's last round failed", []);

/// Of events, before compression.
pub const ARCHIVE_BYTES: usize = 32 << 20;
/// With a backlog of so many percent it does not wait for `archive.every`.
const EARLY_PERCENT: u64 = 25;
/// So many archives may wait for the indexer, which now and then merges a large run.
const MOST_UNINDEXED: usize = 4;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LAST_ROUND: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// With its rows, if they were made as it was written.
pub type NewArchive = (Summary, Bytes, Option<IndexRows>);

pub struct Archiver {
    settings: ArchiveSettings,
    key: Option<SigningKey>,
    bucket: Bucket,
    /// The number and the summary of the series' last archive.
    last: Option<(u64, Summary)>,
    /// An index that cannot be kept holds up no archive.
    indexer: anyhow::Result<Indexer>,
    expiry: Expiry,
}

impl Archiver {
    pub fn new(settings: &ArchiveSettings) -> anyhow::Result<Self> {
        if let Some(folder) = settings.url.to_file_path().ok().filter(|_| settings.url.scheme() == "file") {
            std::fs::create_dir_all(&folder)
                .with_context(|| format!("cannot create the folder {}", folder.display()))?;
        }
        let bucket = Bucket::open(&settings.url)?;
        let key = settings.key_file.as_deref().map(SigningKey::read).transpose().context("`archive.key_file`")?;
        let indexer = Ok(Indexer::new(&bucket, settings.retention));
        Ok(Self { settings: settings.clone(), key, bucket, last: None, indexer, expiry: Expiry::default() })
    }

    /// Until the program is asked to stop, and then for one more round.
    pub async fn run(mut self, program: &Program, log: &Log) -> anyhow::Result<()> {
        let ready = program.readiness.part("the archiver");
        let key = format!("archive.{}", token::digest(self.settings.url.as_str()));
        loop {
            let campaign = Lease::campaign(log, &key, &ready, async || Ok(Some(())));
            let Some((lease, ())) = program.stop.run_until_cancelled(campaign).await.transpose()? else {
                return Ok(());
            };
            ready.set(true);
            tracing::info!("archiving to {}", self.settings.url);
            let leading = async {
                program.stop.run_until_cancelled(self.keep_archiving(log)).await;
                if timeout(LAST_ROUND, self.catch_up(log)).await.is_err() {
                    tracing::warn!("the newest events are not archived yet; the log keeps them for the next start");
                }
                Ok(())
            };
            lease.lead(leading).await?;
            FAILING.set([], 0);
        }
    }

    async fn keep_archiving(&mut self, log: &Log) -> ! {
        loop {
            let due = self.catch_up(log).await + self.settings.every.0;
            while Instant::now() < due {
                sleep(LOOK_EVERY.min(due - Instant::now())).await;
                if log
                    .archive_backlog(Some(&self.progress(None)))
                    .await
                    .is_ok_and(|backlog| backlog.percent >= EARLY_PERCENT)
                {
                    break;
                }
            }
        }
    }

    /// Repeats a round until it succeeds, and gives the time at which that one began.
    async fn catch_up(&mut self, log: &Log) -> Instant {
        let mut backoff = AFTER_FAILURE;
        loop {
            let began = Instant::now();
            if self.round_with_report(log).await {
                return began;
            }
            backoff.wait().await;
        }
    }

    fn progress(&self, problem: Option<String>) -> ArchiveProgress {
        let last = self.last.as_ref().map(|(_, summary)| summary);
        ArchiveProgress {
            url: self.settings.url.to_string(),
            stream_id: last.map(|last| last.begin.stream_id.clone()).unwrap_or_default(),
            sequence: last.map_or(0, |last| last.end.last_sequence),
            next_write: Timestamp::now() + self.settings.every.0,
            problem,
        }
    }

    /// Says whether the bucket has the log's events now.
    async fn round_with_report(&mut self, log: &Log) -> bool {
        let result = self.round(log).await;
        let is_current = result.is_ok();
        let problem = match result {
            Ok(()) => self.tidy().await.err(),
            Err(error) => Some(error),
        };
        let problem = problem.map(|error| format!("{error:#}"));
        FAILING.set([], problem.is_some().into());
        problem.iter().for_each(|problem| report_outage(problem));
        let mut progress = self.progress(problem);
        // A replica that has never read the bucket knows less than the one before it.
        if self.last.is_none()
            && !is_current
            && let Ok(Some(earlier)) = log.archive_progress().await
            && earlier.url == progress.url
        {
            progress = ArchiveProgress { stream_id: earlier.stream_id, sequence: earlier.sequence, ..progress };
        }
        log.set_archive_progress(Some(&progress)).await.ok();
        is_current
    }

    async fn round(&mut self, log: &Log) -> anyhow::Result<()> {
        self.copy_exports().await?;
        let history = History::load(Store::of_log(log.clone()), |_| ()).await?;
        let export = Export {
            after: self.last.as_ref().map(|(_, last)| last.clone()),
            key: self.key.clone(),
            ..Export::default()
        };
        let mut copier = Copier::start(&history, &export).await?;
        ensure!(
            !copier.junction.is_other_log,
            "{} holds the events of another log: give each log a folder of its own",
            self.settings.url
        );
        let (sender, archives) = mpsc::channel(1);
        let mut number = self.last.as_ref().map_or(0, |(number, _)| *number);
        let copying = async move {
            while copier.has_more().await {
                number += 1;
                let blocks = BlockWriter::with_reader(IndexRows::new(number, copier.junction.sequence_offset))?;
                let (summary, blocks) = copier.write(blocks, Default::default(), ARCHIVE_BYTES).await?;
                if sender.send((summary, blocks.file.into(), Some(blocks.reader))).await.is_err() {
                    break;
                }
            }
            if copier.has_written_gap {
                tracing::warn!("the log had lost or dropped events that were not archived, so the archive says `gap`");
            }
            Ok(())
        };
        let (copied, stored) = tokio::join!(copying, self.store(archives));
        stored.and(copied)
    }

    /// Finds the series' end. If it has nothing but copies of exports so far, adds the exports that it lacks.
    pub async fn copy_exports(&mut self) -> anyhow::Result<()> {
        let series = BucketSeries::read(self.bucket.clone(), false).await?;
        self.last = series.as_ref().map(|series| (series.last, series.summary.clone()));
        self.resume_index(series.as_ref()).await;
        let last = series.map(|series| series.summary);
        if last.as_ref().is_some_and(|last| last.begin.copy_of.is_none()) {
            return Ok(());
        }
        let files = exports::list(&self.bucket).await?;
        let (sender, archives) = mpsc::channel(1);
        let copier = ExportCopier { bucket: self.bucket.clone(), key: self.key.clone(), last, archives: sender };
        let copying = tokio::task::spawn_blocking(|| copier.copy(files));
        self.store(archives).await?;
        copying.await?
    }

    async fn resume_index(&mut self, series: Option<&BucketSeries>) {
        let Some(series) = series else {
            self.indexer = Ok(Indexer::new(&self.bucket, self.settings.retention));
            return;
        };
        let is_current = |indexer: Indexer| {
            let is_indexed = series.manifest.as_ref().is_some_and(|stored| stored.number == series.last);
            (is_indexed && indexer.manifest.summary.chain == series.summary.chain).then_some(indexer)
        };
        self.indexer = match self.take_indexer().ok().and_then(is_current) {
            Some(indexer) => Ok(indexer),
            None => Indexer::resume(series, self.settings.retention).await,
        };
    }

    /// One that is interrupted in its work must not be used again.
    fn take_indexer(&mut self) -> anyhow::Result<Indexer> {
        std::mem::replace(&mut self.indexer, Err(anyhow::anyhow!("it was interrupted")))
    }

    /// Stores the archives, while another thread indexes those before them.
    async fn store(&mut self, archives: mpsc::Receiver<NewArchive>) -> anyhow::Result<()> {
        let (sender, mut stored) = mpsc::channel(MOST_UNINDEXED);
        let indexer = self.take_indexer();
        let indexing = background::spawn(async move || {
            let mut indexer = indexer?;
            while let Some((summary, rows)) = stored.recv().await {
                indexer.add(summary, rows).await?;
            }
            Ok(indexer)
        });
        let result = self.upload(archives, sender).await;
        self.indexer = indexing.await?;
        result
    }

    async fn upload(
        &mut self,
        mut archives: mpsc::Receiver<NewArchive>,
        to_index: mpsc::Sender<(Summary, IndexRows)>,
    ) -> anyhow::Result<()> {
        while let Some((mut summary, file, rows)) = archives.recv().await {
            let number = self.last.as_ref().map_or(1, |(number, _)| number + 1);
            let name = names::archive(number);
            summary.file = self.bucket.url_of(&name).into();
            ensure!(
                self.bucket.create(&name, file.clone()).await?,
                "another archiver has written {}",
                summary.file.display()
            );
            EVENTS.add([], summary.end.events);
            self.last = Some((number, summary.clone()));
            let rows = match rows {
                Some(rows) => rows,
                None => rows_of(&self.bucket, number, &summary, file).await?,
            };
            // An indexer that has failed takes no more, and `tidy` says why.
            to_index.send((summary, rows)).await.ok();
        }
        Ok(())
    }

    /// Reports an index that is behind, and deletes what is no longer needed.
    async fn tidy(&mut self) -> anyhow::Result<()> {
        let indexer = self
            .indexer
            .as_ref()
            .map_err(|error| anyhow::anyhow!("the index is behind, which slows queries: {error:#}"))?;
        // A bucket that forbids deletions only grows a little faster.
        if let Err(error) = self.expiry.delete_replaced_tables(&self.bucket, &indexer.manifest).await {
            tracing::debug!("{error:#}");
        }
        self.expiry.delete_expired(&self.bucket, indexer.manifest.first).await
    }
}
