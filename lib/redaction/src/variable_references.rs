//! Variables with harmless names that a container uses as credentials, as `--password=$(P)` uses `P`.

use std::{cell::OnceCell, collections::HashMap, ops::Range};

use wakeline_json::Tree;

/// A longer value is a file or a script. Putting it in for each reference would make the time grow with its square.
const LONGEST_VALUE: usize = 128;

/// The variables in one container's `env` that have a literal value.
pub struct Variables<'t, 'a> {
    tree: &'t Tree<'a>,
    env: usize,
    /// The index of each one's value. Most containers refer to none, so this is filled at the first reference.
    values: OnceCell<HashMap<&'t str, usize>>,
}

impl<'t, 'a> Variables<'t, 'a> {
    pub fn new(tree: &'t Tree<'a>, env: usize) -> Self {
        Self { tree, env, values: OnceCell::new() }
    }

    /// Puts the values in place of `$(P)`, `${P}` and `$P`, and gives those that are then inside a secret part.
    pub fn used_as_secrets(&self, text: &str, find: impl Fn(&str) -> Vec<Range<usize>>) -> Vec<usize> {
        let mut pieces = text.split('$');
        let first = pieces.next().unwrap_or_default();
        if first.len() == text.len() {
            return Vec::new();
        }
        let mut expanded = first.to_owned();
        let mut inserted = Vec::new();
        for piece in pieces {
            let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let (name, rest) = match piece.strip_prefix(['(', '{']) {
                Some(inner) => inner.split_once([')', '}']).unwrap_or_default(),
                None => piece.split_at(piece.find(|c| !is_name(c)).unwrap_or(piece.len())),
            };
            match self.value(name) {
                Some((index, value)) => {
                    inserted.push((expanded.len(), index));
                    expanded.extend([value, rest]);
                }
                None => expanded.extend(["$", piece]),
            }
        }
        let parts = if inserted.is_empty() { Vec::new() } else { find(&expanded) };
        let from = |at: usize| inserted.partition_point(|(start, _)| *start < at);
        parts.iter().flat_map(|part| &inserted[from(part.start)..from(part.end)]).map(|(_, index)| *index).collect()
    }

    fn value(&self, name: &str) -> Option<(usize, &'t str)> {
        let tree = self.tree;
        let pair = |variable| Some((tree.child_text(variable, "name")?, tree.child(variable, "value")?));
        let index = *self.values.get_or_init(|| tree.children(self.env).filter_map(pair).collect()).get(name)?;
        Some((index, tree.text(index).filter(|value| (1..=LONGEST_VALUE).contains(&value.len()))?))
    }
}
