//! What other deleted workloads have to say about a dependent that they used too.

use wakeline_sdk::{prelude::*, workloads};

use crate::{
    Fate, LOG_SKEW, TOO_OLD,
    deletion::{Deletion, Policy, policy},
    guards::is_kept,
    usage::{can_be_used, uses},
};

/// How long a deletion that has happened is awaited in the log.
const LONGEST_LAG: SignedDuration = SignedDuration::from_mins(5);

impl Deletion<'_> {
    /// Another workload that used `object` has gone too. It may yet come back, or have asked for things to stay.
    pub async fn defers_to_others(&self, object: &Object, view: &View) -> Result<Option<Fate>> {
        let mut undecided_until = None;
        for kind in workloads::kinds().filter(|_| can_be_used(object)).collect::<Vec<_>>() {
            for event in view.last_events(&kind, object.namespace()).await? {
                let is_user = |other: &&Object| other.controller().is_none() && uses(other, object);
                let Some(other) = event.object().filter(is_user).filter(|_| event.topic() != self.event.topic()) else {
                    continue;
                };
                let until = match event.change() {
                    Some(Change::Deleted) => {
                        if let Some(why) = self.wish_of(&event, other, view).await? {
                            return Ok(Some(Fate::Stays(format!("{} used it too, and {why}", other.reference()))));
                        }
                        event.time + self.grace
                    }
                    // Its deletion has yet to reach the log.
                    Some(change) if change.is_present() && view.live_get(&other.reference()).await?.is_none() => {
                        if view.now() > self.event.time + self.grace + LONGEST_LAG {
                            let why = format!("{} used it too, and the log lacks its deletion", other.reference());
                            return Ok(Some(Fate::Stays(why)));
                        }
                        view.now() + LOG_SKEW
                    }
                    _ => continue,
                };
                undecided_until = undecided_until.max(Some(until).filter(|until| *until > view.now()));
            }
        }
        Ok(undecided_until.map(Fate::Undecided))
    }

    async fn wish_of(&self, deletion: &Event, other: &Object, view: &View) -> Result<Option<&'static str>> {
        if view.now().duration_since(deletion.time) >= TOO_OLD {
            return Ok(None);
        }
        let policy = policy(deletion, view).await?;
        Ok(if is_kept(other) || policy == Policy::Orphan {
            Some("asked that its dependents stay")
        } else {
            (policy == Policy::Unknown && !self.unknown_policy).then_some("may have been deleted with --cascade=orphan")
        })
    }
}
