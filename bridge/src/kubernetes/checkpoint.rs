//! Where a lane can take up its watch again, and what to do when it cannot.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wakeline_bus::{
    log::{LogError, LogState, Start},
    sources::checkpoint_key,
};
use wakeline_schemas::{Data, Notice, WatchFilter};

use super::{listing::Relist, scope::Scope};

/// A point of the watch, and when the bridge was there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub version: String,
    pub time: Timestamp,
}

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
    /// No [straggler](super::stragglers) lies before this sequence.
    #[serde(default)]
    pub checked: u64,
    /// The log must still reach back to here, or it has lost a live object's state.
    pub oldest: u64,
    /// The log must reach up to here, or it has lost acknowledged events.
    pub newest: u64,
}

fn key(scope: &Scope) -> String {
    checkpoint_key(&scope.term.settings.cluster, &scope.resource, scope.namespace.as_deref())
}

impl Checkpoint {
    pub async fn load(scope: &Scope) -> Result<Option<Self>, LogError> {
        Ok(scope.term.log.state_bucket().get(&key(scope)).await?.value)
    }

    pub async fn save(&self, scope: &Scope) -> Result<(), LogError> {
        scope.term.log.state_bucket().put(&key(scope), self, None).await.map(drop)
    }

    /// Why the watch cannot go on from here, if it cannot.
    pub fn obstacle(&self, scope: &Scope, log: &LogState) -> Option<Relist> {
        let relist = |reason| Relist::after(reason, Some(self.position.clone()));
        if self.cluster_uid.as_ref().zip(scope.term.cluster_uid.as_ref()).is_some_and(|(was, is)| was != is) {
            Some(Relist { first_sync: true, ..relist("The cluster was rebuilt.") })
        } else if self.stream != log.id {
            Some(Relist { first_sync: true, ..relist("The stream was deleted and made anew.") })
        } else if log.first_sequence > self.oldest || log.last_sequence < self.newest {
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

/// The sequence and time of the scope's last `synced`.
pub async fn last_synced(scope: &Scope) -> Result<Option<(u64, Timestamp)>, LogError> {
    let log = &scope.term.log;
    // Lanes of single namespaces share the subject.
    let start = if scope.namespace.is_some() { Start::First } else { Start::LastOfEach };
    let mut cursor = log.cursor([scope.system_topic().subject(Notice::Synced).to_string()], start);
    let mut last = None;
    while let Some(message) = cursor.next_stored().await? {
        if let Some(event) = log.open_or_set_aside(&message).await?
            && let Data::Synced(synced) = &event.data
            && (scope.namespace.is_none() || synced.namespace.is_none() || synced.namespace == scope.namespace)
        {
            last = Some((event.sequence, message.time));
        }
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_checkpoints_of_format_1_open() {
        let lines = include_str!("../../../tests/fixtures/format-1/stream.jsonl").lines();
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
