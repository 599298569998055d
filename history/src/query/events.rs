//! Streams the events of a period, each with its user.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Context;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_bus::log::{Message, Start};
use wakeline_schemas::{Change, Event, Family, Subject, json_schema, token};
use wakeline_settings::{EventCondition, Selector};

use crate::{
    Actor, History, Scan, Selection,
    audit::{
        is_plain_update,
        matcher::{AuditMatcher, LOOKAHEAD},
        with_user,
    },
    parallel_parsing::parsed,
    scan_range::{ScanEnd, start_at},
    store::decode,
};

/// Bounds the memory of the events that are read ahead.
const MAX_BYTES_AHEAD: usize = 1 << 20;
/// Few, since a decoded event takes several times the memory of its message.
const BATCHES_AHEAD: usize = 3;

/// Filters the events of a selection. An empty field matches every event.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub sources: Vec<Family>,
    /// Last tokens of subjects.
    pub actions: Vec<String>,
    pub user: Option<String>,
    /// Takes only the outcomes and the events of this function.
    pub function: Option<String>,
    pub when: Option<EventCondition>,
    /// Leaves out the events that have no Kubernetes object.
    pub labels: Option<Selector>,
    pub no_status: bool,
}

pub fn parse_source(text: &str) -> Result<Family, &'static str> {
    text.trim().to_lowercase().parse().map_err(|_| "use k8s, openstack, plugin, audit, fn, sys or custom")
}

pub fn parse_action(text: &str) -> Result<String, String> {
    let action = text.trim().to_lowercase();
    let known: BTreeSet<&str> = json_schema::event_types().iter().map(|kind| kind.last).collect();
    if known.contains(&*action) { Ok(action) } else { Err(format!("use one of {}", Vec::from_iter(known).join(", "))) }
}

impl EventFilter {
    /// Then no audit record is left out for repeating its change.
    pub fn asks_for_audit_records(&self) -> bool {
        self.sources == [Family::Audit]
            || self.actions.iter().any(|action| action.parse::<wakeline_schemas::Verb>().is_ok())
    }

    fn takes_time(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time <= until)
    }

    pub fn takes_subject(&self, Subject { topic, last }: &Subject) -> bool {
        let is_of = |function: &String| {
            matches!(topic.family, Family::Fn | Family::Custom)
                && topic.key.split('.').next() == Some(&token::escape(function))
        };
        (self.sources.is_empty() || self.sources.contains(&topic.family))
            && (self.actions.is_empty() || self.actions.contains(last))
            && !(self.no_status && topic.family == Family::K8s && last.parse() == Ok(Change::StatusUpdated))
            && self.function.as_ref().is_none_or(is_of)
    }

    pub fn takes_actor(&self, actor: Option<&Actor>) -> bool {
        self.user.as_ref().is_none_or(|user| actor.is_some_and(|actor| actor.is(user)))
    }

    /// `labels` is `None` for an event that has no Kubernetes object.
    pub fn takes_labels(&self, labels: Option<&Value>) -> bool {
        self.labels.as_ref().is_none_or(|selector| labels.is_some_and(|labels| selector.matches(labels)))
    }

    /// Fails if the `when` condition cannot be evaluated for this event.
    pub fn takes(&self, event: &Event, actor: Option<&Actor>) -> anyhow::Result<bool> {
        let fits = self.takes_time(event.time)
            && self.takes_subject(&event.subject)
            && self.takes_actor(actor)
            && self.takes_labels(event.object().map(|object| &object["metadata"]["labels"]));
        let Some(when) = self.when.as_ref().filter(|_| fits) else { return Ok(fits) };
        let no_answer = || format!("--when gave no answer for event {} ({})", event.sequence, event.subject);
        when.holds(&json!(with_user(event, actor))).with_context(no_answer)
    }
}

pub struct Events<'a> {
    history: &'a History,
    filter: &'a EventFilter,
    /// Ends for good with its first `None`.
    decoded: LocalBoxStream<'static, anyhow::Result<(Option<Event>, Message)>>,
    /// Read, and not returned yet, with their sizes. Later events can help to identify the user of a change.
    ahead: VecDeque<(Event, usize)>,
    bytes_ahead: usize,
    matcher: AuditMatcher<'a>,
}

