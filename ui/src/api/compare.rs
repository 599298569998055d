//! The differences between two moments.

use std::collections::BTreeSet;

use axum::Json;
use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_history::{
    Difference, DifferenceKind, EventFilter, ObjectState, Selection, describe,
    field_changes::{Edit, with_redactions_marked},
};
use wakeline_schemas::escaping::printable;

use super::{ApiError, ApiResult, Request};
use crate::diff;

/// Only the first rows get a diff.
const MOST_DIFFS: usize = 40;
const MOST_ROWS: usize = 300;

pub async fn compare(request: Request) -> ApiResult {
    let filter = request.event_filter()?;
    let from =
        filter.since.ok_or_else(|| ApiError::invalid("from", "give the earlier moment, such as `1h` or `14:00`"))?;
    let to = filter.until.unwrap_or_else(Timestamp::now);
    let selection = match request.text("object") {
        Some(topic) => request.history().select_topic(&request.object(topic).await?),
        // All of the cluster would be read, to show a small part of it.
        None if request.text("namespace").is_none() && !request.viewer.sees_everything().await? => {
            return Err(ApiError::invalid("namespace", "you may see only some namespaces, so choose one"));
        }
        None => request.selection(request.text("name")).await?,
    };
    request
        .on_a_thread(&super::COMPARISONS, async move |request| differences(request, selection, filter, from, to).await)
        .await
}

async fn differences(
    request: Request,
    selection: Selection,
    filter: EventFilter,
    from: Timestamp,
    to: Timestamp,
) -> ApiResult {
    let history = request.history();
    let [earlier, later] = history.snapshots(&selection, [from, to]).await?;
    let topics = BTreeSet::from_iter(earlier.topics().chain(later.topics()));
    // Warnings come and go by themselves.
    let wants_warnings = request.text("kind").is_some() || request.text("object").is_some();
    let topics = topics.into_iter().filter(|topic| wants_warnings || !topic.key.starts_with("core.event."));
    let (mut rows, mut count) = (Vec::new(), 0);
    for topic in request.keep_visible(Vec::from_iter(topics), |topic| topic).await? {
        let found = earlier.differences(&later, topic).await?.into_iter();
        for difference in found.filter_map(|found| if filter.no_status { found.without_status() } else { Some(found) })
        {
            let Difference { kind, before, after, changes, unknown, .. } = difference;
            let has_labels = |state: &ObjectState| filter.takes_labels(Some(&state.object["metadata"]["labels"]));
            let Some(state) = after.iter().chain(&before).find(|state| has_labels(state)) else { continue };
            count += 1;
            if rows.len() == MOST_ROWS {
                continue;
            }
            let side = |state: &Option<ObjectState>| {
                let mut object = state.as_ref().map(|state| with_redactions_marked(&state.object, &state.event))?;
                object.as_object_mut().filter(|_| filter.no_status).map(|fields| fields.remove("status"));
                Some(object)
            };
            let is_shown = kind == DifferenceKind::Changed
                && rows.iter().filter(|row: &&Value| !row["diff"].is_null()).count() < MOST_DIFFS;
            let hidden = changes.fields.iter().filter(|field| field.edit == Edit::Redacted);
            let hidden = hidden.map(|field| format!("{}: {}.", field.path, describe::REDACTED_CHANGED));
            let unseen = changes.unseen.map(|unseen| format!("There was {unseen}."));
            let back = (kind == DifferenceKind::Changed && changes.is_empty())
                .then(|| "It changed, and changed back.".to_owned());
            let remarks = hidden.chain(unseen).chain(back).chain(request.unknown(unknown.as_ref()).await?);
            rows.push(json!({"object": topic.to_string(), "about": printable(&describe::parts(&state.event).0),
                "difference": kind.to_string(),
                "diff": (is_shown && !changes.fields.is_empty()).then(|| diff::between(side(&before), side(&after))),
                "remarks": Vec::from_iter(remarks.map(|text| printable(&text)))}));
        }
    }
    let notes = request.notes(history.limitations(&selection, Some(from), filter.until)).await?;
    Ok(Json(json!({"from": from, "to": to, "count": count, "differences": rows, "notes": notes})))
}
