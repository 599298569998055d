//! What filters, counts and charts need of each event, in 40 bytes, so that they cost the store nothing.

mod builder;
mod class;
mod lanes;
mod loading;
mod matcher;
mod search;
mod words;

use std::{collections::VecDeque, hash::Hash, sync::Arc};

use indexmap::{IndexMap, IndexSet};
use wakeline_history::Actor;

pub use self::{
    class::{Class, Mark, Place, guard_of, is_remote},
    lanes::lanes,
    loading::Timeline,
    matcher::{Criteria, Matcher},
    search::{Field, page, values},
    words::Word,
};

#[derive(Clone, Copy)]
pub struct Entry {
    pub sequence: u64,
    /// The event's own time, by which the command line filters too.
    nanos: i64,
    class: u32,
    name: u32,
    who: u32,
    traits: u32,
    /// How many sequences back the change lies under which it is folded. 0 for none, and [`REDUNDANT`].
    rollout: u32,
    /// How many sequences back the `started` of the function that made it lies. 0 for none.
    announcement: u32,
}

/// For an event that only repeats another, as an audit record does its change.
const REDUNDANT: u32 = u32::MAX;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Who {
    pub actor: Option<Actor>,
    /// The function that announced this write.
    pub function: Option<Box<str>>,
}

/// What many events have in common, and only some filters need.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Traits {
    /// As JSON. `None` for an event that has no Kubernetes object.
    labels: Option<Box<str>>,
    /// With spaces between them.
    images: Box<str>,
    /// For a Warning, the place and the name of the object that it is about.
    about: Option<(u32, Box<str>)>,
}

#[derive(Default)]
pub struct Index {
    /// In order. Earlier ones are added at the front while the page loads, so no entry has to move.
    segments: VecDeque<VecDeque<Entry>>,
    /// By their subjects. Never removed, so a list that was made from them stays right.
    classes: IndexMap<String, Arc<Class>>,
    places: IndexSet<Place>,
    names: IndexSet<Box<str>>,
    whos: IndexSet<Who>,
    traits: IndexSet<Traits>,
    capacity: usize,
    /// Entries dropped since `forget_unused` last ran.
    dropped: usize,
    dropped_ever: bool,
    pub is_loading: bool,
    /// The store has earlier events, for which there was no room.
    pub is_cut: bool,
    /// Why it could not read all.
    pub problem: Option<String>,
}

fn intern<T: Hash + Eq>(table: &mut IndexSet<T>, value: T) -> u32 {
    table.insert_full(value).0 as u32
}

/// It saturates beyond the year 2262.
fn nanos_of(time: jiff::Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

impl Entry {
    pub fn millis(&self) -> i64 {
        self.nanos / 1_000_000
    }

    /// The sequence of the change under which it is folded.
    pub fn rollout(&self) -> Option<u64> {
        (self.rollout != 0 && self.rollout != REDUNDANT).then(|| self.sequence - u64::from(self.rollout))
    }

    pub fn announcement(&self) -> Option<u64> {
        (self.announcement != 0).then(|| self.sequence - u64::from(self.announcement))
    }
}

impl Index {
    fn new(capacity: usize) -> Self {
        Self { capacity, is_loading: true, ..Self::default() }
    }

    fn len(&self) -> usize {
        self.segments.iter().map(VecDeque::len).sum()
    }

    /// Oldest first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.segments.iter().flatten()
    }

    fn position(&self, sequence: u64) -> Option<(usize, usize)> {
        let segment = self.segments.iter().position(|all| all.back().is_some_and(|last| last.sequence >= sequence))?;
        Some((segment, self.segments[segment].binary_search_by_key(&sequence, |entry| entry.sequence).ok()?))
    }

    pub fn entry(&self, sequence: u64) -> Option<&Entry> {
        self.position(sequence).map(|(segment, offset)| &self.segments[segment][offset])
    }

    pub fn classes(&self) -> Vec<Arc<Class>> {
        self.classes.values().cloned().collect()
    }

    pub fn class(&self, entry: &Entry) -> &Class {
        &self.classes[entry.class as usize]
    }

    pub fn name(&self, entry: &Entry) -> &str {
        &self.names[entry.name as usize]
    }

    pub fn who(&self, entry: &Entry) -> &Who {
        &self.whos[entry.who as usize]
    }

    /// The entries whose `field` gives `sequence`. They all follow it closely.
    pub fn linked_to(&self, sequence: u64, field: fn(&Entry) -> Option<u64>) -> impl Iterator<Item = &Entry> {
        let later = self
            .segments
            .iter()
            .flat_map(move |all| all.range(all.partition_point(|entry| entry.sequence <= sequence)..));
        later.filter(move |entry| field(entry) == Some(sequence))
    }

    fn drop_oldest_while(&mut self, is_unwanted: impl Fn(&Self, &Entry) -> bool) {
        while self.entries().next().is_some_and(|oldest| is_unwanted(self, oldest)) {
            self.segments.iter_mut().find_map(VecDeque::pop_front);
            self.dropped += 1;
            self.dropped_ever = true;
        }
        if self.dropped > self.capacity / 4 {
            self.forget_unused();
        }
    }

    fn forget_unused(&mut self) {
        let (names, whos, traits) =
            (std::mem::take(&mut self.names), std::mem::take(&mut self.whos), std::mem::take(&mut self.traits));
        for entry in self.segments.iter_mut().flatten() {
            entry.name = intern(&mut self.names, names[entry.name as usize].clone());
            entry.who = intern(&mut self.whos, whos[entry.who as usize].clone());
            entry.traits = intern(&mut self.traits, traits[entry.traits as usize].clone());
        }
        self.segments.iter_mut().for_each(VecDeque::shrink_to_fit);
        self.dropped = 0;
    }
}
