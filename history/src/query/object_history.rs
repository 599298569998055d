//! The history of one object: its changes, who made them, what functions did to it, and why.

use std::collections::VecDeque;

use futures::future::try_join_all;
use wakeline_schemas::{Change, Event, Family, Outcome, Topic};

use crate::{Actor, History, Lifecycle, Limitation, ObjectState, Unknown, audit::matcher::AuditMatcher};

pub struct Entry {
    pub event: Event,
    pub actor: Option<Actor>,
    /// For an outcome, the event that the function was handling, if the log still has it.
    pub cause: Option<Event>,
}

pub struct ObjectHistory {
    /// Oldest first. An audited write has an entry only if it explains none of the changes.
    pub entries: Vec<Entry>,
    pub limitations: Vec<Limitation>,
    /// Set if no deletion was seen, and the object is no longer watched.
    pub unknown: Option<Unknown>,
}

impl ObjectHistory {
    /// Each entry, with the object's event before it.
    pub fn with_previous(&self) -> impl Iterator<Item = (&Entry, Option<&Event>)> {
        let mut last = None;
        self.entries.iter().map(move |entry| {
            let is_state = entry.event.object().is_some() || entry.event.cloud().is_some();
            (entry, if is_state { last.replace(&entry.event) } else { None })
        })
    }

    /// Whether this is a `started` that an `applied` follows.
    pub fn is_carried_out(&self, event: &Event) -> bool {
        let Some((Outcome::Started, data)) = event.outcome() else { return false };
        let mut later = self.entries.iter().map(|entry| &entry.event).skip_while(|other| other.id != event.id).skip(1);
        let next = later.find(|other| other.topic() == event.topic());
        next.is_some_and(|next| next.outcome() == Some((Outcome::Applied, data)))
    }
}

impl History {
    pub async fn object_history(&self, topic: &Topic) -> anyhow::Result<ObjectHistory> {
        let selection = self.select_topic(topic);
        let filters = [vec![topic.filter()], selection.filters(Family::Fn, "*")];
        let mut events = match &self.store.log {
            // NATS finds the messages of one filter by its index, but reads far more for several. So scan each alone.
            Some(_) => try_join_all(filters.map(|filters| self.store.all(filters))).await?.concat(),
            None => self.store.all(filters.concat()).await?,
        };
        events.sort_by_key(|event| event.sequence);
        let causes = self.causes(&events).await?;
        let mut matcher = AuditMatcher::new(self, &selection, None, true);
        let mut entries = Vec::new();
        let mut events = VecDeque::from(events);
        while let Some(event) = events.pop_front() {
            let cause = event.causationid.as_ref().and_then(|id| causes.get(id)).cloned();
            entries.push(Entry { actor: matcher.actor(&event, &events).await?, cause, event });
        }
        for write in matcher.unmatched().await? {
            let place = entries.partition_point(|entry| entry.event.time <= write.time);
            entries.insert(place, Entry { actor: Actor::of(&write), cause: None, event: write });
        }

        let own = || entries.iter().map(|entry| &entry.event).filter(|event| event.topic() == topic);
        let began = own().next().and_then(|first| match first.object() {
            Some(object) if first.change() != Some(Change::Created) => object.created(),
            _ => Some(first.time),
        });
        let ended =
            own().next_back().filter(|last| Lifecycle::of(last) == Some(Lifecycle::Deleted)).map(|last| last.time);
        let unknown = match own().rfind(|event| Lifecycle::of(event) != Some(Lifecycle::Noted)) {
            Some(last) if last.change() == Some(Change::Left) => Some(Unknown::after_leaving(last)),
            Some(last) if !ObjectState::is_ended_by(last) => self.unknown(last, self.period.end).await?,
            _ => None,
        };
        Ok(ObjectHistory { limitations: self.limitations(&selection, began, ended), unknown, entries })
    }
}
