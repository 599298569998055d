//! Reads the audit events beside the changes, and keeps those that could still match a change.

use std::collections::{HashMap, VecDeque};

use hashlink::LruCache;
use jiff::{SignedDuration, Timestamp};
use wakeline_bus::{log::Start, source_state::AUDIT_IMPORT};
use wakeline_kubernetes::Catalog;
use wakeline_schemas::{Change, Data, Event, Span, Via, token};

use super::{
    Actor,
    candidates::{ChangeToMatch, Write, deletes},
};
use crate::{
    History, Scan, Selection,
    scan_range::{ScanEnd, start_at},
    selection::audit_key,
    sources::sys_events::{WATCH_LAG, source_name},
};

/// How far ahead later changes can help to identify a change's user.
pub(crate) const LOOKAHEAD: SignedDuration = SignedDuration::from_secs(30);
/// The API server holds a batch for up to 30 seconds, and a Pod usually takes as long to end.
const WINDOW: SignedDuration = SignedDuration::from_secs(90);
const MAX_HELD: usize = 10_000;
const MAX_PENDING: usize = 2000;
/// A write is compared with so many earlier ones of its object, to find that it is a repeat.
const REPEAT_DISTANCE: usize = 256;

struct WriteReader {
    scan: Scan,
    read_up_to: Timestamp,
    takes: Takes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    All,
    /// Its filters match only writes that name no object.
    Nameless,
    Imported,
}

impl WriteReader {
    fn new(scan: Scan, takes: Takes) -> Self {
        Self { scan, read_up_to: Timestamp::MIN, takes }
    }
}

/// Changes must be passed to it in the log's order.
pub(crate) struct AuditMatcher<'a> {
    history: &'a History,
    catalog: Catalog,
    /// Each gives writes in the order of their times.
    readers: Vec<WriteReader>,
    filters: Vec<String>,
    /// The notices of records that were imported after newer ones. Each needs a reader of its own.
    late_imports: Vec<(&'a Event, &'a Span)>,
    /// By cluster, group, resource, namespace and name.
    writes: HashMap<String, VecDeque<Write>>,
    /// The keys and times of the writes that will be evicted, oldest first.
    order: VecDeque<(String, Timestamp)>,
    /// The first request for each deletion that outlasts the window.
    pending: LruCache<String, Write>,
    /// Keep each write that names its object until it is matched. For the history of one object, which lists the rest.
    keeps_named: bool,
}

impl<'a> AuditMatcher<'a> {
    pub fn new(history: &'a History, selection: &Selection, since: Option<Timestamp>) -> Self {
        let filters = selection.write_filters().concat();
        let readers = vec![WriteReader::new(history.store.scan(filters.clone(), start_at(since)), Takes::All)];
        let late_imports = history.notices.iter().filter_map(|notice| match &notice.data {
            Data::Span(span) if notice.topic().key.starts_with(AUDIT_IMPORT) => Some((notice, span)),
            _ => None,
        });
        Self {
            history,
            catalog: history.catalog(&selection.cluster),
            readers,
            filters,
            late_imports: late_imports.collect(),
            writes: HashMap::new(),
            order: VecDeque::new(),
            pending: LruCache::new(MAX_PENDING),
            keeps_named: false,
        }
    }

    /// For the history of one object. The writes that name none are many, so those are read only for its lifetime.
    pub fn of_object(history: &'a History, selection: &Selection, created: Option<Timestamp>) -> Self {
        let [named, nameless] = selection.write_filters();
        let readers = vec![
            WriteReader::new(history.store.scan(named, Start::First), Takes::All),
            WriteReader::new(history.store.scan(nameless, start_at(created)), Takes::Nameless),
        ];
        Self { readers, keeps_named: true, ..Self::new(history, selection, None) }
    }

    /// False once it is known that no audited write will explain a change.
    pub fn has_writes_to_come(&self) -> bool {
        !self.readers.is_empty() || !self.writes.is_empty() || !self.pending.is_empty()
    }

    /// For `updates_until`, see [`ChangeToMatch`].
    pub async fn actor(
        &mut self,
        event: &Event,
        updates_until: impl Fn(Timestamp) -> usize,
    ) -> anyhow::Result<Option<Actor>> {
        let Some((change, object)) = event.change().zip(event.object()) else { return Ok(Actor::of(event)) };
        self.read_around(event.time).await?;
        let resource = self.catalog.kind(&object.group_kind());
        let has_writes = !self.writes.is_empty() || !self.pending.is_empty();
        let Some(resource) = resource.filter(|_| change != Change::Listed && has_writes) else {
            return Ok(Actor::of(event));
        };
        let namespace = token::escape(object.namespace().unwrap_or_default());
        let place = format!("{}.{}.{namespace}", event.topic().origin, audit_key(resource));
        let keys = [token::escape(object.name()), token::ABSENT.to_owned()].map(|name| format!("{place}.{name}"));
        let pending = (change == Change::Deleted).then(|| self.pending.remove(&keys[0])).flatten();
        let mut writes = pending.iter().chain(keys.iter().filter_map(|key| self.writes.get(key)).flatten()).peekable();
        if writes.peek().is_none() {
            return Ok(Actor::of(event));
        }
        let earliest = self.earliest(event, &resource.full_name());
        let actor = ChangeToMatch { event, change, object, updates_until: &updates_until, earliest }.find_actor(writes);
        if self.keeps_named {
            self.drop_matched(&keys[0]);
        }
        Ok(actor.or_else(|| Actor::of(event)))
    }

