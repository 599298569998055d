//! Where events are read from: the log on NATS, a bucket, both as one history, or the files of `export`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures::{TryStreamExt, future::try_join_all};
use indicatif::ProgressBar;
use jiff::Timestamp;
use wakeline_bus::log::{Log, Message, Start};
use wakeline_schemas::Event;
use wakeline_settings::{BucketUrl, Settings};

use crate::{
    Note, PROGRAM, Scan,
    archive::STORED_HEADER,
    bucket::{Bucket, BucketSeries, Unavailable},
    junction::Junction,
    scan::Beginning,
};

/// A query in an incident waits no longer for a bucket that does not answer.
const BUCKET_TIMEOUT: Duration = Duration::from_secs(15);

/// Cheap to clone.
#[derive(Clone)]
pub struct Store {
    /// `None` if it reads only archives.
    pub log: Option<Log>,
    pub(crate) archives: Arc<[PathBuf]>,
    /// With a log too, it has the events up to `junction`.
    pub(crate) bucket: Option<Arc<BucketSeries>>,
    pub(crate) junction: Option<Arc<Junction>>,
    /// The bucket that belongs to the log, even if it had no archive or gave no answer.
    archive_url: Option<BucketUrl>,
    /// Hidden unless the caller replaces it. Only long scans update it.
    pub progress: ProgressBar,
}

async fn open_bucket(url: &BucketUrl) -> anyhow::Result<Option<BucketSeries>> {
    let opening = tokio::time::timeout(BUCKET_TIMEOUT, BucketSeries::open(&Bucket::open(url)?)).await;
    opening.map_err(|_| Unavailable(format!("{url} gives no answer")))?
}

impl Store {
    fn empty() -> Self {
        Self {
            log: None,
            archives: Arc::default(),
            bucket: None,
            junction: None,
            archive_url: None,
            progress: ProgressBar::hidden(),
        }
    }

    pub fn of_log(log: Log) -> Self {
        Self { log: Some(log), ..Self::empty() }
    }

    /// Oldest first. A folder stands for the archives in it. A bucket stands alone.
    pub async fn of_archives(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let Some(url) = crate::archive::bucket_in(paths)? else {
            return Ok(Self { archives: crate::archive::files(paths)?.into(), ..Self::empty() });
        };
        let series = open_bucket(&url).await?.with_context(|| format!("{url} holds no archive"))?;
        Ok(Self { bucket: Some(series.into()), ..Self::empty() })
    }

    /// The log, and the bucket of `[archive]`. Where one of the two cannot be reached, the other, with a note.
    pub async fn of_settings(settings: &Settings, note: Note) -> anyhow::Result<Self> {
        let Some(archive) = &settings.archive else { return Ok(Self::of_log(Log::connect(settings, PROGRAM).await?)) };
        let connecting = async {
            let log = Log::connect(settings, PROGRAM).await?;
            anyhow::Ok(log.state().await.map(|_| log)?)
        };
        let of_log = |log| Self { archive_url: Some(archive.url.clone()), ..Self::of_log(log) };
        let (log, series) = match tokio::join!(connecting, open_bucket(&archive.url)) {
            (Ok(log), Ok(Some(series))) => (log, series),
            (Ok(log), Ok(None)) => {
                note(format!("This answer is from the log alone, since {} holds no archive.", archive.url));
                return Ok(of_log(log));
            }
            (Ok(log), Err(error)) if error.is::<Unavailable>() => {
                note(format!("This answer lacks all that only the archive has: {error}."));
                return Ok(of_log(log));
            }
            (Err(error), Ok(Some(series))) => {
                note(format!("This answer is from the archive alone, and lacks the newest events: {error:#}."));
                return Ok(Self { bucket: Some(series.into()), ..Self::empty() });
            }
            (Err(error), Ok(None)) | (_, Err(error)) => return Err(error),
        };
        of_log(log).joined_with(series).await
    }

    async fn joined_with(self, series: BucketSeries) -> anyhow::Result<Self> {
        let Some(log) = &self.log else { return Ok(self) };
        let junction = Junction::find(log, &series.summary).await?;
        if junction.is_other_log {
            bail!(
                "{} holds the events of another log: correct `archive.url`, or read it alone with --from",
                series.bucket.url
            );
        }
        Ok(Self { bucket: Some(series.into()), junction: Some(junction.into()), ..self })
    }

    /// The same, with what the archiver has written since.
    pub async fn refreshed(&self) -> anyhow::Result<Self> {
        let Some(url) = &self.archive_url else { return Ok(self.clone()) };
        match open_bucket(url).await {
            Ok(Some(series)) => self.clone().joined_with(series).await,
            _ => Ok(self.clone()),
        }
    }

    /// With the log's own sequences.
    pub(crate) fn without_bucket(&self) -> Self {
        Self { bucket: None, junction: None, ..self.clone() }
    }

    /// What is added to the log's sequences, so that they follow those of the streams before it.
    pub fn sequence_offset(&self) -> u64 {
        self.junction.as_ref().map_or(0, |junction| junction.sequence_offset)
    }

    /// The last sequence in the bucket, if it has one.
    pub fn archived_through(&self) -> Option<u64> {
        self.bucket.as_ref().map(|series| series.summary.last_shown_sequence())
    }

    /// Whether it can read one object's events without reading all.
    pub(crate) fn has_index(&self) -> bool {
        self.archives.is_empty()
    }

    /// Only the log alone knows [`Start::LastOfEach`]. Any other store reads it as [`Start::First`].
    pub fn scan(&self, filters: impl IntoIterator<Item = String>, start: Start) -> Scan {
        Scan::new(self, filters, Beginning::At(start))
    }

    /// All events, but for some that a later event of the same object has replaced by `time`.
    pub(crate) fn scan_for_states(&self, filters: impl IntoIterator<Item = String>, time: Timestamp) -> Scan {
        Scan::new(self, filters, Beginning::StatesAt(time))
    }

    /// The event with this sequence. A bucket finds it faster by a narrow filter.
    pub async fn event(&self, sequence: u64, filter: &str) -> anyhow::Result<Option<Event>> {
        let mut found = None;
        if let Some((log, own)) =
            self.log.as_ref().zip(sequence.checked_sub(self.sequence_offset()).filter(|own| *own > 0))
        {
            found = log
                .message(own)
                .await?
                .filter(|message| wakeline_schemas::Subject::covers(filter, &message.subject))
                .map(|message| Message { sequence, ..message });
        }
        if found.is_none() && self.bucket.is_some() {
            found = self.scan([filter.to_owned()], Start::Sequence(sequence)).next().await?;
        }
        let Some(message) = found.filter(|message| message.sequence == sequence) else { return Ok(None) };
        self.open(&message).await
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
        let Some(log) = self.log.as_ref().filter(|_| filters.len() > 1 && self.bucket.is_none()) else {
            return Ok(filters);
        };
        let last = try_join_all(filters.iter().map(|filter| log.last_message(filter))).await?;
        Ok(filters.into_iter().zip(last).filter_map(|(filter, last)| last.and(Some(filter))).collect())
    }
}

/// The event as it is stored, without an oversize body.
pub(crate) fn decode(message: &Message) -> Option<Event> {
    message.decode().ok().filter(|event| !event.is_replayed())
}

/// When a message was first stored, which for an imported one was in another log.
pub(crate) fn stored_time(message: &Message) -> Timestamp {
    message.header(STORED_HEADER).and_then(|time| time.parse().ok()).unwrap_or(message.time)
}
