//! Finds the watches that have stopped working, and the objects that are unknown as a result.
//!
//! An object's last event is its current state only while its watch works.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wakeline_bus::{
    Lease,
    log::Log,
    source_state::{self, HEARTBEAT, Health, Sources, Stopped},
};
use wakeline_schemas::{Data, Event, Notice, Span, Topic};

use super::{
    sys_events::{WATCH_LAG, source_name},
    watches::{Unknown, Watch, is_before_gap},
};
use crate::{History, stored_period::StoredPeriod};

/// The objects of a first sync come this long before its `synced` at most, in all but the largest clusters.
const FIRST_SYNC: SignedDuration = SignedDuration::from_mins(1);
const NO_BRIDGE: &str = "No bridge follows it.";

/// What the state bucket says of one cluster's or cloud's bridge.
struct Bridge {
    /// `None` while none is active.
    sources: Option<Sources>,
    stopped: Stopped,
}

impl Bridge {
    async fn read(log: &Log, scope: &str) -> anyhow::Result<Self> {
        let is_active = Lease::holder(log, &source_state::lease_key(scope)).await?.is_some();
        let reported: Sources = log.state_bucket().peek(&source_state::sources_key(scope)).await?.unwrap_or_default();
        let stopped = log.state_bucket().peek(&source_state::stopped_key(scope)).await?.unwrap_or_default();
        Ok(Self { sources: is_active.then_some(reported), stopped })
    }

    /// Why the watch does not work, if it does not.
    fn fault(&self, watch: &Watch, has_just_synced: bool) -> Option<&'static str> {
        let Some(sources) = &self.sources else { return Some(NO_BRIDGE) };
        let name =
            if watch.topic.is_of_a_cloud() { format!("{} {}", watch.topic.origin, watch.name()) } else { watch.name() };
        match sources.get(&name) {
            Some(Health::Watching) => None,
            Some(Health::Syncing) if has_just_synced => None,
            Some(Health::Syncing) => Some("The bridge is catching up."),
            Some(Health::Forbidden(_)) => Some("The bridge is forbidden to read it; `wakeline status` says more."),
            Some(_) => Some("The bridge cannot read it; `wakeline status` says more."),
            None => Some(NO_BRIDGE),
        }
    }
}

impl History {
    /// Adds each watch that does not work now to the period. `imported` is that of the archives which filled the log.
    pub(crate) async fn find_unwatched(&mut self, log: &Log, imported: Option<&StoredPeriod>) -> anyhow::Result<()> {
        let period = &mut self.period;
        let last_notices: HashMap<&Topic, &Event> = self.notices.iter().map(|event| (event.topic(), event)).collect();
        let mut bridges = BTreeMap::new();
        for (watch, synced) in &self.watches.synced {
            let Watch { topic, namespace } = watch;
            let scope =
                if topic.is_of_a_cloud() { source_state::cloud_scope(&topic.origin) } else { topic.origin.clone() };
            if !bridges.contains_key(&scope) {
                bridges.insert(scope.clone(), Bridge::read(log, &scope).await?);
            }
            let bridge = &bridges[&scope];
            let last = last_notices[topic];
            let reported = match &last.data {
                Data::Span(span) if last.subject.last.parse() == Ok(Notice::Unwatched) => Some(span),
                _ => None,
            };
            let fault = bridge.fault(watch, period.end < last.time + WATCH_LAG);
            let Some(reason) = reported.map(|span| span.reason.as_str()).or(fault) else { continue };
            let key = if topic.is_of_a_cloud() {
                source_state::cloud_checkpoint_key(&topic.origin, &watch.name())
            } else {
                source_state::checkpoint_key(&topic.origin, &source_name(topic), namespace.as_deref())
            };
            let checkpoint = log.state_bucket().peek::<Value>(&key).await?.unwrap_or_default();
            let reached = checkpoint.pointer("/position/time").unwrap_or(&checkpoint).as_str();
            let last_seen_working = [
                reached.and_then(|time| time.parse().ok()),
                bridge.stopped.watching.contains(&watch.name()).then_some(bridge.stopped.time),
                reported.and_then(|span| span.from),
                imported.map(|archives| archives.unwatched.get(&watch.key()).copied().unwrap_or(archives.end)),
            ];
            period.unwatched.insert(watch.key(), last_seen_working.into_iter().flatten().fold(*synced, Timestamp::max));
            period.unwatched_reasons.insert(watch.key(), reason.to_owned());
        }
        Ok(())
    }

