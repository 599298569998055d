//! Keeps one [`Index`] by following the log.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{TryStreamExt, future::try_join_all};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wakeline_bus::{
    current::KeyFilters,
    log::{Log, LogError, Mark},
};
use wakeline_schemas::{Event, Topic};
use wakeline_service::{Backoff, retry};

use super::saved_index::SavedIndex;
use crate::{Error, Index, Result, Source};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// An index is saved if loading it took so many events. Fewer are read in a few milliseconds.
const SAVED_FROM: usize = 1000;

pub struct Indexer {
    log: Log,
    sources: Vec<Source>,
    filters: Vec<String>,
    entries: Arc<Mutex<Entries>>,
    /// The last message applied. `None` while the index is loaded.
    position: watch::Receiver<Option<u64>>,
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
    pub fn start(log: Log, cluster: &str, consumer: &str, index: &Index, keys: KeyFilters) -> Arc<Self> {
        let entries = Arc::default();
        let (applied, position) = watch::channel(None);
        let filters = keys.subjects(cluster);
        let follower = Follower {
            log: log.clone(),
            cluster: cluster.to_owned(),
            saved: SavedIndex::new(&log, consumer, index.name, &filters),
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
        while *complete_through < sequence {
            *complete_through = self.applied_through(0).await?.max(*complete_through);
            if *complete_through < sequence {
                let end = self.log.state().await?.last_sequence;
                // Not each filter's last message, for which NATS would look at the subjects of all dead objects.
                let next = self.filters.iter().map(|filter| self.log.next_message(filter, *complete_through + 1));
                *complete_through = match try_join_all(next).await?.iter().flatten().map(|next| next.sequence).min() {
                    Some(next) if next <= sequence => self.applied_through(next).await?,
                    // Each filter was asked at another moment, so nothing is known of what came after `end`.
                    Some(next) => (next - 1).min(end.max(sequence)),
                    None => end.max(sequence),
                };
            }
        }
        Ok(())
    }

    /// Waits until the index holds the message at `sequence`, and gives its position.
    async fn applied_through(&self, sequence: u64) -> Result<u64> {
        let mut position = self.position.clone();
        let reached = tokio::time::timeout(CATCH_UP_TIMEOUT, position.wait_for(|applied| *applied >= Some(sequence)));
        let reached = reached.await.ok().and_then(|applied| *applied.ok()?);
        reached.ok_or_else(|| Error::Outage("an index has not caught up with the log yet".to_owned()))
    }
}

struct Follower {
    log: Log,
    cluster: String,
    saved: SavedIndex,
    keys: KeyFilters,
    index: Index,
    entries: Arc<Mutex<Entries>>,
}

impl Follower {
    async fn run(self, applied: watch::Sender<Option<u64>>) {
        let (mark, fetched) = retry(|| self.load()).await;
        applied.send_replace(Some(mark.sequence));
        if fetched >= SAVED_FROM {
            let entries = self.entries.lock();
            tokio::spawn(
                self.saved.save(&mark, entries.values.iter().map(|(topic, values)| (&*topic.key, &values[..]))),
            );
        }
        let mut cursor = self.log.cursor_after(self.keys.subjects(&self.cluster), &mark);
        let mut backoff = Backoff::default();
        loop {
            match cursor.next_change().await {
                Ok(event) => {
                    event.iter().for_each(|event| self.add(event));
                    applied.send_replace(cursor.position().or(Some(mark.sequence)));
                    backoff.reset();
                }
                Err(LogError::Replaced) => return,
                Err(error) => backoff.after(error.to_string()).await,
            }
        }
    }

    /// Fills the index with the objects that exist. Also says how many of their events it had to fetch.
    async fn load(&self) -> wakeline_bus::log::Result<(Mark, usize)> {
        *self.entries.lock() = Entries::default();
        let mut objects = self.log.live_objects(&self.cluster, &self.keys).await?;
        if objects.count() >= SAVED_FROM
            && let Some((through, mut saved)) = self.saved.load().await?
        {
            let mut entries = self.entries.lock();
            objects.retain(|object| {
                let has_changed = object.sequence > through;
                if let Some(values) = saved.remove(object.key).filter(|_| !has_changed) {
                    entries.set(&object.topic(&self.cluster), values);
                }
                has_changed
            });
        }
        let mut events = self.log.last_events(&self.cluster, &objects);
        while let Some(event) = events.try_next().await? {
            self.add(&event);
        }
        Ok((objects.mark.clone(), objects.count()))
    }

    fn add(&self, event: &Event) {
        // An object that the function's own code cannot read must not take the index down with it.
        let read = self.index.values;
        let values = |object| std::panic::catch_unwind(|| read(object)).unwrap_or_default();
        self.entries.lock().set(event.topic(), event.present_object().map(values).unwrap_or_default());
    }
}

impl Entries {
    fn set(&mut self, topic: &Topic, values: Vec<String>) {
        if self.values.get(topic).map_or(&[][..], Vec::as_slice) == values {
            return;
        }
        for old in self.values.remove(topic).unwrap_or_default() {
            if self.topics.get_mut(&old).is_some_and(|topics| topics.remove(topic) && topics.is_empty()) {
                self.topics.remove(&old);
            }
        }
        if !values.is_empty() {
            let topic = Arc::new(topic.clone());
            for value in &values {
                self.topics.entry(value.clone()).or_default().insert(topic.clone());
            }
            self.values.insert(topic, values);
        }
    }
}
