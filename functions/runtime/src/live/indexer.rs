//! Keeps one [`Index`] by following the log.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wakeline_bus::{
    current::KeyFilters,
    log::{Log, LogError, Mark},
};
use wakeline_schemas::{Event, Topic};
use wakeline_service::{Backoff, retry};

use crate::{Error, Index, Result, Source};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Indexer {
    log: Log,
    sources: Vec<Source>,
    filters: Vec<String>,
    entries: Arc<Mutex<Entries>>,
    /// The last message applied.
    position: watch::Receiver<u64>,
    /// The index is known to hold everything up to this sequence of the log.
    complete_through: tokio::sync::Mutex<u64>,
    follower: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Entries {
    topics: HashMap<String, BTreeSet<Arc<Topic>>>,
    values: HashMap<Arc<Topic>, Vec<String>>,
}

impl Indexer {
    pub fn start(log: Log, cluster: &str, index: &Index, keys: KeyFilters) -> Arc<Self> {
        let entries = Arc::default();
        let (applied, position) = watch::channel(0);
        let filters = keys.subjects(cluster);
        let follower = Follower {
            log: log.clone(),
            cluster: cluster.to_owned(),
            keys,
            index: index.clone(),
            entries: Arc::clone(&entries),
        };
        let follower = tokio::spawn(follower.run(applied));
        let sources = index.sources.clone();
        let follower = AbortOnDropHandle::new(follower);
        Arc::new(Self { log, sources, filters, entries, position, complete_through: 0.into(), follower })
    }

    /// False once the stream was replaced.
    pub fn serves(&self, index: &Index) -> bool {
        self.sources == index.sources && !self.follower.is_finished()
    }

    pub async fn lookup(&self, value: &str, sequence: u64) -> Result<Vec<Topic>> {
        self.catch_up(sequence).await?;
        let entries = self.entries.lock();
        Ok(entries.topics.get(value).into_iter().flatten().map(|topic| Topic::clone(topic)).collect())
    }

    /// One round of questions to the server serves every event that was stored by then, so a backlog asks once.
    async fn catch_up(&self, sequence: u64) -> Result<()> {
        let mut complete_through = self.complete_through.lock().await;
        if *complete_through < sequence {
            let end = self.log.state().await?.last_sequence;
            let head = self.log.head(&self.filters).await?;
            let mut position = self.position.clone();
            let caught_up = tokio::time::timeout(CATCH_UP_TIMEOUT, position.wait_for(|applied| *applied >= head)).await;
            if !matches!(caught_up, Ok(Ok(_))) {
                return Err(Error::Outage("an index has not caught up with the log yet".to_owned()));
            }
            *complete_through = end;
        }
        Ok(())
    }
}

struct Follower {
    log: Log,
    cluster: String,
    keys: KeyFilters,
    index: Index,
    entries: Arc<Mutex<Entries>>,
}

impl Follower {
    async fn run(self, applied: watch::Sender<u64>) {
        let mark = retry(|| self.load()).await;
        applied.send_replace(mark.sequence);
        let mut cursor = self.log.cursor_after(self.keys.subjects(&self.cluster), &mark);
        let mut backoff = Backoff::default();
        loop {
            match cursor.next_change().await {
                Ok(event) => {
                    event.iter().for_each(|event| self.add(event));
                    applied.send_replace(cursor.position().unwrap_or(mark.sequence));
                    backoff.reset();
                }
                Err(LogError::Replaced) => return,
                Err(error) => backoff.after(error.to_string()).await,
            }
        }
    }

    /// Fills the index with the objects that exist.
    async fn load(&self) -> wakeline_bus::log::Result<Mark> {
        *self.entries.lock() = Entries::default();
        let objects = self.log.live_objects(&self.cluster, &self.keys).await?;
        let mut events = self.log.last_events(&self.cluster, &objects);
        while let Some(event) = events.try_next().await? {
            self.add(&event);
        }
        Ok(objects.mark.clone())
    }

    fn add(&self, event: &Event) {
        // An object that the function's own code cannot read must not take the index down with it.
        let read = self.index.values;
        let values = |object| std::panic::catch_unwind(|| read(object)).unwrap_or_default();
        self.entries.lock().set(event, event.present_object().map(values).unwrap_or_default());
    }
}

impl Entries {
    fn set(&mut self, event: &Event, values: Vec<String>) {
        if self.values.get(event.topic()).map_or(&[][..], Vec::as_slice) == values {
            return;
        }
        for old in self.values.remove(event.topic()).unwrap_or_default() {
            if self.topics.get_mut(&old).is_some_and(|topics| topics.remove(event.topic()) && topics.is_empty()) {
                self.topics.remove(&old);
            }
        }
        if !values.is_empty() {
            let topic = Arc::new(event.topic().clone());
            for value in &values {
                self.topics.entry(value.clone()).or_default().insert(topic.clone());
            }
            self.values.insert(topic, values);
        }
    }
}
