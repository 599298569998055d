//! Reads single messages and states from the stream's leader.

use std::{collections::BTreeMap, time::Duration};

use async_nats::jetstream::{message::StreamMessage, stream};
use futures::stream::BoxStream;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use wakeline_schemas::{DecodeError, Event, Subject};
use wakeline_service::metrics::Counter;

use super::{Cursor, Log, LogError, Message, Result, Start, message::timestamp};

static SET_ASIDE: Counter<0> = Counter::new("set_aside", "Reads of messages that are no events", []);

/// How long a NATS server gets to catch up, or to learn that it no longer leads.
const CATCH_UP: Duration = Duration::from_secs(2);

/// The stream's identity, limits and extent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogState {
    /// Changes when the stream is deleted and made anew.
    pub id: String,
    pub first_sequence: u64,
    pub last_sequence: u64,
    pub messages: u64,
    pub replicas: usize,
    pub subjects: u64,
    pub bytes: u64,
    pub max_bytes: Option<u64>,
    /// From [`Log::bodies_about_to_go`], where a writer of oversize events has asked.
    pub bodies_about_to_go: Option<jiff::Timestamp>,
    pub retention: Option<Duration>,
    /// Whether a limit of size or count is about to evict old events.
    pub nearly_full: bool,
    pub largest_message: Option<usize>,
}

/// The end of one topic.
#[derive(Clone, Debug, Default)]
pub struct Latest {
    /// The sequence of its last message, readable or not: what a fence must expect.
    pub fence: u64,
    /// Its last readable event.
    pub found: Option<(Message, Event)>,
}

impl Latest {
    pub fn event(self) -> Option<Event> {
        self.found.map(|(_, event)| event)
    }
}

pub(super) fn is_near(used: u64, limit: i64) -> bool {
    u64::try_from(limit).is_ok_and(|limit| limit > 0 && used > limit / 4 * 3)
}

impl Log {
    pub async fn state(&self) -> Result<LogState> {
        let stream::Info { config, created, state, .. } = self.stream_info(&self.settings.stream).await?;
        Ok(LogState {
            id: config.metadata.get(super::setup::ID).cloned().unwrap_or_else(|| created.to_string()),
            first_sequence: state.first_sequence,
            last_sequence: state.last_sequence,
            messages: state.messages,
            replicas: config.num_replicas,
            subjects: state.subjects_count,
            bytes: state.bytes,
            max_bytes: u64::try_from(config.max_bytes).ok().filter(|bytes| *bytes > 0),
            bodies_about_to_go: None,
            retention: Some(config.max_age).filter(|age| !age.is_zero()),
            nearly_full: is_near(state.bytes, config.max_bytes) || is_near(state.messages, config.max_messages),
            largest_message: usize::try_from(config.max_message_size).ok().filter(|size| *size > 0),
        })
    }

    pub(super) async fn stream_info(&self, stream: &str) -> Result<stream::Info> {
        self.api(format!("STREAM.INFO.{stream}"), ()).await
    }

    /// The sequences between the first and the last that have no message, in order.
    pub(crate) async fn purged_sequences(&self) -> Result<Vec<u64>> {
        let call = format!("STREAM.INFO.{}", self.settings.stream);
        let info: stream::Info = self.api(call, json!({"deleted_details": true})).await?;
        Ok(info.state.deleted.unwrap_or_default())
    }

    /// Changes when NATS restarts. In a cluster or through a remote API it follows the stream's leader, and needs
    /// NATS 2.12 and replicas.
    pub async fn server_run(&self) -> Result<String> {
        let info: Value = self.api(format!("STREAM.INFO.{}", self.settings.stream), ()).await?;
        let server = self.client.server_info();
        let is_elsewhere = server.cluster.is_some() || self.remote_api.is_some();
        Ok(if is_elsewhere { info["cluster"]["leader_since"].to_string() } else { server.server_id })
    }

    /// The stream that stores what is published on `subject`, which has no prefix added.
    pub async fn stream_holding(&self, subject: &str) -> Result<Option<String>> {
        let names: Value = self.api("STREAM.NAMES".to_owned(), json!({"subject": subject})).await?;
        Ok(names["streams"][0].as_str().map(str::to_owned))
    }

    /// The message at `sequence`, unless it has expired.
    pub async fn message(&self, sequence: u64) -> Result<Option<Message>> {
        self.get(&self.settings.stream, json!({"seq": sequence})).await
    }

    /// Like [`Self::message`], for a sequence that NATS has delivered. While the leader changes, a server that lacks it
    /// can answer, so this waits for the log to reach it. The reads that follow then see it too.
    pub async fn delivered_message(&self, sequence: u64) -> Result<Option<Message>> {
        if let Some(message) = self.message(sequence).await? {
            return Ok(Some(message));
        }
        let deadline = Instant::now() + CATCH_UP;
        let is_behind = |log: LogState| log.replicas > 1 && log.last_sequence < sequence;
        while is_behind(Box::pin(self.state()).await?) && Instant::now() < deadline {
            tokio::time::sleep(CATCH_UP / 40).await;
        }
        self.message(sequence).await
    }

