//! Reads the log in order, with no message skipped or repeated, across reconnects and server restarts.
//!
//! It takes the configuration of async-nats' ordered consumer, but not its stream. Measured with async-nats 0.53 and
//! nats-server 2.15, that stream:
//! - skipped 5 of 8 messages without an error after the log was deleted and made anew;
//! - went on 11 s after a server had restarted, where this takes 1 ms;
//! - read 50 MB ahead with messages of 100 KB, where this reads 2 MB.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{DeliverPolicy, IntoConsumerConfig, pull::OrderedConfig};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use wakeline_schemas::{Event, Subject};
use wakeline_service::Backoff;

use super::{Batches, Log, LogError, LogState, Message, Pull, REQUEST_TIMEOUT, Result};

/// Outages in a row that a cursor retries before it reports one.
const RETRIES: u32 = 4;
/// What the names of cursors' consumers begin with. The chart lets a program use any such name that it knows.
const CONSUMER_PREFIX: &str = "wakeline-cursor-";

pub(crate) fn is_cursor(consumer: &str) -> bool {
    consumer.starts_with(CONSUMER_PREFIX) && !consumer.contains('_')
}

/// One that no other user can guess.
fn new_consumer_name() -> String {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system has random numbers");
    format!("{CONSUMER_PREFIX}{:016x}", u64::from_le_bytes(random.expose()))
}

/// Where reading begins.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    /// The last message of each subject, and all that comes after.
    LastOfEach,
    Sequence(u64),
    Time(Timestamp),
}

/// A place in the log. The time tells its message from another that took the sequence after a loss.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// The stream's [id](LogState::id).
    pub stream: String,
    pub sequence: u64,
    pub time: Timestamp,
}

impl Mark {
    /// Before all messages.
    pub fn start(log: &LogState) -> Self {
        Self { stream: log.id.clone(), sequence: 0, time: Timestamp::UNIX_EPOCH }
    }
}

/// After an error it goes on where it was.
pub struct Cursor {
    log: Log,
    filters: Vec<String>,
    /// The server refused the filters as overlapping. So it is asked for more, and the rest is passed over here.
    is_widened: bool,
    start: Start,
    headers_only: bool,
    batches: Batches,
    stream_id: Option<String>,
    consumer: Option<Consumer>,
    /// The sequence of the last message given out.
    position: u64,
    /// When that message was stored, which tells it from another that has taken its place.
    position_time: Timestamp,
    pending: u64,
    /// The last matching message when [`Self::next_stored`] was first called.
    end: Option<u64>,
    caught_up: bool,
    /// Gathering the last of a million subjects takes the server seconds, so each timeout doubles this.
    create_timeout: Duration,
    /// Read, but an outage kept [`Self::next_change`] from giving it out.
    unopened: Option<Message>,
}

struct Consumer {
    pull: Pull,
    delivered: u64,
    pending_at_start: u64,
    /// While it gives the last of each subject, NATS (2.15) silently loses the next message if a request ends before
    /// its batch is full. So such requests have no limit in bytes, and if one expires, the consumer is replaced.
    may_lose: bool,
}

impl Log {
    pub fn cursor(&self, filters: impl IntoIterator<Item = impl Into<String>>, start: Start) -> Cursor {
        Cursor {
            log: self.clone(),
            filters: filters.into_iter().map(Into::into).collect(),
            is_widened: false,
            start,
            headers_only: false,
            batches: Batches::Of(512),
            stream_id: None,
            consumer: None,
            position: 0,
            position_time: Timestamp::UNIX_EPOCH,
            pending: 0,
            end: None,
            caught_up: false,
            create_timeout: REQUEST_TIMEOUT,
            unopened: None,
        }
    }

    /// Reads what follows `mark`, and fails with [`LogError::Replaced`] if the log has lost that place.
    pub fn cursor_after(&self, filters: Vec<String>, mark: &Mark) -> Cursor {
        let mut cursor = self.cursor(filters, Start::First);
        cursor.stream_id = Some(mark.stream.clone());
        cursor.position = mark.sequence;
        cursor.position_time = mark.time;
        cursor
    }

