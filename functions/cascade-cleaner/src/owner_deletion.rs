//! What the log says about an owner's deletion: its propagation policy, and which changes came after it.

use futures::TryStreamExt;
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

/// The policy shows as a finalizer. `None` where another finalizer outlives that one, so only an earlier event has it.
pub fn evident_policy(deletion: &Event, owner: &Object) -> Option<Policy> {
    if has_finalizer(owner, "orphan") {
        Some(Policy::Orphan)
    } else if deletion.is_inferred() {
        Some(Policy::Unknown)
    } else {
        (!owner.is_deleting() || has_finalizer(owner, "foregroundDeletion")).then_some(Policy::Cascade)
    }
}

pub async fn policy(deletion: &Event, owner: &Object, view: &View) -> Result<Policy> {
    if let Some(policy) = evident_policy(deletion, owner) {
        return Ok(policy);
    }
    // Whether the bridge watched each change since the deletion began.
    let mut is_all_watched = None;
    let mut history = view.stream_history(&view.topic(&owner.reference())).await?;
    while let Some(event) = history.try_next().await? {
        let state = event.present_object().filter(|state| state.uid() == owner.uid() && state.is_deleting());
        let Some(state) = state else { continue };
        if has_finalizer(state, "orphan") {
            return Ok(Policy::Orphan);
        }
        *is_all_watched.get_or_insert(event.change() == Some(Change::Updated)) &= !event.is_inferred();
    }
    Ok(if is_all_watched == Some(true) { Policy::Cascade } else { Policy::Unknown })
}

/// Whether someone has edited a dependent, by one event or several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edited {
    No,
    /// The change is to a part of the object that the log lacks.
    UnlessOnlyStatus,
    Yes,
}

impl Deletion<'_> {
    /// Keeps a dependent that was created or edited after the deletion. Waits while the log lags behind `live`.
    pub async fn keeps_if_newer(&self, live: &Object, view: &View) -> Result<Option<Verdict>> {
        let mut logged = None;
        let mut is_first_seen_since = None;
        let mut last_seen_before = None;
        let mut edited = Edited::No;
        let mut history = view.stream_history(&view.topic(&live.reference())).await?;
        while let Some(event) = history.try_next().await? {
            let Some(state) = event.present_object().filter(|state| state.uid() == live.uid()) else { continue };
            logged = Some(state.clone());
            let is_since = self.precedes(&event);
            is_first_seen_since.get_or_insert(is_since);
            if is_since {
                edited = edited.max(edited_by(&event));
            } else {
                last_seen_before = Some(event.time);
            }
        }
        if logged.is_none() && self.follows_last_change_of(live) {
            return Ok(None);
        }
        if logged.is_none_or(|logged| live.is_newer_than(&logged)) {
            let why = "the log lacks its latest state, so it may have been edited since";
            return Ok(Some(self.wait_for_log(why.into(), view)));
        }
        let why = match (last_seen_before.filter(|_| is_first_seen_since == Some(false)), edited) {
            (None, _) => "it was created or first seen since",
            (Some(_), Edited::No) => return Ok(None),
            (Some(seen), Edited::UnlessOnlyStatus) if has_changed_only_status(live, seen) => return Ok(None),
            (Some(_), _) => "it was edited since",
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
    fn follows_last_change_of(&self, live: &Object) -> bool {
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
fn edited_by(event: &Event) -> Edited {
    let Data::Change(data) = &event.data else { return Edited::No };
    let paths = data.patch.iter().flatten().map(|operation| operation.path());
    let paths: Vec<&str> = paths.filter(|path| *path != "/metadata/resourceVersion").collect();
    let is_by_controller = |path: &str| {
        ["/metadata/finalizers", "/metadata/ownerReferences", "/status"].iter().any(|field| path.starts_with(field))
    };
    match event.change() {
        // A patch with nothing in it stands for a change to a value that is redacted or not published.
        Some(Change::Updated) if paths.is_empty() && is_metadata_only(event) => Edited::UnlessOnlyStatus,
        Some(Change::Updated) if !paths.is_empty() && paths.iter().copied().all(is_by_controller) => Edited::No,
        Some(Change::Updated | Change::Entered) => Edited::Yes,
        _ => Edited::No,
    }
}

/// Whether the event lacks whole top-level fields of its object.
pub fn is_metadata_only(event: &Event) -> bool {
    matches!(&event.data, Data::Change(data) if data.omitted.iter().any(|pointer| !pointer.trim_start_matches('/').contains('/')))
}

/// For an object whose metadata has not changed since `seen`, when the log last had it before the deletion.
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
