//! Live objects as sorted lines of text, in pages. That is their form in the snapshot, and the smallest in memory.

use std::{collections::BTreeMap, fmt};

use wakeline_schemas::{Family, Topic};

/// Well within NATS's default limit for a message.
const PAGE_BYTES: usize = 128 << 10;

/// The last event of an object that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveObject<'a> {
    /// The key of its topic.
    pub key: &'a str,
    pub sequence: u64,
    pub stored_millis: i64,
    pub metadata_only: bool,
    /// The resourceVersion as of which the event is the object's state.
    pub version: &'a str,
    pub uid: &'a str,
}

impl<'a> LiveObject<'a> {
    pub fn topic(&self, cluster: &str) -> Topic {
        Topic { family: Family::K8s, origin: cluster.to_owned(), key: self.key.to_owned() }
    }

    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(6, '\t');
        Some(Self {
            key: fields.next()?,
            sequence: fields.next()?.parse().ok()?,
            stored_millis: fields.next()?.parse().ok()?,
            metadata_only: fields.next()? == "1",
            version: fields.next()?,
            uid: fields.next()?,
        })
    }
}

impl fmt::Display for LiveObject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, sequence, stored_millis, metadata_only, version, uid } = self;
        write!(f, "{key}\t{sequence}\t{stored_millis}\t{}\t{version}\t{uid}", u8::from(*metadata_only))
    }
}

/// The new line of each object that has changed, by its key. `None` for one that is gone.
pub type Changes = BTreeMap<String, Option<String>>;

pub fn key_of(line: &str) -> &str {
    line.split_once('\t').map_or(line, |(key, _)| key)
}

/// Applies the changes. Each old page is freed as soon as it is read.
pub fn merge(old: Vec<String>, changes: Changes, keeps: impl Fn(&str) -> bool) -> Vec<String> {
    let mut pages = Vec::new();
    let mut changes = changes.into_iter().peekable();
    for page in old {
        for line in page.lines() {
            let mut is_replaced = false;
            while let Some((key, new)) = changes.next_if(|(key, _)| key.as_str() <= key_of(line)) {
                is_replaced = key == key_of(line);
                new.inspect(|new| push(&mut pages, new));
            }
            if !is_replaced && keeps(line) {
                push(&mut pages, line);
            }
        }
    }
    changes.filter_map(|(_, new)| new).for_each(|new| push(&mut pages, &new));
    pages
}

/// A page holds one kind, so that the reader of a small kind fetches little.
fn push(pages: &mut Vec<String>, line: &str) {
    let kind = line.match_indices('.').nth(1).map_or(line, |(end, _)| &line[..=end]);
    match pages.last_mut() {
        Some(page) if page.starts_with(kind) && page.len() + line.len() < PAGE_BYTES => page.extend([line, "\n"]),
        _ => pages.push(format!("{line}\n")),
    }
}
