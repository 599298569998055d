//! What the log tells of an owner's deletion: how it was asked for, and what happened after it.

use wakeline_sdk::{prelude::*, schemas::Data};

use crate::{Fate, IN_DOUBT_AFTER, LOG_SKEW};

/// A deletion that has happened.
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

fn is_orphaning(object: &Object) -> bool {
    has_finalizer(object, "orphan")
}

/// The policy shows as a finalizer. Where another finalizer outlives that one, only an earlier event has it.
pub async fn policy(deletion: &Event, view: &View) -> Result<Policy> {
    let Some(owner) = deletion.object() else { return Ok(Policy::Unknown) };
    if is_orphaning(owner) {
        return Ok(Policy::Orphan);
    }
    if deletion.is_inferred() {
        return Ok(Policy::Unknown);
    }
    if !owner.is_deleting() || has_finalizer(owner, "foregroundDeletion") {
        return Ok(Policy::Cascade);
    }
    let history = view.history(&owner.reference()).await?;
    let life = history
        .iter()
        .filter_map(|event| Some((event, event.present_object().filter(|state| state.uid() == owner.uid())?)));
    let ending: Vec<(&Event, &Object)> = life.filter(|(_, state)| state.is_deleting()).collect();
    let began_in_sight = ending.first().is_some_and(|(event, _)| event.change() == Some(Change::Updated));
    Ok(if ending.iter().any(|(_, state)| is_orphaning(state)) {
        Policy::Orphan
    } else if began_in_sight && ending.iter().all(|(event, _)| !event.is_inferred()) {
        Policy::Cascade
    } else {
        Policy::Unknown
    })
}

impl Deletion<'_> {
    /// Spares a dependent that was created or edited after the deletion. Undecided while the log lags behind `live`.
    pub async fn spares(&self, live: &Object, view: &View) -> Result<Option<Fate>> {
        let history = view.history(&live.reference()).await?;
        let life: Vec<&Event> = history
            .iter()
            .filter(|event| event.present_object().is_some_and(|state| state.uid() == live.uid()))
            .collect();
        if life.last().and_then(|event| event.object()).is_none_or(|logged| live.is_newer_than(logged)) {
            return Ok(Some(Fate::Undecided(view.now() + LOG_SKEW)));
        }
        let why = if self.precedes(life[0]) {
            "it was created or first seen since"
        } else if life.iter().any(|event| is_edit(event) && self.precedes(event)) {
            "it was edited since"
        } else {
            return Ok(None);
        };
        Ok(Some(Fate::Stays(why.to_owned())))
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
                state.is_newer_than(owner) || (after > IN_DOUBT_AFTER && other.change() != Some(Change::Listed))
            }
            _ => true,
        }
    }
}

/// Controllers let go of an object after its owner has gone, and that is no edit.
fn is_edit(event: &Event) -> bool {
    let Data::Change(data) = &event.data else { return false };
    let paths = || {
        data.patch
            .iter()
            .flatten()
            .map(|operation| operation.path())
            .filter(|path| *path != "/metadata/resourceVersion")
    };
    let lets_go = |path: &str| {
        ["/metadata/finalizers", "/metadata/ownerReferences", "/status"].iter().any(|field| path.starts_with(field))
    };
    match event.change() {
        // A patch with nothing in it stands for a change to a redacted value.
        Some(Change::Updated) => paths().next().is_none() || !paths().all(lets_go),
        change => change == Some(Change::Entered),
    }
}
