//! Runs one resource watcher for each resource of the watch set, as CRDs and functions come and go.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use wakeline_bus::{
    consumers::FunctionConsumer,
    source_state::{self, Health, Sources, Stopped},
};
use wakeline_kubernetes::{Catalog, Cluster, IdentityError};
use wakeline_schemas::{GroupKind, Resource, WatchFilter};
use wakeline_service::{Backoff, Part, metrics::Gauge, report_outage};
use wakeline_settings::RUNNER;

use super::{
    cache::BodyCache,
    resource_watcher,
    unwatched::LoggedResources,
    watch_set::{WatchSet, resolve_watches},
    watcher_context::Shared,
};
use crate::{
    function_metrics,
    source::{Context, Term},
};

static LOG_BYTES: Gauge<0> = Gauge::new("log_bytes", "The size of the log", []);
static LOG_MAX_BYTES: Gauge<0> = Gauge::new("log_max_bytes", "The size past which the oldest events go, or 0", []);

static ARCHIVE_BACKLOG: Gauge<0> =
    Gauge::new("archive_backlog_percent", "How near the log is to dropping events that are not archived", []);

const RESOLVE_EVERY: Duration = Duration::from_secs(3);
/// After a Function has changed, it resolves so many times with this pause.
const QUICK_ROUNDS: (u32, Duration) = (10, Duration::from_millis(100));

/// Runs until the program stops, or until `wakeline init --adopt` gives the name to another cluster.
pub async fn run(context: &Context<'_>, term: &Term, cluster: &Cluster, uid: Option<String>) -> anyhow::Result<()> {
    let settings = &context.program.settings;
    let shared = Arc::new(Shared {
        settings: settings.clone(),
        log: term.writer.log().clone(),
        writer: term.writer.clone(),
        health: term.health.clone(),
        cluster: cluster.clone(),
        cluster_uid: uid,
        function_changed: Default::default(),
        cache: BodyCache::new(settings.bridge.cache.0.try_into().unwrap_or(usize::MAX)),
    });
    let supervisor = Supervisor {
        shared: shared.clone(),
        watchers: HashMap::new(),
        tasks: JoinSet::new(),
        remark_names: Vec::new(),
    };
    tokio::select! {
        result = supervisor.run(&context.program.stop, &context.ready) => result,
        () = track_log(&shared) => Ok(()),
        () = function_metrics::export(&shared.log, &settings.cluster), if settings.listen.is_some() => Ok(()),
        never = shared.log.keep_snapshot(&settings.cluster) => never,
    }
}

struct Supervisor {
    shared: Arc<Shared>,
    watchers: HashMap<GroupKind, (Vec<WatchFilter>, CancellationToken)>,
    tasks: JoinSet<(GroupKind, Result<(), IdentityError>)>,
    /// The names under which the last watch set's missing resources and notes were reported.
    remark_names: Vec<String>,
}

impl Supervisor {
    async fn run(mut self, stop: &CancellationToken, ready: &Part) -> anyhow::Result<()> {
        let shared = self.shared.clone();
        let mut catalog = Catalog::default();
        let mut backoff = Backoff::default();
        let mut quick_rounds = 0;
        stop.run_until_cancelled(store_server_url(&shared)).await;
        let Some(mut logged) = stop.run_until_cancelled(LoggedResources::load(&shared)).await else { return Ok(()) };
        while let Some(watch_set) = stop.run_until_cancelled(resolve(&shared, &mut catalog)).await {
            match watch_set {
                Ok(watch_set) => {
                    logged.extend(watch_set.watches.values().map(|watch| &watch.resource));
                    self.adjust(watch_set, &catalog);
                    let is_followed = |kind: &GroupKind| self.watchers.contains_key(kind);
                    stop.run_until_cancelled(logged.report(&shared, &catalog, is_followed)).await;
                    if self.watchers.is_empty() {
                        ready.set(true);
                    }
                    backoff.reset();
                    let pause = if quick_rounds > 0 { QUICK_ROUNDS.1 } else { RESOLVE_EVERY };
                    quick_rounds = tokio::select! {
                        () = tokio::time::sleep(pause) => quick_rounds.max(1) - 1,
                        () = shared.function_changed.notified(), if quick_rounds == 0 => QUICK_ROUNDS.0,
                        () = stop.cancelled() => 0,
                    };
                }
                Err(error) => drop(stop.run_until_cancelled(backoff.after(error.to_string())).await),
            }
            while let Some(ended) = self.tasks.try_join_next() {
                let (kind, result) = ended?;
                self.watchers.remove(&kind);
                result?;
            }
        }
        let stopped = Stopped { time: Timestamp::now(), watching: self.watching(&catalog) };
        self.watchers.values().for_each(|(_, stop_watcher)| stop_watcher.cancel());
        let results = self.tasks.join_all().await;
        // If this fails, queries only count more of the past as unknown.
        shared.log.state_bucket().put(&source_state::stopped_key(&shared.settings.cluster), &stopped, None).await.ok();
        results.into_iter().try_for_each(|(_, result)| Ok(result?))
    }

