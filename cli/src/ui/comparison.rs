//! Two states of an object as YAML, line beside line.

use serde::Serialize;
use serde_json::Value;
use similar::DiffTag;
use wakeline_schemas::text::{printable, shortened};

use crate::fields::line_diff;

const CONTEXT: usize = 4;
const MOST_ROWS: usize = 2000;

/// A side is absent where the other has a line more. Both are where lines were left out.
#[derive(Serialize)]
pub struct Row {
    before: Option<String>,
    after: Option<String>,
    differs: bool,
}

pub fn rows(before: Option<&Value>, after: Option<&Value>) -> anyhow::Result<Vec<Row>> {
    let yaml = |state: Option<&Value>| state.map(serde_saphyr::to_string).transpose().map(Option::unwrap_or_default);
    let (old, new) = (yaml(before)?, yaml(after)?);
    let difference = line_diff(&old, &new);
    let mut groups = difference.grouped_ops(CONTEXT);
    if groups.is_empty() {
        groups.push(difference.ops().to_vec());
    }
    let shown = |line: &&str| printable(&shortened(line.trim_end_matches('\n'), 2000));
    let mut rows = Vec::new();
    for group in groups {
        for (tag, old, new) in group.iter().map(|operation| operation.as_tag_tuple()) {
            let (old, new) = (&difference.old_slices()[old], &difference.new_slices()[new]);
            rows.extend((0..old.len().max(new.len()).min(MOST_ROWS)).map(|at| Row {
                before: old.get(at).map(shown),
                after: new.get(at).map(shown),
                differs: tag != DiffTag::Equal,
            }));
        }
        rows.push(Row { before: None, after: None, differs: false });
    }
    rows.pop();
    if rows.len() >= MOST_ROWS {
        rows.truncate(MOST_ROWS);
        rows.push(Row { before: None, after: None, differs: false });
    }
    Ok(rows)
}
