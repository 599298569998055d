//! Decides which entries a query takes, with the command line's own filters.

use std::{cell::OnceCell, ops::RangeInclusive};

use serde_json::Value;
use wakeline_history::EventFilter;

use super::{Entry, Index, Word, nanos_of, words::Fitting};

pub struct Criteria {
    pub filter: EventFilter,
    /// For each class that the index had when the query was made: whether the viewer may see it.
    pub visible: Vec<bool>,
    /// The same, and whether its subject fits.
    pub classes: Vec<bool>,
    pub name: Option<String>,
    pub words: Vec<Word>,
    /// A row for each event, with no folding.
    pub shows_all: bool,
}

impl Criteria {
    fn is_visible(&self, entry: &Entry) -> bool {
        self.visible.get(entry.class as usize) == Some(&true)
    }
}

pub struct Matcher<'a> {
    pub index: &'a Index,
    pub criteria: &'a Criteria,
    nanos: RangeInclusive<i64>,
    /// The inner `None` is for a name that no event has.
    name: Option<Option<u32>>,
    whos: Vec<bool>,
    /// Only those are parsed that an entry needs.
    labels: Vec<OnceCell<bool>>,
    words: Vec<(Fitting, bool)>,
}

impl<'a> Matcher<'a> {
    pub fn new(index: &'a Index, criteria: &'a Criteria) -> Self {
        let Criteria { filter, name, words, .. } = criteria;
        let is_visible = |entry: &Entry| criteria.is_visible(entry);
        Self {
            index,
            criteria,
            nanos: filter.since.map_or(i64::MIN, nanos_of)..=filter.until.map_or(i64::MAX, nanos_of),
            name: name.as_deref().map(|name| index.names.get_index_of(name).map(|number| number as u32)),
            whos: index.whos.iter().map(|who| filter.takes_actor(who.actor.as_ref())).collect(),
            labels: vec![OnceCell::new(); if filter.labels.is_some() { index.traits.len() } else { 0 }],
            words: words.iter().map(|word| (word.fitting(index, is_visible), word.is_excluded)).collect(),
        }
    }

    pub fn is_visible(&self, entry: &Entry) -> bool {
        self.criteria.is_visible(entry)
    }

    #[inline]
    pub fn takes(&self, entry: &Entry) -> bool {
        self.criteria.classes.get(entry.class as usize) == Some(&true)
            && self.nanos.contains(&entry.nanos)
            && self.whos[entry.who as usize]
            && self.name.is_none_or(|name| name == Some(entry.name))
            && self.words.iter().all(|(fitting, is_excluded)| fitting.fits(entry) != *is_excluded)
            && self
                .labels
                .get(entry.traits as usize)
                .is_none_or(|known| *known.get_or_init(|| self.takes_labels(entry)))
    }

    fn takes_labels(&self, entry: &Entry) -> bool {
        let text = self.index.traits[entry.traits as usize].labels.as_deref();
        self.criteria.filter.takes_labels(text.and_then(|text| serde_json::from_str::<Value>(text).ok()).as_ref())
    }

    /// From the first moment to the last that a chart shows. `end` is the store's.
    pub fn extent(&self, end: i64) -> RangeInclusive<i64> {
        let filter = &self.criteria.filter;
        let to = filter.until.map_or(end, |time| time.as_millisecond());
        let first = || self.index.entries().find(|entry| self.is_visible(entry)).map_or(to, |entry| entry.millis());
        let from = filter.since.map_or_else(|| first().min(to - 10_000), |time| time.as_millisecond());
        from.min(to - 1)..=to
    }
}

/// Divides an extent into equal slots.
pub struct Slots {
    from: i64,
    per_milli: f64,
    last: usize,
}

impl Slots {
    pub fn new(extent: &RangeInclusive<i64>, count: usize) -> Self {
        Self {
            from: *extent.start(),
            per_milli: count as f64 / (extent.end() - extent.start() + 1) as f64,
            last: count - 1,
        }
    }

    #[inline]
    pub fn of(&self, millis: i64) -> usize {
        (((millis - self.from) as f64 * self.per_milli) as usize).min(self.last)
    }
}
