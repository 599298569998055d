//! Answers the view of a running function: from the log, the API servers, and this process's own latest writes.

mod api;
mod api_only_reader;
mod field_ownership;
mod indexer;
mod recent_writes;
mod saved_index;
mod workload_clusters;

use std::{collections::HashMap, sync::Arc};

pub(crate) use api::{Api, Written};
pub use api_only_reader::ApiOnlyReader;
use async_trait::async_trait;
pub(crate) use field_ownership::FieldOwnership;
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use wakeline_bus::{
    current::KeyFilters,
    log::{Log, Start},
};
use wakeline_kubernetes::{Catalog, Cluster};
use wakeline_schemas::{Change, Event, GroupKind, Object, Step, Topic};

use self::{indexer::Indexer, recent_writes::RecentWrites, workload_clusters::Remotes};
use crate::{ClusterReader, Error, Events, Index, LiveRead, Result, Source, view::Visit};

/// NATS finds a time by its own clock, which may be behind that of the bridge, whose time an event has.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

/// The [`ClusterReader`] of a running function.
pub struct LiveReader {
    pub(crate) log: Log,
    name: String,
    pub(crate) consumer: String,
    pub(crate) home: Arc<Api>,
    remotes: Mutex<Remotes>,
    indexers: Arc<Mutex<HashMap<&'static str, Arc<Indexer>>>>,
    pub(crate) recent: RecentWrites,
}

impl LiveReader {
    /// The cluster that the log knows as `name`.
    pub(crate) fn new(log: Log, name: &str, consumer: &str, home: Arc<Api>) -> Self {
        let [name, consumer] = [name, consumer].map(str::to_owned);
        Self {
            log,
            name,
            consumer,
            home,
            remotes: Mutex::default(),
            indexers: Arc::default(),
            recent: RecentWrites::default(),
        }
    }

    /// A reader with the same indexes, whose requests go through `cluster`.
    pub(crate) fn for_function(&self, function: &str, cluster: Cluster) -> Self {
        let home = Arc::new(self.home.for_function(function, cluster));
        Self { indexers: self.indexers.clone(), ..Self::new(self.log.clone(), &self.name, &self.consumer, home) }
    }

    /// Whether this process has written to the step's target since the decision saw it.
    pub(crate) fn is_outdated(&self, step: &Step) -> bool {
        step.target.kubeconfig.is_none() && self.recent.contradicts(&step.target.object.key(), step.seen())
    }

    /// Makes one write to Kubernetes, and remembers what it learns until the log has caught up.
    pub(crate) async fn write(&self, step: &Step) -> Result<Written> {
        let through = step.target.kubeconfig.as_ref();
        let (written, state) = self.call(through, async |api| api.write(step).await).await?;
        if through.is_none() && !matches!(written, Written::Rejected { .. }) {
            self.recent.put(step.target.object.key(), state, step.seen());
        }
        Ok(written)
    }

    async fn indexer(&self, index: &Index) -> Result<Arc<Indexer>> {
        let indexers = || self.indexers.lock();
        if let Some(indexer) = indexers().get(index.name).filter(|indexer| indexer.serves(index)) {
            return Ok(indexer.clone());
        }
        let by_name = index.sources.iter().any(|source| matches!(source, Source::Named(_)));
        let catalog = if by_name { self.catalog(None).await? } else { Arc::default() };
        let keys = index.keys(&catalog);
        let mut indexers = indexers();
        indexers.retain(|name, indexer| *name != index.name || indexer.serves(index));
        Ok(indexers
            .entry(index.name)
            .or_insert_with(|| Indexer::start(self.log.clone(), &self.name, &self.consumer, index, keys))
            .clone())
    }
}

#[async_trait]
impl ClusterReader for LiveReader {
    fn cluster(&self) -> &str {
        &self.name
    }

    async fn latest(&self, topic: &Topic) -> Result<Option<Event>> {
        Ok(self.log.latest(&topic.filter()).await?.event())
    }

    async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>> {
        Ok(self.log.latest_of_each(filter).await?)
    }

    async fn history<'a>(&'a self, topic: &Topic) -> Result<Events<'a>> {
        Ok(Box::pin(self.log.events(&topic.filter(), Start::First).err_into::<Error>()))
    }

    async fn deletions<'a>(&'a self, topics: &str, since: Timestamp) -> Result<Events<'a>> {
        let start = Start::Time(since - MAX_CLOCK_SKEW);
        Ok(Box::pin(self.log.events(&format!("{topics}.{}", Change::Deleted), start).err_into::<Error>()))
    }

    async fn living(&self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Event>> {
        let objects = self.log.live_objects(&self.name, &KeyFilters::new([kind.keys_in(namespace)])).await?;
        let mut events: Vec<Event> = self.log.last_events(&self.name, &objects).try_collect().await?;
        events.sort_by(|a, b| a.topic().cmp(b.topic()));
        Ok(events)
    }

    async fn visit_living(&self, kind: &GroupKind, namespace: Option<&str>, visit: Visit<'_>) -> Result<()> {
        let objects = self.log.live_objects(&self.name, &KeyFilters::new([kind.keys_in(namespace)])).await?;
        let mut events = self.log.last_events(&self.name, &objects);
        while let Some(event) = events.try_next().await? {
            visit(event)?;
        }
        Ok(())
    }

    async fn lookup(&self, index: &Index, value: &str, sequence: u64) -> Result<Vec<Topic>> {
        self.indexer(index).await?.lookup(value, sequence).await
    }

    async fn catalog(&self, with: Option<&GroupKind>) -> Result<Arc<Catalog>> {
        self.home.catalog(with).await
    }

    async fn has_plugin_agent(&self, node: &str) -> Result<bool> {
        Ok(self.log.has_plugin_agent(&self.name, node).await?)
    }

    async fn live(&self, read: &LiveRead) -> Result<Vec<Object>> {
        self.call(read.kubeconfig.as_ref(), async |api| api.read(read).await).await
    }

    fn freshest(&self, topic: &Topic, last: Option<&Event>) -> Option<Object> {
        self.recent.freshest(&topic.key, last)
    }
}
