//! Dead letters: `failed` outcomes that no `resolved` has followed.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use parking_lot::Mutex;
use wakeline_schemas::{Envelope, Event, Notice, Outcome, OutcomeData, Retry, Topic, token};
use wakeline_settings::FORWARDER;

use crate::log::{Fence, Log, LogError, Mark, Result, Start};

/// An event that a function or route gave up on.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    /// The sequence of its `failed` outcome.
    pub sequence: u64,
    /// When it failed.
    pub time: Timestamp,
    /// The function, the target, the reason and the causing event.
    pub data: OutcomeData,
    topic: Topic,
    cluster_uid: Option<String>,
}

impl Log {
    /// The open dead letters of a cluster, oldest first: of one function, or of all.
    pub async fn dead_letters(&self, cluster: &str, function: Option<&str>) -> Result<Vec<DeadLetter>> {
        let index = DeadLetterIndex::default();
        let mut cursor = self.cursor(DeadLetterIndex::filters(cluster, function), Start::LastOfEach);
        while let Some(message) = cursor.next_stored().await? {
            if let Some(event) = self.open_or_set_aside(&message).await? {
                index.update(self, &event).await?;
            }
        }
        let mut open: Vec<DeadLetter> = index.0.lock().by_target.drain().map(|(_, letter)| letter).collect();
        if function.is_none_or(|name| name == FORWARDER) {
            open.extend(self.route_dead_letters(cluster).await?);
        }
        open.sort_by_key(|letter| letter.sequence);
        Ok(open)
    }

    async fn route_dead_letters(&self, cluster: &str) -> Result<Vec<DeadLetter>> {
        let mut letters = RouteDeadLetters::default();
        letters.read_on(self, cluster).await?;
        Ok(letters.open.into_values().collect())
    }
}

impl DeadLetter {
    /// Whether it belongs to this one of its function's consumers. The forwarder has one for each route.
    pub fn is_of_consumer(&self, name: &str) -> bool {
        self.data.target.as_route().is_none_or(|route| name.ends_with(&format!("_{route}")))
    }

    fn new(failed: &Event, data: &OutcomeData) -> Self {
        Self {
            sequence: failed.sequence,
            time: failed.time,
            data: data.clone(),
            topic: failed.topic().clone(),
            cluster_uid: failed.clusteruid.clone(),
        }
    }

    /// Asks its function to handle the causing event again.
    pub async fn retry(&self, log: &Log) -> Result<()> {
        let retry = Retry { target: self.data.target.clone(), cause: self.data.cause.clone() };
        let topic =
            Topic::system(&self.topic.origin, &self.data.function, self.data.target.as_route().unwrap_or_default());
        log.publish(log.notice(&topic, Notice::Retry, self.cluster_uid.as_deref(), retry)).await.map(drop)
    }

    /// Publishes its `resolved` outcome.
    pub async fn resolve(&self, log: &Log, reason: &str) -> Result<()> {
        let subject = self.topic.subject(Outcome::Resolved);
        let data = OutcomeData { reason: reason.to_owned(), actions: Vec::new(), ..self.data.clone() };
        let id = token::digest(format!("{subject} {}", self.sequence));
        let envelope = Envelope::of_outcome(&subject, id, data, self.cluster_uid.clone());
        log.publish(log.prepare(subject, envelope, Fence::Id, None)).await.map(drop)
    }

