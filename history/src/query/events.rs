//! Streams the events of a period, each with its user.

use std::collections::VecDeque;

use anyhow::Context;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream},
};
use jiff::Timestamp;
use serde_json::json;
use wakeline_bus::log::Message;
use wakeline_schemas::{Event, Family};
use wakeline_settings::EventCondition;

use crate::{
    Actor, History, Selection,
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
    pub when: Option<EventCondition>,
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
        let decoded = batches.try_flatten().fuse().boxed_local();
        let matcher = AuditMatcher::new(self, selection, filter.since, false);
        Events { history: self, filter, decoded, ahead: VecDeque::new(), bytes_ahead: 0, matcher }
    }
}

impl Events<'_> {
    /// Fails if the `when` condition cannot be evaluated for an event.
    pub async fn next(&mut self) -> anyhow::Result<Option<(Event, Option<Actor>)>> {
        let EventFilter { since, until, user, when, .. } = self.filter;
        while let Some(event) = self.next_read().await? {
            let updates_until = |time| {
                let later = self.ahead.iter().map(|(later, _)| later);
                let in_time = later.take_while(|later| later.change().is_none() || later.time <= time);
                in_time.filter(|later| later.topic() == event.topic() && is_plain_update(later)).count()
            };
            // Match skipped events too, or their writes would be matched with later changes.
            let actor = self.matcher.actor(&event, updates_until).await?;
            if since.is_some_and(|since| event.time < since)
                || until.is_some_and(|until| event.time > until)
                || user.as_ref().is_some_and(|user| !actor.as_ref().is_some_and(|actor| actor.is(user)))
            {
                continue;
            }
            let holds = when.as_ref().map_or(Ok(true), |when| when.holds(&json!(with_user(&event, actor.as_ref()))));
            let no_answer = || format!("--when gave no answer for event {} ({})", event.sequence, event.subject);
            if holds.with_context(no_answer)? {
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
