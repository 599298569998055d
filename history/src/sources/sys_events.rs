//! Reads the sources' `sys` events: which clusters and resources were synced, and when there were outages.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use wakeline_bus::source_state::BRIDGE;
use wakeline_kubernetes::Catalog;
use wakeline_schemas::{Data, Event, Family, PLUGIN_AGENT, Synced, Topic};

use crate::History;

/// The longest delay between a write and its event, while the watch works.
pub(crate) const WATCH_LAG: SignedDuration = SignedDuration::from_secs(5);

impl History {
    pub(crate) fn synced(&self) -> impl DoubleEndedIterator<Item = (&Event, &Synced)> {
        self.notices.iter().filter_map(|event| match &event.data {
            Data::Synced(synced) => Some((event, &**synced)),
            _ => None,
        })
    }

    /// The clusters for which a bridge has published a `synced`.
    pub fn clusters(&self) -> BTreeSet<&str> {
        let of_clusters = self.synced().filter(|(event, _)| !event.topic().is_of_a_cloud());
        of_clusters.map(|(event, _)| event.topic().origin.as_str()).collect()
    }

    /// From the latest event of its bridge.
    pub(crate) fn cluster_uid(&self, cluster: &str) -> Option<String> {
        let own = self.notices.iter().filter(|event| event.topic().origin == cluster && is_of_a_source(event.topic()));
        own.rev().find_map(|event| event.clusteruid.clone())
    }

    /// Every resource that was ever watched in this cluster, or with `*` in any.
    pub fn catalog(&self, cluster: &str) -> Catalog {
        let own = self.synced().rev().filter(|(event, _)| cluster == "*" || event.topic().origin == cluster);
        let mut seen = BTreeSet::new();
        Catalog::new(own.filter_map(|(_, data)| data.resource.clone()).filter(|found| seen.insert(found.full_name())))
    }

    /// In a truncated log: the time by which the bridge has republished every object and every `synced`.
    pub(crate) fn relisted_by(&self) -> Option<Timestamp> {
        let quarter = Duration::from_secs(self.period.retention_seconds.unwrap_or_default()) / 4;
        self.period.horizon.map(|horizon| horizon.checked_add(quarter).unwrap_or(horizon))
    }
}

/// An export writes a `gap` on this topic if the log dropped events after the previous archive.
pub(crate) fn export_topic() -> Topic {
    Topic::new(Family::Sys, "log", &["export", ""])
}

pub(super) fn is_of_a_source(topic: &Topic) -> bool {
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