    /// The period as it was at an earlier time, when an outage that is over now may have lasted.
    pub(crate) fn period_at(&self, end: Timestamp) -> StoredPeriod {
        let mut period = StoredPeriod { end, ..self.period.clone() };
        period.unwatched.retain(|_, since| *since <= end);
        for outage in self.watches.outages.iter().filter(|outage| end < outage.to) {
            let key = Watch { topic: outage.topic.clone(), namespace: outage.namespace.clone() }.key();
            if let Some(from) = outage.from.filter(|from| *from <= end) {
                period.unwatched.insert(key.clone(), from);
                period.unwatched_reasons.insert(key, outage.reason.clone());
            }
        }
        period.unwatched_reasons.retain(|key, _| period.unwatched.contains_key(key));
        period
    }

    /// For a change that was made during an outage and seen only after it: when that outage began.
    pub fn earliest_time(&self, event: &Event) -> Option<Timestamp> {
        self.watches
            .outages
            .iter()
            .rev()
            .find_map(|outage| outage.hides_time_of(event, &self.watches))
            .map(|hidden| hidden.since)
    }

    /// Since when a watch has not worked, and why.
    pub(crate) fn stop_of(&self, watch: &Watch) -> Option<Unknown> {
        let StoredPeriod { unwatched, unwatched_reasons, .. } = &self.period;
        // An archive without reasons has one entry for all the namespaces of a resource.
        let for_all = || unwatched.get(&watch.whole().key()).filter(|_| unwatched_reasons.is_empty());
        let since = unwatched.get(&watch.key()).or_else(for_all)?;
        Some(Unknown::new(*since, unwatched_reasons.get(&watch.key()).map_or(NO_BRIDGE, String::as_str)))
    }

    /// The stopped watches, except those that a watch of another scope has replaced.
    pub(crate) fn stopped_watches(&self) -> impl Iterator<Item = (&Watch, Unknown)> {
        let synced = &self.watches.synced;
        let is_replaced = move |watch: &Watch| {
            let others = synced.range(watch.whole()..).take_while(|(other, _)| other.topic == watch.topic);
            let mut rivals = others.filter(|(other, _)| other.namespace.is_some() != watch.namespace.is_some());
            rivals.any(|(other, time)| *time > synced[watch] || self.stop_of(other).is_none())
        };
        synced.keys().filter_map(move |watch| Some((watch, self.stop_of(watch).filter(|_| !is_replaced(watch))?)))
    }

    /// Set if the object whose last event is `last` was not watched at `time`, and has not been since.
    pub(crate) async fn unknown(&self, last: &Event, time: Timestamp) -> anyhow::Result<Option<Unknown>> {
        let time = time.min(self.period.end);
        let is_across = |gap: &&Span| is_before_gap(last, gap) && gap.from.is_some_and(|from| from < time);
        if let Some(gap) = self.watches.export_gaps.iter().map(|(span, _)| span).find(is_across) {
            return Ok(Some(Unknown::new(gap.from.unwrap_or(gap.to), &gap.reason)));
        }
        let live_log = self.store.log.as_ref().filter(|_| !self.is_copy);
        if let Some((plugin, log)) = last.plugin().zip(live_log) {
            // A heartbeat shows only whether the agent runs now.
            let is_present = time + 3 * HEARTBEAT > self.period.end;
            let is_gone = is_present && !log.has_plugin_agent(&last.topic().origin, &plugin.node).await?;
            return Ok(is_gone.then(|| Unknown::new(last.time, "No plugin agent runs on its node.")));
        }
        let watches = self.watches.following(last);
        if watches.is_empty() {
            let is_forgotten = live_log.is_some() && last.object().is_some() && time > last.time + FIRST_SYNC;
            return Ok(is_forgotten.then(|| Unknown::new(last.time, NO_BRIDGE)));
        }
        let stops: Option<Vec<Unknown>> = watches.iter().map(|watch| self.stop_of(watch)).collect();
        let latest = stops.into_iter().flatten().max_by_key(|stop| stop.since);
        Ok(latest.map(|stop| Unknown { since: stop.since.max(last.time), ..stop }).filter(|stop| stop.since < time))
    }
}
