//! One event: what it changed, its cause and effects, and the ways to undo it.

use axum::{Json, extract::Path};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use wakeline_history::{
    Lifecycle, ObjectState,
    describe::{self, REDACTED_CHANGED},
    field_changes::{self, Changes, with_redactions_marked},
    restore::{Item, SuppliedValues},
    yaml,
};
use wakeline_schemas::{Action, Change, Data, Event, Family, Outcome, escaping::printable};

use super::{ApiError, ApiResult, Request, command, rows::object_of};
use crate::{
    diff,
    index::{Entry, Mark},
};

const MOST_LINKS: usize = 50;
const INSTANT: SignedDuration = SignedDuration::from_micros(1);

fn state_of(event: &Event) -> Option<Value> {
    ObjectState::of(event.clone()).map(|state| with_redactions_marked(&state.object, event))
}

/// Both sides of a redacted change look the same, so this marks the new one.
fn with_redacted_changes(mut object: Value, event: &Event) -> Value {
    for pointer in field_changes::redacted_changes(event) {
        if let Some(value) = object.pointer_mut(pointer) {
            *value = format!("{} ({REDACTED_CHANGED})", value.as_str().unwrap_or(field_changes::REDACTED)).into();
        }
    }
    object
}

impl Request {
    async fn state_before(&self, event: &Event) -> ApiResult<Option<Value>> {
        let Some(topic) = object_of(event) else { return Ok(None) };
        let history = self.history();
        let [snapshot] = history.snapshots(&history.select_topic(&topic), [event.time - INSTANT]).await?;
        Ok(snapshot.state(&topic).await?.map(|state| with_redactions_marked(&state.object, &state.event)))
    }

    /// The heading, and the states before and after.
    async fn sides(&self, event: &Event) -> ApiResult<(&'static str, Option<Value>, Option<Value>)> {
        if let Some((outcome, data)) = event.outcome() {
            let heading = if outcome == Outcome::Planned { "What it would do" } else { "What it wrote" };
            // Once a write is made, the state before this event may already have it.
            let is_ahead = matches!(outcome, Outcome::Planned | Outcome::Started);
            return Ok(match &data.actions[..] {
                [Action::Create { object }] => (heading, None, Some(Value::clone(object))),
                [Action::Patch { patch, .. }] => {
                    let before = if is_ahead { self.state_before(event).await? } else { None };
                    let mut after = before.clone().unwrap_or_default();
                    if before.is_some() {
                        json_patch::merge(&mut after, patch)
                    } else {
                        after.clone_from(patch)
                    }
                    (heading, before, Some(after))
                }
                [Action::Delete { .. }] if outcome == Outcome::Planned => {
                    ("What it would delete", self.state_before(event).await?, None)
                }
                _ => ("The outcome", None, Some(json!(data))),
            });
        }
        Ok(match (state_of(event), event.patch()) {
            (None, _) => ("The event", None, Some(json!(event.data))),
            (Some(after), Some(_)) => {
                let before = field_changes::before_update(event).map(|before| with_redactions_marked(&before, event));
                ("What changed", before, Some(with_redacted_changes(after, event)))
            }
            (last, None) if ObjectState::is_ended_by(event) => ("As it last was", last, None),
            (after, None) if event.topic().family == Family::Plugin => {
                ("What changed", self.state_before(event).await?, after)
            }
            (after, None) => ("The object", None, after),
        })
    }

    /// The `--at` with which `restore` gives the state of this event. It needs none for the last deletion.
    async fn restore_time(&self, event: &Event) -> ApiResult<Option<Timestamp>> {
        if event.change() != Some(Change::Deleted) {
            return Ok(Some(event.time));
        }
        let mut later = self
            .history()
            .store
            .scan([event.topic().filter()], wakeline_bus::log::Start::Sequence(event.sequence + 1))
            .headers_only();
        Ok(later.next().await?.map(|_| event.time - INSTANT))
    }

    fn command_on(&self, event: &Event, verb: &str, time: Option<(&str, Timestamp)>) -> Option<String> {
        let object = event.object()?.reference();
        let mut words = vec![verb.to_owned(), describe::name(&object)];
        words.extend(object.namespace.into_iter().flat_map(|namespace| ["-n".to_owned(), namespace]));
        words.extend(time.into_iter().flat_map(|(flag, time)| [flag.to_owned(), time.to_string()]));
        if self.history().clusters().len() > 1 {
            words.extend(["--cluster".to_owned(), event.topic().origin.clone()]);
        }
        words.extend(self.app.archives.iter().flat_map(|archive| ["--from".to_owned(), archive.clone()]));
        Some(command(&Vec::from_iter(words.iter().map(String::as_str))))
    }
}

pub async fn detail(Path(sequence): Path<String>, request: Request) -> ApiResult {
    let event = request.event(&sequence).await?;
    request.on_a_thread(&super::OF_EVENTS, async move |request| detail_of(request, event).await).await
}

