//! Answers the view of a replayed function, even its live reads, from the log up to one moment.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use wakeline_bus::log::Message;
use wakeline_kubernetes::Catalog;
use wakeline_runtime::{ClusterReader, Error, Events, Index, LiveRead, Result};
use wakeline_schemas::{Event, GroupKind, Object, Subject, Topic, token};

use crate::{EventPosition, TempEventFile};

pub struct PastClusterReader {
    cluster: String,
    catalog: Arc<Catalog>,
    /// Kinds that a cluster may well lack, named as in `bridge.watch`. That the log has none then means there were none.
    optional: Vec<String>,
    state: Mutex<LogSoFar>,
}

struct LogSoFar {
    now: Timestamp,
    spool: TempEventFile,
    topics: BTreeMap<String, Vec<EventPosition>>,
    indexes: Vec<Indexed>,
}

/// It only grows. The view checks each object that it finds again.
struct Indexed {
    index: Index,
    filters: Vec<String>,
    topics: HashMap<String, BTreeSet<Topic>>,
}

impl Indexed {
    fn add(&mut self, event: &Event) {
        for value in event.present_object().into_iter().flat_map(self.index.values) {
            self.topics.entry(value).or_default().insert(event.topic().clone());
        }
    }
}

impl LogSoFar {
    fn read(&mut self, places: impl IntoIterator<Item = EventPosition>) -> Result<Vec<Event>> {
        let read = places.into_iter().map(|place| self.spool.get(place)).collect::<anyhow::Result<_>>();
        read.map_err(unreadable)
    }

    fn latest_of_each(&mut self, filter: &str) -> Result<Vec<Event>> {
        let topics = filter.rsplit_once('.').map_or(filter, |(topics, _)| topics);
        let start = &topics[..topics.find('*').unwrap_or(topics.len())];
        let within = self.topics.range(start.to_owned()..).take_while(|(topic, _)| topic.starts_with(start));
        let matching = within.filter(|(topic, _)| Subject::covers(topics, topic));
        let places: Vec<EventPosition> = matching.filter_map(|(_, places)| places.last().copied()).collect();
        self.read(places)
    }
}

impl PastClusterReader {
    pub fn new(cluster: &str, catalog: Arc<Catalog>, optional: Vec<String>) -> Self {
        let spool = TempEventFile::default();
        let state = LogSoFar { now: Timestamp::MIN, spool, topics: BTreeMap::new(), indexes: Vec::new() };
        Self { cluster: cluster.to_owned(), catalog, optional, state: Mutex::new(state) }
    }

    /// The clock never goes back.
    pub fn advance_to(&self, time: Timestamp) {
        let mut state = self.state.lock();
        state.now = state.now.max(time);
    }

    pub fn add_event(&self, message: &Message, event: &Event) -> anyhow::Result<EventPosition> {
        let mut state = self.state.lock();
        let place = if event.dataref.is_some() { state.spool.put_event(event)? } else { state.spool.put(message)? };
        state.topics.entry(event.topic().to_string()).or_default().push(place);
        let is_in =
            |indexed: &&mut Indexed| indexed.filters.iter().any(|filter| Subject::covers(filter, &message.subject));
        state.indexes.iter_mut().filter(is_in).for_each(|indexed| indexed.add(event));
        Ok(place)
    }

    pub fn event(&self, place: EventPosition) -> anyhow::Result<Event> {
        self.state.lock().spool.get(place)
    }

    /// The last event of each topic that one of `filters` matches.
    pub fn places(&self, filters: &[String]) -> Vec<EventPosition> {
        let is_wanted = |topic: &String| filters.iter().any(|filter| Subject::covers(filter, &format!("{topic}.*")));
        let state = self.state.lock();
        state.topics.iter().filter(|(topic, _)| is_wanted(topic)).filter_map(|(_, all)| all.last().copied()).collect()
    }
}

#[async_trait]
impl ClusterReader for PastClusterReader {
    fn cluster(&self) -> &str {
        &self.cluster
    }

    fn now(&self) -> Timestamp {
        self.state.lock().now
    }

    async fn latest(&self, topic: &Topic) -> Result<Option<Event>> {
        let mut state = self.state.lock();
        let last = state.topics.get(&topic.to_string()).and_then(|places| places.last().copied());
        Ok(state.read(last)?.pop())
    }

    async fn latest_of_each(&self, filter: &str) -> Result<Vec<Event>> {
        self.state.lock().latest_of_each(filter)
    }

    async fn history<'a>(&'a self, topic: &Topic) -> Result<Events<'a>> {
        let places = self.state.lock().topics.get(&topic.to_string()).cloned().unwrap_or_default();
        Ok(Box::pin(futures::stream::iter(places.into_iter().map(|place| self.event(place).map_err(unreadable)))))
    }

    async fn lookup(&self, index: &Index, value: &str, _sequence: u64) -> Result<Vec<Topic>> {
        let mut state = self.state.lock();
        let is_it = |built: &Indexed| built.index.name == index.name && built.index.sources == index.sources;
        if !state.indexes.iter().any(is_it) {
            let filters = index.filters(&self.cluster, &self.catalog);
            let mut built = Indexed { index: index.clone(), filters: filters.clone(), topics: HashMap::new() };
            for filter in filters {
                state.latest_of_each(&filter)?.iter().for_each(|event| built.add(event));
            }
            state.indexes.push(built);
        }
        let found = state.indexes.iter().find(|built| is_it(built)).and_then(|built| built.topics.get(value));
        Ok(found.into_iter().flatten().cloned().collect())
    }

    async fn catalog(&self, _: Option<&GroupKind>) -> Result<Arc<Catalog>> {
        Ok(self.catalog.clone())
    }

    async fn live(&self, read: &LiveRead) -> Result<Vec<Object>> {
        if read.kubeconfig.is_some() {
            self.reach("a workload cluster")?;
        }
        let Some(resource) = self.catalog.kind(&read.kind) else {
            let is_optional = self.optional.contains(&read.kind.to_string().to_lowercase());
            return if is_optional { Ok(Vec::new()) } else { Err(never_held(&format!("the kind {}", read.kind))) };
        };
        // An owner reference does not say whether its kind has namespaces.
        let read = LiveRead { namespace: read.namespace.clone().filter(|_| resource.namespaced), ..read.clone() };
        let [namespace, name] =
            [&read.namespace, &read.name].map(|name| name.as_deref().map_or("*".into(), token::escape));
        let filter = format!("k8s.{}.{}.{namespace}.{name}.*", self.cluster, read.kind.key());
        let events = self.state.lock().latest_of_each(&filter)?;
        Ok(events.iter().filter_map(Event::present_object).filter(|object| read.covers(object)).cloned().collect())
    }

    fn reach(&self, system: &str) -> Result<()> {
        Err(never_held(system))
    }
}

fn unreadable(error: anyhow::Error) -> Error {
    Error::Outage(format!("the temporary file cannot be read: {error}"))
}

fn never_held(what: &str) -> Error {
    Error::Failure(format!("It reads from {what}, which the log never held."))
}
