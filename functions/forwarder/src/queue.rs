//! Hands a route's events to its courier: many objects at once, and one event of each at a time.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use anyhow::ensure;
use async_nats::jetstream::AckKind;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;
use wakeline_bus::{
    LeaseGuard,
    consumers::ACK_WAIT,
    log::{Batches, Delivery, Pull},
};

use crate::courier::Courier;

const BATCHES: Batches = Batches::Of(64);
const MOST_IN_HAND: usize = 512;

/// Works until `ended`, and then for half of `drain` on what it has in hand.
///
/// After any error it must begin again, since a delivery may have been lost and later ones would overtake it.
pub async fn work(
    courier: &Courier<'_>,
    name: &str,
    lease: &LeaseGuard,
    ended: &CancellationToken,
    drain: Duration,
) -> anyhow::Result<()> {
    let log = courier.log;
    // What an earlier leader held comes again only after this wait, and then ahead of all that is newer.
    if log.function_consumer(name).await?.is_some_and(|consumer| consumer.info.num_ack_pending > 0) {
        ended.run_until_cancelled(tokio::time::sleep(ACK_WAIT.mul_f32(1.1))).await;
    }
    tracing::info!("the route {} is running", courier.route.name);
    let (mut pull, mut heartbeat) = (Pull::new(log, name, BATCHES).await?, tokio::time::interval(ACK_WAIT / 3));
    let (mut queues, mut sending) = (HashMap::<String, VecDeque<Delivery>>::new(), FuturesUnordered::new());
    let (mut in_hand, mut last, mut deadline) = (0, None, None);
    let send = |delivery: Delivery| async move {
        courier.handle(&delivery.message, lease).await;
        delivery
    };
    while deadline.is_none() || in_hand > 0 {
        tokio::select! {
            biased;
            () = ended.cancelled(), if deadline.is_none() => {
                deadline = Some(tokio::time::Instant::now() + drain / 2);
            }
            () = async { tokio::time::sleep_until(deadline.expect("the branch's condition")).await }, if deadline.is_some() => break,
            _ = heartbeat.tick() => for delivery in queues.values().flatten() {
                log.answer(delivery, AckKind::Progress).await;
            },
            Some(done) = sending.next() => {
                log.answer(&done, AckKind::Ack).await;
                in_hand -= 1;
                let key = object_of(&done);
                queues.get_mut(key).and_then(VecDeque::pop_front);
                match queues.get(key).and_then(VecDeque::front) {
                    Some(next) => sending.push(send(next.clone())),
                    None => drop(queues.remove(key)),
                }
            }
            // All of a batch is taken in, so that each delivery gets its heartbeat.
            pulled = pull.next(), if deadline.is_none() && (in_hand < MOST_IN_HAND || pull.has_asked()) => {
                let Some(delivery) = pulled? else { continue };
                let expected = last.replace(delivery.consumer_sequence).map(|last| last + 1);
                ensure!(expected.is_none_or(|expected| expected == delivery.consumer_sequence), "a delivery was lost on its way");
                let queue = queues.entry(object_of(&delivery).to_owned()).or_default();
                if queue.iter().all(|held| held.message.sequence != delivery.message.sequence) {
                    if queue.is_empty() {
                        sending.push(send(delivery.clone()));
                    }
                    queue.push_back(delivery);
                    in_hand += 1;
                }
            }
        }
    }
    log.client().flush().await.ok();
    Ok(())
}

fn object_of(delivery: &Delivery) -> &str {
    delivery.message.subject.rsplit_once('.').map_or("", |(topic, _)| topic)
}
