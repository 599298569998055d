//! What the log says about itself: what was watched and when, and how far back it reaches.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wakeline_bus::{
    Lease,
    cluster::Catalog,
    log::{Log, Start},
    sources::{self, BRIDGE, Health, Sources},
};
use wakeline_schemas::{Data, Event, Family, Notice, PLUGIN_AGENT, Span, Synced, Topic};

use crate::{
    Store,
    archive::{HORIZON_HEADER, Reader},
};

/// How far an event's own time may lie from when it was stored, outside a span that the log knows of.
pub(crate) const SLACK: SignedDuration = SignedDuration::from_mins(5);

/// The time that a log or an archive covers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extent {
    /// Earlier events were dropped. Absent if none were.
    pub horizon: Option<Timestamp>,
    pub end: Timestamp,
    pub retention_seconds: Option<u64>,
    /// The sources that were not being followed at the end, by their `sys` topic, and since when.
    pub unwatched: BTreeMap<String, Timestamp>,
}

pub struct Past {
    pub store: Store,
    pub extent: Extent,
    /// Each `synced`, `gap` and `resumed`, oldest first.
    notices: Vec<Event>,
}

impl Past {
    pub async fn load(store: Store) -> anyhow::Result<Self> {
        let mut notices = store.all(["sys.>".to_owned()]).await?;
        notices.retain(|event| matches!(event.data, Data::Synced(_) | Data::Span(_)));
        let mut past = Self { store, extent: Extent::default(), notices };
        past.extent = match (past.store.log(), past.store.archives()) {
            (Some(log), _) => past.extent_of(log).await?,
            (None, files) => {
                let mut extents = files.iter().map(|file| Ok(Reader::open(file)?.begin.extent));
                let first: Extent = extents.next().unwrap_or_else(|| anyhow::bail!("no archive was named"))?;
                Extent { horizon: first.horizon, ..extents.next_back().unwrap_or(Ok(first))? }
            }
        };
        Ok(past)
    }

    async fn extent_of(&self, log: &Log) -> anyhow::Result<Extent> {
        let (state, end) = (log.state().await?, Timestamp::now());
        let horizon = match (state.first_sequence > 1, log.message(1).await?) {
            (false, Some(first)) => first.header(HORIZON_HEADER).and_then(|time| time.parse().ok()),
            (false, None) => None,
            (true, _) => {
                let first = self.store.scan([">".to_owned()], Start::First).headers_only().next().await?;
                Some(first.map_or(end, |first| first.time))
            }
        };
        let retention_seconds = state.retention.map(|retention| retention.as_secs());
        Ok(Extent { horizon, end, retention_seconds, unwatched: self.unwatched(log).await? })
    }

    async fn unwatched(&self, log: &Log) -> anyhow::Result<BTreeMap<String, Timestamp>> {
        let latest: BTreeMap<&Topic, _> =
            self.synced().map(|(event, synced)| (event.topic(), (event, synced))).collect();
        let (mut health, mut unwatched) = (BTreeMap::<String, Sources>::new(), BTreeMap::new());
        for (topic, (event, synced)) in latest.into_iter().filter(|(topic, _)| !topic.key.starts_with(PLUGIN_AGENT)) {
            let scope = if topic.is_of_a_cloud() { sources::cloud_scope(&topic.origin) } else { topic.origin.clone() };
            if !health.contains_key(&scope) {
                let is_active = Lease::holder(log, &sources::lease_key(&scope)).await?.is_some();
                let said = log.state_bucket().peek(&sources::sources_key(&scope)).await?;
                health.insert(scope.clone(), said.filter(|_| is_active).unwrap_or_default());
            }
            let name = source_name(topic);
            let is_it = |source: &String| source.split(' ').any(|word| word == name);
            if health[&scope].iter().any(|(source, health)| is_it(source) && *health == Health::Watching) {
                continue;
            }
            let key = match &synced.resource {
                Some(_) => sources::checkpoint_key(&topic.origin, &name, synced.namespace.as_deref()),
                None => format!("checkpoint.{scope}.{name}"),
            };
            let checkpoint = log.state_bucket().peek::<Value>(&key).await?.unwrap_or_default();
            let reached = checkpoint.pointer("/position/time").unwrap_or(&checkpoint).as_str();
            unwatched.insert(topic.to_string(), reached.and_then(|time| time.parse().ok()).unwrap_or(event.time));
        }
        Ok(unwatched)
    }

    pub(crate) fn synced(&self) -> impl DoubleEndedIterator<Item = (&Event, &Synced)> {
        self.notices.iter().filter_map(|event| match &event.data {
            Data::Synced(synced) => Some((event, &**synced)),
            _ => None,
        })
    }

    /// Each `gap` and `resumed` of a source. Those of functions say nothing about the log.
    pub(crate) fn spans(&self) -> impl Iterator<Item = (&Event, Notice, &Span)> {
        self.notices.iter().filter_map(|event| match &event.data {
            Data::Span(span) if is_of_a_source(event.topic()) => Some((event, event.subject.last.parse().ok()?, span)),
            _ => None,
        })
    }

    /// The clusters that a bridge has spoken for.
    pub fn clusters(&self) -> BTreeSet<&str> {
        let of_clusters = self.synced().filter(|(event, _)| !event.topic().is_of_a_cloud());
        of_clusters.map(|(event, _)| event.topic().origin.as_str()).collect()
    }

    /// Every resource that was ever watched in this cluster, or with `*` in any.
    pub fn catalog(&self, cluster: &str) -> Catalog {
        let own = self.synced().rev().filter(|(event, _)| cluster == "*" || event.topic().origin == cluster);
        let mut seen = BTreeSet::new();
        Catalog::new(own.filter_map(|(_, said)| said.resource.clone()).filter(|found| seen.insert(found.full_name())))
    }

    /// After this, a first `synced` is no repeat of one that was dropped.
    pub(crate) fn first_repeats_end(&self) -> Option<Timestamp> {
        let quarter = Duration::from_secs(self.extent.retention_seconds.unwrap_or_default()) / 4;
        self.extent.horizon.map(|horizon| horizon.checked_add(quarter).unwrap_or(horizon))
    }

    /// By when every event that happened up to `time` had been stored, give or take [`SLACK`].
    pub(crate) fn stored_by(&self, time: Timestamp) -> Timestamp {
        let open = self.spans().filter(|(_, _, span)| span.from.is_none_or(|from| from <= time));
        open.map(|(_, _, span)| span.to).fold(time, Timestamp::max)
    }
}

/// Where reading must begin to find all that happened from `time` on.
pub(crate) fn start_at(time: Option<Timestamp>) -> Start {
    time.and_then(|time| time.checked_sub(SLACK).ok()).map_or(Start::First, Start::Time)
}

/// An export says `gap` here when the log had dropped events since the archive before it.
pub(crate) fn export_topic() -> Topic {
    Topic::new(Family::Sys, "log", &["export", ""])
}

fn is_of_a_source(topic: &Topic) -> bool {
    topic.is_of_a_cloud() || topic.key.split('.').next() == Some(BRIDGE) || *topic == export_topic()
}

/// What a `sys` topic is about, for a person: `deployments.apps`, `servers`, `notifications`.
pub(crate) fn source_name(topic: &Topic) -> String {
    match topic.key.split_once('.').unwrap_or_default() {
        (_, "_") if topic.is_of_a_cloud() => "notifications".to_owned(),
        (_, "_") => "everything".to_owned(),
        (PLUGIN_AGENT, node) => format!("the plugins of {}", node.replace('_', ".")),
        (_, resource) => resource.replace('_', "."),
    }
}
