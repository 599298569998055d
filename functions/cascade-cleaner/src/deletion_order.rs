//! Candidates can block each other: a route uses its Services, and stays as long as one of them does. This finds the
//! largest set that nothing outside it blocks, and the order in which to delete that set.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_sdk::prelude::*;

use crate::{
    candidates::{Candidate, Relation, service_kind},
    verdict::{Dependent, Verdict},
};

/// Something that keeps a dependent, unless it is deleted too.
pub struct Blocker {
    pub why: String,
    /// It stops blocking if any of these is deleted.
    pub uids: Vec<String>,
}

/// A candidate with the verdict that it would get if nothing blocked it.
pub struct Evaluated<'a> {
    pub candidate: &'a Candidate,
    pub dependent: Dependent,
    pub blockers: Vec<Blocker>,
}

impl<'a> Evaluated<'a> {
    pub fn new(candidate: &'a Candidate, object: Object, verdict: Verdict) -> Self {
        Self { candidate, dependent: Dependent { object, verdict, is_required: false }, blockers: Vec::new() }
    }

    fn is_kept(&self) -> bool {
        matches!(self.dependent.verdict, Verdict::Keep(_))
    }

    fn is_route_to(&self, other: &Self) -> bool {
        self.candidate.relation == Relation::Routes && other.dependent.object.group_kind() == service_kind()
    }
}

/// The final verdicts, in the order of deletion. `known` has the uids of all else that is deleted.
pub fn resolve(mut all: Vec<Evaluated>, known: &BTreeSet<String>) -> Vec<Dependent> {
    let deletable = all.iter().enumerate().filter(|(_, item)| !item.is_kept());
    let mut deleted: BTreeMap<String, usize> =
        deletable.map(|(index, item)| (item.dependent.object.uid().to_owned(), index)).collect();
    let mut is_settled = false;
    while !std::mem::replace(&mut is_settled, true) {
        for Evaluated { dependent, blockers, .. } in all.iter_mut().filter(|item| !item.is_kept()) {
            let is_deleted = |uid: &String| known.contains(uid) || deleted.contains_key(uid);
            if let Some(blocker) = blockers.iter().find(|blocker| !blocker.uids.iter().any(is_deleted)) {
                dependent.verdict = Verdict::Keep(blocker.why.clone());
                deleted.remove(dependent.object.uid());
                is_settled = false;
            }
        }
    }
    let mut ordered: Vec<(Position, Evaluated)> = positions(&all, &deleted).into_iter().zip(all).collect();
    // What belongs to another workload and is kept was reported with that workload's deletion.
    ordered.retain(|(_, item)| !(item.candidate.other_deletion.is_some() && item.is_kept()));
    ordered.sort_by_key(|(position, _)| *position);
    ordered.into_iter().map(|(at, item)| Dependent { is_required: at.is_required, ..item.dependent }).collect()
}

/// A failed deletion stops the later ones only if it is required, so those come last in their round.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    round: usize,
    is_required: bool,
}

/// Each comes after what uses it. A route and its Services share a round, since neither works without the workload.
fn positions(all: &[Evaluated], deleted: &BTreeMap<String, usize>) -> Vec<Position> {
    let mut positions = vec![Position::default(); all.len()];
    // Bounded, since uses can form a cycle.
    for _ in 0..all.len() {
        let before = positions.clone();
        for (index, item) in all.iter().enumerate().filter(|(_, item)| !item.is_kept()) {
            for &user in item.blockers.iter().flat_map(|blocker| &blocker.uids).filter_map(|uid| deleted.get(uid)) {
                let is_peer = item.is_route_to(&all[user]) || all[user].is_route_to(item);
                positions[user].is_required |= !is_peer;
                positions[index].round = positions[index].round.max(positions[user].round + usize::from(!is_peer));
            }
        }
        if positions == before {
            break;
        }
    }
    positions
}
