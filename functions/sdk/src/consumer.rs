//! Feeds the engine from the function's durable consumer, for as long as this replica's settings are the ones in force.

use std::{collections::HashMap, pin::pin, time::Duration};

use async_nats::jetstream::AckKind;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::sync::watch;
use wakeline_bus::{
    Backoff,
    cluster::{Cluster, IdentityError},
    consumers::{ACK_WAIT, FunctionConsumer},
    log::{Delivery, Log, LogError, Pull, Start},
    patiently,
    program::{Part, Program, metrics::Gauge},
};
use wakeline_schemas::{Data, Notice, Span};

use crate::{Engine, LiveWorld, Loaded, Verdict, letters::Letters, registration::best_catalog};

static LAG: Gauge<1> = Gauge::new("function_lag", "Events that are not done yet", ["function"]);
static DEAD_LETTERS: Gauge<1> = Gauge::new("function_dead_letters", "Open dead letters", ["function"]);

const BATCH: usize = 128;
/// More than there are workers, so that many events of one slow object leave room for the others.
const MOST_IN_HAND: usize = 256;
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Runs a function until the program is asked to stop.
pub async fn serve(program: &Program, log: &Log, function: Loaded) -> anyhow::Result<()> {
    let (settings, manager) = (&program.settings, format!("wakeline-{}", function.name()));
    let ready = program.readiness.part(function.name());
    let cluster = Cluster::connect(&settings.kubernetes, &manager).await?;
    loop {
        // Any other error is an outage, and each event is checked again before it is handled.
        let checked = program.stop.run_until_cancelled(cluster.verified_uid(log, &settings.cluster)).await;
        if let Some(Err(other @ IdentityError::OtherCluster { .. })) = checked {
            return Err(other.into());
        }
        let world = LiveWorld::new(log.clone(), &settings.cluster, cluster.clone(), &manager);
        let engine = Engine::new(function.clone(), world, program.stop.clone());
        let name = function.table.consumer_name(&settings.cluster);
        let replica = Replica { program, log, function: &function, engine, name, ready: &ready };
        if program.stop.run_until_cancelled(patiently(|| replica.wait_for_turn())).await.is_none() {
            return Ok(());
        }
        replica.work().await;
    }
}

struct Replica<'a> {
    program: &'a Program,
    log: &'a Log,
    function: &'a Loaded,
    engine: Engine,
    /// The consumer's name.
    name: String,
    ready: &'a Part,
}

