//! Reads the events of some filters from a bucket, in order: by the index where that helps, and else archive by archive.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use wakeline_bus::log::{Message, Start};
use wakeline_schemas::Subject;

use super::{
    BucketSeries,
    blocks::{lines, read_block},
    index_rows::{Lookup, Pointer},
    manifest::Manifest,
    names,
    table::ALTERED,
};
use crate::archive::{Reader, Summary, line::Line};

const BLOCKS_AHEAD: usize = 12;

/// The blocks to read. From a snapshot, each has the topics whose last event it holds.
type Blocks = BTreeMap<Pointer, Option<HashSet<String>>>;

enum Piece {
    Block(Pointer, Option<HashSet<String>>, Bytes),
    Archive(u64, Bytes),
}

pub(crate) struct BucketScan {
    series: Arc<BucketSeries>,
    filters: Vec<String>,
    /// In a mutex only to be `Sync`.
    pieces: Mutex<BoxStream<'static, anyhow::Result<Piece>>>,
    messages: VecDeque<Message>,
    reader: Option<Reader>,
    /// Of the archive that was last read whole.
    previous: Option<Summary>,
    /// Pieces read, and pieces in all.
    pub progress: (u64, u64),
}

impl BucketScan {
    /// It may begin earlier than `start`.
    pub async fn open(series: Arc<BucketSeries>, filters: Vec<String>, start: Start) -> anyhow::Result<Self> {
        let before = match start {
            Start::Time(time) => series.last_before(|summary| summary.stored_until() < time).await?,
            Start::Sequence(sequence) => series.last_before(|summary| summary.last_shown_sequence() < sequence).await?,
            Start::First | Start::LastOfEach => None,
        };
        Self::after(series, filters, before.map(|manifest| manifest.number), Blocks::new()).await
    }

