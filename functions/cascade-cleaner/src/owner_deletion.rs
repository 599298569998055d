//! What the log says about an owner's deletion: its propagation policy, and which changes came after it.

use wakeline_sdk::{prelude::*, schemas::Data};

use crate::verdict::Verdict;

/// Older deletions are not acted on.
pub const MAX_DELETION_AGE: SignedDuration = SignedDuration::from_hours(1);
/// Kinds are watched separately, so a dependent can reach the log a moment after its owner's deletion.
pub const LOG_SKEW: SignedDuration = SignedDuration::from_secs(2);
/// An interrupted watch lags by more. An object first seen this long after the deletion counts as newer than it.
pub const MAX_WATCH_DELAY: SignedDuration = SignedDuration::from_secs(10);
/// How long the cleaner waits for a change that has happened to reach the log.
const MAX_LOG_WAIT: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy)]
pub struct Deletion<'a> {
    pub event: &'a Event,
    pub grace: SignedDuration,
    pub unknown_policy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Cascade,
    Orphan,
    Unknown,
}

fn has_finalizer(object: &Object, name: &str) -> bool {
    object.items("/metadata/finalizers").iter().any(|finalizer| finalizer == name)
}

/// The policy shows as a finalizer. Where another finalizer outlives that one, only an earlier event has it.
pub async fn policy(deletion: &Event, view: &View) -> Result<Policy> {
    let Some(owner) = deletion.object() else { return Ok(Policy::Unknown) };
    if has_finalizer(owner, "orphan") {
        return Ok(Policy::Orphan);
    }
    if deletion.is_inferred() {
        return Ok(Policy::Unknown);
    }
    if !owner.is_deleting() || has_finalizer(owner, "foregroundDeletion") {
        return Ok(Policy::Cascade);
    }
    let history = view.history(&owner.reference()).await?;
    let events = history
        .iter()
        .filter_map(|event| Some((event, event.present_object().filter(|state| state.uid() == owner.uid())?)));
    let terminating: Vec<(&Event, &Object)> = events.filter(|(_, state)| state.is_deleting()).collect();
    let start_is_logged = terminating.first().is_some_and(|(event, _)| event.change() == Some(Change::Updated));
    Ok(if terminating.iter().any(|(_, state)| has_finalizer(state, "orphan")) {
        Policy::Orphan
    } else if start_is_logged && terminating.iter().all(|(event, _)| !event.is_inferred()) {
        Policy::Cascade
    } else {
        Policy::Unknown
    })
}

impl Deletion<'_> {
    /// Keeps a dependent that was created or edited after the deletion. Waits while the log lags behind `live`.
    pub async fn keeps_if_newer(&self, live: &Object, view: &View) -> Result<Option<Verdict>> {
        let history = view.history(&live.reference()).await?;
        let events: Vec<&Event> = history
            .iter()
            .filter(|event| event.present_object().is_some_and(|state| state.uid() == live.uid()))
            .collect();
        if events.is_empty() && self.is_last_change_after(live) {
            return Ok(None);
        }
        if events.last().and_then(|event| event.object()).is_none_or(|logged| live.is_newer_than(logged)) {
            let why = "the log lacks its latest state, so it may have been edited since";
            return Ok(Some(self.wait_for_log(why.into(), view)));
        }
        let (before, since): (Vec<&Event>, Vec<&Event>) = events.iter().partition(|event| !self.precedes(event));
        let why = match before.last() {
            Some(last) if !self.precedes(events[0]) => {
                if !since.iter().any(|event| is_edit(event, live, last.time)) {
                    return Ok(None);
                }
                "it was edited since"
            }
            _ => "it was created or first seen since",
        };
        Ok(Some(Verdict::Keep(why.to_owned())))
    }

    /// Waits for up to `MAX_LOG_WAIT`, and then keeps the dependent.
    pub fn wait_for_log(&self, why: String, view: &View) -> Verdict {
        if view.now() > self.event.time + self.grace + MAX_LOG_WAIT {
            Verdict::Keep(why)
        } else {
            Verdict::WaitUntil(view.now() + LOG_SKEW)
        }
    }

    /// Whether etcd's versions show, with no help from the log, that nothing has touched `live` since the deletion.
    fn is_last_change_after(&self, live: &Object) -> bool {
        !self.event.is_inferred()
            && self.event.object().is_some_and(|owner| owner.is_newer_than(live))
            && live.created().is_some_and(|created| created <= self.event.time)
    }

    /// The log gives no order between kinds, but etcd's versions do. Time covers kinds that are stored apart, and
    /// inferred events, whose moment is unknown: those found in one catching-up may have come in any order.
    fn precedes(&self, other: &Event) -> bool {
        let after = other.time.duration_since(self.event.time);
        match (self.event.object(), other.object()) {
            _ if self.event.is_inferred() => {
                after > if other.is_inferred() { SignedDuration::from_mins(-5) } else { -LOG_SKEW }
            }
            (Some(owner), Some(state)) => {
                state.is_newer_than(owner) || (after > MAX_WATCH_DELAY && other.change() != Some(Change::Listed))
            }
            _ => true,
        }
    }
}

/// Controllers remove finalizers and owner references once an owner is deleted. That is not an edit.
/// `seen` is when the log last had `live` before the deletion.
fn is_edit(event: &Event, live: &Object, seen: Timestamp) -> bool {
    let Data::Change(data) = &event.data else { return false };
    let paths = data.patch.iter().flatten().map(|operation| operation.path());
    let paths: Vec<&str> = paths.filter(|path| *path != "/metadata/resourceVersion").collect();
    let is_by_controller = |path: &str| {
        ["/metadata/finalizers", "/metadata/ownerReferences", "/status"].iter().any(|field| path.starts_with(field))
    };
    match event.change() {
        Some(Change::Updated) if !paths.is_empty() => !paths.into_iter().all(is_by_controller),
        // A patch with nothing in it stands for a change to a value that is redacted or not published.
        Some(Change::Updated) => !is_metadata_only(event) || !has_changed_only_status(live, seen),
        change => change == Some(Change::Entered),
    }
}

/// Whether the event lacks whole top-level fields of its object.
pub fn is_metadata_only(event: &Event) -> bool {
    matches!(&event.data, Data::Change(data) if data.omitted.iter().any(|pointer| !pointer.trim_start_matches('/').contains('/')))
}

/// For an object whose metadata has not changed since `seen`.
fn has_changed_only_status(live: &Object, seen: Timestamp) -> bool {
    // The server counts each other change in `generation`, where the kind has one.
    if live["metadata"]["generation"].is_u64() && live["status"].is_object() {
        return true;
    }
    let last_write = |to_status: bool| {
        let entries = live.items("/metadata/managedFields").iter();
        let entries = entries.filter(|entry| (entry["subresource"] == "status") == to_status);
        entries.filter_map(|entry| Some(entry["time"].as_str()?.parse::<Timestamp>().ok()?.as_second())).max()
    };
    last_write(true).is_some_and(|second| second >= seen.as_second())
        && last_write(false).is_some_and(|second| second <= seen.as_second())
}
