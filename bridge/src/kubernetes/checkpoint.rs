//! Where a resource watcher can resume its watch, and the reasons why it must list instead.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wakeline_bus::{
    log::{LogState, Message, Result, Start},
    source_state::checkpoint_key,
    writer::StoredAt,
};
use wakeline_schemas::{Data, Notice, Subject, WatchFilter};

use super::watcher_context::Scope;

/// A point of the watch, and the last time at which the watch was known to be up to date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub version: String,
    pub time: Timestamp,
}

impl Position {
    /// Before all changes, at no known time.
    const START: Self = Self { version: String::new(), time: Timestamp::UNIX_EPOCH };

    pub fn known_time(&self) -> Option<Timestamp> {
        Some(self.time).filter(|time| *time != Self::START.time)
    }
}

/// Why a list is made.
#[derive(Clone, Debug, Default)]
pub struct Relist {
    /// The reason in the `gap` event. A first sync has none.
    pub reason: Option<&'static str>,
    /// The log was complete up to here.
    pub since: Option<Position>,
    pub first_sync: bool,
    pub log_lost: bool,
    pub filters_changed: bool,
}

impl Relist {
    pub fn after(reason: &'static str, since: Option<Position>) -> Self {
        Self { reason: Some(reason), since, ..Self::default() }
    }
}

/// The most entries in [`Checkpoint::earlier`].
const MOST_EARLIER: usize = 12;

/// The list that a watch began from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct List {
    /// The log's last sequence when it began.
    pub floor: u64,
    /// Random, since two bridges can begin theirs at one floor.
    #[serde(default, rename = "list")]
    pub id: u32,
}

/// Every change up to `position` is in the log. Losing a checkpoint costs a list and a `gap`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub stream: String,
    pub cluster_uid: Option<String>,
    pub filters: Vec<WatchFilter>,
    pub position: Position,
    /// False once a list has begun to store what lies past `position`.
    pub resumable: bool,
    #[serde(flatten)]
    pub list: List,
    /// No [late event](super::late_events) lies before this sequence.
    #[serde(default)]
    pub checked: u64,
    /// The log must still reach back to here, or it has lost a live object's state.
    pub oldest: u64,
    /// The log must still have this watcher's event here, or it has lost acknowledged events.
    pub newest: u64,
    /// Earlier values of `position` and `newest`, oldest first. After a loss they tell since when events are missing.
    #[serde(default)]
    pub earlier: Vec<(Position, u64)>,
}

fn key(scope: &Scope) -> String {
    checkpoint_key(&scope.shared.settings.cluster, &scope.resource, scope.namespace.as_deref())
}

impl Checkpoint {
    pub async fn load(scope: &Scope) -> Result<Option<Self>> {
        Ok(scope.shared.log.state_bucket().get(&key(scope)).await?.value)
    }

    pub async fn save(&self, scope: &Scope) -> Result<()> {
        scope.shared.log.state_bucket().put(&key(scope), self, None).await.map(drop)
    }

    /// Keeps the checkpoint that this one replaces. The older they are, the fewer are kept.
    pub fn remember(&mut self, replaced: &Self) {
        let is_known = self.earlier.last().is_some_and(|(_, newest)| *newest >= replaced.newest);
        if replaced.stream != self.stream || replaced.newest >= self.newest || is_known {
            return;
        }
        self.earlier.push((replaced.position.clone(), replaced.newest));
        if self.earlier.len() > MOST_EARLIER {
            let age = |at: usize| self.position.time.duration_since(self.earlier[at].0.time).as_secs_f64().abs() + 1.0;
            let hole_without = |at: &usize| age(at - 1) / age(at + 1);
            let least_missed = (1..MOST_EARLIER).min_by(|a, b| hole_without(a).total_cmp(&hole_without(b)));
            self.earlier.remove(least_missed.unwrap_or_default());
        }
    }