    /// The names of the watches that work.
    fn watching(&self, catalog: &Catalog) -> Vec<String> {
        let mut names = Vec::new();
        for (kind, (filters, _)) in &self.watchers {
            let Some(resource) = catalog.kind(kind).map(Resource::full_name) else { continue };
            let namespaces = filters.iter().flat_map(|filter| &filter.namespaces).map(|name| Some(name.as_str()));
            names.extend(namespaces.chain([None]).map(|namespace| source_state::watch_name(&resource, namespace)));
        }
        names.retain(|name| self.shared.health.is_watching(name));
        names
    }

    fn adjust(&mut self, watch_set: WatchSet, catalog: &Catalog) {
        for (kind, (filters, stop_watcher)) in &self.watchers {
            // A watcher whose CRD is going must still read its deletions; it ends by itself when the server says 404.
            let outdated = match watch_set.watches.get(kind) {
                Some(watch) => watch.filter.describe() != *filters,
                None => catalog.kind(kind).is_some(),
            };
            if outdated {
                stop_watcher.cancel();
            }
        }
        for (kind, watch) in watch_set.watches {
            if !self.watchers.contains_key(&kind) {
                let stop_watcher = CancellationToken::new();
                self.shared.health.set(&watch.resource.full_name(), Health::Syncing);
                self.watchers.insert(kind.clone(), (watch.filter.describe(), stop_watcher.clone()));
                let following = resource_watcher::follow(self.shared.clone(), watch, stop_watcher);
                self.tasks.spawn(async { (kind, following.await) });
            }
        }
        let health = &self.shared.health;
        let missing =
            watch_set.unresolved.into_iter().map(|(name, problem)| (name, Health::Missing(problem.to_string())));
        let remarks: Sources =
            missing.chain(watch_set.notes.into_iter().map(|(name, note)| (name, Health::Note(note)))).collect();
        self.remark_names.iter().filter(|name| !remarks.contains_key(*name)).for_each(|name| health.remove(name));
        remarks.iter().for_each(|(name, remark)| health.set(name, remark.clone()));
        self.remark_names = remarks.into_keys().collect();
    }
}

/// Lets a query tell which cluster a kubeconfig means when that cluster does not answer.
async fn store_server_url(shared: &Shared) {
    // Every cluster's Pods know their API server by much the same address.
    let is_inside = std::env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|host| shared.cluster.url().contains(&host));
    let server = (!is_inside).then(|| shared.cluster.url());
    shared.log.state_bucket().put(&source_state::server_key(&shared.settings.cluster), &server, None).await.ok();
}

async fn resolve(shared: &Shared, catalog: &mut Catalog) -> anyhow::Result<WatchSet> {
    let consumers = shared.log.function_consumers(&shared.settings.cluster).await?;
    for runner in consumers.iter().filter(|consumer| consumer.registration.function == RUNNER) {
        if let Err(error) = shared.log.check_alarm(runner).await {
            report_outage(&format!("cannot wake the runner: {error}"));
        }
    }
    let needs = consumers.iter().flat_map(|FunctionConsumer { registration, .. }| {
        registration.needs.iter().map(|need| (registration.function.clone(), need.clone()))
    });
    let needs: Vec<_> = needs.collect();
    catalog.refresh(&shared.cluster).await?;
    Ok(resolve_watches(&shared.settings.bridge, &needs, catalog))
}

/// Exports the log's size. Returns when the log knows the cluster's name as that of another cluster.
async fn track_log(shared: &Shared) {
    let mut states = shared.writer.log_state();
    while states.changed().await.is_ok() {
        LOG_BYTES.set([], states.borrow().bytes);
        LOG_MAX_BYTES.set([], states.borrow().max_bytes.unwrap_or_default());
        if shared.settings.archive.is_some()
            && let Ok(progress) = shared.log.archive_progress().await
            && let Ok(backlog) = shared.log.archive_backlog(progress.as_ref()).await
        {
            ARCHIVE_BACKLOG.set([], backlog.percent);
        }
        let adopted = shared.log.cluster_uid(&shared.settings.cluster).await.ok().flatten();
        if adopted.is_some() && shared.cluster_uid.is_some() && adopted != shared.cluster_uid {
            return;
        }
    }
}