    /// Whether the log still has the message at `mark`, and so all that came after it.
    pub async fn holds(&self, mark: &Mark, log: &LogState) -> Result<bool> {
        let Mark { stream, sequence, time } = mark;
        Ok(*stream == log.id
            && *sequence > 0
            && self.message(*sequence).await?.is_some_and(|found| found.time == *time))
    }

    /// The sequence of the last message that matches any of `filters`, or 0.
    pub async fn head(&self, filters: &[String]) -> Result<u64> {
        let last = futures::future::try_join_all(filters.iter().map(|filter| self.last_message(filter))).await?;
        Ok(last.iter().flatten().map(|message| message.sequence).max().unwrap_or(0))
    }

    /// The event of `message`, or where it is junk, the latest event of its topic.
    pub async fn state_at(&self, message: &Message) -> Result<Option<Event>> {
        match (self.open_or_set_aside(message).await?, message.subject.parse::<Subject>()) {
            (None, Ok(subject)) => Ok(self.latest(&subject.topic.filter()).await?.event()),
            (event, _) => Ok(event),
        }
    }
}

impl Cursor {
    /// Leaves the payloads on the server.
    pub fn headers_only(mut self) -> Self {
        self.headers_only = true;
        self
    }

    /// Fails with [`LogError::Replaced`] unless the stream has this [id](LogState::id).
    pub fn of_stream(mut self, id: &str) -> Self {
        self.stream_id = Some(id.to_owned());
        self
    }

    /// Asks for larger batches, and one ahead, so that the server never waits. They take up to 6 MiB.
    pub fn in_bulk(mut self) -> Self {
        self.batches = Batches::Overlapping(768);
        self
    }

    /// Spares [`Self::next_stored`] the search for the last message, where the caller knows that.
    pub(crate) fn ending_at(mut self, sequence: u64) -> Self {
        self.end = Some(sequence);
        self
    }

    /// Asks for small batches, and one ahead. That keeps a slow reader busy, in little memory.
    pub(crate) fn reading_ahead(mut self) -> Self {
        self.batches = Batches::Overlapping(96);
        self
    }

    /// The sequence of the last message read, once all that was stored at the start has been. Until then what
    /// [`Start::LastOfEach`] has given is no state that the log ever had.
    pub fn position(&self) -> Option<u64> {
        self.caught_up.then_some(self.position)
    }

    /// The place of the last message read.
    pub(crate) fn mark(&self) -> Option<Mark> {
        Some(Mark { stream: self.stream_id.clone()?, sequence: self.position, time: self.position_time })
    }

    /// How many matching messages were left after the last one.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// How many messages it would give now. None of them is sent.
    pub async fn count(mut self) -> Result<u64> {
        Ok(self.create_consumer().await?.pending_at_start)
    }

