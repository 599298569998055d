//! A patch as the lines of a coloured diff.

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use wakeline_schemas::{
    PatchOp,
    text::{pointer_steps, shortened},
};

use crate::output;

/// These change with nearly everything else, and tell a person nothing.
const BOOKKEEPING: [&str; 2] = ["/metadata/resourceVersion", "/metadata/generation"];
const LONGEST_VALUE: usize = 400;

/// One field that came, went or changed.
pub struct Field<'a> {
    pub path: String,
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
}

/// A map that came or went whole, such as the first label, counts as its keys.
pub fn of(patch: &[PatchOp]) -> Vec<Field<'_>> {
    let mut fields = Vec::new();
    for operation in patch.iter().filter(|operation| !BOOKKEEPING.contains(&operation.path())) {
        let path = pointer_steps(operation.path()).collect::<Vec<_>>().join(".");
        let (old, new) = match operation {
            PatchOp::Add { value, .. } => (None, Some(value)),
            PatchOp::Remove { old, .. } => (Some(old), None),
            PatchOp::Replace { value, old, .. } => (Some(old), Some(value)),
        };
        match old.xor(new).and_then(Value::as_object).filter(|members| !members.is_empty()) {
            Some(members) => fields.extend(members.iter().map(|(key, value)| Field {
                path: format!("{path}.{key}"),
                old: old.and(Some(value)),
                new: new.and(Some(value)),
            })),
            None => fields.push(Field { path, old, new }),
        }
    }
    fields
}

pub fn print(patch: &[PatchOp]) -> std::io::Result<()> {
    for Field { path, old, new } in of(patch) {
        let (old_lines, new_lines) = changed_lines(old, new);
        for (sign, colour, lines) in [('-', AnsiColor::Red, old_lines), ('+', AnsiColor::Green, new_lines)] {
            for line in lines {
                let line = format!("    {sign} {path}: {}", shortened(&line, LONGEST_VALUE));
                output::styled(Style::new().fg_color(Some(colour.into())), &line)?;
            }
        }
    }
    Ok(())
}

/// Of a text with many lines, such as a file in a ConfigMap, only those that differ.
fn changed_lines(old: Option<&Value>, new: Option<&Value>) -> (Vec<String>, Vec<String>) {
    match (old.and_then(Value::as_str), new.and_then(Value::as_str)) {
        (Some(old), Some(new)) if old.contains('\n') => {
            let difference = line_diff(old, new);
            let side = |tag| {
                let changes = difference.iter_all_changes().filter(|change| change.tag() == tag);
                changes.map(|change| format!("| {}", change.value().trim_end_matches('\n'))).collect()
            };
            (side(similar::ChangeTag::Delete), side(similar::ChangeTag::Insert))
        }
        _ => (old.iter().map(ToString::to_string).collect(), new.iter().map(ToString::to_string).collect()),
    }
}

/// Past a deadline it settles for a coarser answer, so a huge text cannot stall it.
pub fn line_diff<'a>(old: &'a str, new: &'a str) -> similar::TextDiff<'a, 'a, 'a, str> {
    similar::TextDiff::configure().timeout(std::time::Duration::from_millis(300)).diff_lines(old, new)
}
