//! Pulls batches from a consumer: never more than was asked for, and at once again after a reconnect.
//!
//! async-nats 0.53 has two ways to pull. Its `Batch` went on 3.4 s after a server had restarted, where this takes 1 ms.
//! Its `Stream` is as prompt, but cannot be drained: what it had read ahead at shutdown would come again only after
//! the ack wait of 15 s. It also hides that a request has expired, which is how a reader learns that nothing is left.

use std::{task::Poll, time::Duration};

use async_nats::{
    StatusCode, Subscriber,
    jetstream::{AckKind, consumer::pull::BatchConfig},
};
use futures::StreamExt;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::{Log, LogError, Message, Result, message::timestamp};

const EXPIRES: Duration = Duration::from_secs(3);
/// How long after its expiry a request counts as lost.
const GRACE: Duration = Duration::from_secs(2);
/// What a batch may hold for each message that it asks for.
const BYTES_PER_MESSAGE: usize = 4096;
const MIN_BATCH_BYTES: usize = 2 << 20;

/// A message, and where it stands with its consumer.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    /// Messages that the consumer has not delivered yet.
    pub pending: u64,
    /// Counts the consumer's deliveries, so a jump shows that one was lost.
    pub consumer_sequence: u64,
    reply: async_nats::Subject,
}

/// How many messages are asked for at once.
#[derive(Clone, Copy)]
pub enum Batches {
    /// The next is asked for when this one has come.
    Of(usize),
    /// The next is asked for as this one begins, so that the server never waits.
    Overlapping(usize),
    /// Like [`Self::Of`], with no limit in bytes.
    OfAnySize(usize),
}

/// Why the server ended a pull request.
enum RequestEnd {
    Completed,
    Expired,
    ByteLimit,
    ConsumerGone(String),
}

impl RequestEnd {
    /// All but the expiry have the status 409, so the protocol tells them apart only by their description.
    fn of(status: &async_nats::Message) -> Self {
        match (status.status, status.description.as_deref().unwrap_or_default()) {
            (Some(StatusCode::TIMEOUT), _) => Self::Expired,
            (_, "Batch Completed") => Self::Completed,
            (_, "Message Size Exceeds MaxBytes") => Self::ByteLimit,
            (_, description) => Self::ConsumerGone(description.to_owned()),
        }
    }
}

pub struct Pull {
    pub(super) log: Log,
    pub(super) consumer: String,
    /// It asks for no further batch.
    pub(crate) is_paused: bool,
    inbox: String,
    replies: Subscriber,
    reconnected: watch::Receiver<()>,
    outstanding: usize,
    batch: usize,
    /// The next batch is asked for while so many messages are still to come.
    ahead: usize,
    limits_bytes: bool,
    /// For the next reply. It is set once that has to be waited for.
    deadline: Option<Instant>,
}

impl Pull {
    pub async fn new(log: &Log, consumer: &str, batches: Batches) -> Result<Self> {
        let (batch, ahead) = match batches {
            Batches::Of(size) | Batches::OfAnySize(size) => (size, 0),
            Batches::Overlapping(size) => (size, size - 1),
        };
        let inbox = log.client.new_inbox();
        let replies = log.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        let mut reconnected = log.reconnected.clone();
        reconnected.mark_unchanged();
        let consumer = consumer.to_owned();
        let limits_bytes = !matches!(batches, Batches::OfAnySize(_));
        Ok(Self {
            log: log.clone(),
            consumer,
            is_paused: false,
            inbox,
            replies,
            reconnected,
            outstanding: 0,
            batch,
            ahead,
            limits_bytes,
            deadline: None,
        })
    }