impl Replica<'_> {
    fn cluster(&self) -> &str {
        &self.program.settings.cluster
    }

    /// Returns once this replica's settings are in force. Settings never seen before are new, and it registers them.
    async fn wait_for_turn(&self) -> anyhow::Result<()> {
        let mut said = false;
        loop {
            match self.log.function_consumer(&self.name).await {
                Ok(Some(consumer)) if self.function.is_in_force(&consumer.registration) => {
                    return Ok(self.make_up_for_loss(&consumer).await?);
                }
                Ok(Some(consumer)) if consumer.registration.superseded.contains(&self.function.hash) => {
                    if !std::mem::replace(&mut said, true) {
                        let name = self.function.name();
                        tracing::warn!(
                            "{name}: standing by for newer settings; to go back to these, run `wakeline init`"
                        );
                    }
                    self.ready.set(true);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Ok(_) | Err(LogError::NoStream(_)) => {
                    self.log.create_missing().await?;
                    let catalog = best_catalog(&self.program.settings, self.log).await?;
                    self.function.register(self.log, self.cluster(), &catalog).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Says `gap` and starts from the present state, if the log has dropped events that the consumer had yet to get.
    async fn make_up_for_loss(&self, consumer: &FunctionConsumer) -> Result<(), LogError> {
        let bookmark = self.log.state_bucket().get::<(u64, Timestamp)>(&self.bookmark_key()).await?.value;
        let state = self.log.state().await?;
        let (done, from) = bookmark.map_or((None, None), |(sequence, time)| (Some(sequence), Some(time)));
        let done = done.unwrap_or_default().max(consumer.info.ack_floor.stream_sequence);
        let unread_from = if done == 0 { consumer.info.delivered.stream_sequence } else { done };
        let overtaken = unread_from + 1 < state.first_sequence;
        if overtaken {
            let reason = "The log dropped events before the function got them.";
            tracing::warn!("{}: {reason} It starts from the present state.", self.function.name());
            self.function.ask_for_sweep(self.log, self.cluster(), &self.function.hash, reason).await?;
            let span = Span { from, to: Timestamp::now(), reason: reason.to_owned(), namespace: None };
            self.log
                .publish(&self.log.notice(&self.function.system_topic(self.cluster()), Notice::Gap, None, span))
                .await?;
        }
        // The sweep stands for all that came before it, so one loss is reported once.
        let done = if overtaken || consumer.lag() == 0 { state.last_sequence } else { unread_from };
        if bookmark.is_none_or(|(sequence, _)| sequence != done) {
            self.log.state_bucket().put(&self.bookmark_key(), &(done, Timestamp::now()), None).await?;
        }
        Ok(())
    }

    fn bookmark_key(&self) -> String {
        format!("bookmark.{}", self.name)
    }

    /// Returns when the program stops, other settings come into force, or the consumer or stream is gone.
    async fn work(&self) {
        let (resyncs, seen_resyncs) = watch::channel(None);
        let mut following = pin!(self.follow_own_subjects(&resyncs));
        let mut loaded = seen_resyncs.clone();
        tokio::select! {
            _ = loaded.wait_for(Option::is_some) => {}
            () = &mut following => return,
            () = self.program.stop.cancelled() => return,
        }
        let mode = if self.function.table.runtime.dry_run { " as a dry run" } else { "" };
        tracing::info!("{} is running{mode}", self.function.name());
        self.ready.set(true);
        let ended = async {
            tokio::select! {
                () = following => (),
                () = self.displaced(seen_resyncs) => (),
                () = self.program.stop.cancelled() => (),
            }
        };
        let highest = self.pump(ended).await;
        if let Err(error) = self.hand_over(highest).await {
            tracing::debug!("could not check for newer settings: {error}");
        }
        self.log.client().flush().await.ok();
    }

    /// Keeps the engine's dead letters current. Sends its position once it has caught up, and at each `resync`.
    async fn follow_own_subjects(&self, resyncs: &watch::Sender<Option<u64>>) {
        let mut filters = Letters::filters(self.cluster(), Some(self.function.name()));
        if self.function.table.runtime.dry_run {
            filters.clear();
        }
        filters.push(self.function.system_topic(self.cluster()).subject(Notice::Resync).to_string());
        let (mut cursor, mut backoff) = (self.log.cursor(filters, Start::LastOfEach), Backoff::default());
        loop {
            match cursor.next_change().await {
                Ok(Some(event)) if event.outcome().is_some() => self.engine.letters().note(&event),
                Ok(_) => drop(resyncs.send_replace(cursor.position())),
                Err(LogError::Replaced | LogError::NoStream(_)) => return,
                Err(error) => backoff.after(error.to_string()).await,
            }
        }
    }

    async fn displaced(&self, mut resyncs: watch::Receiver<Option<u64>>) {
        let period = self.program.settings.log.retention.0.div_f32(10.0).min(CHECK_EVERY);
        loop {
            tokio::time::timeout(period, resyncs.changed()).await.ok();
            self.engine.world().recent.forget_old();
            DEAD_LETTERS.set([self.function.name()], self.engine.letters().len() as u64);
            match self.log.function_consumer(&self.name).await {
                Ok(Some(consumer)) if self.function.is_in_force(&consumer.registration) => {
                    LAG.set([self.function.name()], consumer.lag());
                    self.make_up_for_loss(&consumer).await.ok();
                }
                Ok(_) | Err(LogError::NoStream(_)) => return,
                Err(_) => {}
            }
        }
    }

    /// Handles deliveries until `ended`, then finishes those in hand. Gives the highest sequence that it finished.
    async fn pump(&self, ended: impl Future<Output = ()>) -> u64 {
        let mut ended = pin!(ended);
        let mut pull = Pull::new(self.log, &self.name).await.ok();
        let (mut in_hand, mut handling) = (HashMap::<u64, Delivery>::new(), FuturesUnordered::new());
        let (mut highest, mut heartbeat) = (0, tokio::time::interval(ACK_WAIT / 3));
        while pull.is_some() || !handling.is_empty() {
            tokio::select! {
                biased;
                () = &mut ended, if pull.is_some() => {
                    for unread in pull.take().expect("the branch's condition").close().await {
                        self.log.answer(&unread, AckKind::Nak(None)).await;
                    }
                }
                _ = heartbeat.tick() => for delivery in in_hand.values() {
                    self.log.answer(delivery, AckKind::Progress).await;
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
                        self.log.answer(&delivery, answer).await;
                    }
                }
                Some(delivery) = next_delivery(&mut pull), if in_hand.len() < MOST_IN_HAND => {
                    let message = delivery.message.clone();
                    if in_hand.insert(message.sequence, delivery).is_none() {
                        handling.push(async move { (message.sequence, self.engine.handle_message(&message).await) });
                    }
                }
            }
        }
        highest
    }

    /// A replica hears of newer settings a moment late. What it handled past their `resync` needs another sweep.
    async fn hand_over(&self, highest: u64) -> Result<(), LogError> {
        let subject = self.function.system_topic(self.cluster()).subject(Notice::Resync).to_string();
        if let Some(latest) = self.log.latest(&subject).await?.event()
            && let Data::Resync(resync) = &latest.data
            && resync.settings != self.function.hash
            && latest.sequence < highest
        {
            let reason = "A replica with earlier settings handled later events.";
            self.function.ask_for_sweep(self.log, self.cluster(), &resync.settings, reason).await?;
        }
        Ok(())
    }
}

async fn next_delivery(pull: &mut Option<Pull>) -> Option<Delivery> {
    let pull = pull.as_mut()?;
    loop {
        match pull.next(BATCH).await {
            Ok(Some(delivery)) => return Some(delivery),
            Ok(None) => {}
            Err(error) => Backoff::new(Duration::from_millis(300), Duration::MAX).after(error.to_string()).await,
        }
    }
}
