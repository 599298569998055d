//! Pulls a durable consumer's messages through a handler, many at once, and answers each with its verdict.

use std::{collections::HashMap, pin::pin, time::Duration};

use async_nats::jetstream::AckKind;
use futures::{StreamExt, stream::FuturesUnordered};
use wakeline_bus::{
    Backoff,
    consumers::ACK_WAIT,
    log::{Batches, Delivery, Log, Message, Pull},
};

use crate::Verdict;

const BATCHES: Batches = Batches::Of(128);
/// More than there are workers, so that many events of one slow object leave room for the others.
pub(crate) const MOST_IN_HAND: usize = 256;

/// Handles deliveries until `ended`, then finishes those in hand. Gives the highest sequence that it finished.
pub async fn pump<F: Future<Output = Verdict>>(
    log: &Log,
    consumer: &str,
    ended: impl Future<Output = ()>,
    handle: impl Fn(Message) -> F,
) -> u64 {
    let (mut ended, handle) = (pin!(ended), &handle);
    let mut pull = Pull::new(log, consumer, BATCHES).await.ok();
    let (mut in_hand, mut handling) = (HashMap::<u64, Delivery>::new(), FuturesUnordered::new());
    let (mut highest, mut heartbeat) = (0, tokio::time::interval(ACK_WAIT / 3));
    while pull.is_some() || !handling.is_empty() {
        tokio::select! {
            biased;
            () = &mut ended, if pull.is_some() => {
                for unread in pull.take().expect("the branch's condition").close().await {
                    log.answer(&unread, AckKind::Nak(None)).await;
                }
            }
            _ = heartbeat.tick() => for delivery in in_hand.values() {
                log.answer(delivery, AckKind::Progress).await;
            },
            Some((sequence, verdict)) = handling.next() => {
                let answer = match verdict {
                    Verdict::Later(wait) => AckKind::Nak(Some(wait)),
                    Verdict::Done | Verdict::Failed => {
                        highest = highest.max(sequence);
                        AckKind::Ack
                    }
                };
                if let Some(delivery) = in_hand.remove(&sequence) {
                    log.answer(&delivery, answer).await;
                }
            }
            Some(delivery) = next_delivery(&mut pull), if in_hand.len() < MOST_IN_HAND => {
                let message = delivery.message.clone();
                if in_hand.insert(message.sequence, delivery).is_none() {
                    handling.push(async move { (message.sequence, handle(message).await) });
                }
            }
        }
    }
    highest
}

async fn next_delivery(pull: &mut Option<Pull>) -> Option<Delivery> {
    let pull = pull.as_mut()?;
    loop {
        match pull.next().await {
            Ok(Some(delivery)) => return Some(delivery),
            Ok(None) => {}
            Err(error) => Backoff::new(Duration::from_millis(300), Duration::MAX).after(error.to_string()).await,
        }
    }
}
