//! Objects as they were at a moment, and the difference between two moments.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_bus::log::{Message, Start};
use wakeline_schemas::{
    Data, Event, Object, PatchOp, Topic,
    diff::{diff, undo},
};

use crate::{Caveat, Doubt, Past, Selection, events::End};

/// One object at one moment.
pub struct State {
    /// The event that tells of it.
    pub event: Event,
    pub object: Object,
}

/// Messages take a fraction of the memory that their objects would.
#[derive(Clone)]
enum Evidence {
    Absent,
    Last(Box<Message>),
    /// Its earlier events were dropped, and this one shows how it was before.
    Next(Box<Message>),
}

pub struct Moment<'a> {
    past: &'a Past,
    pub time: Timestamp,
    evidence: BTreeMap<Topic, Evidence>,
}

/// Both sides are there for a change, and one for an addition or a removal.
pub struct Difference {
    pub before: Option<State>,
    pub after: Option<State>,
    pub patch: Vec<PatchOp>,
}

impl State {
    /// The state after `event`, or for a deletion the last before it.
    pub fn of(event: Event) -> Option<Self> {
        let object = match &event.data {
            Data::Change(data) => data.object.clone(),
            Data::Cloud(data) => data.object.clone(),
            Data::Plugin(data) => json!(data).into(),
            _ => return None,
        };
        Some(Self { event, object })
    }

    /// The state just before `event`, if the event shows that there was one.
    pub fn before(event: Event) -> Option<Self> {
        let Self { event, object } = Self::of(event)?;
        let object = match (event.subject.last.as_str(), event.patch()) {
            (_, Some(patch)) => undo(&object, patch)?.into(),
            // The id of a first sighting ends in the sequence of no earlier message.
            ("listed", _) if !event.id.ends_with(".0") => object,
            ("deleted", _) => {
                let mut object = object.into_value();
                // This is the version of the deletion.
                object
                    .get_mut("metadata")
                    .and_then(Value::as_object_mut)
                    .map(|fields| fields.remove("resourceVersion"));
                object.into()
            }
            _ => return None,
        };
        Some(Self { event, object })
    }

    pub fn is_ended_by(event: &Event) -> bool {
        matches!(event.subject.last.as_str(), "deleted" | "left" | "vanished")
    }
}

impl Past {
    /// Reads the selection's whole log once. Memory follows the number and size of the objects.
    pub async fn moments<const N: usize>(
        &self,
        selection: &Selection,
        times: [Timestamp; N],
    ) -> anyhow::Result<[Moment<'_>; N]> {
        let mut moments = times.map(|time| Moment { past: self, time, evidence: BTreeMap::new() });
        let (mut scan, mut end) =
            (self.store.scan(selection.state_filters(), Start::First), End::new(self, times.into_iter().max()));
        let is_cut = self.extent.horizon.is_some();
        while let Some(message) = scan.next().await? {
            if end.is_passed_at(message.time) {
                let Ok(subject) = message.checked_subject() else { continue };
                match moments.iter().all(|moment| moment.evidence.contains_key(&subject.topic)) {
                    _ if !is_cut => break,
                    true => continue,
                    false => {}
                }
            }
            let Some(event) = self.store.open(&message).await?.filter(|event| event.subject.last != "noted") else {
                continue;
            };
            // A copy, since a payload shares its buffer with those that arrived with it.
            let kept = || {
                Box::new(Message {
                    payload: Bytes::copy_from_slice(&message.payload),
                    headers: Default::default(),
                    ..message.clone()
                })
            };
            for moment in &mut moments {
                let evidence = match event.time <= moment.time {
                    true if State::is_ended_by(&event) => Evidence::Absent,
                    true => Evidence::Last(kept()),
                    false if !is_cut || moment.evidence.contains_key(event.topic()) => continue,
                    false if moment.predates(&event) => Evidence::Absent,
                    false => Evidence::Next(kept()),
                };
                match evidence {
                    Evidence::Absent if !is_cut => moment.evidence.remove(event.topic()),
                    evidence => moment.evidence.insert(event.topic().clone(), evidence),
                };
            }
        }
        Ok(moments)
    }
}

impl Moment<'_> {
    /// Whether the object of this later event was not there yet.
    fn predates(&self, event: &Event) -> bool {
        State::before(event.clone())
            .is_none_or(|before| before.object.created().is_some_and(|created| created > self.time))
    }

    /// In the order of their subjects.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.evidence.iter().filter(|(_, evidence)| !matches!(evidence, Evidence::Absent)).map(|(topic, _)| topic)
    }

    pub async fn state(&self, topic: &Topic) -> anyhow::Result<Option<State>> {
        Ok(match self.evidence.get(topic) {
            Some(Evidence::Last(message)) => self.past.store.open(message).await?.and_then(State::of),
            Some(Evidence::Next(message)) => self.past.store.open(message).await?.and_then(State::before),
            _ => None,
        })
    }

    pub fn caveats(&self, selection: &Selection) -> Vec<Caveat> {
        self.worked_back().into_iter().chain(self.past.caveats(selection, Some(self.time), Some(self.time))).collect()
    }

    /// Says so if it lies where retention has dropped some objects' last events.
    pub fn worked_back(&self) -> Vec<Caveat> {
        let count = self.evidence.values().filter(|evidence| matches!(evidence, Evidence::Next(_))).count();
        let reason = format!("The state of {count} of the objects was worked back from later events.");
        let worked_back = (count > 0).then(|| Caveat::new(Doubt::Retention, None, self.past.extent.horizon, reason));
        worked_back.into_iter().chain(self.past.unfilled_at(self.past.extent.end)).collect()
    }

    /// The topics that exist at either moment.
    pub fn topics_with<'a>(&'a self, later: &'a Self) -> BTreeSet<&'a Topic> {
        self.topics().chain(later.topics()).collect()
    }

    /// A name that was reused is a removal and an addition.
    pub async fn differences(&self, later: &Self, topic: &Topic) -> anyhow::Result<Vec<Difference>> {
        let alone = |before, after| Difference { before, after, patch: Vec::new() };
        Ok(match (self.state(topic).await?, later.state(topic).await?) {
            (None, None) => Vec::new(),
            (Some(before), Some(after)) if before.object.uid() == after.object.uid() => {
                let patch = diff(&before.object, &after.object);
                let differs = !patch.is_empty();
                differs.then_some(Difference { before: Some(before), after: Some(after), patch }).into_iter().collect()
            }
            (Some(before), Some(after)) => vec![alone(Some(before), None), alone(None, Some(after))],
            (before, after) => vec![alone(before, after)],
        })
    }
}