    /// The last message that matches `filter`. NATS looks at every subject that matches, so a wide filter is slow.
    pub async fn last_message(&self, filter: &str) -> Result<Option<Message>> {
        if filter == ">" {
            let LogState { messages, last_sequence, .. } = Box::pin(self.state()).await?;
            let last = if messages == 0 { None } else { Box::pin(self.message(last_sequence)).await? };
            if let Some(last) = last.filter(|last| last.subject.parse::<Subject>().is_ok()) {
                return Ok(Some(last));
            }
        }
        self.get(&self.settings.stream, json!({"last_by_subj": self.prefixed(filter)})).await
    }

    /// The first message at or after `sequence` that matches `filter`.
    pub async fn next_message(&self, filter: &str, sequence: u64) -> Result<Option<Message>> {
        self.get(&self.settings.stream, json!({"seq": sequence, "next_by_subj": self.prefixed(filter)})).await
    }

    pub(super) async fn get(&self, stream: &str, query: Value) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Answer {
            message: stream::RawMessage,
        }
        let raw = match self.api::<Answer>(format!("STREAM.MSG.GET.{stream}"), query).await {
            Err(LogError::NoMessage) => return Ok(None),
            answer => answer?.message,
        };
        let sequence = raw.sequence;
        let time = timestamp(raw.time.unix_timestamp_nanos());
        let subject = self.unprefixed(&raw.subject).unwrap_or(&raw.subject).to_owned();
        // A message with broken headers still holds its place; without a body it is set aside like other junk.
        let (headers, payload) =
            StreamMessage::try_from(raw).map(|read| (read.headers, read.payload)).unwrap_or_default();
        Ok(Some(Message { sequence, subject, time, headers, payload }))
    }

    /// Reads a message as an event, with its whole `data`. The outer error is an outage, the inner a bad message.
    pub async fn open(&self, message: &Message) -> Result<Result<Event, DecodeError>> {
        let mut event = match message.decode() {
            Ok(event) => event,
            error => return Ok(error),
        };
        let Some(reference) = &event.envelope.dataref else { return Ok(Ok(event)) };
        let Some(data) = Box::pin(self.body(reference)).await? else { return Ok(Err(DecodeError::BodyLost)) };
        Ok(event.restore_data(&data).map(|()| event))
    }

    /// Like [`Self::open`], for readers that only count and pass over what is no event.
    pub async fn open_or_set_aside(&self, message: &Message) -> Result<Option<Event>> {
        let opened = self.open(message).await?;
        if let Err(error) = &opened
            && *error != DecodeError::Unknown
        {
            SET_ASIDE.add([], 1);
            tracing::debug!(sequence = message.sequence, "set a message aside: {error}");
        }
        Ok(opened.ok())
    }

    /// The last event that matches `filter`, looking behind messages that are none.
    pub async fn latest(&self, filter: &str) -> Result<Latest> {
        let Some(last) = self.last_message(filter).await? else { return Ok(Latest::default()) };
        let mut latest = Latest { fence: last.sequence, found: None };
        if let Some(event) = self.open_or_set_aside(&last).await? {
            latest.found = Some((last, event));
            return Ok(latest);
        }
        let mut cursor = Box::new(self.cursor([filter], Start::First));
        while let Some(message) = Box::pin(cursor.next_stored()).await? {
            latest.fence = latest.fence.max(message.sequence);
            if let Some(event) = self.open_or_set_aside(&message).await? {
                latest.found = Some((message, event));
            }
        }
        Ok(latest)
    }

    /// The last event of each topic that matches `filter`. Holds them all in memory.
    pub async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>> {
        let mut topics = BTreeMap::new();
        let mut cursor = self.cursor([filter], Start::LastOfEach);
        while let Some(message) = cursor.next_stored().await? {
            topics.extend(self.state_at(&message).await?.map(|event| (event.topic().clone(), event)));
        }
        Ok(topics.into_values().collect())
    }

    /// The kept events that match `filter`, oldest first. Only one batch of them is in memory at a time.
    pub fn events(&self, filter: &str, start: Start) -> BoxStream<'static, Result<Event>> {
        let next = |(log, mut cursor): (Self, Cursor)| async move {
            while let Some(message) = cursor.next_stored().await? {
                if let Some(event) = log.open_or_set_aside(&message).await? {
                    return Ok(Some((event, (log, cursor))));
                }
            }
            Ok::<_, LogError>(None)
        };
        Box::pin(futures::stream::try_unfold((self.clone(), self.cursor([filter], start)), next))
    }
}