    /// Gives the last event of each object that existed at some moment up to `time`, and then all later events.
    pub async fn from_snapshot(
        series: Arc<BucketSeries>,
        filters: Vec<String>,
        time: Timestamp,
    ) -> anyhow::Result<Self> {
        let before = series.last_before(|summary| summary.stored_until() <= time).await?;
        let snapshot = before.and_then(|manifest| manifest.snapshot).filter(|(number, _)| *number >= series.first);
        let Some((number, table)) = snapshot else { return Self::after(series, filters, None, Blocks::new()).await };
        let lookups: Vec<Lookup> = filters.iter().map(|filter| Lookup::in_snapshot(filter)).collect();
        let mut prefixes: Vec<&str> = lookups.iter().map(|lookup| &*lookup.prefix).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(*shorter));
        let mut blocks = Blocks::new();
        for prefix in prefixes {
            let add = |key: &str, value: &str| {
                let topic = lookups.iter().find_map(|lookup| lookup.matched(key));
                if let Some((topic, pointer)) = topic.zip(Pointer::each(value, series.first).next()) {
                    blocks.entry(pointer).or_default().get_or_insert_default().insert(topic.to_owned());
                }
            };
            table.rows(&series.bucket, prefix).await?.for_each(add).await?;
        }
        let mut scan = Self::after(series.clone(), filters, Some(number), blocks).await?;
        if let Some(newest) =
            series.manifest.as_ref().filter(|_| scan.filters.iter().any(|filter| filter.starts_with("sys.")))
        {
            let last = Manifest::read(&series.bucket, number).await?.summary.last_shown_sequence();
            let notices = newest.read_notices(&series.bucket).await?.into_iter();
            scan.messages.extend(notices.filter(|notice| notice.sequence <= last));
        }
        Ok(scan)
    }

    /// Gives the `sys` events that say what was watched and when.
    pub async fn of_notices(series: Arc<BucketSeries>) -> anyhow::Result<Self> {
        let indexed = series.manifest.as_ref();
        let mut scan =
            Self::after(series.clone(), vec!["sys.>".to_owned()], indexed.map(|newest| newest.number), Blocks::new())
                .await?;
        if let Some(newest) = indexed {
            scan.messages = newest.read_notices(&series.bucket).await?.into();
        }
        Ok(scan)
    }

    /// Reads `blocks`, and then the archives after `archive`.
    async fn after(
        series: Arc<BucketSeries>,
        filters: Vec<String>,
        archive: Option<u64>,
        mut blocks: Blocks,
    ) -> anyhow::Result<Self> {
        let bucket = &series.bucket;
        let mut next = archive.map_or(series.first, |number| number + 1);
        let lookups: Option<Vec<Lookup>> = filters.iter().map(|filter| Lookup::in_runs(filter)).collect();
        if let Some((lookups, manifest)) = lookups.zip(series.manifest.as_ref()) {
            let search = |table| search(&series, table, &lookups, next);
            let runs = manifest.runs.iter().filter(|(last, _)| *last >= next);
            let searches: Vec<_> = runs.map(|(_, table)| search(table)).collect();
            blocks.extend(try_join_all(searches).await?.into_iter().flatten().map(|pointer| (pointer, None)));
            next = next.max(series.first_unindexed());
        }
        let progress = (0, blocks.len() as u64 + (series.last + 1 - next));
        let own = bucket.clone();
        let read = move |(pointer, topics): (Pointer, _)| {
            let bucket = own.clone();
            async move {
                Ok(Piece::Block(
                    pointer,
                    topics,
                    bucket.get(&names::archive(pointer.archive), Some(pointer.range())).await?,
                ))
            }
        };
        let archives = bucket.archives(next..=series.last).map(|(number, file)| Ok(Piece::Archive(number, file?)));
        let pieces = stream::iter(blocks).map(read).buffered(BLOCKS_AHEAD).chain(archives).boxed().into();
        Ok(Self { series, filters, pieces, messages: VecDeque::new(), reader: None, previous: None, progress })
    }

    /// It may give messages that match no filter.
    pub async fn next(&mut self) -> anyhow::Result<Option<Message>> {
        let is_match = |line: &Line<'_>| self.filters.iter().any(|filter| Subject::covers(filter, line.subject));
        let raised =
            |line: &Line<'_>, offset: u64| Message { sequence: line.sequence.saturating_add(offset), ..line.message() };
        loop {
            if let Some(message) = self.messages.pop_front() {
                return Ok(Some(message));
            }
            if let Some(reader) = &mut self.reader {
                let offset = reader.summary.begin.sequence_offset;
                match reader.next_line()? {
                    Some(line) if is_match(&line) => return Ok(Some(raised(&line, offset))),
                    Some(_) => continue,
                    None => self.previous = self.reader.take().map(|reader| reader.summary),
                }
            }
            let bucket = &self.series.bucket;
            // Lets signals be handled.
            tokio::task::yield_now().await;
            match self.pieces.get_mut().try_next().await? {
                Some(Piece::Archive(number, file)) => {
                    self.reader = Some(bucket.reader(number, file)?.expecting(None, self.previous.as_ref())?)
                }
                Some(Piece::Block(pointer, topics, block)) => {
                    let altered = || bucket.damaged(&names::archive(pointer.archive), ALTERED);
                    let (_, text) =
                        read_block(&block, 0).filter(|(place, _)| place.end == block.len()).ok_or_else(altered)?;
                    for line in lines(&text) {
                        let line = Line::parse(line).ok_or_else(altered)?;
                        let topic = line.subject.rsplit_once('.').unwrap_or_default().0;
                        if topics.as_ref().is_none_or(|topics| topics.contains(topic)) && is_match(&line) {
                            self.messages.push_back(raised(&line, pointer.sequence_offset));
                        }
                    }
                }
                None if self.previous.as_ref().is_some_and(|last| last.chain != self.series.summary.chain) => {
                    return Err(bucket.damaged(&names::archive(self.series.last), ALTERED));
                }
                None => return Ok(None),
            }
            self.progress.0 += 1;
        }
    }
}

/// The blocks from the archive `first` on that one run has for the lookups.
async fn search(
    series: &BucketSeries,
    run: &super::table::Table,
    lookups: &[Lookup],
    first: u64,
) -> anyhow::Result<Vec<Pointer>> {
    let mut pointers = Vec::new();
    for lookup in lookups {
        let add = |key: &str, value: &str| {
            pointers.extend(lookup.matched(key).into_iter().flat_map(|_| Pointer::each(value, first)))
        };
        run.rows(&series.bucket, &lookup.prefix).await?.for_each(add).await?;
    }
    Ok(pointers)
}
