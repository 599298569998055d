//! The queries that the index answers: rows with their chart, lanes, and the values of a filter.

use std::{cmp::Reverse, collections::HashMap, sync::atomic::Ordering};

use axum::{Json, extract::Path};
use jiff::Timestamp;
use serde::{Deserialize, de::IntoDeserializer};
use serde_json::{Value, json};
use wakeline_history::LimitationKind;
use wakeline_schemas::{Family, GroupKind};

use super::{ApiError, ApiResult, Request};
use crate::{
    access::WITHHELD,
    index::{self, Class, Field, Matcher},
};

const PAGE_SIZE: u64 = 50;
const MOST_VALUES: usize = 30;

impl Request {
    /// Gives what `search` finds, and what the page must know of the index.
    async fn search<T>(&self, search: impl FnOnce(&Matcher<'_>, i64) -> T) -> ApiResult<(T, Value)> {
        let filter = self.event_filter()?;
        let (since, until) = (filter.since, filter.until);
        let shared = self.app.timeline.index_for(since, until);
        let classes = shared.read().classes();
        let selection = self.selection(None).await?;
        let (criteria, is_checking_rights) = self.criteria(filter, &selection, &classes).await?;
        let history = self.history();
        let is_live = history.store.log.is_some() && !history.is_copy;
        let end = if is_live { Timestamp::now() } else { history.period.end };
        let (found, mut state) = {
            let index = shared.read();
            let oldest = index.entries().next().filter(|_| index.is_cut).map(|entry| entry.millis());
            let cut = oldest.filter(|oldest| since.is_none_or(|since| since.as_millisecond() < *oldest));
            let is_behind = self.app.timeline.behind.load(Ordering::Relaxed) > 2000;
            let state = json!({"isLoading": index.is_loading || is_checking_rights || is_behind, "cutAt": cut, "problem": index.problem,
                "follows": is_live && until.is_none_or(|until| until > end - jiff::SignedDuration::from_secs(1))});
            (search(&Matcher::new(&index, &criteria), end.as_millisecond()), state)
        };
        let mut limitations = history.limitations(&selection, since, until);
        limitations.retain(|limitation| limitation.kind != LimitationKind::Filtered);
        if state["problem"].is_string() && !self.viewer.sees_everything().await? {
            state["problem"] = WITHHELD.into();
        }
        state["notes"] = self.notes(limitations).await?.into();
        Ok((found, state))
    }
}

fn with(mut state: Value, more: Value) -> Json<Value> {
    json_patch::merge(&mut state, &more);
    Json(state)
}

pub async fn events(request: Request) -> ApiResult {
    let (before, rollout) = (request.number("before")?, request.number("rollout")?);
    let limit = request.number("limit")?.unwrap_or(PAGE_SIZE).clamp(1, 500) as usize;
    let (page, state) = request.search(|matcher, end| index::page(matcher, end, before, rollout, limit)).await?;
    let older = page.rows.last().map(|((sequence, _), _)| *sequence).filter(|_| page.has_older);
    let (keys, summaries): (Vec<_>, Vec<_>) = page.rows.into_iter().unzip();
    let mut rows = request.rows(keys).await?;
    rows.iter_mut()
        .zip(summaries)
        .for_each(|(row, summary)| row.iter_mut().for_each(|row| row.rollout.clone_from(&summary)));
    let Json(mut answer) = with(
        state,
        json!({"count": page.matching, "from": page.extent.start(), "to": page.extent.end(), "older": older, "newer": page.newer}),
    );
    answer["bars"] = json!(page.bars);
    answer["rows"] = json!(Vec::from_iter(rows.into_iter().flatten()));
    Ok(Json(answer))
}

pub async fn lanes(request: Request) -> ApiResult {
    let search = |matcher: &Matcher<'_>, end| {
        let extent = matcher.extent(end);
        (index::lanes(matcher, &extent), extent)
    };
    let (((lanes, has_more), extent), state) = request.search(search).await?;
    Ok(with(state, json!({"lanes": lanes, "hasMore": has_more, "from": extent.start(), "to": extent.end()})))
}

/// The commonest values among the events that the other filters take. `typed` narrows them.
pub async fn values(Path(name): Path<String>, mut request: Request) -> ApiResult {
    let field = Field::deserialize(name.as_str().into_deserializer());
    let field = field.map_err(|_: serde::de::value::Error| ApiError::not_found("There is no such filter."))?;
    request.parameters.remove(&name);
    let catalog = request.history().catalog(request.app.cluster.as_deref().unwrap_or("*"));
    let mut kinds = HashMap::new();
    for resource in catalog.all() {
        kinds.insert(resource.group_kind().key(), resource.full_name());
        kinds.insert(format!("{}.{}", GroupKind::group_token(&resource.group), resource.plural), resource.full_name());
    }
    let kind_of =
        |class: &Class| match (class.subject.topic.family, &class.subject.topic.key.split('.').collect::<Vec<_>>()[..])
        {
            (Family::K8s | Family::Audit, [group, kind, ..]) | (Family::Fn, [_, group, kind, ..]) => {
                kinds.get(&format!("{group}.{kind}")).cloned()
            }
            (Family::Openstack, [_, resource, ..]) => Some(format!("{resource}s.openstack")),
            (Family::Plugin, _) => Some("plugins".to_owned()),
            _ => None,
        };
    let (counts, state) = request.search(|matcher, _| index::values(matcher, field, kind_of)).await?;
    let typed = request.text("typed").unwrap_or_default().to_lowercase();
    let mut found = Vec::from_iter(
        counts
            .into_iter()
            .filter_map(|(value, count)| Some((value.to_lowercase().find(&typed)? > 0, Reverse(count), value))),
    );
    found.sort_unstable();
    let values =
        found.iter().take(MOST_VALUES).map(|(_, Reverse(count), value)| json!({"value": value, "count": count}));
    Ok(Json(
        json!({"values": Vec::from_iter(values), "hasMore": found.len() > MOST_VALUES || state["isLoading"] == true}),
    ))
}