    /// The next message, or `None` when the server has had none for a while. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        loop {
            if self.outstanding <= self.ahead && !self.is_paused {
                self.request().await?;
            }
            // Most of a batch has come already, and needs no timer.
            let reply = match futures::poll!(self.replies.next()) {
                Poll::Ready(Some(reply)) => Ok(reply),
                _ => self.wait_for_reply().await,
            };
            let reply = reply.inspect_err(|_| self.outstanding = 0).map_err(unavailable)?;
            // Only the server's own notices lack a reply subject; a stored message could forge a status.
            if reply.reply.is_some() {
                self.outstanding = self.outstanding.saturating_sub(1);
                self.deadline = None;
                return self.delivery(reply).map(Some).ok_or_else(|| unavailable("a delivery has no sequence"));
            }
            let end = RequestEnd::of(&reply);
            // This follows the last message of a batch, by when the next request is already out.
            if let RequestEnd::Completed = end {
                continue;
            }
            let unsent = reply.headers.and_then(|headers| headers.get("Nats-Pending-Messages")?.as_str().parse().ok());
            self.outstanding =
                unsent.filter(|_| self.ahead > 0).map_or(0, |unsent| self.outstanding.saturating_sub(unsent));
            match end {
                RequestEnd::Completed | RequestEnd::ByteLimit => {}
                RequestEnd::Expired => return Ok(None),
                RequestEnd::ConsumerGone(why) => {
                    return Err(unavailable(format!("the consumer is gone or has moved ({why})")));
                }
            }
        }
    }

    async fn wait_for_reply(&mut self) -> Result<async_nats::Message, &'static str> {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + EXPIRES + GRACE);
        tokio::select! {
            biased;
            reply = self.replies.next() => reply.ok_or("the connection is closed"),
            _ = self.reconnected.changed() => Err("the connection was lost"),
            () = tokio::time::sleep_until(deadline), if self.outstanding > 0 => Err("the consumer does not answer"),
        }
    }

    /// Whether a batch is still on its way.
    pub fn has_asked(&self) -> bool {
        self.outstanding > 0
    }

    /// Stops pulling, and gives what had arrived but was not read, so that another replica need not wait for it.
    pub async fn close(mut self) -> Vec<Delivery> {
        let mut unread = Vec::new();
        let draining = async {
            self.replies.drain().await.ok();
            while let Some(reply) = self.replies.next().await {
                unread.extend(self.delivery(reply));
            }
        };
        tokio::time::timeout(Duration::from_millis(500), draining).await.ok();
        unread
    }

    async fn request(&mut self) -> Result<()> {
        if !self.log.is_connected() {
            return Err(unavailable("the connection is down"));
        }
        let batch = self.batch;
        let max_bytes = (batch * BYTES_PER_MESSAGE).max(MIN_BATCH_BYTES).max(2 * self.log.client.max_payload());
        let max_bytes = if self.limits_bytes { max_bytes } else { 0 };
        let request = json!(BatchConfig { batch, max_bytes, expires: Some(EXPIRES), ..Default::default() }).to_string();
        self.reconnected.mark_unchanged();
        let subject = self.log.api_subject(format!("CONSUMER.MSG.NEXT.{}.{}", self.log.settings.stream, self.consumer));
        self.log.client.publish_with_reply(subject, self.inbox.clone(), request.into()).await.map_err(unavailable)?;
        self.outstanding += batch;
        self.deadline = None;
        Ok(())
    }

    fn delivery(&self, raw: async_nats::Message) -> Option<Delivery> {
        let async_nats::Message { subject, reply, payload, headers, .. } = raw;
        let [sequence, consumer_sequence, stored, pending] = numbers_in(reply.as_ref()?)?;
        let message = Message {
            sequence,
            subject: self.log.unprefixed(&subject).unwrap_or(&subject).to_owned(),
            time: timestamp(stored.into()),
            headers: headers.unwrap_or_default(),
            payload,
        };
        Some(Delivery { message, pending, consumer_sequence, reply: reply? })
    }
}

impl Log {
    /// Answers a delivery. A lost answer only means another delivery, so nothing waits for it.
    pub(crate) async fn answer(&self, delivery: &Delivery, answer: AckKind) {
        if let Err(error) = self.client.publish(delivery.reply.clone(), answer.into()).await {
            tracing::debug!("could not answer a delivery: {error}");
        }
    }
}

/// The stream's and the consumer's sequence, the time and what is pending, from a delivery's reply subject.
///
/// async-nats' `Message::info` takes a twentieth of the archiver's time.
fn numbers_in(reply: &str) -> Option<[u64; 4]> {
    let mut tokens = [None; 11];
    let mut rest = reply.as_bytes();
    for token in tokens.iter_mut() {
        let (mut number, mut is_number) = (0_u64, !rest.is_empty());
        while let [byte, after @ ..] = rest {
            rest = after;
            if *byte == b'.' {
                break;
            }
            is_number &= byte.is_ascii_digit();
            number = number.wrapping_mul(10).wrapping_add(u64::from(byte & 0xf));
        }
        *token = is_number.then_some(number);
    }
    // The longer form also has a domain and an account before the stream, and may go on after these.
    let ([.., a, b, c, d, None, None] | [.., a, b, c, d]) = tokens;
    Some([a?, b?, c?, d?])
}

fn unavailable(cause: impl ToString) -> LogError {
    LogError::Unavailable(cause.to_string())
}

#[test]
fn both_forms_of_a_reply_subject_are_read() {
    assert_eq!(numbers_in("$JS.ACK.LOG.reader.1.20.3.1700.5"), Some([20, 3, 1700, 5]));
    assert_eq!(numbers_in("$JS.ACK.hub.ACCOUNT.LOG.reader.1.20.3.1700.5"), Some([20, 3, 1700, 5]));
    assert_eq!(numbers_in("$JS.ACK._.ACCOUNT.LOG.reader.1.20.3.1700.5.random"), Some([20, 3, 1700, 5]));
    assert_eq!(numbers_in("_INBOX.a"), None);
}