impl History {
    pub fn events<'a>(&'a self, selection: &Selection, filter: &'a EventFilter) -> Events<'a> {
        let families = if filter.sources.is_empty() { &Family::ALL[..] } else { &filter.sources };
        let actions = if filter.actions.is_empty() { &["*".to_owned()][..] } else { &filter.actions };
        let filters =
            families.iter().flat_map(|family| actions.iter().flat_map(|last| selection.filters(*family, last)));
        let scan = self.store.scan(filters, start_at(filter.since)).until(ScanEnd::new(self, filter.until));
        let batches = parsed(scan, decode, BATCHES_AHEAD).map_ok(|batch| stream::iter(batch).map(anyhow::Ok));
        Events::new(batches.try_flatten(), AuditMatcher::new(self, selection, filter.since), self, filter)
    }

    /// The events of every cluster that were stored from `start` on, and that `filter` takes. It reads little ahead, for a
    /// program that must stay small. No change among them is older than `since`.
    pub fn events_from<'a>(&'a self, start: Start, since: Option<Timestamp>, filter: &'a EventFilter) -> Events<'a> {
        let scan = self.store.scan([">".to_owned()], start).until(ScanEnd::new(self, filter.until));
        let next = async |mut scan: Scan| Ok(scan.next().await?.map(|message| ((decode(&message), message), scan)));
        Events::new(
            stream::try_unfold(scan, next),
            AuditMatcher::new(self, &Selection::of_cluster("*"), since),
            self,
            filter,
        )
    }

    /// The changes of the object that an audit event is about, from the last minutes, that `filter` takes.
    pub async fn changes_around(
        &self,
        record: &Event,
        filter: &EventFilter,
    ) -> anyhow::Result<Vec<(Event, Option<Actor>)>> {
        let cluster = &record.topic().origin;
        let catalog = self.catalog(cluster);
        let Some((_, write)) = record.audit() else { return Ok(Vec::new()) };
        let resource =
            catalog.all().find(|resource| resource.group == write.group && resource.plural == write.resource);
        let selection =
            Selection::of_cluster(cluster).with_kinds(Vec::from_iter(resource.cloned().map(crate::Kind::Cluster)));
        let selection = selection.in_namespace(write.namespace.as_deref());
        let selection = write
            .name
            .as_ref()
            .map_or_else(|| selection.clone(), |name| selection.named(&wakeline_schemas::token::escape(name)));
        let since = filter.since.max(write.received_at.checked_sub(LOOKAHEAD).ok());
        let filter = EventFilter { since, sources: vec![Family::K8s], ..filter.clone() };
        let mut events = self.events(&selection, &filter);
        let mut found = Vec::new();
        while let Some(change) = events.next().await? {
            found.push(change);
        }
        Ok(found)
    }
}

impl<'a> Events<'a> {
    fn new(
        decoded: impl Stream<Item = anyhow::Result<(Option<Event>, Message)>> + 'static,
        matcher: AuditMatcher<'a>,
        history: &'a History,
        filter: &'a EventFilter,
    ) -> Self {
        Self { history, filter, decoded: decoded.fuse().boxed_local(), ahead: VecDeque::new(), bytes_ahead: 0, matcher }
    }

    /// Fails if the `when` condition cannot be evaluated for an event.
    pub async fn next(&mut self) -> anyhow::Result<Option<(Event, Option<Actor>)>> {
        while let Some(event) = self.next_read().await? {
            let updates_until = |time| {
                let later = self.ahead.iter().map(|(later, _)| later);
                let in_time = later.take_while(|later| later.change().is_none() || later.time <= time);
                in_time.filter(|later| later.topic() == event.topic() && is_plain_update(later)).count()
            };
            // Match skipped events too, or their writes would be matched with later changes.
            let actor = self.matcher.actor(&event, updates_until).await?;
            if self.filter.takes(&event, actor.as_ref())? {
                return Ok(Some((event, actor)));
            }
        }
        Ok(None)
    }

    async fn next_read(&mut self) -> anyhow::Result<Option<Event>> {
        while !self.has_read_enough()
            && let Some((event, message)) = self.decoded.try_next().await?
        {
            let Some(event) = self.history.store.with_body(event).await? else { continue };
            let size = if event.dataref.is_some() { MAX_BYTES_AHEAD } else { message.payload.len() };
            self.ahead.push_back((event, size));
            self.bytes_ahead += size;
        }
        let Some((event, size)) = self.ahead.pop_front() else { return Ok(None) };
        self.bytes_ahead -= size;
        Ok(Some(event))
    }

    fn has_read_enough(&self) -> bool {
        self.ahead.front().zip(self.ahead.back()).is_some_and(|((first, _), (last, _))| {
            !self.matcher.has_writes_to_come()
                || self.bytes_ahead >= MAX_BYTES_AHEAD
                || last.time.duration_since(first.time) > LOOKAHEAD
        })
    }
}
