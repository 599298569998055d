//! Follows `causationid` in both directions: from an outcome to its cause, and from an event to its outcomes.

use std::collections::{BTreeSet, HashMap, HashSet};

use wakeline_bus::log::Start;
use wakeline_schemas::{Cause, Event, Subject};

use crate::{History, scan_range::start_at};

/// The id of the event that caused an outcome, and where that was stored.
pub(super) fn cause_of(outcome: &Event) -> Option<(String, Cause)> {
    Some((outcome.causationid.clone()?, outcome.outcome()?.1.cause.clone()))
}

impl History {
    /// The event that caused this outcome.
    pub async fn cause(&self, outcome: &Event) -> anyhow::Result<Option<Event>> {
        let mut cause = None;
        let keep = |event| {
            cause = Some(event);
            Ok(())
        };
        self.find_causes(HashMap::from_iter(cause_of(outcome)), keep).await?;
        Ok(cause)
    }

    /// Passes `found` each of the `wanted` events that is still stored, once.
    pub(super) async fn find_causes(
        &self,
        mut wanted: HashMap<String, Cause>,
        mut found: impl FnMut(Event) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if let Some(log) = &self.store.log {
            for sequence in wanted.values().map(|cause| cause.sequence).collect::<BTreeSet<_>>() {
                let Some(message) = log.message(sequence).await? else { continue };
                let event = self.store.open(&message).await?;
                event.filter(|event| wanted.remove(&event.id).is_some()).map_or(Ok(()), &mut found)?;
            }
        }
        // The rest are found by subject: only an archive may have them, and an imported log has other sequences.
        let subjects =
            wanted.values().map(|cause| cause.subject.clone()).filter(|text| text.parse::<Subject>().is_ok());
        let mut scan = self.store.scan(subjects.collect::<Vec<_>>(), Start::First);
        while let Some(event) = scan.next_event().await? {
            if wanted.remove(&event.id).is_some() {
                found(event)?;
            }
        }
        Ok(())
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
