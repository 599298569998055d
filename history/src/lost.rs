//! Finds what a restore brings back: one object, and what a function deleted because of its deletion.

use std::collections::HashSet;

use anyhow::Context;
use jiff::Timestamp;
use wakeline_schemas::{Action, Change, Event, Outcome, Topic};

use crate::{Caveat, Past, State};

pub struct Lost {
    /// The object first, and each other after the one whose deletion took it.
    pub states: Vec<State>,
    pub caveats: Vec<Caveat>,
}

fn is_deletion(event: &Event) -> bool {
    event.change() == Some(Change::Deleted)
}

impl Past {
    /// As it was `at` that time, or else as it last was. With `cleaner`, the last life that ended is the one meant.
    pub async fn lost(&self, topic: &Topic, at: Option<Timestamp>, cleaner: Option<&str>) -> anyhow::Result<Lost> {
        let (selection, life) = (self.select_topic(topic), self.store.all([topic.filter()]).await?);
        let (root, caveats) = match at {
            Some(time) => {
                let [moment] = self.moments(&selection, [time]).await?;
                let absent = "it did not exist at that time; `wakeline history` shows its life";
                (moment.state(topic).await?.context(absent)?, moment.caveats(&selection))
            }
            None => {
                let last = life.iter().rfind(|event| cleaner.is_some() && is_deletion(event)).or(life.last());
                let last =
                    last.cloned().and_then(State::of).context("the log has no such object: check its name, and -n")?;
                let caveats = self.caveats(&selection, Some(last.event.time), Some(last.event.time));
                (last, caveats)
            }
        };
        let mut deletions: Vec<Event> =
            life.into_iter().filter(|event| is_deletion(event) && event.uid == root.event.uid).collect();
        let (mut seen, mut states) = (HashSet::from([topic.clone()]), vec![root]);
        while let Some(cleaner) = cleaner.filter(|_| !deletions.is_empty()) {
            let outcomes = self.effects(&Vec::from_iter(&deletions), cleaner).await?;
            // A crash can leave a write with only its `started`. The deletion event says whether it was made.
            let taken = outcomes.iter().filter_map(Event::outcome).filter(|(outcome, data)| {
                matches!(outcome, Outcome::Started | Outcome::Applied)
                    && matches!(data.actions[..], [Action::Delete { .. }])
            });
            let (subjects, uids): (Vec<String>, HashSet<_>) = taken
                .map(|(_, data)| {
                    (
                        Topic::object(&topic.origin, &data.target.object).subject(Change::Deleted).to_string(),
                        &data.target.uid,
                    )
                })
                .unzip();
            deletions = self.store.all(subjects).await?;
            deletions.retain(|event| uids.contains(&event.uid) && seen.insert(event.topic().clone()));
            states.extend(deletions.iter().cloned().filter_map(State::of));
        }
        Ok(Lost { states, caveats })
    }
}
