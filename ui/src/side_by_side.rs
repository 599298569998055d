//! A side-by-side YAML diff of two states. Lines are paired only within one field or one list item.

use serde::Serialize;
use serde_json::{Value, json};
use similar::DiffTag;
use wakeline_history::field_changes::line_diff;
use wakeline_schemas::{
    escaping::{printable, shortened},
    list_alignment::{Step, align},
};

const CONTEXT: usize = 4;
const MAX_ROWS: usize = 2000;

/// One side is absent for an added or removed line. Both are absent where lines were left out.
#[derive(Default, Serialize)]
pub struct Row {
    before: Option<String>,
    after: Option<String>,
    differs: bool,
}

pub fn rows(before: Option<&Value>, after: Option<&Value>) -> anyhow::Result<Vec<Row>> {
    let all = compare(before, after, None)?;
    let is_near_a_difference =
        |at: usize| all[at.saturating_sub(CONTEXT)..all.len().min(at + CONTEXT + 1)].iter().any(|row| row.differs);
    let is_unchanged = all.iter().all(|row| !row.differs);
    let shown = |line: &Option<String>| line.as_ref().map(|line| printable(&shortened(line, 2000)));
    let mut rows = Vec::new();
    let mut next = None;
    for (at, row) in all.iter().enumerate().filter(|(at, _)| is_unchanged || is_near_a_difference(*at)) {
        if next.is_some_and(|next| next < at) {
            rows.push(Row::default());
        }
        if rows.len() >= MAX_ROWS {
            rows.push(Row::default());
            break;
        }
        rows.push(Row { before: shown(&row.before), after: shown(&row.after), differs: row.differs });
        next = Some(at + 1);
    }
    Ok(rows)
}

/// Where a value stands in its parent.
#[derive(Clone, Copy)]
enum Member<'a> {
    Field(&'a str),
    Item,
}

fn compare(old: Option<&Value>, new: Option<&Value>, member: Option<Member<'_>>) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    match (old, new) {
        _ if old == new => return as_text(old, new, member),
        (Some(Value::Object(old)), Some(Value::Object(new))) if !old.is_empty() && !new.is_empty() => {
            for key in std::collections::BTreeSet::from_iter(old.keys().chain(new.keys())) {
                rows.extend(compare(old.get(key), new.get(key), Some(Member::Field(key)))?);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) if !old.is_empty() && !new.is_empty() => {
            for step in align(old, new) {
                let (was, is) = match step {
                    Step::Same(was, is) | Step::Kept(was, is) => (old.get(was), new.get(is)),
                    Step::Removed(was) | Step::MovedOut(was) => (old.get(was), None),
                    Step::Added(is) | Step::MovedIn(_, is) => (None, new.get(is)),
                };
                rows.extend(compare(was, is, Some(Member::Item))?);
            }
        }
        _ => return as_text(old, new, member),
    }
    let Some(member) = member else { return Ok(rows) };
    let first_indent = if matches!(member, Member::Item) { "- " } else { "  " };
    indent(rows.iter_mut().filter_map(|row| row.before.as_mut()), first_indent);
    indent(rows.iter_mut().filter_map(|row| row.after.as_mut()), first_indent);
    if let Member::Field(key) = member {
        let heading = Some(format!("{key}:"));
        rows.insert(0, Row { before: heading.clone(), after: heading, differs: false });
    }
    Ok(rows)
}

fn indent<'a>(lines: impl Iterator<Item = &'a mut String>, first: &str) {
    lines.enumerate().for_each(|(number, line)| line.insert_str(0, if number == 0 { first } else { "  " }));
}

fn as_text(old: Option<&Value>, new: Option<&Value>, member: Option<Member<'_>>) -> anyhow::Result<Vec<Row>> {
    let yaml = |value: &Value| match member {
        Some(Member::Field(key)) => serde_saphyr::to_string(&json!({key: value})),
        Some(Member::Item) => serde_saphyr::to_string(&[value].as_slice()),
        None => serde_saphyr::to_string(value),
    };
    let old = old.map(yaml).transpose()?.unwrap_or_default();
    let new = new.map(yaml).transpose()?.unwrap_or_default();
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
    Ok(rows)
}