    /// A reader of each subject's last message misses its `resolved` if that of an earlier dead letter landed later.
    async fn is_resolved(&self, log: &Log) -> Result<bool> {
        let mut cursor =
            log.cursor([self.topic.subject(Outcome::Resolved).to_string()], Start::Sequence(self.sequence));
        while let Some(message) = cursor.next_stored().await? {
            let resolved = log.open_or_set_aside(&message).await?;
            if resolved.is_some_and(|event| event.outcome().is_some_and(|(_, data)| data.cause == self.data.cause)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The open dead letters of functions, by their target's topic and by their cause's.
#[derive(Default)]
pub struct DeadLetterIndex(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_target: HashMap<Topic, DeadLetter>,
    targets_by_cause: HashMap<Topic, BTreeSet<Topic>>,
}

impl DeadLetterIndex {
    /// The filters of the outcomes that [`Self::update`] needs.
    pub fn filters(cluster: &str, function: Option<&str>) -> Vec<String> {
        let function = function.map_or_else(|| "*".to_owned(), token::escape);
        [Outcome::Failed, Outcome::Resolved].map(|outcome| format!("fn.{cluster}.{function}.*.*.*.*.{outcome}")).into()
    }

    /// Applies a `failed` or `resolved` outcome.
    pub async fn update(&self, log: &Log, event: &Event) -> Result<()> {
        let of_function = event.outcome().filter(|(_, data)| data.target.as_route().is_none());
        let Some((outcome @ (Outcome::Failed | Outcome::Resolved), data)) = of_function else { return Ok(()) };
        let target = event.topic();
        if outcome == Outcome::Resolved
            && let Some(open) = self.about(target).filter(|open| open.data.cause != data.cause)
            && !open.is_resolved(log).await?
        {
            return Ok(());
        }
        let Entries { by_target, targets_by_cause } = &mut *self.0.lock();
        if let Some(cause) = by_target.remove(target).and_then(|closed| closed.data.cause.topic())
            && targets_by_cause.get_mut(&cause).is_some_and(|targets| targets.remove(target) && targets.is_empty())
        {
            targets_by_cause.remove(&cause);
        }
        if outcome == Outcome::Failed {
            by_target.insert(target.clone(), DeadLetter::new(event, data));
            if let Some(cause) = data.cause.topic() {
                targets_by_cause.entry(cause).or_default().insert(target.clone());
            }
        }
        Ok(())
    }

    /// `target` is the topic of the outcomes about it.
    pub fn about(&self, target: &Topic) -> Option<DeadLetter> {
        self.0.lock().by_target.get(target).cloned()
    }

    pub fn caused_by(&self, cause: &Topic) -> Vec<DeadLetter> {
        let entries = self.0.lock();
        let targets = entries.targets_by_cause.get(cause).into_iter().flatten();
        targets.filter_map(|target| entries.by_target.get(target).cloned()).collect()
    }

    /// How many one function has, and its oldest.
    pub fn of_function(&self, function: &str) -> Option<(usize, DeadLetter)> {
        let entries = self.0.lock();
        let own = entries.by_target.values().filter(|letter| letter.data.function == function);
        own.clone().min_by_key(|letter| letter.sequence).map(|oldest| (own.count(), oldest.clone()))
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_target.len()
    }
}

/// The open dead letters of routes. Each outcome is read once, however many retries are asked for.
///
/// A function has one dead letter for each target. A route owes its receiver each event, so it has one for each.
#[derive(Default)]
pub struct RouteDeadLetters {
    /// The log's last sequence when reading last began.
    read_at: u64,
    last_outcome: Option<Mark>,
    /// By route, and by the sequence of the causing event.
    open: HashMap<(String, u64), DeadLetter>,
}

impl RouteDeadLetters {
    /// The dead letter that a `retry` event of `cluster` names, if it is still open. `asked_at` is that event's sequence.
    pub async fn find(&mut self, log: &Log, cluster: &str, retry: &Retry, asked_at: u64) -> Result<Option<DeadLetter>> {
        if self.read_at < asked_at {
            let read_at = log.state().await?.last_sequence;
            if let Err(error) = self.read_on(log, cluster).await {
                let LogError::Replaced = error else { return Err(error) };
                *self = Self::default();
                self.read_on(log, cluster).await?;
            }
            self.read_at = read_at;
        }
        Ok(self.open.get(&key(retry)).filter(|letter| letter.data.cause == retry.cause).cloned())
    }

    pub fn remove(&mut self, retry: &Retry) {
        self.open.remove(&key(retry));
    }

    async fn read_on(&mut self, log: &Log, cluster: &str) -> Result<()> {
        let filters = DeadLetterIndex::filters(cluster, Some(FORWARDER));
        let mut cursor = match &self.last_outcome {
            Some(mark) => log.cursor_after(filters, mark),
            None => log.cursor(filters, Start::First),
        };
        while let Some(message) = cursor.next_stored().await? {
            if let Some(event) = log.open_or_set_aside(&message).await?
                && let Some((outcome, data)) = event.outcome()
                && let Some(route) = data.target.as_route()
            {
                let key = (route.to_owned(), data.cause.sequence);
                match outcome {
                    Outcome::Failed => self.open.insert(key, DeadLetter::new(&event, data)),
                    _ => self.open.remove(&key),
                };
            }
        }
        self.last_outcome = cursor.mark();
        Ok(())
    }
}

fn key(retry: &Retry) -> (String, u64) {
    (retry.target.as_route().unwrap_or_default().to_owned(), retry.cause.sequence)
}
