//! Decides the fate of each candidate, on its live state.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_sdk::prelude::*;

use crate::{
    CascadeCleaner,
    candidates::{Candidates, Tie, backends, is_tied, service_kind, service_names},
    declared::{Declares, declares},
    deletion::Deletion,
    guards::living_owner,
    usage::Usage,
};

/// What becomes of a dependent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Goes(String),
    Stays(String),
    /// Not known before this time.
    Undecided(Timestamp),
}

#[derive(Clone, Debug)]
pub struct Verdict {
    /// As a live read gave it.
    pub object: Object,
    pub fate: Fate,
}

struct Survey<'a> {
    cleaner: &'a CascadeCleaner,
    owner: &'a Object,
    /// Absent in a preview.
    deletion: Option<&'a Deletion<'a>>,
    view: &'a View,
    /// The uids of the owner and of all that goes with it.
    going: BTreeSet<String>,
    going_services: BTreeSet<String>,
    terminating: BTreeMap<String, bool>,
    usage: Usage,
}

impl CascadeCleaner {
    /// The verdicts, in the order of deletion: each may rest on the going of those before it.
    /// `going` holds the uids of what is known to go besides the owner.
    pub(crate) async fn survey(
        &self,
        owner: &Object,
        candidates: Candidates,
        mut going: BTreeSet<String>,
        deletion: Option<&Deletion<'_>>,
        view: &View,
    ) -> Result<Vec<Verdict>> {
        let (Candidates { tied, services }, going_services) = (candidates, BTreeSet::new());
        going.insert(owner.uid().to_owned());
        let mut survey = Survey {
            cleaner: self,
            owner,
            deletion,
            view,
            going,
            going_services,
            terminating: BTreeMap::new(),
            usage: Usage::default(),
        };
        let mut verdicts = Vec::new();
        for (tie, logged) in tied {
            let live = view.live_get(&logged.reference()).await?;
            let Some(object) = live.filter(|live| !live.is_deleting() && is_tied(tie, live, owner, &services)) else {
                continue;
            };
            let Some(fate) = survey.judge(tie, &object).await? else { continue };
            if matches!(fate, Fate::Goes(_)) {
                survey.going.insert(object.uid().to_owned());
                survey.going_services.extend(service_names([&object].into_iter(), owner));
            }
            verdicts.push(Verdict { object, fate });
        }
        Ok(verdicts)
    }
}

impl Survey<'_> {
    /// `None` if it is no dependent after all.
    async fn judge(&mut self, tie: Tie, object: &Object) -> Result<Option<Fate>> {
        let why = match tie {
            Tie::Declared => match declares(object, self.owner, self.view).await? {
                Declares::Yes => "its wakeline.io/delete-with names that",
                Declares::No => return Ok(None),
                Declares::Unclear(problem) => return Ok(Some(Fate::Stays(problem))),
            },
            Tie::OrphanedPod => "this Pod was left behind",
            Tie::Selects => "this selects nothing else",
            Tie::Scales => "this scales only that",
            Tie::Routes => "all backends of this go",
        };
        if let Some(objection) = self.objection(tie, object).await? {
            return Ok(Some(Fate::Stays(objection)));
        }
        if let Some(deletion) = self.deletion {
            if let Some(fate) = deletion.spares(object, self.view).await? {
                return Ok(Some(fate));
            }
            if let Some(fate) = deletion.defers_to_others(object, self.view).await? {
                return Ok(Some(fate));
            }
        }
        Ok(Some(Fate::Goes(why.to_owned())))
    }

    async fn objection(&mut self, tie: Tie, object: &Object) -> Result<Option<String>> {
        // A Job's Pods carry the labels of its chart, but no tool manages them.
        let inferred = !matches!(tie, Tie::Declared | Tie::OrphanedPod);
        if let Some(why) = self.cleaner.forbids(object, inferred) {
            return Ok(Some(why));
        }
        if self.is_terminating(object.namespace()).await? {
            return Ok(Some("its namespace is being deleted, which is left to Kubernetes".to_owned()));
        }
        if let Some(owner) = living_owner(object, |uid| self.going.contains(uid), self.view).await? {
            return Ok(Some(format!("it belongs to {owner}")));
        }
        if tie == Tie::Routes {
            return self.staying_backend(object).await;
        }
        Ok(self.usage.user_of(object, &self.going, self.view).await?.map(|user| format!("{user} uses it too")))
    }

    /// A Service that went earlier counts as going. One that never existed does not: some controllers give such names
    /// a meaning of their own.
    async fn staying_backend(&self, route: &Object) -> Result<Option<String>> {
        for backend in BTreeSet::from_iter(backends(route)) {
            let Some(name) = backend else {
                return Ok(Some("it has a backend that is no Service of its namespace".to_owned()));
            };
            let service = service_kind().named(route.namespace(), name);
            if !self.going_services.contains(name)
                && (self.view.live_get(&service).await?.is_some_and(|live| !live.is_deleting())
                    || self.view.last_event(&service).await?.is_none())
            {
                return Ok(Some(format!("its backend {name} does not go")));
            }
        }
        Ok(None)
    }

    async fn is_terminating(&mut self, namespace: Option<&str>) -> Result<bool> {
        let Some(namespace) = namespace else { return Ok(false) };
        if !self.terminating.contains_key(namespace) {
            let live = self.view.live_get(&GroupKind::new("", "Namespace").named(None, namespace)).await?;
            self.terminating.insert(namespace.to_owned(), live.is_some_and(|live| live.is_deleting()));
        }
        Ok(self.terminating[namespace])
    }
}
