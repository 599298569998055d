//! Runs a function's engine in the bus's consumer loop.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use async_trait::async_trait;
use tokio::sync::Notify;
use wakeline_bus::{
    consumers::{Consumer, DeadLetterIndex, FunctionConsumer, Replica, Session, Verdict, Worker, deliver_unordered},
    log::{Log, LogError, Message, Start},
};
use wakeline_schemas::{Data, Notice};
use wakeline_service::{Backoff, Program, metrics::Gauge, retry};

use crate::{Engine, LiveReader, Loaded, http_receiver::HttpReceiver, live::Api, registration::best_catalog};

static LAG: Gauge<1> = Gauge::new("function_lag", "Events that are not done yet", ["function"]);
static DEAD_LETTERS: Gauge<1> = Gauge::new("function_dead_letters", "Open dead letters", ["function"]);

/// Runs a function until the program is asked to stop.
pub async fn serve(program: &Program, log: &Log, function: Loaded) -> anyhow::Result<()> {
    let home = Api::connect(&program.settings.kubernetes, function.name()).await?;
    serve_from(program, log, home, function, None).await
}

/// With `http`, the forwarder reads the consumer and this replica takes its requests.
pub(crate) async fn serve_from(
    program: &Program,
    log: &Log,
    home: Arc<Api>,
    function: Loaded,
    http: Option<&HttpReceiver>,
) -> anyhow::Result<()> {
    let cluster = &program.settings.cluster;
    let consumer = function.consumer(log, cluster);
    let mut replica = Replica::new(program, &consumer, program.readiness.part(function.name()));
    while !program.stop.is_cancelled() {
        // A new engine each time, since the stream may have been replaced.
        let reader = LiveReader::new(log.clone(), cluster, &consumer.name, home.clone());
        let engine = Engine::new(function.clone(), reader, program.stop.child_token());
        let worker = FunctionWorker { program, consumer: &consumer, engine, http };
        tokio::select! {
            biased;
            Err(other_cluster) = worker.engine.check_cluster() => return Err(other_cluster.into()),
            () = replica.run_session(&worker) => {}
        }
    }
    Ok(())
}

struct FunctionWorker<'a> {
    program: &'a Program,
    consumer: &'a Consumer,
    engine: Engine,
    http: Option<&'a HttpReceiver>,
}

#[async_trait]
impl Worker for FunctionWorker<'_> {
    async fn filters(&self) -> anyhow::Result<Vec<String>> {
        let Consumer { log, cluster, .. } = self.consumer;
        self.engine.check_cluster().await?;
        log.create_missing().await?;
        Ok(self.engine.function.wake_filters(cluster, &best_catalog(&self.program.settings, log).await?))
    }

    async fn work(&self, session: &Session<'_>) -> anyhow::Result<()> {
        let caught_up = Notify::new();
        let mut following = pin!(session.ended.run_until_cancelled(self.follow_own_events(session, &caught_up)));
        tokio::select! {
            () = caught_up.notified() => {}
            _ = &mut following => return Ok(()),
        }
        let mode = if self.engine.function.table.runtime.dry_run { " as a dry run" } else { "" };
        tracing::info!("{} is running{mode}", self.engine.function.name());
        session.ready.set(true);
        let ending = async {
            following.await;
            session.ended.cancel();
            self.engine.stop.cancel();
            Ok(())
        };
        let highest = AtomicU64::new(0);
        tokio::try_join!(ending, self.deliver(session, &highest))?;
        let highest = highest.into_inner().max(self.engine.last_applied.load(Ordering::Relaxed));
        if let Err(error) = self.hand_over(highest).await {
            tracing::debug!("could not check for newer settings: {error}");
        }
        Ok(())
    }

    fn observe(&self, stored: &FunctionConsumer) {
        self.engine.reader.recent.forget_old();
        LAG.set([self.engine.function.name()], stored.lag());
        DEAD_LETTERS.set([self.engine.function.name()], self.engine.shared.dead_letters.count() as u64);
    }
}

impl FunctionWorker<'_> {
    /// Keeps in `highest` the highest sequence that it has finished.
    async fn deliver(&self, session: &Session<'_>, highest: &AtomicU64) -> anyhow::Result<()> {
        let handle = |message: Message| async move {
            let verdict = if session.is_paused_for(&message) || session.is_foreign(&message).await {
                Verdict::Done
            } else {
                self.engine.handle_message(&message).await
            };
            if let Verdict::Done | Verdict::Failed = verdict {
                highest.fetch_max(message.sequence, Ordering::Relaxed);
            }
            verdict
        };
        let Some(http) = self.http else {
            return deliver_unordered(&self.consumer.log, &self.consumer.name, &session.ended, handle).await;
        };
        http.deliver(session, &self.engine, handle).await;
        Ok(())
    }

    /// Keeps the engine's dead letters current, and checks the settings at each `resync`. Ends if the stream is gone.
    async fn follow_own_events(&self, session: &Session<'_>, caught_up: &Notify) {
        let Consumer { log, cluster, table, .. } = self.consumer;
        let mut filters = vec![self.consumer.filter(Notice::Resync)];
        if !table.runtime.dry_run {
            filters.extend(DeadLetterIndex::filters(cluster, Some(&table.name)));
        }
        let mut cursor = log.cursor(filters, Start::LastOfEach);
        let mut backoff = Backoff::default();
        loop {
            match cursor.next_change().await {
                Ok(Some(event)) if event.outcome().is_some() => {
                    retry(|| self.engine.shared.dead_letters.update(log, &event)).await
                }
                Ok(_) if cursor.position().is_some() => {
                    caught_up.notify_one();
                    session.check_settings();
                }
                Ok(_) => {}
                Err(LogError::Replaced | LogError::NoStream(_)) => return,
                Err(error) => backoff.after(error.to_string()).await,
            }
        }
    }

    /// A replica hears of newer settings a moment late. What it handled or wrote past their `resync` needs another sweep.
    async fn hand_over(&self, highest: u64) -> Result<(), LogError> {
        let consumer = self.consumer;
        if let Some(latest) = consumer.log.latest(&consumer.filter(Notice::Resync)).await?.event()
            && let Data::Resync(resync) = &latest.data
            && latest.sequence < highest
            && consumer.in_force().await?.is_none()
        {
            consumer.request_resync(&resync.settings, "A replica with earlier settings handled later events.").await?;
        }
        Ok(())
    }
}
