//! The watched objects of one function that wait to be reconciled, now or at a time.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use hashlink::LinkedHashMap;
use jiff::Timestamp;
use wakeline_bus::log::Message;
use wakeline_schemas::{ObjectRef, Topic};

/// When a queue with work pending is due. It stays the same, so that it is saved only once.
pub const AT_ONCE: Timestamp = Timestamp::UNIX_EPOCH;
/// In a longer queue, objects wait without their events, and so do large ones.
const MOST_EVENTS_HELD: usize = 256;
const LARGEST_EVENT_HELD: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Work {
    /// The sequence of the latest event that asked for it.
    pub cause: Option<u64>,
    /// The watched object, where the log may have no event of it.
    pub object: Option<ObjectRef>,
    /// The object's own event, if only its own events asked. It can save a read.
    pub delivered: Option<Arc<Message>>,
}

impl Work {
    /// The delivered event, if it is later than `seen`: then each that follows is still to come. An earlier one may have
    /// come a second time, or after a sweep.
    pub fn new_event(&self, seen: u64) -> Option<&Message> {
        self.delivered.as_deref().filter(|message| Some(message.sequence) == self.cause && message.sequence > seen)
    }
}

#[derive(Default)]
pub struct Queue {
    ready: LinkedHashMap<Topic, Work>,
    running: HashMap<Topic, Work>,
    timers: BTreeSet<(Timestamp, Topic)>,
    timer_of: HashMap<Topic, (Timestamp, Work)>,
    /// When to queue every watched object.
    sweep_at: Option<Timestamp>,
    is_sweeping: bool,
    /// Nothing starts before this.
    held_until: Option<Timestamp>,
}

fn earlier(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}

impl Queue {
    /// An object that is running is reconciled again afterwards.
    pub fn add(&mut self, topic: Topic, work: Work) {
        let queued = self.ready.remove(&topic).unwrap_or_default();
        let may_hold = self.ready.len() < MOST_EVENTS_HELD && (queued.cause.is_none() || queued.delivered.is_some());
        let delivered = work.delivered.filter(|message| may_hold && message.payload.len() <= LARGEST_EVENT_HELD);
        let work = Work { cause: work.cause.max(queued.cause), object: work.object.or(queued.object), delivered };
        self.ready.insert(topic, work);
    }

    pub fn sweep_at(&mut self, time: Option<Timestamp>) {
        self.sweep_at = earlier(self.sweep_at, time);
    }

    pub fn hold_until(&mut self, time: Option<Timestamp>) {
        self.held_until = time;
    }

    /// When there is something to start.
    pub fn next_start(&self, most_running: usize) -> Option<Timestamp> {
        let has_room = self.running.len() < most_running;
        let ready = self.ready.keys().any(|topic| !self.running.contains_key(topic)).then_some(AT_ONCE);
        let objects = earlier(ready, self.timers.first().map(|(time, _)| *time)).filter(|_| has_room);
        earlier(objects, self.sweep_at).map(|time| time.max(self.held_until.unwrap_or(AT_ONCE)))
    }

    /// When another replica would have to sweep, if this one ended now.
    pub fn due(&self) -> Option<Timestamp> {
        if self.is_sweeping || !self.running.is_empty() { Some(AT_ONCE) } else { self.next_start(1) }
    }

    pub fn start_sweep(&mut self, now: Timestamp) -> bool {
        self.is_sweeping = self.sweep_at.take_if(|time| *time <= now).is_some();
        self.is_sweeping
    }

    pub fn end_sweep(&mut self, next: Option<Timestamp>) {
        self.is_sweeping = false;
        self.sweep_at(next);
    }

    pub fn start(&mut self, now: Timestamp, most_running: usize) -> Option<(Topic, Work)> {
        while let Some((_, topic)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            let work = self.cancel_timer(&topic).unwrap_or_default();
            self.add(topic, work);
        }
        let has_room = self.running.len() < most_running;
        let topic = self.ready.keys().find(|topic| has_room && !self.running.contains_key(*topic))?.clone();
        let work = self.ready.remove(&topic)?;
        self.running.insert(topic.clone(), work.clone());
        Some((topic, work))
    }

    /// The latest decision alone says when the object is due again.
    pub fn finish(&mut self, topic: Topic, again_at: Option<Timestamp>) {
        let object = self.running.remove(&topic).and_then(|work| work.object);
        self.cancel_timer(&topic);
        if let Some(time) = again_at {
            self.timers.insert((time, topic.clone()));
            self.timer_of.insert(topic, (time, Work { object, ..Work::default() }));
        }
    }

    fn cancel_timer(&mut self, topic: &Topic) -> Option<Work> {
        let (time, work) = self.timer_of.remove(topic)?;
        self.timers.remove(&(time, topic.clone()));
        Some(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_objects_newest_event_spares_the_read() {
        let topic = Topic::system("a", "b", "c");
        let own = |sequence| {
            let (subject, headers, payload) = Default::default();
            let message = Message { sequence, subject, time: AT_ONCE, headers, payload };
            Work { cause: Some(sequence), object: None, delivered: Some(message.into()) }
        };
        let used = |added: &[Work], seen| {
            let mut queue = Queue::default();
            added.iter().for_each(|work| queue.add(topic.clone(), work.clone()));
            queue.start(AT_ONCE, 1).unwrap().1.new_event(seen).map(|message| message.sequence)
        };
        assert_eq!(used(&[own(5), own(7)], 6), Some(7));
        assert_eq!([used(&[own(7)], 7), used(&[own(7), own(5)], 0), used(&[own(7), Work::default()], 0)], [None; 3]);
        assert_eq!(used(&[Work { cause: Some(6), ..Work::default() }, own(7)], 0), None, "another object asked too");
    }

    #[test]
    fn an_object_that_changes_while_it_runs_is_reconciled_again_and_stays_due_until_then() {
        let [now, later] = [10, 20].map(|second| Timestamp::from_second(second).unwrap());
        let topic = Topic::system("a", "b", "c");
        let mut queue = Queue::default();
        queue.add(topic.clone(), Work::default());
        assert!(queue.start(now, 2).is_some());
        queue.add(topic.clone(), Work::default());
        assert!(queue.start(now, 2).is_none() && queue.next_start(2).is_none());
        queue.finish(topic.clone(), None);
        assert_eq!(queue.due(), Some(AT_ONCE));
        assert!(queue.start(now, 2).is_some());
        queue.finish(topic.clone(), Some(later));
        assert!(queue.due() == Some(later) && queue.start(now, 2).is_none() && queue.start(later, 2).is_some());
        queue.finish(topic, None);
        assert_eq!(queue.due(), None);
    }
}
