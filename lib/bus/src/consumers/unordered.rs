//! Handles many deliveries at once, in no order. NATS keeps those that must wait, and delivers them again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_nats::jetstream::AckKind;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use wakeline_schemas::{Subject, Topic};

use super::{
    catch_up::{CatchUp, Handled, LONG_BACKLOG},
    delivery::{self, Scheduler, Verdict},
};
use crate::log::{Batches, Delivery, Log, Message, Pull};

/// More than there are workers, so that many events of one object leave room for the others.
const USUAL_IN_FLIGHT: usize = 256;
/// With the deliveries of slow objects, which do not count against the usual limit.
pub const MAX_IN_FLIGHT: usize = 4 * USUAL_IN_FLIGHT;
/// An object is slow when this many of its deliveries have been in flight for [`SLOW_AFTER`].
const SLOW_COUNT: usize = 16;
const SLOW_AFTER: Duration = Duration::from_secs(2);
/// When a slow object's further events come again.
const SLOW_REDELIVERY: Duration = Duration::from_secs(30);
/// The pause between two attempts to [catch up](CatchUp).
const CATCH_UP_AFTER: Duration = Duration::from_secs(10);

/// Handles deliveries until `ended`, then finishes those in flight.
pub async fn deliver_unordered<F: Future<Output = Verdict> + Send>(
    log: &Log,
    consumer: &str,
    ended: &CancellationToken,
    handle: impl Fn(Message) -> F + Sync,
) -> anyhow::Result<()> {
    let handle = &handle;
    let start = Arc::new(move |message: Message| {
        let sequence = message.sequence;
        handle(message).map(move |verdict| (sequence, verdict)).boxed()
    });
    let mut scheduler = Unordered {
        log,
        consumer,
        ended,
        start,
        running: FuturesUnordered::new(),
        in_flight: HashMap::new(),
        slow: HashMap::new(),
        next_catch_up: Some(Instant::now()),
    };
    delivery::run(log, consumer, ended, &mut scheduler).await
}

/// Ends with the message's sequence and its verdict.
type Handling<'a> = BoxFuture<'a, (u64, Verdict)>;

enum Finished<'a> {
    Delivery(u64, Verdict),
    /// With the handlers that it has left running. The consumer delivers their events again.
    CatchUp(Option<Handled<'a>>),
    LeftRunning,
}

struct Unordered<'a> {
    log: &'a Log,
    consumer: &'a str,
    ended: &'a CancellationToken,
    start: Arc<dyn Fn(Message) -> Handling<'a> + Send + Sync + 'a>,
    running: FuturesUnordered<BoxFuture<'a, Finished<'a>>>,
    /// By sequence, with the time of arrival.
    in_flight: HashMap<u64, (Delivery, Instant)>,
    /// How many of those each slow object has.
    slow: HashMap<Topic, usize>,
    /// `None` while one runs.
    next_catch_up: Option<Instant>,
}

fn topic_of(delivery: &Delivery) -> Option<Topic> {
    delivery.message.subject.parse().ok().map(|subject: Subject| subject.topic)
}

impl Unordered<'_> {
    /// The count of the delivery's object, if that is slow.
    fn slow_count(&mut self, delivery: &Delivery) -> Option<&mut usize> {
        if self.slow.is_empty() { None } else { self.slow.get_mut(&topic_of(delivery)?) }
    }

    fn start_catching_up(&mut self) {
        let Self { log, consumer, ended, .. } = *self;
        let start = self.start.clone();
        let catching_up = async move {
            let catch_up = CatchUp::prepare(log, consumer).await.ok()??;
            catch_up.run(ended, move |message| start(message)).await.ok()
        };
        self.next_catch_up = None;
        self.running.push(catching_up.map(Finished::CatchUp).boxed());
    }

    async fn answer(&mut self, sequence: u64, verdict: Verdict) {
        let Some((delivery, _)) = self.in_flight.remove(&sequence) else { return };
        if let Some(count) = self.slow_count(&delivery) {
            *count -= 1;
            self.slow.retain(|_, count| *count > 0);
        }
        let answer = match verdict {
            Verdict::Later(wait) => AckKind::Nak(Some(wait)),
            Verdict::Done | Verdict::Failed => AckKind::Ack,
        };
        self.log.answer(&delivery, answer).await;
    }
}

#[async_trait]
impl<'a> Scheduler for Unordered<'a> {
    const BATCHES: Batches = Batches::Of(128);
    const KEEPS_ORDER: bool = false;
    type Run = BoxFuture<'a, Finished<'a>>;

    fn wants_more(&self, _: &Pull) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT.min(USUAL_IN_FLIGHT + self.slow.values().sum::<usize>())
    }

    fn is_paused(&self) -> bool {
        self.next_catch_up.is_none()
    }

    fn running(&mut self) -> &mut FuturesUnordered<Self::Run> {
        &mut self.running
    }

    async fn accept(&mut self, delivery: Option<Delivery>) -> anyhow::Result<()> {
        let Some(delivery) = delivery else { return Ok(()) };
        if delivery.pending >= LONG_BACKLOG && self.next_catch_up.is_some_and(|time| time <= Instant::now()) {
            self.start_catching_up();
        }
        let message = delivery.message.clone();
        if self.slow_count(&delivery).is_some() && !self.in_flight.contains_key(&message.sequence) {
            self.log.answer(&delivery, AckKind::Nak(Some(SLOW_REDELIVERY))).await;
        } else if self.in_flight.insert(message.sequence, (delivery, Instant::now())).is_none() {
            self.running
                .push((self.start)(message).map(|(sequence, verdict)| Finished::Delivery(sequence, verdict)).boxed());
        }
        Ok(())
    }

    async fn settle(&mut self, finished: Finished<'a>) {
        match finished {
            Finished::Delivery(sequence, verdict) => self.answer(sequence, verdict).await,
            Finished::CatchUp(left_running) => {
                self.next_catch_up = Some(Instant::now() + CATCH_UP_AFTER);
                self.running
                    .extend(left_running.map(|handlers| handlers.count().map(|_| Finished::LeftRunning).boxed()));
            }
            Finished::LeftRunning => {}
        }
    }

    fn heartbeat(&mut self) -> Vec<&Delivery> {
        let mut counts = HashMap::<Topic, (usize, usize)>::new();
        for (delivery, since) in self.in_flight.values() {
            let Some(topic) = topic_of(delivery) else { continue };
            let (all, old) = counts.entry(topic).or_default();
            *all += 1;
            *old += usize::from(since.elapsed() >= SLOW_AFTER);
        }
        let slow = counts.into_iter().filter(|(_, (_, old))| *old >= SLOW_COUNT);
        self.slow = slow.map(|(topic, (all, _))| (topic, all)).collect();
        self.in_flight.values().map(|(delivery, _)| delivery).collect()
    }
}