    /// A matched write explains no further change, unless it began a deletion that has not ended.
    fn drop_matched(&mut self, key: &str) {
        let Some(held) = self.writes.get_mut(key) else { return };
        let mut older = 0..held.len().saturating_sub(REPEAT_DISTANCE);
        held.retain(|write| older.next().is_none() || !write.is_matched.get() || write.is_pending.get());
    }

    /// The writes to the object itself that explain none of its changes.
    pub async fn unmatched(mut self) -> anyhow::Result<Vec<Event>> {
        self.readers.retain(|reader| reader.takes == Takes::All);
        self.late_imports.clear();
        self.read_around(Timestamp::MAX - WINDOW).await?;
        let left = self.writes.into_values().flatten().filter(|write| !write.is_matched.get());
        Ok(left.map(|write| write.event).filter(|event| event.name.is_some()).collect())
    }

    /// The earliest time of a write that can match. After an outage, that is when the watch stopped.
    fn earliest(&self, event: &Event, resource: &str) -> Timestamp {
        let outages = self.history.watches.outages.iter().filter(|outage| {
            outage.from.is_some_and(|from| from <= event.time)
                && event.time <= outage.to + WATCH_LAG
                && outage.topic.origin == event.topic().origin
                && source_name(&outage.topic) == resource
        });
        outages.filter_map(|outage| outage.from).fold(event.time, Timestamp::min) - WATCH_LAG
    }

    async fn read_around(&mut self, time: Timestamp) -> anyhow::Result<()> {
        let outages = self.history.watches.outages.iter().filter(|outage| time <= outage.to + WATCH_LAG);
        let needed = outages.filter_map(|outage| outage.from).fold(time, Timestamp::min);
        let has_begun = |(_, span): &mut (&Event, &Span)| span.from.is_none_or(|from| from <= time + WINDOW);
        for (notice, _) in self.late_imports.extract_if(.., has_begun).filter(|(_, span)| span.to >= needed - WINDOW) {
            let scan = self.history.store.scan(self.filters.clone(), Start::Sequence(notice.sequence));
            self.readers
                .push(WriteReader::new(scan.until(ScanEnd::new(self.history, Some(notice.time))), Takes::Imported));
        }
        while let Some(index) = (0..self.readers.len()).min_by_key(|index| self.readers[*index].read_up_to)
            && self.readers[index].read_up_to < time + WINDOW
        {
            let is_full = self.order.len() >= MAX_HELD;
            let outdated = if is_full { time - WATCH_LAG } else { needed - WINDOW };
            if let Some((key, _)) = self.order.pop_front_if(|(_, written)| *written < outdated) {
                self.evict_oldest(key);
                continue;
            }
            let Some(reader) = self.readers.get_mut(index).filter(|_| !is_full) else { break };
            let Some(message) = reader.scan.next().await? else {
                self.readers.remove(index);
                continue;
            };
            let is_taken = |event: &Event| {
                reader.takes != Takes::Imported
                    || event.audit().is_some_and(|(_, write)| write.via == Some(Via::Import))
            };
            let Some(event) = self.history.store.open(&message).await?.filter(is_taken) else { continue };
            // One API server whose clock is far ahead must not stop the reading.
            let time = event.time.min(message.time);
            let key = event.topic().key.rsplit_once('.').map_or("", |(key, _)| key);
            let key = format!("{}.{key}", event.topic().origin);
            // Most objects have one, and room for four would be most of the memory.
            let held = self.writes.entry(key.clone()).or_insert_with(|| VecDeque::with_capacity(1));
            // A batch that was sent again after the deduplication window.
            if held.iter().rev().take(REPEAT_DISTANCE).any(|write| write.event.id == event.id) {
                continue;
            }
            if !self.keeps_named || event.name.is_none() {
                self.order.push_back((key, time));
            }
            reader.read_up_to = time;
            let is_pending = event.name.is_some() && deletes(&event);
            held.push_back(Write { event, is_matched: false.into(), is_pending: is_pending.into() });
        }
        Ok(())
    }

    fn evict_oldest(&mut self, key: String) {
        let Some(held) = self.writes.get_mut(&key) else { return };
        let oldest = held.pop_front();
        if held.is_empty() {
            self.writes.remove(&key);
        }
        if let Some(write) = oldest.filter(|write| write.is_pending.get() && !self.pending.contains_key(&key)) {
            self.pending.insert(key, write);
        }
    }
}
