//! Finds the objects of a namespace, a kind or a label selector that are gone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use jiff::Timestamp;
use wakeline_bus::log::Start;
use wakeline_schemas::{Change, Event, Family, GroupKind, Topic};
use wakeline_settings::Selector;

use super::deleted_objects::{DeletedObjects, TOGETHER, is_worth_restoring};
use crate::{History, ObjectState, Selection};

impl History {
    /// Those that existed `at` that time and no longer do, as they were then. Without a time, those of the latest
    /// deletions, as they last were. A namespace that is gone comes with its objects.
    pub async fn find_gone(
        &self,
        selection: &Selection,
        labels: &Selector,
        at: Option<Timestamp>,
    ) -> anyhow::Result<DeletedObjects> {
        let is_wanted = |state: &ObjectState| {
            let is_restorable = is_worth_restoring(&state.object) && state.object.kind() != "Node";
            state.event.object().is_some() && is_restorable && labels.matches(&state.object["metadata"]["labels"])
        };
        let (mut states, limitations) = match at {
            Some(time) => {
                let [snapshot] = self.snapshots(selection, [time]).await?;
                let mut states = Vec::new();
                for topic in snapshot.topics() {
                    states.extend(
                        snapshot.state(topic).await?.filter(|state| is_wanted(state) && !state.object.is_deleting()),
                    );
                }
                (self.without_living(selection, states).await?, snapshot.limitations(selection))
            }
            None => {
                let mut deleted = BTreeMap::new();
                let mut scan = self.store.scan(selection.filters(Family::K8s, Change::Deleted.into()), Start::First);
                while let Some(event) = scan.next_event().await? {
                    deleted.extend(
                        ObjectState::of(event).filter(is_wanted).map(|state| (state.event.topic().clone(), state)),
                    );
                }
                let mut deleted = self.without_living(selection, deleted.into_values().collect()).await?;
                let latest = deleted.iter().map(|state| state.event.time).max();
                deleted.retain(|state| {
                    selection.is_by_name() || latest.is_some_and(|latest| state.event.time + TOGETHER >= latest)
                });
                let mut states = Vec::new();
                for state in deleted {
                    states.push(self.before_deletion_began(state).await?);
                }
                (states, self.limitations(selection, latest, None))
            }
        };
        let in_namespace =
            |state: &ObjectState| Some(GroupKind::new("", "Namespace").named(None, state.object.namespace()?));
        let mut namespaces = BTreeSet::from_iter(
            states.iter().filter_map(in_namespace).map(|namespace| Topic::object(&selection.cluster, &namespace)),
        );
        namespaces.extend(selection.whole_namespace().filter(|_| *labels == Selector::default()));
        for topic in namespaces {
            let is_chosen = states.iter().any(|state| *state.event.topic() == topic);
            let Some(last) = self.store.last(topic.filter(), |_| true).await?.and_then(ObjectState::of) else {
                continue;
            };
            // Archives may end before its deletion.
            let may_be_gone = self.is_copy
                || ObjectState::is_ended_by(&last.event)
                || self.watches.went_in_gap(&last.event, self.period.end);
            if !is_chosen && may_be_gone {
                let was_intact = |event: &Event| {
                    Some(event.time) <= at && event.present_object().is_some_and(|object| !object.is_deleting())
                };
                let then = if at.is_some() { self.store.last(topic.filter(), was_intact).await? } else { None };
                let then = then.and_then(ObjectState::of);
                // Its objects show that it existed then, even where the log does not.
                if at.is_some() && then.is_none() && states.is_empty() {
                    continue;
                }
                states.push(self.before_deletion_began(then.unwrap_or(last)).await?);
            }
        }
        ensure!(
            !states.is_empty(),
            "nothing that fits is gone, as far as the log knows; `wakeline diff` shows what changed"
        );
        let limitations = self.coverage(selection, at).into_iter().chain(limitations).collect();
        Ok(DeletedObjects { states, related: Vec::new(), limitations, is_selection: true })
    }

    /// Keeps an object whose present state is unknown, since the restore checks the cluster before it creates one.
    async fn without_living(
        &self,
        selection: &Selection,
        states: Vec<ObjectState>,
    ) -> anyhow::Result<Vec<ObjectState>> {
        let [now] = self.snapshots(selection, [self.period.end]).await?;
        let mut gone = Vec::new();
        for state in states {
            let is_living = match now.state(state.event.topic()).await? {
                Some(present) => {
                    !self.is_copy && !present.object.is_deleting() && now.unknown(&present).await?.is_none()
                }
                None => false,
            };
            gone.extend((!is_living).then_some(state));
        }
        Ok(gone)
    }
}
