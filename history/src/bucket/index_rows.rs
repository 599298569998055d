//! The rows that an archive adds to the index, and the rows that a subject filter must look up.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | A run | `<name> <topic>`, and `* <a subject's first four tokens>` | Each block that has such an event |
//! | A snapshot | `<namespace> <topic>` | The block that has the last event of an object which exists |

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    str::FromStr,
};

use wakeline_bus::log::Message;
use wakeline_schemas::{Family, Subject};

use super::blocks::{BlockReader, lines, read_block};
use crate::{Lifecycle, archive::line::Line};

/// One block of one archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{archive}:{start}:{length}:{sequence_offset}")]
pub struct Pointer {
    pub archive: u64,
    start: u64,
    length: u64,
    pub sequence_offset: u64,
}

impl Pointer {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.length)
    }

    /// Each in a value, unless its archive is before `first`.
    pub fn each(value: &str, first: u64) -> impl Iterator<Item = Self> {
        value.split(' ').flat_map(str::parse::<Self>).filter(move |pointer| pointer.archive >= first)
    }
}

impl FromStr for Pointer {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut numbers = text.split(':').map(|number| number.parse().ok());
        let mut next = || numbers.next().flatten().ok_or(());
        Ok(Self { archive: next()?, start: next()?, length: next()?, sequence_offset: next()? })
    }
}

#[derive(Default)]
pub struct IndexRows {
    /// By the topic, or the first four tokens if that is more. Many events share one, so the keys are made only at the end.
    topics: HashMap<Box<str>, Blocks, hashlink::DefaultHashBuilder>,
    /// The `sys` events, with their sequences raised.
    pub notices: Vec<Message>,
    archive: u64,
    sequence_offset: u64,
    /// Each block's [`Pointer`], after a space.
    pointers: Vec<String>,
    has_other_lines: bool,
}

/// Where a topic's events are, as indexes into `pointers`.
#[derive(Default)]
struct Blocks {
    all: Vec<usize>,
    /// Of the last event that tells the object's state, and whether it exists after that.
    state: Option<(usize, bool)>,
}

/// The tokens that stand for the namespace and the name, in a subject or a filter.
fn place(subject: &str) -> Option<(&str, &str)> {
    // A search for one `char` takes longer to start than a token is long.
    let mut tokens = subject.split(['.']);
    match tokens.next()?.parse().ok()? {
        Family::K8s | Family::Openstack | Family::Audit => Some((tokens.nth(3)?, tokens.next()?)),
        Family::Fn => Some((tokens.nth(4)?, tokens.next()?)),
        Family::Plugin => Some((tokens.nth(1)?, tokens.nth(1)?)),
        Family::Sys | Family::Custom => None,
    }
}

fn first_four(subject: &str) -> &str {
    memchr::memchr_iter(b'.', subject.as_bytes()).nth(3).map_or(subject, |end| &subject[..end])
}

fn is_literal(token: &str) -> bool {
    !matches!(token, "*" | ">")
}

impl BlockReader for IndexRows {
    fn read(&mut self, place: Range<u64>, text: &[u8]) {
        let Self { archive, sequence_offset, .. } = *self;
        let pointer = Pointer { archive, start: place.start, length: place.end - place.start, sequence_offset };
        self.pointers.push(format!(" {pointer}"));
        for line in lines(text) {
            match Line::parse(line) {
                Some(line) => self.add(&line),
                None => self.has_other_lines = true,
            }
        }
    }
}

impl IndexRows {
    pub fn new(archive: u64, sequence_offset: u64) -> Self {
        Self { archive, sequence_offset, ..Self::default() }
    }

    /// `None` if the archive is not made of blocks of lines.
    pub fn of(archive: u64, sequence_offset: u64, file: &[u8]) -> Option<Self> {
        let mut rows = Self::new(archive, sequence_offset);
        let mut start = 0;
        while start < file.len() {
            let (place, text) = read_block(file, start)?;
            rows.read(place.start as u64..place.end as u64, &text);
            start = place.end;
        }
        (!rows.has_other_lines).then_some(rows)
    }

