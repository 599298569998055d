//! Finds why an answer may be incomplete: retention, outages, filters, and kinds that were not watched.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use jiff::Timestamp;
use serde::Serialize;
use wakeline_bus::log::Start;
use wakeline_schemas::{Event, Notice, Synced, Topic, WatchFilter};

use self::LimitationKind::{Coverage, Filtered, Gap, Late, Retention, Unwatched};
use crate::{EventFilter, History, Kind, Selection, StoredPeriod, Unknown, sources::sys_events::source_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitationKind {
    /// It lies outside what the log or the archive keeps.
    Retention,
    Unwatched,
    Gap,
    /// Events carry the time at which they were stored, not that at which they happened.
    Late,
    Filtered,
    /// The query includes kinds that the log does not hold.
    Coverage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limitation {
    pub kind: LimitationKind,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// The sources concerned.
    pub sources: BTreeSet<String>,
    pub reason: String,
}

impl Limitation {
    /// For all time, and no source in particular.
    pub(crate) fn new(kind: LimitationKind, reason: impl Into<String>) -> Self {
        Self { kind, from: None, to: None, sources: BTreeSet::new(), reason: reason.into() }
    }

    pub(crate) fn between(self, from: Option<Timestamp>, to: Option<Timestamp>) -> Self {
        Self { from, to, ..self }
    }

    fn of(mut self, topic: &Topic) -> Self {
        self.sources.insert(source_name(topic));
        self
    }

    fn has_ended(&self) -> bool {
        self.to.is_some()
    }

    fn overlaps(&self, from: Option<Timestamp>, to: Option<Timestamp>) -> bool {
        let in_order =
            |from: Option<Timestamp>, to: Option<Timestamp>| from.zip(to).is_none_or(|(from, to)| from <= to);
        in_order(self.from, to) && in_order(from, self.to)
    }
}

impl History {
    /// The limitations of an answer about this period. Without `since`, the period starts where the log does.
    pub fn limitations(
        &self,
        selection: &Selection,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Vec<Limitation> {
        let mut found = Vec::new();
        let store = if self.store.log.is_some() && self.store.bucket.is_none() { "The log" } else { "The archive" };
        let StoredPeriod { horizon, end, .. } = self.period;
        if horizon.is_some() {
            found.push(Limitation::new(Retention, format!("{store} keeps no earlier events.")).between(None, horizon));
        }
        if until.is_some_and(|until| until > end) {
            found.push(Limitation::new(Retention, format!("{store} ends there.")).between(Some(end), None));
        }
        if selection.kinds.iter().any(|kind| matches!(kind, Kind::Unwatched(_))) {
            found.push(Limitation::new(Unwatched, "Only the audit webhook tells of this kind."));
        }
        found.extend(self.watch_limitations(selection, since));
        for outage in &self.watches.outages {
            if selection.depends_on(&outage.topic, outage.namespace.as_deref()) {
                let kind = if outage.what == Notice::Gap { Gap } else { Late };
                let limitation = Limitation::new(kind, &outage.reason).between(outage.from, Some(outage.to));
                found.push(limitation.of(&outage.topic));
            }
        }
        found.retain(|limitation| limitation.overlaps(since, until));
        merged(found)
    }

    /// The error for an object of which the log has no event. That proves nothing if its kind is not watched whole.
    pub fn not_found(&self, selection: &Selection) -> anyhow::Error {
        let is_current = |found: &Limitation| found.to.is_none() && matches!(found.kind, Unwatched | Filtered);
        let Some(found) = self.limitations(selection, None, None).into_iter().find(is_current) else {
            return anyhow!("the log has no such object: check its name, and -n");
        };
        let remedy = match selection.kinds[..] {
            [Kind::Cloud(_)] => "run a bridge with [bridge.openstack]",
            [Kind::Plugin] => "run the plugin agent on its node",
            _ => "add it to `bridge.watch`, and run the bridge",
        };
        let state = if found.kind == Filtered { "watched only in part" } else { "not watched" };
        anyhow!(
            "that kind is {state}, so the log cannot tell whether the object exists. {} To watch all of the kind, \
             {remedy}. Otherwise check its name, and -n",
            found.reason
        )
    }

    /// For a query about many kinds: lists those that had been synced by `until`. The answer lacks all others.
    pub fn coverage(&self, selection: &Selection, until: Option<Timestamp>) -> Option<Limitation> {
        if !selection.is_broad {
            return None;
        }
        // In a truncated log, the first `synced` may be a repeat of one that was dropped.
        let until = until.map(|until| self.relisted_by().map_or(until, |relisted| relisted.max(until)));
        let syncs = self.syncs_of(selection).filter(|(event, _)| until.is_none_or(|until| event.time <= until));
        let sources: BTreeSet<String> = syncs.map(|(event, _)| source_name(event.topic())).collect();
        let reason = "Other kinds are not watched; `bridge.watch` adds them.";
        (!sources.is_empty()).then(|| Limitation { sources, ..Limitation::new(Coverage, reason) })
    }

    fn syncs_of(&self, selection: &Selection) -> impl Iterator<Item = (&Event, &Synced)> {
        self.synced().filter(|(event, data)| selection.depends_on(event.topic(), data.namespace.as_deref()))
    }

    /// A truncated log may lack unchanged objects for a quarter of the retention, until the bridge republishes them.
    pub(crate) fn incomplete_at(&self, time: Timestamp) -> Option<Limitation> {
        let reason = "An object that did not change in that time may be missing.";
        let end = self.relisted_by().filter(|end| time < *end)?;
        Some(Limitation::new(Retention, reason).between(self.period.horizon, Some(end.min(self.period.end))))
    }

    /// For a query about a user: the period before the first audit event.
    pub async fn audit_limitation(&self, cluster: &str, filter: &EventFilter) -> anyhow::Result<Option<Limitation>> {
        let first = self.store.scan([format!("audit.{cluster}.>")], Start::First).headers_only().next().await?;
        let to = first.map(|first| first.time);
        let limitation =
            Limitation::new(Unwatched, "Only audit records or the admission webhook name Kubernetes users.")
                .between(None, to);
        Ok(limitation.overlaps(filter.since, None).then_some(limitation))
    }

    fn watch_limitations(&self, selection: &Selection, since: Option<Timestamp>) -> Vec<Limitation> {
        let mut by_topic = BTreeMap::<&Topic, Vec<(Timestamp, &[WatchFilter])>>::new();
        for (event, data) in self.syncs_of(selection) {
            by_topic.entry(event.topic()).or_default().push((event.time, &data.filters));
        }
        let mut found = Vec::new();
        if by_topic.is_empty() && !matches!(selection.kinds[..], [] | [Kind::Unwatched(_), ..]) {
            found.push(Limitation::new(Unwatched, "No source has said that it follows this."));
        }
        for (topic, mut syncs) in by_topic {
            syncs.dedup_by_key(|(_, filters)| *filters);
            let (first, _) = syncs[0];
            if since.is_some() && self.relisted_by().is_none_or(|relisted| first > relisted) {
                let unwatched = Limitation::new(Unwatched, "Its first sync came then.");
                found.push(unwatched.between(None, Some(first)).of(topic));
            }
            for (index, (time, filters)) in syncs.iter().enumerate().filter(|(_, (_, filters))| !filters.is_empty()) {
                let next = syncs.get(index + 1).map(|(next, _)| *next);
                let filters: Vec<String> = filters.iter().map(describe_filter).collect();
                let filtered =
                    Limitation::new(Filtered, format!("The bridge records only {}.", filters.join("; and ")));
                found.push(filtered.between((index > 0).then_some(*time), next).of(topic));
            }
        }
        for (watch, Unknown { since, reason }) in self.stopped_watches() {
            if selection.depends_on(&watch.topic, watch.namespace.as_deref()) {
                let sources = BTreeSet::from([watch.name()]);
                found.push(Limitation { sources, from: Some(since), ..Limitation::new(Unwatched, reason) });
            }
        }
        found
    }
}

fn describe_filter(filter: &WatchFilter) -> String {
    let parts = [
        Some(if filter.metadata_only { "objects" } else { "whole objects" }.to_owned()),
        (!filter.namespaces.is_empty()).then(|| format!("in {}", filter.namespaces.join(", "))),
        filter.selector.as_ref().map(|selector| format!("with the labels `{selector}`")),
        filter.annotation.as_ref().map(|key| format!("with the annotation `{key}`")),
        filter.when.as_ref().map(|when| format!("for which `{when}` holds")),
        filter.metadata_only.then(|| "without their content (it keeps names, labels and other metadata)".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Merges overlapping limitations, so that a restart of the bridge gives one, and not one for each resource.
fn merged(mut limitations: Vec<Limitation>) -> Vec<Limitation> {
    limitations
        .sort_by(|a, b| (a.kind, &a.reason, a.has_ended(), a.from).cmp(&(b.kind, &b.reason, b.has_ended(), b.from)));
    limitations.dedup_by(|next, kept| {
        let is_same = (next.kind, &next.reason, next.has_ended()) == (kept.kind, &kept.reason, kept.has_ended())
            && kept.overlaps(next.from, next.to);
        if is_same {
            kept.to = kept.to.zip(next.to).map(|(kept, next)| kept.max(next));
            kept.sources.append(&mut next.sources);
        }
        is_same
    });
    limitations.sort_by_key(|limitation| (limitation.kind, limitation.from));
    limitations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limitation_that_has_ended_is_not_merged_into_one_that_lasts() {
        let until = |to| Limitation::new(Filtered, "a").between(None, to);
        let ended = Some(Timestamp::UNIX_EPOCH);
        assert_eq!(merged(vec![until(None), until(ended), until(None)]), [until(None), until(ended)]);
    }

    #[test]
    fn a_filter_says_whether_the_log_has_the_content_of_its_objects() {
        let in_shop = WatchFilter { namespaces: vec!["shop".to_owned()], ..WatchFilter::default() };
        assert_eq!(describe_filter(&in_shop), "whole objects in shop");
        assert_eq!(
            describe_filter(&WatchFilter { metadata_only: true, ..in_shop }),
            "objects in shop without their content (it keeps names, labels and other metadata)"
        );
    }
}
