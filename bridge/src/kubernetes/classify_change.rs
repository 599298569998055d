//! Decides which event, if any, leads from an object's last event to what was just observed.

use wakeline_schemas::Change;

use super::index::{Entry, Version};

/// How the bridge learned of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Added,
    Modified,
    Deleted,
    /// In a list. If the log does not know the object, this is the action.
    InList(Change),
    /// Not in a complete list.
    NotInList,
    /// Its last event, at this sequence, must be republished before retention drops it.
    Expiring(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub trigger: Trigger,
    pub version: Version,
    /// Absent where no object was seen.
    pub uid: Option<u64>,
    /// Whether the filter takes it. Unknown where a condition failed, and then it neither enters nor leaves.
    pub passes: Option<bool>,
    pub metadata_only: bool,
}

/// One event to store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// `Updated` stands for both kinds of update; the patch tells them apart.
    pub change: Change,
    pub inferred: bool,
    /// Whether its object is that of the previous event, since there is no other.
    pub republishes_previous: bool,
    pub version: Version,
    pub metadata_only: bool,
}

/// The next step; call again after storing it.
///
/// `floor` is the log's last sequence when the latest list began. Only later events can already cover an observation:
/// earlier ones may come from before an etcd restore, when versions were higher.
pub fn next_step(known: &Entry, seen: &Observation, floor: u64) -> Option<Step> {
    let from_list = matches!(seen.trigger, Trigger::InList(_));
    let Observation { version, metadata_only, .. } = *seen;
    let publish = |change| {
        let inferred = from_list && change != Change::Listed;
        Some(Step { change, inferred, republishes_previous: false, version, metadata_only })
    };
    let republish = |change, version| {
        let inferred = change == Change::Deleted;
        Some(Step { change, inferred, republishes_previous: true, version, metadata_only: known.metadata_only })
    };
    let passes = seen.passes.unwrap_or(known.present);
    match seen.trigger {
        Trigger::Expiring(sequence) if known.present && known.sequence == sequence => {
            republish(Change::Listed, known.version)
        }
        Trigger::Expiring(_) => None,
        _ if known.sequence > floor && known.version.covers(seen.version) => None,

        Trigger::NotInList if known.present => republish(Change::Deleted, seen.version),
        Trigger::NotInList => None,
        _ if known.present && seen.uid != Some(known.uid) => republish(Change::Deleted, seen.version.just_before()),

        Trigger::Deleted if known.present || passes => publish(Change::Deleted),
        _ if known.present && !passes => publish(Change::Left),
        _ if known.present && known.version != seen.version => publish(Change::Updated),
        Trigger::InList(_) if known.present && known.metadata_only != seen.metadata_only => publish(Change::Listed),
        _ if known.present || !passes => None,

        Trigger::InList(action) => publish(action),
        Trigger::Added => publish(Change::Created),
        Trigger::Modified | Trigger::Deleted => publish(Change::Entered),
    }
}

#[cfg(test)]
mod tests {
    use Change::*;

    use super::{
        Trigger::{Added, InList, Modified, NotInList},
        *,
    };

    const FLOOR: u64 = 100;

    fn known(sequence: u64, version: u64, present: bool) -> Entry {
        Entry { sequence, fence: sequence, version: Version(version), uid: 1, present, ..Entry::default() }
    }

    /// Every step that one observation leads to.
    fn steps(mut known: Entry, trigger: Trigger, version: u64, uid: u64, passes: bool) -> Vec<(Change, bool)> {
        let seen = Observation {
            trigger,
            version: Version(version),
            uid: Some(uid),
            passes: Some(passes),
            metadata_only: false,
        };
        let mut steps = Vec::new();
        while let Some(step) = next_step(&known, &seen, FLOOR) {
            let present = step.change.is_present();
            known = Entry {
                sequence: 200 + steps.len() as u64,
                version: step.version,
                uid,
                present,
                metadata_only: step.metadata_only,
                ..known
            };
            steps.push((step.change, step.inferred));
            assert!(steps.len() <= 2);
        }
        steps
    }

    #[test]
    fn a_watch_publishes_each_change() {
        let none = Entry::default();
        let live = known(150, 5, true);
        assert_eq!(steps(none, Added, 5, 1, true), [(Created, false)]);
        assert_eq!(steps(live, Modified, 6, 1, true), [(Updated, false)]);
        assert_eq!(steps(live, Trigger::Deleted, 6, 1, true), [(Deleted, false)]);
        assert_eq!(steps(live, Modified, 6, 1, false), [(Left, false)]);
        assert_eq!(steps(none, Modified, 6, 1, true), [(Entered, false)]);
        assert_eq!(steps(none, Trigger::Deleted, 6, 1, false), []);
    }

    #[test]
    fn a_replayed_watch_publishes_nothing() {
        for trigger in [Added, Modified, Trigger::Deleted, InList(Created), NotInList] {
            for (present, passes, uid) in [(true, true, 1), (false, true, 1), (true, false, 1), (true, true, 2)] {
                assert_eq!(steps(known(150, 9, present), trigger, 8, uid, passes), []);
                assert_eq!(steps(known(150, 9, present), trigger, 9, uid, passes), []);
            }
        }
    }

    #[test]
    fn a_list_publishes_only_the_differences() {
        let live = known(50, 5, true);
        let list = InList(Created);
        assert_eq!(steps(live, list, 5, 1, true), []);
        assert_eq!(steps(live, list, 7, 1, true), [(Updated, true)]);
        assert_eq!(steps(live, list, 5, 1, false), [(Left, true)]);
        assert_eq!(steps(live, list, 7, 2, true), [(Deleted, true), (Created, true)]);
        assert_eq!(steps(live, NotInList, 7, 1, true), [(Deleted, true)]);
        assert_eq!(steps(Entry::default(), InList(Listed), 7, 1, true), [(Listed, false)]);
    }

    #[test]
    fn a_list_publishes_an_unchanged_object_again_when_more_of_it_is_wanted() {
        let partial = Entry { metadata_only: true, ..known(50, 5, true) };
        assert_eq!(steps(partial, InList(Created), 5, 1, true), [(Listed, false)]);
    }

    #[test]
    fn versions_from_before_an_etcd_restore_hide_nothing() {
        assert_eq!(steps(known(50, 900, true), InList(Created), 7, 1, true), [(Updated, true)]);
        assert_eq!(steps(known(50, 900, false), Added, 7, 2, true), [(Created, false)]);
    }

    #[test]
    fn expiry_republishes_only_an_event_that_is_still_the_last() {
        assert_eq!(steps(known(150, 5, true), Trigger::Expiring(150), 0, 1, true), [(Listed, false)]);
        assert_eq!(steps(known(151, 5, true), Trigger::Expiring(150), 0, 1, true), []);
    }
}
