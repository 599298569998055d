//! Finds an event that the previous leader sent before the last list, and that NATS stored only after it.
//!
//! The fence stops such a late event if the list stored anything for its object. For an object that came and went it
//! stored nothing, so a late `created` would stay its last event. Each event therefore names the list that its watch
//! began from, and one that names another calls for a new list.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio_util::task::AbortOnDropHandle;
use wakeline_bus::log::{Result, Start};
use wakeline_service::{Backoff, retry};

use super::{checkpoint::Checkpoint, index::LIST_HEADER, watcher_context::Scope};

/// Reads the headers of what is stored, ever more rarely: nothing bounds how late an event is, but most come soon.
pub struct LateEventDetector {
    checked: Arc<AtomicU64>,
    /// Ends when it has found one.
    task: AbortOnDropHandle<()>,
}

impl LateEventDetector {
    pub fn start(scope: &Arc<Scope>, checkpoint: &Checkpoint) -> Self {
        let checked = Arc::new(AtomicU64::new(checkpoint.checked.max(checkpoint.list.floor)));
        let scope = scope.clone();
        let list = checkpoint.list.id.to_string();
        let progress = checked.clone();
        let task = tokio::spawn(async move {
            let mut pause = Backoff::new(Duration::from_secs(2), Duration::from_secs(600));
            loop {
                pause.wait().await;
                if Box::pin(retry(|| finds_one(&scope, &list, &progress))).await {
                    return;
                }
            }
        });
        Self { checked, task: AbortOnDropHandle::new(task) }
    }

    /// There is none up to this sequence.
    pub fn checked(&self) -> u64 {
        self.checked.load(Ordering::Relaxed)
    }

    pub fn has_found_one(&self) -> bool {
        self.task.is_finished()
    }
}

async fn finds_one(scope: &Scope, list: &str, checked: &AtomicU64) -> Result<bool> {
    let start = Start::Sequence(checked.load(Ordering::Relaxed) + 1);
    let mut cursor = scope.shared.log.cursor([scope.subjects()], start).headers_only();
    while let Some(message) = cursor.next_stored().await? {
        if message.header(LIST_HEADER).is_some_and(|named| named != list) {
            return Ok(true);
        }
        checked.store(message.sequence, Ordering::Relaxed);
    }
    Ok(false)
}
