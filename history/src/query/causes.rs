//! Follows `causationid` in both directions: from an outcome to its cause, and from an event to its outcomes.

use std::collections::{HashMap, HashSet};

use wakeline_bus::log::Start;
use wakeline_schemas::{Event, Subject};

use crate::{History, scan_range::start_at};

impl History {
    /// The events that caused these outcomes, by their ids.
    pub async fn causes(&self, events: &[Event]) -> anyhow::Result<HashMap<String, Event>> {
        let mut wanted: HashMap<&String, _> =
            events.iter().filter_map(|event| Some((event.causationid.as_ref()?, &event.outcome()?.1.cause))).collect();
        let mut found = HashMap::new();
        let mut keep = |event: &Event, wanted: &mut HashMap<&String, _>| {
            if wanted.remove(&event.id).is_some() {
                found.insert(event.id.clone(), event.clone());
            }
        };
        events.iter().for_each(|event| keep(event, &mut wanted));
        if let Some(log) = &self.store.log {
            for sequence in wanted.values().map(|cause| cause.sequence).collect::<Vec<_>>() {
                if let Some(message) = log.message(sequence).await? {
                    self.store.open(&message).await?.iter().for_each(|event| keep(event, &mut wanted));
                }
            }
        }
        // An archive has no index, and an imported log has other sequences.
        let subjects =
            wanted.values().map(|cause| cause.subject.clone()).filter(|text| text.parse::<Subject>().is_ok());
        let mut scan = self.store.scan(subjects.collect::<Vec<_>>(), Start::First);
        while let Some(event) = scan.next_event().await? {
            keep(&event, &mut wanted);
        }
        Ok(found)
    }

    /// The outcomes of these events by `function`, or with `*` by any. An outage or a retry can delay them for long.
    pub async fn effects(&self, causes: &[&Event], function: &str) -> anyhow::Result<Vec<Event>> {
        let ids: HashSet<&String> = causes.iter().map(|cause| &cause.id).collect();
        let clusters = causes.iter().map(|cause| cause.cluster.as_deref().unwrap_or("*"));
        let first = causes.iter().map(|cause| cause.time).min();
        let filters = clusters.map(|cluster| format!("fn.{cluster}.{function}.>"));
        let mut scan = self.store.scan(filters, start_at(first));
        let mut effects = Vec::new();
        while let Some(message) = scan.next().await? {
            if ids.len() > 8 || ids.iter().any(|id| memchr::memmem::find(&message.payload, id.as_bytes()).is_some()) {
                let event = self.store.open(&message).await?;
                effects.extend(event.filter(|event| event.causationid.as_ref().is_some_and(|id| ids.contains(id))));
            }
        }
        Ok(effects)
    }
}
