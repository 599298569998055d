//! One object's history, and who last set each of its fields.

use std::collections::VecDeque;

use axum::{Json, extract::Path};
use serde_json::json;
use wakeline_history::{Entry, EventFilter, FieldOrigin};
use wakeline_schemas::{
    Change, Family, Subject, Topic,
    escaping::{printable, shortened},
};

use super::{
    ApiError, ApiResult, Request,
    rows::{Row, User},
};
use crate::index::is_remote;

const MOST_ROWS: usize = 200;

impl Request {
    pub(super) async fn object(&self, topic: &str) -> ApiResult<Topic> {
        let subject = format!("{topic}.{}", Change::Listed).parse::<Subject>().ok();
        let topic = subject
            .map(|subject| subject.topic)
            .filter(|topic| matches!(topic.family, Family::K8s | Family::Openstack | Family::Plugin));
        self.keep_visible(Vec::from_iter(topic), |topic| topic).await?.pop().ok_or_else(no_such_object)
    }
}

fn no_such_object() -> ApiError {
    ApiError::not_found("There is no such object. The log may have dropped it, or you may not see it.")
}

pub async fn history(Path(topic): Path<String>, request: Request) -> ApiResult {
    let topic = request.object(&topic).await?;
    let (before, filter) = (request.number("before")?, request.event_filter()?);
    request
        .on_a_thread(&super::OF_OBJECTS, async move |request| history_page(request, topic, filter, before).await)
        .await
}

async fn history_page(request: Request, topic: Topic, filter: EventFilter, before: Option<u64>) -> ApiResult {
    let mut life = request.history().object_history(&topic).await?;
    let (mut rows, mut has_older, mut last) = (VecDeque::new(), false, None);
    life.for_each(|entry, previous| {
        let Entry { event, actor, is_carried_out, .. } = entry;
        let is_wanted = !is_remote(event)
            && !entry.repeats(previous)
            && !is_carried_out
            && filter.takes_subject(&event.subject)
            && before.is_none_or(|before| event.sequence < before);
        if is_wanted || event.topic() == &topic {
            let row =
                request.with_function(Row::new(request.history(), event, previous, actor.as_ref()), actor.as_ref());
            last = if event.topic() == &topic { Some(row.clone()) } else { last.take() };
            rows.extend(is_wanted.then_some((event.sequence, row)));
        }
        has_older |= rows.len() > MOST_ROWS && rows.pop_front().is_some();
        Ok(())
    })?;
    let last = last.ok_or_else(no_such_object)?;
    let older = rows.front().map(|(sequence, _)| *sequence).filter(|_| has_older);
    let unknown = request.unknown(life.unknown.as_ref()).await?;
    let rows = Vec::from_iter(rows.into_iter().rev().map(|(_, row)| row));
    Ok(Json(json!({"last": last, "rows": rows, "older": older, "unknown": unknown,
        "notes": request.notes(life.limitations).await?})))
}

pub async fn fields(Path(topic): Path<String>, request: Request) -> ApiResult {
    let topic = request.object(&topic).await?;
    let until = request.time("to")?;
    request
        .on_a_thread(&super::OF_OBJECTS, async move |request| {
            let blame = request.history().blame(&topic, until).await?;
            let field = |FieldOrigin { path, value, time, is_exact, actor }: &FieldOrigin| {
                json!({"path": printable(path), "value": printable(&shortened(&value.to_string(), 300)), "time": time,
                    "isExact": is_exact, "who": User::of(actor.as_ref(), None)})
            };
            Ok(Json(json!({"fields": Vec::from_iter(blame.fields.iter().take(2000).map(field)),
                "count": blame.fields.len(), "deleted": blame.deleted})))
        })
        .await
}
