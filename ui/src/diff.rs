//! A diff of two states as YAML, word by word. Lines are paired only within one field or one list item.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};
use wakeline_history::{line_diff, yaml};
use wakeline_schemas::{
    escaping::{printable, shortened},
    list_alignment::{Step, align},
};

/// Unchanged lines on each side of a change.
const CONTEXT: usize = 2;
/// Unchanged characters on each side of a change within a line.
const AROUND: usize = 60;
const MOST_LINES: usize = 1500;
const LONGEST_PIECE: usize = 2000;

/// Pieces of text, each with whether it differs from the other side.
type Pieces = Vec<(String, bool)>;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Line {
    Same {
        same: String,
    },
    /// One side is absent for an added or a removed line.
    Changed {
        before: Option<Pieces>,
        after: Option<Pieces>,
    },
    Skipped {
        skipped: usize,
    },
}

struct Row {
    before: Option<String>,
    after: Option<String>,
    differs: bool,
}

/// With one state, it gives all of that.
pub fn between(mut before: Option<Value>, mut after: Option<Value>) -> Vec<Line> {
    let is_a_change = before.is_some() && after.is_some();
    // These change with nearly everything else.
    for metadata in before
        .iter_mut()
        .chain(&mut after)
        .filter(|_| is_a_change)
        .filter_map(|state| state.get_mut("metadata")?.as_object_mut())
    {
        metadata.retain(|key, _| key != "resourceVersion" && key != "generation");
    }
    let rows = compare(before.as_ref(), after.as_ref(), None);
    let is_shown = if is_a_change { near_changes(&rows) } else { vec![true; rows.len()] };
    let mut lines = Vec::new();
    for (Row { before, after, differs }, is_shown) in rows.into_iter().zip(is_shown) {
        let is_shown = is_shown && lines.len() < MOST_LINES;
        match lines.last_mut() {
            Some(Line::Skipped { skipped }) if !is_shown => *skipped += 1,
            _ if !is_shown => lines.push(Line::Skipped { skipped: 1 }),
            _ if differs && is_a_change => lines.push(changed(before.as_deref(), after.as_deref())),
            _ => {
                let longest = if is_a_change { 4 * AROUND } else { LONGEST_PIECE };
                lines.push(Line::Same { same: printable(&shortened(&after.or(before).unwrap_or_default(), longest)) })
            }
        }
    }
    lines
}

/// The changed rows, those around them, and the keys under which they stand.
fn near_changes(rows: &[Row]) -> Vec<bool> {
    let mut is_shown = vec![false; rows.len()];
    let mut wanted_below = 0;
    for (at, row) in rows.iter().enumerate().rev() {
        let text = row.after.as_ref().or(row.before.as_ref()).map_or("", String::as_str);
        let depth = text.len() - text.trim_start_matches([' ', '-']).len();
        if row.differs {
            is_shown[at.saturating_sub(CONTEXT)..rows.len().min(at + CONTEXT + 1)].fill(true);
            wanted_below = wanted_below.max(depth);
        } else if depth < wanted_below && !text.is_empty() {
            is_shown[at] = true;
            wanted_below = depth;
        }
    }
    is_shown
}

/// Runs of letters and digits, and each other character by itself.
fn words(line: &str) -> Vec<&str> {
    let words = line
        .split_inclusive(|c: char| !c.is_alphanumeric())
        .flat_map(|part| <[_; 2]>::from(part.split_at(part.trim_end_matches(|c: char| !c.is_alphanumeric()).len())));
    words.filter(|word| !word.is_empty()).collect()
}

fn changed(before: Option<&str>, after: Option<&str>) -> Line {
    let whole = |line: &str| vec![(printable(&shortened(line, LONGEST_PIECE)), false)];
    let Some((old, new)) = before.map(words).zip(after.map(words)) else {
        return Line::Changed { before: before.map(whole), after: after.map(whole) };
    };
    let deadline = Instant::now() + Duration::from_millis(20);
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for (tag, was, is) in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline))
        .iter()
        .map(|step| step.as_tag_tuple())
    {
        for (pieces, text) in [(&mut before, old[was].concat()), (&mut after, new[is].concat())] {
            let keeps = if tag == DiffTag::Equal { AROUND } else { LONGEST_PIECE / 2 };
            pieces
                .extend((!text.is_empty()).then(|| (printable(&without_middle(&text, keeps)), tag != DiffTag::Equal)));
        }
    }
    Line::Changed { before: Some(before), after: Some(after) }
}

