//! Turns events into entries. It takes them in order, to see rollouts and the writes that functions announce.

use hashlink::LruCache;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use wakeline_history::{
    Actor,
    restore::pod_template,
    rollouts::{self, Rollouts},
};
use wakeline_schemas::{Action, Change, Event, GroupKind, Outcome, Topic, token};

use super::{
    Class, Entry, Index, Mark, Place, REDUNDANT, Traits, Who,
    class::{is_remote, name_of, with_name},
    intern,
};

/// A change that comes later than this after a `started` is not taken for that write.
const LONGEST_WRITE: SignedDuration = SignedDuration::from_secs(30);

/// A function's `started` that no change has followed yet.
struct Announcement {
    sequence: u64,
    time: Timestamp,
    function: String,
    uid: Option<String>,
    deletes: bool,
}

pub struct Builder {
    rollouts: Rollouts,
    announced: LruCache<Topic, Announcement>,
    /// The sequence of each `started` that no outcome has followed yet, by its topic.
    started: LruCache<Topic, u64>,
}

impl Default for Builder {
    fn default() -> Self {
        Self { rollouts: Rollouts::default(), announced: LruCache::new(2000), started: LruCache::new(2000) }
    }
}

impl Announcement {
    fn fits(&self, event: &Event) -> bool {
        let begins_deletion =
            || event.patch().is_some_and(|all| all.iter().any(|step| step.path() == "/metadata/deletionTimestamp"));
        let has_right_effect = match self.deletes {
            true => event.change() == Some(Change::Deleted) || begins_deletion(),
            false => event.manager.as_ref().is_some_and(|manager| manager.starts_with("wakeline")),
        };
        has_right_effect && (self.uid.is_none() || self.uid == event.uid) && event.time <= self.time + LONGEST_WRITE
    }
}

impl Builder {
    /// Appends the event to one of the index's segments.
    pub fn add(&mut self, index: &mut Index, segment: usize, event: &Event, actor: Option<Actor>) {
        let distance = |sequence: u64| u32::try_from(event.sequence - sequence).unwrap_or_default();
        let rollout = match self.rollouts.place(event, actor.as_ref()) {
            rollouts::Place::Own => 0,
            rollouts::Place::Under(cause) => distance(cause),
            rollouts::Place::Nowhere => REDUNDANT,
        };
        self.rollouts.due(event.time);
        let (announcement, function) = self.announcement_of(event).unzip();
        self.fold_if_carried_out(index, event);
        let traits = traits_of(index, event);
        let entry = Entry {
            sequence: event.sequence,
            nanos: super::nanos_of(event.time),
            class: class_of(index, event),
            name: intern(&mut index.names, name_of(event).into()),
            who: intern(&mut index.whos, Who { actor, function }),
            traits: intern(&mut index.traits, traits),
            rollout,
            announcement: announcement.map_or(0, distance),
        };
        index.segments[segment].push_back(entry);
        index.is_cut |= index.len() > index.capacity;
        index.drop_oldest_while(|index, _| index.len() > index.capacity);
    }

    /// An `applied` says all that its `started` did.
    fn fold_if_carried_out(&mut self, index: &mut Index, event: &Event) {
        let Some((outcome, _)) = event.outcome() else { return };
        let earlier = self.started.remove(event.topic()).and_then(|sequence| index.position(sequence));
        match (outcome, earlier) {
            (Outcome::Started, _) => drop(self.started.insert(event.topic().clone(), event.sequence)),
            (Outcome::Applied, Some((segment, offset))) => index.segments[segment][offset].rollout = REDUNDANT,
            _ => {}
        }
    }

    fn announcement_of(&mut self, event: &Event) -> Option<(u64, Box<str>)> {
        if let Some((outcome, data)) = event.outcome().filter(|_| !is_remote(event)) {
            let topic = Topic::object(&event.topic().origin, &data.target.object);
            match outcome {
                Outcome::Started => {
                    let deletes =
                        data.actions.iter().any(|action| matches!(action, Action::Delete { .. } | Action::Evict));
                    let (function, uid) = (data.function.clone(), data.target.uid.clone());
                    self.announced.insert(
                        topic,
                        Announcement { sequence: event.sequence, time: event.time, function, uid, deletes },
                    );
                }
                Outcome::Refused | Outcome::Failed => drop(self.announced.remove(&topic)),
                _ => {}
            }
            return None;
        }
        let found = self.announced.peek(event.topic()).filter(|found| found.fits(event))?;
        let link = (found.sequence, found.function.as_str().into());
        // A deletion that waits for finalizers has a second change.
        if !found.deletes || event.change() == Some(Change::Deleted) {
            self.announced.remove(event.topic());
        }
        Some(link)
    }
}

fn class_of(index: &mut Index, event: &Event) -> u32 {
    let subject = with_name(&event.subject, token::ABSENT);
    // Kubernetes's Events of both types share their subjects, and so do the outcomes in this cluster and in others.
    let key = format!("{subject} {} {}", Mark::of(event) as u8, is_remote(event));
    let known = index.classes.get_index_of(&key);
    known.unwrap_or_else(|| {
        let place = Place::of(event).map(|place| intern(&mut index.places, place));
        index.classes.insert_full(key, Class::of(event, subject, place).into()).0
    }) as u32
}

fn traits_of(index: &mut Index, event: &Event) -> Traits {
    let Some(object) = event.object() else { return Traits::default() };
    let containers = pod_template(object).and_then(|template| template["spec"]["containers"].as_array());
    let images: Vec<&str> =
        containers.into_iter().flatten().filter_map(|container| container["image"].as_str()).collect();
    let involved = |field: &str| object.get("involvedObject")?.get(field).and_then(Value::as_str);
    let about =
        involved("kind").zip(involved("name")).filter(|_| Mark::of(event) == Mark::Warning).map(|(kind, name)| {
            let kind = GroupKind::of(involved("apiVersion").unwrap_or("v1"), kind);
            let place =
                Place::of_kind(&event.topic().origin, &kind, involved("namespace").filter(|name| !name.is_empty()));
            (intern(&mut index.places, place), name.into())
        });
    Traits { labels: Some(object["metadata"]["labels"].to_string().into()), images: images.join(" ").into(), about }
}

impl Index {
    /// For a change whose audit record came after it.
    pub(super) fn set_actor(&mut self, sequence: u64, actor: Actor) {
        let Some((segment, offset)) = self.position(sequence) else { return };
        let who = Who { actor: Some(actor), ..self.who(&self.segments[segment][offset]).clone() };
        self.segments[segment][offset].who = intern(&mut self.whos, who);
    }
}
