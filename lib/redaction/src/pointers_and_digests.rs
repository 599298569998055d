//! Says which values were redacted, and lets the bridge tell later whether they changed.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use wakeline_json::{Content, Tree};
use wakeline_schemas::escaping::push_pointer;

use crate::object_fields::Findings;

/// Each pointer repeats the keys above it, so long keys could make the list far larger than the object.
const MOST_POINTER_BYTES: usize = 4 << 20;

/// Drawn at random when the program starts, and never written anywhere.
static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Debug)]
pub struct Redaction {
    pub pointer: String,
    pub digest: Digest,
}

/// A keyed digest of a value's secret parts and of its place. A named item of a list keeps its place when it moves.
/// It cannot be serialised, so it stays in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(u64);

pub fn describe(tree: &Tree<'_>, findings: &Findings) -> Vec<Redaction> {
    let mut report = Report { tree, findings, pointer: String::new(), bytes: 0, redactions: Vec::new() };
    report.visit(0, 0, 0);
    report.redactions
}

struct Report<'r, 'a> {
    tree: &'r Tree<'a>,
    findings: &'r Findings,
    pointer: String,
    bytes: usize,
    redactions: Vec<Redaction>,
}

impl Report<'_, '_> {
    fn visit(&mut self, index: usize, depth: usize, place: u64) {
        let tree = self.tree;
        if self.findings.contains_key(&index) {
            return self.note(index, place);
        }
        for (position, child) in tree.children(index).enumerate() {
            let node = &tree[child];
            if self.findings.range(child..node.end).next().is_none() {
                continue;
            }
            let parent = self.pointer.len();
            let name = if tree.is_list(index) {
                push_pointer(&mut self.pointer, &position.to_string());
                tree.child_text(child, "name").unwrap_or_default()
            } else {
                push_pointer(&mut self.pointer, &node.key);
                &node.key
            };
            let place = KEY.hash_one((place, name));
            let first = self.redactions.len();
            if self.bytes <= MOST_POINTER_BYTES {
                self.visit(child, depth + 1, place);
            }
            // Then the top-level field stands for all that is in it.
            if depth == 0 && self.bytes > MOST_POINTER_BYTES {
                self.redactions.truncate(first);
                self.note(child, place);
            }
            self.pointer.truncate(parent);
        }
    }

    fn note(&mut self, index: usize, mut digest: u64) {
        for (index, parts) in self.findings.range(index..self.tree[index].end) {
            digest = match &self.tree[*index].value {
                Content::Text(text) => {
                    parts.iter().fold(digest, |digest, part| KEY.hash_one((digest, text.get(part.clone()))))
                }
                Content::Number(number) => KEY.hash_one((digest, number)),
                other => KEY.hash_one((digest, matches!(other, Content::Bool(true)))),
            };
        }
        self.bytes += self.pointer.len();
        self.redactions.push(Redaction { pointer: self.pointer.clone(), digest: Digest(digest) });
    }
}
