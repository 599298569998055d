//! Feeds the engine from the function's durable consumer, for as long as this replica's settings are the ones in force.

use std::{
    collections::HashSet,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::watch;
use wakeline_bus::{
    Backoff,
    consumers::FunctionConsumer,
    log::{Log, LogError, Message, Start},
    patiently,
    program::{Part, Program, metrics::Gauge},
};
use wakeline_schemas::{Data, Notice, Span, Subject};

use crate::{
    Engine, LiveWorld, Loaded, Verdict,
    letters::Letters,
    live::Api,
    pump::{MOST_IN_HAND, pump},
    receiver::{Call, Calls},
    registration::best_catalog,
};

static LAG: Gauge<1> = Gauge::new("function_lag", "Events that are not done yet", ["function"]);
static DEAD_LETTERS: Gauge<1> = Gauge::new("function_dead_letters", "Open dead letters", ["function"]);

const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Runs a function until the program is asked to stop.
pub async fn serve(program: &Program, log: &Log, function: Loaded) -> anyhow::Result<()> {
    let home = Api::connect(&program.settings.kubernetes, function.name()).await?;
    serve_from(program, log, home, function, None).await
}

/// With `calls`, the forwarder reads the consumer and this replica takes its requests.
pub(crate) async fn serve_from(
    program: &Program,
    log: &Log,
    home: Arc<Api>,
    function: Loaded,
    calls: Option<&Calls>,
) -> anyhow::Result<()> {
    let settings = &program.settings;
    let ready = program.readiness.part(function.name());
    loop {
        let world = LiveWorld::with(log.clone(), &settings.cluster, home.clone());
        let engine = Engine::new(function.clone(), world, program.stop.clone());
        let name = function.table.consumer_name(&settings.cluster);
        let replica = Replica { program, log, function: &function, engine, name, ready: &ready };
        let introductions = async {
            replica.engine.check_cluster().await?;
            std::future::pending().await
        };
        let working = async {
            let consumer = program.stop.run_until_cancelled(patiently(|| replica.wait_for_turn())).await?;
            replica.work(&consumer, calls).await;
            Some(())
        };
        tokio::select! {
            biased;
            failed = introductions => return failed,
            worked = working => if worked.is_none() { return Ok(()) },
        }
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
    async fn wait_for_turn(&self) -> anyhow::Result<FunctionConsumer> {
        let mut said = false;
        loop {
            match self.log.function_consumer(&self.name).await {
                Ok(Some(consumer)) if self.function.is_in_force(&consumer.registration) => {
                    self.make_up_for_loss(&consumer).await?;
                    return Ok(consumer);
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
                    self.engine.check_cluster().await?;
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
        let (bucket, key) = (self.log.state_bucket(), format!("bookmark.{}", self.name));
        let (bookmark, state) = tokio::try_join!(bucket.get::<(u64, Timestamp)>(&key), self.log.state())?;
        let bookmark = bookmark.value;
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
            bucket.put(&key, &(done, Timestamp::now()), None).await?;
        }
        Ok(())
    }

    /// Returns when the program stops, other settings come into force, or the consumer or stream is gone.
    async fn work(&self, consumer: &FunctionConsumer, calls: Option<&Calls>) {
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
        let highest = match calls {
            Some(calls) => self.take_calls(calls, &consumer.info.config.filter_subjects, ended).await,
            None => {
                pump(self.log, &self.name, ended, |message| async move { self.engine.handle_message(&message).await })
                    .await
            }
        };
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
        // All this was checked a moment ago, and the events that started the process come first.
        tokio::time::sleep(Duration::from_millis(100)).await;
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

    /// Answers requests until `ended`, then those in hand. Gives the highest sequence that it finished.
    async fn take_calls(&self, calls: &Calls, filters: &[String], ended: impl Future<Output = ()>) -> u64 {
        let (mut waiting, in_hand) = (calls.0.lock().await, Mutex::new(HashSet::new()));
        let in_hand = || in_hand.lock().expect("nothing panics under this lock");
        let calls = futures::stream::poll_fn(|context| waiting.poll_recv(context)).take_until(ended);
        let answered = calls.map(|Call { sequence, answer }| async move {
            if !in_hand().insert(sequence) {
                return 0;
            }
            let is_ours = |message: &Message| {
                filters.iter().any(|filter| Subject::covers(filter, &self.log.prefixed(&message.subject)))
            };
            let verdict = match self.log.message(sequence).await {
                Ok(Some(message)) if is_ours(&message) => Ok(self.engine.handle_message(&message).await),
                Ok(Some(_)) => Ok(Verdict::Done),
                Ok(None) => Err("the log has no event at that `sequence`"),
                Err(error) => Ok(self.engine.wait_out(sequence, &error.to_string())),
            };
            in_hand().remove(&sequence);
            answer.send(verdict).ok();
            if matches!(verdict, Ok(Verdict::Done | Verdict::Failed)) { sequence } else { 0 }
        });
        answered
            .buffer_unordered(MOST_IN_HAND)
            .fold(0, |highest, sequence| std::future::ready(highest.max(sequence)))
            .await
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
