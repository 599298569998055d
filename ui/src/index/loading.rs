//! Fills indexes from the store, newest events first, and keeps the newest one up with the log.

use std::{
    cell::Cell,
    collections::{HashMap, VecDeque, hash_map},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::{SignedDuration, Timestamp, TimestampRound, Unit};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use wakeline_bus::log::{Log, LogError, Start};
use wakeline_history::{Actor, EventFilter, EventPosition, History, LimitationKind, Selection, Store, TempEventFile};
use wakeline_schemas::Event;
use wakeline_service::Backoff;

use super::{Index, builder::Builder};
use crate::monitor::Monitor;

/// The events of the first step back. Each further step is four times as long.
const FIRST_STEP: u64 = 5000;
const EARLIER_PERIODS: usize = 2;
const AFTER_FAILURE: Duration = Duration::from_secs(3);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// How much later than its own time an event is usually stored, at most.
const STORED_WITHIN: SignedDuration = SignedDuration::from_secs(30);

type Shared = Arc<RwLock<Index>>;

pub struct Timeline {
    capacity: usize,
    newest: Mutex<Shared>,
    /// By their ends. The last was asked for most recently.
    earlier: Mutex<VecDeque<(Timestamp, Shared)>>,
    is_asked: Notify,
    /// Files of `export` cannot be read at a sequence, so their events are copied here.
    copies: Option<Mutex<(TempEventFile, HashMap<u64, EventPosition>)>>,
    /// Stored events that the newest index does not have yet.
    pub behind: AtomicU64,
}

impl Timeline {
    pub fn new(capacity: usize, store: &Store) -> Self {
        let is_files = store.log.is_none() && store.archived_through().is_none();
        Self {
            capacity,
            newest: Arc::new(RwLock::new(Index::new(capacity))).into(),
            earlier: Mutex::default(),
            is_asked: Notify::new(),
            copies: is_files.then(Mutex::default),
            behind: 0.into(),
        }
    }

    /// The index for a period that ends at `to`. It may have only begun to load.
    pub fn index_for(&self, from: Option<Timestamp>, to: Option<Timestamp>) -> Shared {
        let oldest = |index: &Shared| {
            let index = index.read();
            index.entries().next().filter(|_| index.is_cut).map_or(i64::MIN, |entry| entry.millis())
        };
        let newest = self.newest.lock().clone();
        let Some(to) = to.filter(|to| to.as_millisecond() <= oldest(&newest)) else { return newest };
        let second = TimestampRound::new().smallest(Unit::Second).mode(jiff::RoundMode::Ceil);
        let end = to.round(second).unwrap_or(to);
        let mut earlier = self.earlier.lock();
        let covers = |(own, index): &(Timestamp, Shared)| {
            let is_near = own.duration_since(end).abs() < STORED_WITHIN && oldest(index) < to.as_millisecond();
            is_near
                || (*own >= end
                    && from.is_some_and(|from| !index.read().is_loading && oldest(index) <= from.as_millisecond()))
        };
        let found = earlier.iter().position(covers).and_then(|place| earlier.remove(place));
        let period = found.unwrap_or_else(|| (end, Arc::new(Index::new(self.capacity / 4).into())));
        let index = period.1.clone();
        earlier.push_back(period);
        if earlier.len() > EARLIER_PERIODS {
            earlier.pop_front();
        }
        self.is_asked.notify_one();
        index
    }

    /// The index that has this event, or else the newest.
    pub fn index_with(&self, sequence: u64) -> Shared {
        let earlier = self
            .earlier
            .lock()
            .iter()
            .map(|(_, index)| index.clone())
            .find(|index| index.read().entry(sequence).is_some());
        earlier.unwrap_or_else(|| self.newest.lock().clone())
    }

    pub async fn event(&self, store: &Store, sequence: u64) -> anyhow::Result<Option<Event>> {
        if let Some(copies) = &self.copies {
            let (file, positions) = &mut *copies.lock();
            return positions.get(&sequence).map(|position| file.get(*position)).transpose();
        }
        let subject = {
            let index = self.index_with(sequence);
            let index = index.read();
            index.entry(sequence).map(|entry| index.class(entry).subject_of(index.name(entry)))
        };
        store.event(sequence, subject.as_deref().unwrap_or(">")).await
    }

    pub async fn keep_current(&self, monitor: &Monitor) -> Infallible {
        let newest = async {
            loop {
                let index = self.newest.lock().clone();
                let result = self.load_and_follow(&index, monitor).await;
                let has_failed = result.is_err();
                index.write().problem = result.err().map(|error| format!("{error:#}"));
                while monitor.reopen().await.is_err() {
                    sleep(AFTER_FAILURE).await;
                }
                if has_failed {
                    sleep(AFTER_FAILURE).await;
                }
                // Another stream gives the same sequences to other events.
                *self.newest.lock() = Arc::new(Index::new(self.capacity).into());
                self.earlier.lock().clear();
            }
        };
        let earlier = async {
            loop {
                self.is_asked.notified().await;
                let unloaded = self.earlier.lock().iter().rfind(|(_, index)| index.read().is_loading).cloned();
                let Some((end, index)) = unloaded else { continue };
                let result = self.load_period(&index, &monitor.history(), end).await;
                index.write().is_loading = false;
                if let Err(error) = result {
                    index.write().problem = Some(format!("{error:#}"));
                    sleep(AFTER_FAILURE).await;
                    self.earlier.lock().retain(|(_, other)| !Arc::ptr_eq(other, &index));
                }
            }
        };
        tokio::select! { never = newest => never, never = earlier => never }
    }

    /// Returns when the index must be built again, as when the stream was made anew.
    async fn load_and_follow(&self, index: &Shared, monitor: &Monitor) -> anyhow::Result<()> {
        let history = monitor.history();
        let store = &history.store;
        let last = match &store.log {
            Some(log) => Some(log.state().await?.last_sequence + store.sequence_offset()),
            None => store.archived_through(),
        };
        let first = last.map_or(0, |last| last.saturating_sub(FIRST_STEP));
        let builder = self.load_step(index, &history, first, last.unwrap_or(u64::MAX)).await?;
        let loading = async {
            let mut backoff = Backoff::default();
            let mut next = first;
            // The newest events go on arriving, even if an old file is damaged.
            while let Err(error) = self.load_backwards(index, &monitor.history(), &mut next).await {
                index.write().problem = Some(format!("{error:#}"));
                backoff.wait().await;
            }
            index.write().problem = None;
            index.write().is_loading = false;
            std::future::pending().await
        };
        let Some((log, last)) = store.log.as_ref().zip(last) else { return loading.await };
        let unattributed = Cell::new(None);
        tokio::select! {
            followed = self.follow(index, store, log, last, builder, &unattributed) => followed,
            never = attribute(index, monitor, &unattributed) => match never {},
            () = prune(index, monitor, store, log) => Ok(()),
            never = loading => never,
        }
    }

    async fn load_period(&self, index: &Shared, history: &History, end: Timestamp) -> anyhow::Result<()> {
        // What happened during an outage was stored after it.
        let outages = history.limitations(&Selection::of_cluster("*"), Some(end), Some(end)).into_iter();
        let outages = outages.filter(|outage| matches!(outage.kind, LimitationKind::Late | LimitationKind::Gap));
        let stored_by = outages.filter_map(|outage| outage.to).fold(end, Timestamp::max) + STORED_WITHIN;
        let after = history.store.scan([">".to_owned()], Start::Time(stored_by)).headers_only().next().await?;
        let newest = self.newest.lock().read().entries().next().map_or(0, |entry| entry.sequence);
        let mut last = after.map_or(newest, |after| after.sequence.min(newest));
        if self.copies.is_some() {
            return self.load_step(index, history, 0, last).await.map(drop);
        }
        self.load_backwards(index, history, &mut last).await
    }

    /// Adds the events up to `last`, which it lowers after each step.
    async fn load_backwards(&self, index: &Shared, history: &History, last: &mut u64) -> anyhow::Result<()> {
        let mut step = FIRST_STEP;
        // A log that has run for long has dropped most of its sequences.
        let oldest = history.store.scan([">".to_owned()], Start::First).headers_only().next().await?;
        while oldest.as_ref().is_some_and(|oldest| oldest.sequence <= *last) && !index.read().is_cut {
            step = step.saturating_mul(4);
            let room = (index.read().capacity + 1 - index.read().len()) as u64;
            let first = last.saturating_sub(step.min(room.max(FIRST_STEP)));
            self.load_step(index, history, first, *last).await?;
            *last = first;
        }
        Ok(())
    }

    /// Puts the events after `first` and up to `last` into a new segment at the front.
    async fn load_step(&self, index: &Shared, history: &History, first: u64, last: u64) -> anyhow::Result<Builder> {
        let start = Start::Sequence(first + 1);
        let mut builder = Builder::default();
        index.write().segments.push_front(VecDeque::new());
        let reading = async {
            let oldest = history.store.scan([">".to_owned()], start).headers_only().next().await?;
            let Some(oldest) = oldest.filter(|oldest| oldest.sequence <= last) else { return Ok(()) };
            let all = EventFilter::default();
            let mut events = history.events_from(start, Some(oldest.time), &all);
            while let Some((event, actor)) = events.next().await?.filter(|(event, _)| event.sequence <= last) {
                if let Some(copies) = &self.copies {
                    let (file, positions) = &mut *copies.lock();
                    if let hash_map::Entry::Vacant(place) = positions.entry(event.sequence) {
                        place.insert(file.put_event(&event)?);
                    }
                }
                builder.add(&mut index.write(), 0, &event, actor);
                // Requests share this thread.
                tokio::task::coop::consume_budget().await;
            }
            anyhow::Ok(())
        };
        let result = reading.await;
        if result.is_err() {
            index.write().segments.pop_front();
        }
        result.map(|()| builder)
    }

    async fn follow(
        &self,
        index: &Shared,
        store: &Store,
        log: &Log,
        last: u64,
        mut builder: Builder,
        unattributed: &Cell<Option<Timestamp>>,
    ) -> anyhow::Result<()> {
        let offset = store.sequence_offset();
        let mut cursor = log.cursor([">"], Start::Sequence(last - offset + 1));
        let mut backoff = Backoff::default();
        self.behind.store(0, Ordering::Relaxed);
        loop {
            let mut message = match cursor.next().await {
                Ok(message) => message,
                Err(LogError::Replaced) => return Ok(()),
                Err(error) => {
                    self.behind.store(u64::MAX, Ordering::Relaxed);
                    backoff.after(error.to_string()).await;
                    if log.state().await.is_ok_and(|state| cursor.position() >= Some(state.last_sequence)) {
                        self.behind.store(0, Ordering::Relaxed);
                    }
                    continue;
                }
            };
            backoff.reset();
            message.sequence += offset;
            self.behind.store(cursor.pending(), Ordering::Relaxed);
            let Some(event) = store.open(&message).await? else { continue };
            if let Some((_, write)) = event.audit() {
                unattributed
                    .set(Some(unattributed.get().map_or(write.received_at, |time| time.min(write.received_at))));
            }
            let mut index = index.write();
            let segment = index.segments.len() - 1;
            builder.add(&mut index, segment, &event, Actor::of(&event));
        }
    }
}

/// An audit record comes after its change, so the changes since the oldest new record are matched again.
async fn attribute(index: &Shared, monitor: &Monitor, unattributed: &Cell<Option<Timestamp>>) -> Infallible {
    let mut pause = Duration::ZERO;
    loop {
        sleep(pause.max(Duration::from_millis(500))).await;
        let Some(since) = unattributed.take() else { continue };
        let began = Instant::now();
        let (history, all) = (monitor.current().await.history.clone(), EventFilter::default());
        let from = since - SignedDuration::from_secs(2);
        let mut events = history.events_from(Start::Time(from), Some(from), &all);
        let matching = async {
            while let Some((event, actor)) = events.next().await? {
                if let Some(actor) = actor.filter(|actor| Some(actor) != Actor::of(&event).as_ref()) {
                    index.write().set_actor(event.sequence, actor);
                }
            }
            anyhow::Ok(())
        };
        if matching.await.is_err() {
            unattributed.set(Some(since));
        }
        // It takes a fifth of the time at most.
        pause = began.elapsed() * 4;
    }
}

/// Drops what the store no longer has. It returns once the bucket has joined the log, or classes have piled up.
async fn prune(index: &Shared, monitor: &Monitor, store: &Store, log: &Log) {
    let mut classes = 0;
    loop {
        sleep(PRUNE_EVERY).await;
        let history = monitor.history();
        let layout = |store: &Store| (store.sequence_offset(), store.archived_through().is_some());
        classes = if index.read().dropped_ever { classes } else { index.read().classes.len() };
        if layout(&history.store) != layout(store) || index.read().classes.len() > 2 * classes + 10_000 {
            return;
        }
        if history.store.archived_through().is_some() {
            let horizon = history.period.horizon.map_or(i64::MIN, |horizon| horizon.as_millisecond());
            index.write().drop_oldest_while(|_, oldest| oldest.millis() < horizon);
        } else if let Ok(state) = log.state().await {
            index.write().drop_oldest_while(|_, oldest| oldest.sequence < state.first_sequence);
        }
    }
}
