//! Changed fields as the lines of a coloured diff.

use anstyle::AnsiColor;
use serde_json::Value;
use similar::ChangeTag;
use wakeline_history::{
    describe::{MOVED, REDACTED_CHANGED},
    field_changes::{Edit, Field},
    line_diff,
};

use super::Output;

const MAX_VALUE_CHARS: usize = 400;
const OLD: (char, AnsiColor) = ('-', AnsiColor::Red);
const NEW: (char, AnsiColor) = ('+', AnsiColor::Green);

pub fn print(fields: &[Field], output: Output) -> std::io::Result<()> {
    for Field { path, edit } in fields {
        let print = |(sign, colour): (char, AnsiColor), text: &str| {
            super::styled(
                colour.on_default(),
                &format!("    {sign} {path}: {}", output.shortened(text, MAX_VALUE_CHARS)),
            )
        };
        match edit {
            Edit::Added(new) => print(NEW, &new.to_string())?,
            Edit::Removed(old) => print(OLD, &old.to_string())?,
            // Of a multi-line string, such as a file in a ConfigMap, only the lines that differ.
            Edit::Replaced { old: Value::String(old), new: Value::String(new) } if old.contains('\n') => {
                let difference = line_diff(old, new);
                for (tag, side) in [(ChangeTag::Delete, OLD), (ChangeTag::Insert, NEW)] {
                    let mut lines = difference.iter_all_changes().filter(|line| line.tag() == tag);
                    lines.try_for_each(|line| print(side, &format!("| {}", line.value().trim_end_matches('\n'))))?;
                }
            }
            Edit::Replaced { old, new } => {
                print(OLD, &old.to_string())?;
                print(NEW, &new.to_string())?;
            }
            Edit::Redacted => print(('~', AnsiColor::Yellow), REDACTED_CHANGED)?,
            Edit::Moved => print(('~', AnsiColor::Yellow), MOVED)?,
        }
    }
    Ok(())
}
