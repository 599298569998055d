//! Consumes the bridge's own durable queue on one broker, and keeps that queue bound to the exchanges.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use amqprs::channel::{BasicAckArguments, BasicConsumeArguments, BasicQosArguments, Channel};
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use tokio::{sync::mpsc, time::timeout};
use wakeline_bus::source_state::Health;
use wakeline_schemas::{Notice, token};
use wakeline_service::Backoff;

use super::{
    Shared,
    amqp::{Broker, BrokerError, NOT_FOUND, TIMEOUT, address},
    system_events::Feed,
};

const PREFETCH: u16 = 256;

/// Acknowledges one message.
pub struct Acker {
    channel: Channel,
    tag: u64,
    pub redelivered: bool,
}

impl Acker {
    /// False once the broker has taken the message back.
    pub fn is_valid(&self) -> bool {
        self.channel.is_open() && self.channel.is_connection_open()
    }

    /// If this is lost the message comes again, and is found in the log.
    pub async fn acknowledge(self) {
        timeout(TIMEOUT, self.channel.basic_ack(BasicAckArguments::new(self.tag, false))).await.ok();
    }
}

pub type Deliveries = mpsc::UnboundedSender<(Vec<u8>, Acker)>;

/// Follows the broker at this place in the settings, through any outage.
pub async fn follow(shared: &Shared<'_>, position: usize, deliveries: Deliveries) {
    let part = if position == 0 { "notifications".to_owned() } else { format!("notifications {}", position + 1) };
    let name = shared.health_name(&part);
    shared.health.set(&name, Health::Syncing);
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    loop {
        let Err(error) = consume(shared, position, &name, &deliveries, &mut backoff).await;
        shared.health.set(&name, Health::Failing(format!("{error:#}")));
        backoff.wait().await;
    }
}

async fn consume(
    shared: &Shared<'_>,
    position: usize,
    name: &str,
    deliveries: &Deliveries,
    backoff: &mut Backoff,
) -> anyhow::Result<std::convert::Infallible> {
    let hosts = shared.settings.brokers()?.into_iter().nth(position);
    let hosts = hosts.context("`amqp_file` has lost a broker: restart the bridge")?;
    let broker = Broker::connect(hosts.expose(), shared.settings).await?;
    // A RabbitMQ cluster is named after its first host, whichever host answered.
    let broker_name = address(&hosts.expose()[0]);

    // When each exchange was last known to be bound.
    let bucket = shared.log.state_bucket();
    let key = shared.checkpoint_key(&token::digest(&broker_name));
    let mut bound: BTreeMap<String, Timestamp> = bucket.get(&key).await?.value.unwrap_or_default();
    let mut lost = BTreeSet::new();
    let away_since = bound.values().max().copied();
    match broker.inspect().await? {
        Some((_, readers @ 1..)) => {
            bail!("{readers} other reader is on the queue {}; if that lasts, set `queue` to another name", broker.queue)
        }
        Some((1.., _)) => {
            let reason = "Notifications waited in the queue.";
            shared.publish_span(Feed::Notifications, Notice::Resumed, away_since, reason).await?;
        }
        Some(_) => {}
        None => {
            broker.create_queue(shared.settings.queue_type).await?;
            lost.extend(bound.keys().cloned());
        }
    }
    let (channel, close_reason) = broker.channel().await?;
    close_reason.explain(channel.basic_qos(BasicQosArguments::new(0, PREFETCH, false))).await?;
    let (_, mut messages) =
        close_reason.explain(channel.basic_consume_rx(BasicConsumeArguments::new(&broker.queue, ""))).await?;

    let forwarding = async {
        while let Some(message) = messages.recv().await {
            let Some(delivery) = message.deliver else { continue };
            let acker =
                Acker { channel: channel.clone(), tag: delivery.delivery_tag(), redelivered: delivery.redelivered() };
            deliveries.send((message.content.unwrap_or_default(), acker)).ok();
        }
        bail!("the broker {broker_name} closed the connection")
    };
    // An exchange that is deleted and created again has lost its bindings, and the broker does not report that.
    let binding = async {
        loop {
            let mut found = 0;
            let mut refusal = None;
            for exchange in &shared.settings.exchanges {
                match broker.bind(exchange, &shared.settings.topics).await {
                    Ok(()) => {
                        found += 1;
                        if lost.remove(exchange) {
                            let reason = format!("The queue was not bound to the exchange {exchange}.");
                            let since = bound.get(exchange).copied();
                            shared.publish_span(Feed::Notifications, Notice::Gap, since, &reason).await.ok();
                        }
                        bound.insert(exchange.clone(), Timestamp::now());
                    }
                    Err(BrokerError::Closed(NOT_FOUND, _)) => {
                        lost.extend(bound.contains_key(exchange).then(|| exchange.clone()))
                    }
                    Err(refused @ BrokerError::Closed(..)) => refusal = Some(Health::Forbidden(refused.to_string())),
                    Err(broken) => return Err(broken.into()),
                }
            }
            let is_subscribed = channel.is_open() && broker.inspect().await?.is_some();
            ensure!(is_subscribed, "the broker {broker_name} ended the subscription");
            bucket.put(&key, &bound, None).await.ok();
            let none = "no exchange exists yet: check the vhost, `exchanges`, and that the services have `driver = messagingv2`";
            let health = if found == 0 { Health::Missing(none.to_owned()) } else { Health::Watching };
            shared.health.set(name, refusal.unwrap_or(health));
            backoff.reset();
            tokio::time::sleep(shared.settings.rebind.0).await;
        }
    };
    tokio::select! {
        ended = forwarding => ended,
        ended = binding => ended,
    }
}
