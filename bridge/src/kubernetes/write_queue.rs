//! Stores many objects' events at once, each object's in order. The checkpoint stays behind the oldest unstored one.

use std::{
    collections::{HashMap, VecDeque},
    future::pending,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Interval, MissedTickBehavior};
use wakeline_schemas::Notice;

use super::{
    changes::{Job, Stored, store},
    checkpoint::{Checkpoint, List, Position},
    classify_change::{Trigger, next_step},
    index::{self, Entry, Index},
    watcher_context::Scope,
};

const MOST_OBJECTS: usize = 1024;
const MOST_JOBS: usize = 4096;
const MOST_BYTES: usize = 4 << 20;
/// An event stored this long after it was seen is reported by `resumed`.
const LATE: SignedDuration = SignedDuration::from_secs(3);

pub struct WriteQueue {
    scope: Arc<Scope>,
    pub index: Index,
    /// As far as the log has acknowledged. Absent until the first sync ends.
    pub checkpoint: Option<Checkpoint>,
    saved: Option<Checkpoint>,
    pub list: List,
    /// Set when the log turns out to have lost an object's previous event.
    pub log_dropped_state: bool,
    running: FuturesUnordered<BoxFuture<'static, (u64, Job, Stored)>>,
    /// For each object with a job running, the jobs behind it.
    waiting: HashMap<Box<str>, VecDeque<(u64, Job)>>,
    /// One for each job since the oldest unfinished one, which has `first_job_id`.
    slots: VecDeque<Slot>,
    first_job_id: u64,
    bytes: usize,
    late_since: Option<Timestamp>,
    save_timer: Interval,
}

struct Slot {
    done: bool,
    position: Option<Position>,
}

impl WriteQueue {
    pub fn new(scope: Arc<Scope>, index: Index, checkpoint: Option<Checkpoint>) -> Self {
        let mut save_timer = tokio::time::interval(Duration::from_secs(1));
        save_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            scope,
            index,
            list: checkpoint.as_ref().map(|checkpoint| checkpoint.list).unwrap_or_default(),
            saved: checkpoint.clone(),
            checkpoint,
            log_dropped_state: false,
            running: FuturesUnordered::new(),
            waiting: HashMap::new(),
            slots: VecDeque::new(),
            first_job_id: 0,
            bytes: 0,
            late_since: None,
            save_timer,
        }
    }

    /// Takes a job, and returns once there is room for another. `position` is reached when it is stored.
    pub async fn submit(&mut self, job: Job, position: Option<Position>) {
        let job_id = self.first_job_id + self.slots.len() as u64;
        self.slots.push_back(Slot { done: false, position });
        self.bytes += job.bytes();
        let known = self.index.get(&job.key).copied().unwrap_or_default();
        match self.waiting.get_mut(&job.key) {
            Some(queue) => queue.push_back((job_id, job)),
            None if next_step(&known, &job.observation, self.list.floor).is_none() => {
                self.complete(job_id, &job, known)
            }
            None => {
                self.waiting.insert(job.key.clone(), VecDeque::new());
                self.start(job_id, job, known);
            }
        }
        while self.running.len() >= MOST_OBJECTS || self.slots.len() >= MOST_JOBS || self.bytes >= MOST_BYTES {
            self.progress_or(pending::<()>()).await;
        }
    }

    /// Notes that the watch has reached `position` with no further change.
    pub fn bookmark(&mut self, position: Position) {
        match self.slots.back_mut() {
            Some(last) => last.position = Some(position),
            None => self.reach(position),
        }
    }

    /// Whether work that can wait would leave room for changes.
    pub fn has_spare_room(&self) -> bool {
        self.running.len() < MOST_OBJECTS / 32
    }

    /// Awaits `other`, and stores meanwhile.
    pub async fn during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        loop {
            if let Some(result) = self.progress_or(&mut other).await {
                return result;
            }
        }
    }

    /// Returns when `other` is done, or with `None` when a job or a save is.
    pub async fn progress_or<T>(&mut self, other: impl Future<Output = T>) -> Option<T> {
        let unsaved = self.checkpoint != self.saved || self.late_since.is_some();
        tokio::select! {
            biased;
            _ = self.save_timer.tick(), if unsaved => self.save().await,
            Some((job_id, job, stored)) = self.running.next() => self.finish(job_id, &job, stored),
            result = other => return Some(result),
        }
        None
    }

    /// Returns once everything submitted is stored.
    pub async fn flush(&mut self) {
        while !self.running.is_empty() {
            self.progress_or(pending::<()>()).await;
        }
    }

    /// Writes the checkpoint. If that fails, an older one only makes a restart replay more.
    pub async fn save(&mut self) {
        if let Some(from) = self.late_since.filter(|_| self.scope.shared.log.is_connected()) {
            self.late_since = None;
            let reason = "NATS was not available or was slow, so events were stored late.";
            self.scope.publish_span(Notice::Resumed, Some(from), reason).await;
        }
        if let Some((checkpoint, saved)) = self.checkpoint.as_mut().zip(self.saved.as_ref()) {
            checkpoint.remember(saved);
        }
        if let Some(checkpoint) = self.checkpoint.as_ref().filter(|_| self.checkpoint != self.saved)
            && checkpoint.save(&self.scope).await.is_ok()
        {
            self.saved.clone_from(&self.checkpoint);
        }
        self.save_timer.reset();
    }

    fn start(&mut self, job_id: u64, job: Job, known: Entry) {
        let scope = self.scope.clone();
        let list = self.list;
        let storing = async move {
            let stored = store(scope, &job, known, list).await;
            (job_id, job, stored)
        };
        self.running.push(storing.boxed());
    }

    fn finish(&mut self, job_id: u64, job: &Job, Stored { entry, log_dropped_state }: Stored) {
        self.log_dropped_state |= log_dropped_state;
        let watched = matches!(job.observation.trigger, Trigger::Added | Trigger::Modified | Trigger::Deleted);
        if watched && Timestamp::now().duration_since(job.seen_at) > LATE {
            self.late_since = Some(self.late_since.map_or(job.seen_at, |since| since.min(job.seen_at)));
        }
        self.complete(job_id, job, entry);
        match self.waiting.get_mut(&job.key).and_then(VecDeque::pop_front) {
            Some((job_id, next)) => self.start(job_id, next, entry),
            None => drop(self.waiting.remove(&job.key)),
        }
    }

    fn complete(&mut self, job_id: u64, job: &Job, entry: Entry) {
        // Also for a replayed change: the checkpoint now relies on the event that an earlier watcher stored.
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.newest = checkpoint.newest.max(entry.sequence);
        }
        let listed = matches!(job.observation.trigger, Trigger::InList(_));
        index::put(&mut self.index, &job.key, Entry { listed, ..entry });
        self.bytes -= job.bytes();
        self.slots[(job_id - self.first_job_id) as usize].done = true;
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.done) {
            self.first_job_id += 1;
            slot.position.into_iter().for_each(|position| self.reach(position));
        }
    }

    fn reach(&mut self, position: Position) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.position = position;
        }
    }
}