    /// If the log has lost events that this checkpoint counts on, goes back to before them. True if it did.
    ///
    /// A watcher stores nothing between a loss and this, so no event of its own can have taken the place of a lost one.
    pub async fn rewind_if_lost(&mut self, scope: &Scope) -> Result<bool> {
        let own = [scope.subjects(), scope.system_topic().filter()];
        let is_own = |found: &Message| own.iter().any(|filter| Subject::covers(filter, &found.subject));
        let mut is_lost = false;
        while scope.shared.log.has_lost(self.newest, is_own).await? {
            (self.position, self.newest) = self.earlier.pop().unwrap_or((Position::START, 0));
            is_lost = true;
        }
        if is_lost {
            self.resumable = false;
            self.save(scope).await?;
        }
        Ok(is_lost)
    }

    /// Why the watch cannot resume from here, if it cannot.
    pub fn reason_to_relist(&self, scope: &Scope, log: &LogState) -> Option<Relist> {
        let relist = |reason| Relist::after(reason, Some(self.position.clone()));
        if self.cluster_uid.as_ref().zip(scope.shared.cluster_uid.as_ref()).is_some_and(|(was, is)| was != is) {
            Some(Relist { first_sync: true, ..relist("The cluster was rebuilt.") })
        } else if self.stream != log.id {
            Some(Relist { first_sync: true, ..relist("The stream was deleted and made anew.") })
        } else if log.first_sequence > self.oldest {
            Some(Relist { log_lost: true, ..relist("The log has dropped events that were still needed.") })
        } else if self.filters != scope.watch.filter.describe() {
            Some(Relist { filters_changed: true, ..relist("The watch's filters changed.") })
        } else if !self.resumable {
            Some(relist("The watch could not be resumed, and the list after it was interrupted."))
        } else {
            None
        }
    }
}

/// The scope's last `synced`.
pub async fn last_synced(scope: &Scope) -> Result<Option<StoredAt>> {
    let log = &scope.shared.log;
    // Watchers of single namespaces share the subject.
    let start = if scope.namespace.is_some() { Start::First } else { Start::LastOfEach };
    let mut cursor = log.cursor([scope.system_topic().subject(Notice::Synced).to_string()], start);
    let mut last = None;
    while let Some(message) = cursor.next_stored().await? {
        if let Some(event) = log.open_or_set_aside(&message).await?
            && let Data::Synced(synced) = &event.data
            && (scope.namespace.is_none() || synced.namespace.is_none() || synced.namespace == scope.namespace)
        {
            last = Some(StoredAt { sequence: event.sequence, time: message.time });
        }
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn earlier_checkpoints_are_dense_for_recent_times_and_reach_far_back() {
        let at = |second: i64| Position { version: second.to_string(), time: Timestamp::from_second(second).unwrap() };
        let fields = serde_json::json!({"stream": "s", "cluster_uid": null, "filters": [], "position": at(1),
            "resumable": true, "floor": 0, "oldest": 0, "newest": 1});
        let mut checkpoint: Checkpoint = serde_json::from_value(fields).unwrap();
        for second in 2..=10_000 {
            let replaced = checkpoint.clone();
            checkpoint.position = at(second);
            checkpoint.newest = second as u64;
            checkpoint.remember(&replaced);
        }
        assert_eq!(checkpoint.earlier.len(), MOST_EARLIER);
        for lost in [1, 10, 120, 1000, 9000] {
            let (_, found) = checkpoint.earlier.iter().rfind(|(_, newest)| *newest <= 10_000 - lost).unwrap();
            assert!(10_000 - found <= 6 * lost, "{lost}: {:?}", checkpoint.earlier);
        }
    }

    #[test]
    fn the_checkpoints_of_format_1_open() {
        let lines = include_str!("../../fixtures/format-1.jsonl").lines();
        let messages = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let stored: Vec<_> = messages.filter(|line| line["subject"].to_string().contains(".checkpoint.")).collect();
        assert!(!stored.is_empty());
        for payload in stored.iter().map(|line| line["payload"].as_str().unwrap()) {
            let (read, plain): (Checkpoint, Value) =
                (serde_json::from_str(payload).unwrap(), serde_json::from_str(payload).unwrap());
            assert_eq!(read.list, List { floor: plain["floor"].as_u64().unwrap(), id: 0 });
        }
    }
}