fn without_middle(text: &str, keeps: usize) -> String {
    match text.chars().count().checked_sub(2 * keeps).filter(|left_out| *left_out > keeps) {
        Some(left_out) => text
            .chars()
            .take(keeps)
            .chain(format!(" …{left_out} characters… ").chars())
            .chain(text.chars().skip(keeps + left_out))
            .collect(),
        None => text.to_owned(),
    }
}

/// Where a value stands in its parent.
#[derive(Clone, Copy)]
enum Member<'a> {
    Field(&'a str),
    Item,
}

fn compare(old: Option<&Value>, new: Option<&Value>, member: Option<Member<'_>>) -> Vec<Row> {
    let mut rows = Vec::new();
    match (old, new) {
        _ if old == new => return as_text(old, new, member),
        (Some(Value::Object(old)), Some(Value::Object(new))) if !old.is_empty() && !new.is_empty() => {
            for key in std::collections::BTreeSet::from_iter(old.keys().chain(new.keys())) {
                rows.extend(compare(old.get(key), new.get(key), Some(Member::Field(key))));
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) if !old.is_empty() && !new.is_empty() => {
            for step in align(old, new) {
                let (was, is) = match step {
                    Step::Same(was, is) | Step::Kept(was, is) => (old.get(was), new.get(is)),
                    Step::Removed(was) | Step::MovedOut(was) => (old.get(was), None),
                    Step::Added(is) | Step::MovedIn(_, is) => (None, new.get(is)),
                };
                rows.extend(compare(was, is, Some(Member::Item)));
            }
        }
        _ => return as_text(old, new, member),
    }
    let Some(member) = member else { return rows };
    // Like kubectl, do not indent a list under its key.
    let indents = match member {
        Member::Item => ["- ", "  "],
        Member::Field(_) if old.is_some_and(Value::is_array) => ["", ""],
        Member::Field(_) => ["  ", "  "],
    };
    indent(rows.iter_mut().filter_map(|row| row.before.as_mut()), indents);
    indent(rows.iter_mut().filter_map(|row| row.after.as_mut()), indents);
    if let Member::Field(key) = member {
        let heading = Some(yaml::to_string(&json!({key: {}})).replace(" {}\n", ""));
        rows.insert(0, Row { before: heading.clone(), after: heading, differs: false });
    }
    rows
}

fn indent<'a>(lines: impl Iterator<Item = &'a mut String>, [first, rest]: [&str; 2]) {
    lines.enumerate().for_each(|(number, line)| line.insert_str(0, if number == 0 { first } else { rest }));
}

fn as_text(old: Option<&Value>, new: Option<&Value>, member: Option<Member<'_>>) -> Vec<Row> {
    let yaml = |value: &Value| match member {
        Some(Member::Field(key)) => yaml::to_string(&json!({key: value})),
        Some(Member::Item) => yaml::to_string(&json!([value])),
        None => yaml::to_string(value),
    };
    let old = old.map(yaml).unwrap_or_default();
    let new = new.map(yaml).unwrap_or_default();
    let difference = line_diff(&old, &new);
    let line = |line: &&str| line.trim_end_matches('\n').to_owned();
    let mut rows = Vec::new();
    for (tag, old, new) in difference.ops().iter().map(|operation| operation.as_tag_tuple()) {
        let old = &difference.old_slices()[old];
        let new = &difference.new_slices()[new];
        rows.extend((0..old.len().max(new.len())).map(|at| Row {
            before: old.get(at).map(line),
            after: new.get(at).map(line),
            differs: tag != DiffTag::Equal,
        }));
    }
    rows
}