async fn detail_of(request: Request, event: Event) -> ApiResult {
    let (heading, before, after) = request.sides(&event).await?;
    let row = request.row(&event);
    let undo = match event.change() {
        Some(Change::Deleted) => {
            request.command_on(&event, "restore", request.restore_time(&event).await?.map(|time| ("--at", time)))
        }
        Some(Change::Updated) => request.command_on(&event, "revert", Some(("--to", event.time - INSTANT))),
        _ => None,
    };
    let changes = Changes::of(&event, None);
    let omitted = if let Data::Change(data) = &event.data { &data.omitted[..] } else { &[] };
    let remarks =
        changes.unseen.map(|unseen| format!("There was {unseen}.")).into_iter().chain(omitted_remark(omitted));
    let has_secrets = matches!(&event.data, Data::Change(data) if !data.redacted.is_empty());
    let has_manifest = event.object().is_some() && Lifecycle::of(&event) != Some(Lifecycle::Left);
    Ok(Json(json!({"row": row, "subject": event.subject.to_string(), "heading": heading,
        "diff": diff::between(before, after), "remarks": Vec::from_iter(remarks), "undo": undo,
        "hasManifest": has_manifest, "hasRedactions": has_secrets})))
}

fn omitted_remark(pointers: &[String]) -> Option<String> {
    let field = |pointer: &String| {
        if pointer == "/" { "content".to_owned() } else { pointer.trim_start_matches('/').replace('/', ".") }
    };
    let fields = Vec::from_iter(pointers.iter().map(field)).join(", ");
    (!pointers.is_empty()).then(|| format!("The log does not keep its {fields}."))
}

pub async fn links(Path(sequence): Path<String>, request: Request) -> ApiResult {
    let event = request.event(&sequence).await?;
    request
        .on_a_thread(&super::OF_EVENTS, async move |request| {
            let history = request.history();
            let (cause, followers) = {
                let index = request.app.timeline.index_with(event.sequence);
                let index = index.read();
                let cause = index.entry(event.sequence).and_then(|entry| entry.announcement().or(entry.rollout()));
                let followers = [Entry::announcement, Entry::rollout]
                    .into_iter()
                    .flat_map(|link| index.linked_to(event.sequence, link));
                (
                    cause,
                    Vec::from_iter(
                        followers
                            .filter(|entry| index.class(entry).mark != Mark::Status)
                            .take(MOST_LINKS)
                            .map(|entry| entry.sequence),
                    ),
                )
            };
            let mut causes = Vec::new();
            if let Some(sequence) = cause {
                causes.extend(request.find_event(sequence).await?);
            }
            let first = history.cause(causes.first().unwrap_or(&event)).await?;
            causes.splice(..0, request.visible_events(first).await?);
            let mut effects = request.visible_events(history.effects(&[&event], "*").await?).await?;
            effects.retain(|effect| !matches!(effect.outcome(), Some((Outcome::Started, _))));
            for sequence in followers {
                effects.extend(request.find_event(sequence).await?);
            }
            effects.sort_by_key(|effect| effect.sequence);
            let rows =
                |events: &[Event]| Vec::from_iter(events.iter().take(MOST_LINKS).map(|event| request.row(event)));
            Ok(Json(json!({"causes": rows(&causes), "effects": rows(&effects)})))
        })
        .await
}

/// The text is what `command` prints.
pub async fn manifest(Path(sequence): Path<String>, request: Request) -> ApiResult {
    let event = request.event(&sequence).await?;
    request
        .on_a_thread(&super::OF_EVENTS, async move |request| {
            let missing = || ApiError::not_found("Only a Kubernetes object has a manifest.");
            let at = request.restore_time(&event).await?;
            let command = request.command_on(&event, "restore", at.map(|time| ("--at", time))).ok_or_else(missing)?;
            let found = request.history().find_deleted(event.topic(), at, None).await?;
            let item = Item::new(&found.states[0], false, drop).ok_or_else(missing)?;
            let completed =
                item.complete(&mut SuppliedValues::new(Vec::new(), std::slice::from_ref(&item), None)?).await;
            let (text, problem) = match (completed, &item.manifest) {
                (Ok(object), _) => (Some(format!("---\n{}", yaml::to_string(&object))), None),
                (Err(error), manifest) => (
                    manifest.as_ref().ok().map(|manifest| manifest.as_comment()),
                    Some(printable(&format!("{error:#}"))),
                ),
            };
            let notes = item.manifest.as_ref().map(|manifest| &manifest.notes[..]).unwrap_or_default();
            Ok(Json(json!({"text": text, "problem": problem, "notes": notes, "command": command})))
        })
        .await
}

#[test]
fn omitted_fields_are_named_by_their_paths_and_a_lost_body_as_the_content() {
    let fields = ["/spec".to_owned(), "/metadata/labels".to_owned()];
    assert_eq!(omitted_remark(&fields).unwrap(), "The log does not keep its spec, metadata.labels.");
    assert_eq!(omitted_remark(&["/".to_owned()]).unwrap(), "The log does not keep its content.");
    assert_eq!(omitted_remark(&[]), None);
}