    fn add(&mut self, line: &Line<'_>) {
        let Some((topic, last)) = line.subject.rsplit_once(['.']).filter(|(topic, _)| topic.contains(['.'])) else {
            return;
        };
        let topic = std::cmp::max_by_key(topic, first_four(line.subject), |text| text.len());
        let block = self.pointers.len() - 1;
        let blocks = match self.topics.get_mut(topic) {
            Some(blocks) => blocks,
            None => self.topics.entry(topic.into()).or_default(),
        };
        if blocks.all.last() != Some(&block) {
            blocks.all.push(block);
        }
        match last.parse() {
            Ok(Lifecycle::Noted) => {}
            // One that left the watch's filter may still exist.
            lifecycle => {
                blocks.state = Some((block, !matches!(lifecycle, Ok(Lifecycle::Deleted | Lifecycle::Vanished))))
            }
        }
        if topic.starts_with("sys.") {
            self.notices.push(Message { sequence: line.sequence + self.sequence_offset, ..line.message() });
        }
    }

    pub fn run(&self) -> BTreeMap<String, String> {
        let joined = |blocks: &mut dyn Iterator<Item = &usize>| blocks.map(|block| &*self.pointers[*block]).collect();
        let mut groups = HashMap::<&str, BTreeSet<usize>>::new();
        let mut rows = Vec::with_capacity(self.topics.len());
        for (topic, Blocks { all, .. }) in &self.topics {
            groups.entry(first_four(topic)).or_default().extend(all);
            rows.extend(place(topic).map(|(_, name)| ([name, topic].join(" "), joined(&mut all.iter()))));
        }
        rows.extend(groups.iter().map(|(group, blocks)| (format!("* {group}"), joined(&mut blocks.iter()))));
        BTreeMap::from_iter(rows)
    }

    /// An empty value is for an object that is gone.
    pub fn states(&self) -> impl Iterator<Item = (String, String)> {
        self.topics.iter().filter_map(|(topic, blocks)| {
            let family = topic.split(['.']).next()?.parse().ok()?;
            let (namespace, _) =
                place(topic).filter(|_| matches!(family, Family::K8s | Family::Openstack | Family::Plugin))?;
            let (block, exists) = blocks.state?;
            Some(([namespace, topic].join(" "), if exists { self.pointers[block].clone() } else { String::new() }))
        })
    }
}

/// The rows of one table that can hold events of a filter.
pub struct Lookup {
    pub prefix: String,
    /// For what follows the key's first word.
    filter: String,
}

impl Lookup {
    fn new(word: &str, filter: &str) -> Self {
        let literal = &filter[..filter.find(['*', '>']).unwrap_or(filter.len())];
        Self { prefix: format!("{word} {literal}"), filter: filter.to_owned() }
    }

    fn of_topics(filter: &str) -> &str {
        filter.rsplit_once('.').filter(|(_, last)| *last != ">").map_or(filter, |(topics, _)| topics)
    }

    /// `None` if nearly every block has such events.
    pub fn in_runs(filter: &str) -> Option<Self> {
        if let Some((_, name)) = place(filter).filter(|(_, name)| is_literal(name)) {
            return Some(Self::new(name, Self::of_topics(filter)));
        }
        let family = filter.split('.').next().unwrap_or_default().parse::<Family>().ok()?;
        let is_narrow = family != Family::K8s || filter.split('.').nth(3).is_some_and(is_literal);
        is_narrow.then(|| Self::new("*", first_four(filter)))
    }

    pub fn in_snapshot(filter: &str) -> Self {
        let topics = Self::of_topics(filter);
        match place(filter).filter(|(namespace, _)| is_literal(namespace)) {
            Some((namespace, _)) => Self::new(namespace, topics),
            None => Self { prefix: String::new(), filter: topics.to_owned() },
        }
    }

    /// What follows the key's first word, if the filter matches that.
    pub fn matched<'a>(&self, key: &'a str) -> Option<&'a str> {
        Some(key.split_once(' ')?.1).filter(|rest| Subject::covers(&self.filter, rest))
    }
}
