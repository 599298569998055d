//! Changed fields as the lines of a coloured diff.

use anstyle::AnsiColor;
use serde_json::Value;
use wakeline_history::{
    describe::{MOVED, REDACTED_CHANGED},
    field_changes::{Edit, Field, line_diff},
};
use wakeline_schemas::escaping::shortened;

const MAX_VALUE_CHARS: usize = 400;

pub fn print(fields: &[Field]) -> std::io::Result<()> {
    for Field { path, edit } in fields {
        let print = |sign: char, colour: AnsiColor, text: &str| {
            super::styled(colour.on_default(), &format!("    {sign} {path}: {}", shortened(text, MAX_VALUE_CHARS)))
        };
        match edit {
            Edit::Added(new) => print('+', AnsiColor::Green, &new.to_string())?,
            Edit::Removed(old) => print('-', AnsiColor::Red, &old.to_string())?,
            Edit::Replaced { old, new } => {
                let (old, new) = changed_lines(old, new);
                old.iter().try_for_each(|line| print('-', AnsiColor::Red, line))?;
                new.iter().try_for_each(|line| print('+', AnsiColor::Green, line))?;
            }
            Edit::Redacted => print('~', AnsiColor::Yellow, REDACTED_CHANGED)?,
            Edit::Moved => print('~', AnsiColor::Yellow, MOVED)?,
        }
    }
    Ok(())
}

/// For a multi-line string, such as a file in a ConfigMap, gives only the lines that differ.
fn changed_lines(old: &Value, new: &Value) -> (Vec<String>, Vec<String>) {
    match (old.as_str(), new.as_str()) {
        (Some(old), Some(new)) if old.contains('\n') => {
            let difference = line_diff(old, new);
            let side = |tag| {
                let changes = difference.iter_all_changes().filter(|change| change.tag() == tag);
                changes.map(|change| format!("| {}", change.value().trim_end_matches('\n'))).collect()
            };
            (side(similar::ChangeTag::Delete), side(similar::ChangeTag::Insert))
        }
        _ => (vec![old.to_string()], vec![new.to_string()]),
    }
}
