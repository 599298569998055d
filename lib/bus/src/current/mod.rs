//! Finds the Kubernetes objects that exist now, in time and memory that follow their number and not the log's length.
//!
//! A reader loads the [`snapshot`] that the bridge keeps, and applies the headers of the events after it.

mod fetch;
mod key_filters;
mod pages;
mod snapshot;

use std::collections::HashSet;

pub use key_filters::KeyFilters;
use pages::Changes;
pub use pages::LiveObject;
use tokio::sync::Semaphore;
use wakeline_schemas::{Change, Subject, Topic};

use crate::log::{Log, LogState, Mark, Message, Result, Start};

/// The object's uid.
pub const UID_HEADER: &str = "Wakeline-Uid";
/// The resourceVersion as of which the event is the current state of its name.
pub const VERSION_HEADER: &str = "Wakeline-Version";
/// Present where the event holds only the object's metadata.
pub const EXTENT_HEADER: &str = "Wakeline-Extent";

/// So many changes are gathered before they are merged into the pages.
const MOST_CHANGES: usize = 16_384;

/// A bridge starts hundreds of readers together, and each holds a manifest for a moment.
static SNAPSHOT_READS: Semaphore = Semaphore::const_new(4);

/// The objects whose last event shows them to exist.
pub struct LiveObjects {
    pages: Vec<String>,
    /// Every event up to here is accounted for.
    pub mark: Mark,
    /// Whether the start was a snapshot, and not the log's beginning.
    pub used_snapshot: bool,
    /// Set if an event past the mark was applied too.
    is_ahead: bool,
}

impl LiveObjects {
    pub fn count(&self) -> usize {
        self.pages.iter().map(|page| page.lines().count()).sum()
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = LiveObject<'_>> {
        self.pages.iter().flat_map(|page| page.lines()).filter_map(LiveObject::parse)
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(LiveObject<'_>) -> bool) {
        for page in &mut self.pages {
            *page = page
                .split_inclusive('\n')
                .filter(|line| LiveObject::parse(line.trim_end_matches('\n')).is_some_and(&mut keeps))
                .collect();
        }
    }

    /// Visits each, and frees the memory as it goes.
    pub fn drain(self, mut visit: impl FnMut(LiveObject<'_>)) {
        self.pages.into_iter().for_each(|page| page.lines().filter_map(LiveObject::parse).for_each(&mut visit));
    }
}

/// The object's line, or `None` if the event says that it is gone.
fn line(message: &Message, key: &str, change: Change, uid: &str, version: &str) -> Option<String> {
    let [uid, version] = [uid, version].map(|text| text.replace(char::is_control, " "));
    let object = LiveObject {
        key,
        sequence: message.sequence,
        stored_millis: message.time.as_millisecond(),
        metadata_only: message.header(EXTENT_HEADER).is_some(),
        version: &version,
        uid: &uid,
    };
    change.is_present().then(|| object.to_string())
}

/// What the events since the last merge say.
#[derive(Default)]
struct Tail {
    changes: Changes,
    /// Their last message lacks the bridge's headers: it was imported, or is no event.
    unreadable: HashSet<Topic>,
}

impl Tail {
    fn add(&mut self, message: &Message) {
        let Ok(Subject { topic, last }) = message.subject.parse() else { return };
        let headers = message.header(UID_HEADER).zip(message.header(VERSION_HEADER));
        match last.parse().ok().zip(headers).filter(|_| message.checked_subject().is_ok()) {
            Some((change, (uid, version))) => {
                let line = line(message, &topic.key, change, uid, version);
                self.changes.insert(topic.key, line);
            }
            None => drop(self.unreadable.insert(topic)),
        }
    }

    /// Also gives the highest sequence that it had to read.
    async fn resolve(mut self, log: &Log) -> Result<(Changes, u64)> {
        let mut highest = 0;
        for topic in self.unreadable {
            let latest = log.latest(&topic.filter()).await?;
            highest = highest.max(latest.fence);
            let line = latest.found.and_then(|(message, event)| {
                let version = message.header(VERSION_HEADER).or(event.resourceversion.as_deref())?;
                line(&message, &topic.key, event.change()?, event.uid.as_deref()?, version)
            });
            self.changes.insert(topic.key, line);
        }
        Ok((self.changes, highest))
    }
}

impl Log {
    pub async fn live_objects(&self, cluster: &str, filters: &KeyFilters) -> Result<LiveObjects> {
        let log = self.state().await?;
        let (snapshot, end) = tokio::try_join!(self.snapshot(cluster, filters, &log), self.end_mark(&log))?;
        let used_snapshot = snapshot.is_some();
        let (cursor, mut pages) = match snapshot {
            Some((mark, pages)) => (self.cursor_after(filters.subjects(cluster), &mark), pages),
            None => (self.cursor(filters.subjects(cluster), Start::LastOfEach), Vec::new()),
        };
        let mut cursor = cursor.headers_only();
        let is_kept = |line: &str| {
            LiveObject::parse(line).is_some_and(|held| held.sequence >= log.first_sequence && filters.matches(held.key))
        };
        let mut highest = 0;
        while cursor.position().is_none() {
            let mut tail = Tail::default();
            while tail.changes.len() + tail.unreadable.len() < MOST_CHANGES
                && let Some(message) = cursor.next_stored().await?
            {
                tail.add(&message);
            }
            let (changes, read) = tail.resolve(self).await?;
            highest = highest.max(read);
            pages = pages::merge(pages, changes, is_kept);
        }
        let mark = cursor.mark().filter(|read| read.sequence > end.sequence).unwrap_or(end);
        Ok(LiveObjects { pages, is_ahead: highest > mark.sequence, used_snapshot, mark })
    }

    async fn snapshot(
        &self,
        cluster: &str,
        filters: &KeyFilters,
        log: &LogState,
    ) -> Result<Option<(Mark, Vec<String>)>> {
        let _turn = SNAPSHOT_READS.acquire().await;
        let Some(manifest) = self.valid_manifest(cluster, log).await? else { return Ok(None) };
        Ok(self.snapshot_pages(cluster, &manifest, filters, log).await?.map(|pages| (manifest.mark, pages)))
    }

    async fn end_mark(&self, log: &LogState) -> Result<Mark> {
        let start = Mark::start(log);
        let last = if log.messages == 0 { None } else { self.message(log.last_sequence).await? };
        Ok(last.map_or(start.clone(), |last| Mark { sequence: last.sequence, time: last.time, ..start }))
    }
}