    /// The next message, however long it takes to come. Safe to cancel.
    pub async fn next(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = self.advance().await? {
                return Ok(message);
            }
        }
    }

    /// The next of the messages that were stored when this was first called.
    pub async fn next_stored(&mut self) -> Result<Option<Message>> {
        loop {
            let end = match self.end {
                Some(end) => end,
                None => *self.end.insert(self.stored_end().await?),
            };
            if self.position >= end {
                // With nothing to leave out, what comes next is read whole.
                if end == 0 && matches!(self.start, Start::LastOfEach) {
                    self.start = Start::First;
                }
                self.caught_up = true;
                return Ok(None);
            }
            match self.advance().await? {
                Some(message) => return Ok(Some(message)),
                // The last message may have expired meanwhile.
                None => self.end = None,
            }
        }
    }

    /// Like [`Self::next`], for keeping state: the last event given for a topic is its latest, even where junk on one
    /// of its subjects hides that. `None` stands for a message that tells nothing.
    pub async fn next_change(&mut self) -> Result<Option<Event>> {
        let message = match self.unopened.take() {
            Some(message) => message,
            None if self.caught_up => self.next().await?,
            None => match self.next_stored().await? {
                Some(message) => message,
                None => return Ok(None),
            },
        };
        self.log.state_at(&message).await.inspect_err(|_| self.unopened = Some(message))
    }

    async fn stored_end(&self) -> Result<u64> {
        let head = self.log.head(&self.filters).await?;
        let before_start = match self.start {
            Start::Sequence(first) => head < first,
            Start::Time(since) if head > 0 => self.log.message(head).await?.is_none_or(|last| last.time < since),
            _ => false,
        };
        Ok(if before_start { 0 } else { head })
    }

    async fn advance(&mut self) -> Result<Option<Message>> {
        let mut backoff = Backoff::default();
        for _ in 0..RETRIES {
            match self.pull_matching().await {
                Err(LogError::Unavailable(_)) => backoff.wait().await,
                other => return other,
            }
        }
        self.pull_matching().await
    }

    async fn pull_matching(&mut self) -> Result<Option<Message>> {
        loop {
            match self.pull().await {
                Err(LogError::FiltersOverlap) if !self.is_widened => self.is_widened = true,
                Ok(Some(Message { subject, .. }))
                    if self.is_widened && !self.filters.iter().any(|filter| Subject::covers(filter, &subject)) => {}
                other => return other,
            }
        }
    }

    async fn pull(&mut self) -> Result<Option<Message>> {
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            None => {
                let created = Box::pin(self.create_consumer()).await?;
                // A subject's last message may have moved past the end since that was read.
                if self.position == 0 && self.end.is_some() && matches!(self.start, Start::LastOfEach) {
                    self.end = Some(self.stored_end().await?);
                }
                self.consumer.insert(created)
            }
        };
        let problem = match consumer.pull.next().await {
            Ok(None) => {
                self.consumer.take_if(|consumer| consumer.may_lose);
                return Ok(None);
            }
            Ok(Some(delivery)) if delivery.consumer_sequence == consumer.delivered + 1 => {
                consumer.delivered += 1;
                consumer.may_lose &= delivery.pending > 0;
                self.position = delivery.message.sequence;
                self.pending = delivery.pending;
                self.position_time = delivery.message.time;
                return Ok(Some(delivery.message));
            }
            Ok(Some(_)) => LogError::Unavailable("a delivery was lost on its way".to_owned()),
            Err(error) => error,
        };
        self.consumer = None;
        Err(problem)
    }

    async fn create_consumer(&mut self) -> Result<Consumer> {
        let id = self.log.state().await?.id;
        if *self.stream_id.get_or_insert_with(|| id.clone()) != id
            || self.log.has_lost(self.position, |found| found.time == self.position_time).await?
        {
            return Err(LogError::Replaced);
        }
        let name = new_consumer_name();
        let filters = if self.is_widened { Subject::disjoint(self.filters.clone()) } else { self.filters.clone() };
        let config = OrderedConfig {
            name: Some(name.clone()),
            filter_subjects: filters.iter().map(|filter| self.log.prefixed(filter)).collect(),
            headers_only: self.headers_only,
            deliver_policy: match self.start {
                _ if self.position > 0 => DeliverPolicy::ByStartSequence { start_sequence: self.position + 1 },
                Start::First => DeliverPolicy::All,
                Start::LastOfEach => DeliverPolicy::LastPerSubject,
                Start::Sequence(first) => DeliverPolicy::ByStartSequence { start_sequence: first.max(1) },
                Start::Time(since) => DeliverPolicy::ByStartTime { start_time: SystemTime::from(since).into() },
            },
            ..Default::default()
        };
        let stream = self.log.stream_name();
        let request = json!({"stream_name": stream, "config": config.into_consumer_config()});
        let created =
            self.log.api_within(self.create_timeout, format!("CONSUMER.CREATE.{stream}.{name}"), request).await;
        self.create_timeout =
            if created.is_ok() { REQUEST_TIMEOUT } else { (self.create_timeout * 2).min(Duration::from_secs(32)) };
        #[derive(Deserialize)]
        struct Created {
            num_pending: u64,
        }
        let Created { num_pending: pending_at_start } = created?;
        let may_lose = self.position == 0 && matches!(self.start, Start::LastOfEach);
        let batches =
            if may_lose { Batches::OfAnySize(if self.headers_only { 512 } else { 48 }) } else { self.batches };
        Ok(Consumer { pull: Pull::new(&self.log, &name, batches).await?, delivered: 0, pending_at_start, may_lose })
    }
}

impl Drop for Consumer {
    /// Frees the server's side now; its inactivity threshold would do so later.
    fn drop(&mut self) {
        let log = self.pull.log.clone();
        let name = std::mem::take(&mut self.pull.consumer);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { log.delete_consumer(&name).await });
        }
    }
}
