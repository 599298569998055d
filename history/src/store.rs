//! Scans the log on NATS, or archives, in order.

use std::{path::PathBuf, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use indicatif::ProgressBar;
use jiff::Timestamp;
use wakeline_bus::log::{Cursor, Log, Message, Start};
use wakeline_schemas::{Event, Subject};

use crate::{
    archive::{STORED_HEADER, Series},
    scan_range::ScanEnd,
};

/// After this many messages, a scan updates the progress bar and lets signals be handled.
const YIELD_EVERY: u64 = 2048;

/// Cheap to clone.
#[derive(Clone)]
pub struct Store {
    /// `None` if it reads `archives`.
    pub log: Option<Log>,
    pub(crate) archives: Arc<[PathBuf]>,
    /// Hidden unless the caller replaces it. Only long scans update it.
    pub progress: ProgressBar,
}

/// One pass over the messages that match some filters, up to the end that the log had as it began.
pub struct Scan {
    store: Store,
    /// The input may give more than these match. With none, the scan is over.
    filters: Vec<String>,
    input: Input,
    end: ScanEnd,
    count: u64,
}

enum Input {
    Log(Box<Cursor>),
    Archives(Box<Series>, Start),
}

impl Store {
    pub fn of_log(log: Log) -> Self {
        Self { log: Some(log), archives: Arc::default(), progress: ProgressBar::hidden() }
    }

    /// Oldest first. A folder stands for the archives in it.
    pub fn of_archives(paths: &[PathBuf]) -> anyhow::Result<Self> {
        Ok(Self { log: None, archives: crate::archive::files(paths)?.into(), progress: ProgressBar::hidden() })
    }

    /// An archive reads [`Start::LastOfEach`] as [`Start::First`].
    pub fn scan(&self, filters: impl IntoIterator<Item = String>, start: Start) -> Scan {
        let filters = Subject::without_overlap(filters);
        // Matching several filters costs the server over ten times what sending a message does.
        let reads_all = filters.len() > 1 && filters.iter().any(|filter| takes_a_whole_cluster(filter));
        let input = match &self.log {
            Some(log) if reads_all => Input::Log(log.cursor([">"], start).into()),
            Some(log) => Input::Log(log.cursor(&filters, start).into()),
            None => Input::Archives(Series::new(&self.archives, None).into(), start),
        };
        Scan { store: self.clone(), filters, input, end: ScanEnd::default(), count: 0 }
    }

    /// Decodes a message, and fetches an oversize body. `None` for a message that is not an event.
    pub async fn open(&self, message: &Message) -> anyhow::Result<Option<Event>> {
        self.with_body(decode(message)).await
    }

    pub(crate) async fn with_body(&self, decoded: Option<Event>) -> anyhow::Result<Option<Event>> {
        let Some(mut event) = decoded else { return Ok(None) };
        let Some(reference) = event.dataref.clone() else { return Ok(Some(event)) };
        let body = if let Some(log) = &self.log { log.body(&reference).await? } else { None };
        if let Some(body) = body {
            return Ok(event.restore_data(&body).is_ok().then_some(event));
        }
        let sequence = event.sequence;
        tracing::warn!("the oversize body of event {sequence} is gone, so little but its object's name is known");
        Ok(Some(event))
    }

    /// Every event that matches, in memory.
    pub async fn all(&self, filters: impl IntoIterator<Item = String>) -> anyhow::Result<Vec<Event>> {
        self.scan(filters, Start::First).events().try_collect().await
    }

    /// The last event that matches and is wanted.
    pub(crate) async fn last(&self, filter: String, wanted: impl Fn(&Event) -> bool) -> anyhow::Result<Option<Event>> {
        let mut scan = self.scan([filter], Start::First);
        let mut last = None;
        while let Some(event) = scan.next_event().await? {
            if wanted(&event) {
                last = Some(event);
            }
        }
        Ok(last)
    }

    /// Without the filters that match no message of the log. NATS reads far more for several filters than for one.
    pub(crate) async fn filters_in_use(&self, filters: Vec<String>) -> anyhow::Result<Vec<String>> {
        let Some(log) = self.log.as_ref().filter(|_| filters.len() > 1) else { return Ok(filters) };
        let last = try_join_all(filters.iter().map(|filter| log.last_message(filter))).await?;
        Ok(filters.into_iter().zip(last).filter_map(|(filter, last)| last.and(Some(filter))).collect())
    }
}

/// The event as it is stored, without an oversize body.
pub(crate) fn decode(message: &Message) -> Option<Event> {
    message.decode().ok().filter(|event| !event.is_replayed())
}

fn takes_a_whole_cluster(filter: &str) -> bool {
    filter.starts_with("k8s.") && filter.split('.').skip(2).all(|token| matches!(token, "*" | ">"))
}

/// When a message was first stored, which for an imported one was in another log.
fn stored_time(message: &Message) -> Timestamp {
    message.header(STORED_HEADER).and_then(|time| time.parse().ok()).unwrap_or(message.time)
}

impl Scan {
    /// Leaves the payloads on the server.
    pub fn headers_only(self) -> Self {
        self.with_cursor(Cursor::headers_only)
    }

    pub fn in_bulk(self) -> Self {
        self.with_cursor(Cursor::in_bulk)
    }

    pub(crate) fn until(self, end: ScanEnd) -> Self {
        Self { end, ..self }
    }

    fn with_cursor(mut self, change: fn(Cursor) -> Cursor) -> Self {
        if let Input::Log(cursor) = self.input {
            self.input = Input::Log(change(*cursor).into());
        }
        self
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Message>> {
        while !self.filters.is_empty() {
            let is_match = |subject: &str| self.filters.iter().any(|filter| Subject::covers(filter, subject));
            let found = match &mut self.input {
                Input::Log(cursor) => {
                    let Some(message) = cursor.next_stored().await? else { break };
                    is_match(&message.subject).then(|| Message { time: stored_time(&message), ..message })
                }
                Input::Archives(series, start) => {
                    let Some(line) = series.next()? else { break };
                    is_match(line.subject).then(|| line.message()).filter(|message| match *start {
                        Start::Time(time) => message.time >= time,
                        Start::Sequence(sequence) => message.sequence >= sequence,
                        Start::First | Start::LastOfEach => true,
                    })
                }
            };
            self.count += 1;
            if self.count.is_multiple_of(YIELD_EVERY) {
                self.show_progress();
                tokio::task::yield_now().await;
            }
            match found {
                Some(message) if self.end.is_passed_at(message.time) => self.filters.clear(),
                Some(message) => return Ok(Some(message)),
                None => {}
            }
        }
        Ok(None)
    }

    pub async fn next_event(&mut self) -> anyhow::Result<Option<Event>> {
        while let Some(message) = self.next().await? {
            if let Some(event) = self.store.open(&message).await? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    pub(crate) fn events(self) -> BoxStream<'static, anyhow::Result<Event>> {
        let next = |mut scan: Self| async move { Ok(scan.next_event().await?.map(|event| (event, scan))) };
        stream::try_unfold(self, next).boxed()
    }

    fn show_progress(&self) {
        let (done, total) = match &self.input {
            Input::Log(cursor) => (self.count, self.count + cursor.pending()),
            Input::Archives(series, _) => series.progress(),
        };
        self.store.progress.set_length(total);
        self.store.progress.set_position(done);
    }
}
