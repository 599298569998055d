//! Notices that NATS has stopped taking writes, and names the cause.
//!
//! A full NATS cannot store that news, so the bridge also announces it on a subject that no stream holds.

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Log, LogError, Result};

/// An election or a restart is over sooner.
const LASTING: Duration = Duration::from_secs(7);
/// A writer that is held up tries again within this.
const CURRENT: Duration = Duration::from_secs(15);
const ANNOUNCE_EVERY: Duration = Duration::from_millis(200);

/// Why NATS takes no writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "cause", content = "detail", rename_all = "lowercase")]
pub enum WriteProblem {
    /// With the server's own words.
    #[error(
        "NATS's storage is full ({0}). Raise the server's `max_file_store` or the account's limit, or lower \
         `log.max_bytes` and run `wakeline init --shrink`"
    )]
    Full(String),
    #[error(
        "NATS does not acknowledge writes: its disk is full, or too few of its servers are up, and its own log says \
         which. After a full disk, make room and restart nats-server"
    )]
    Unacknowledged,
    #[error("NATS does not let this user write: check the user's permissions")]
    Forbidden,
}

#[derive(Default)]
pub(super) struct Failures {
    /// By stream, since a full disk stops only those that were written to at the time.
    by_stream: Mutex<HashMap<String, Failure>>,
    /// When the server last named a permission. It does not say for which request.
    denied_at: Mutex<Option<Instant>>,
}

struct Failure {
    first: Instant,
    last: Instant,
    full: Option<WriteProblem>,
}

impl Failures {
    pub(super) fn note_denial(&self) {
        *self.denied_at.lock() = Some(Instant::now());
    }

    pub(super) fn was_denied(&self) -> bool {
        self.denied_at.lock().is_some_and(|at| at.elapsed() < LASTING)
    }

    fn current(&self) -> MutexGuard<'_, HashMap<String, Failure>> {
        let mut failures = self.by_stream.lock();
        failures.retain(|_, failure| failure.last.elapsed() < CURRENT);
        failures
    }

    /// Failures on an earlier connection say nothing of the server as it is now.
    pub(super) fn forget(&self) {
        self.current().clear();
    }
}

impl Log {
    /// Why this program's writes fail, if they have for a while.
    pub fn write_problem(&self) -> Option<WriteProblem> {
        let failures = self.failures.current();
        let is_lasting = failures.values().any(|failure| failure.last - failure.first > LASTING);
        let silence = if self.failures.was_denied() { WriteProblem::Forbidden } else { WriteProblem::Unacknowledged };
        failures.values().find_map(|failure| failure.full.clone()).or(is_lasting.then_some(silence))
    }

    /// Takes note of how a request to `stream` ended, and puts a lasting problem in place of a bare timeout.
    pub(super) fn observe<T>(&self, stream: &str, result: Result<T>) -> Result<T> {
        let full = match &result {
            Err(LogError::Blocked(problem)) => Some(problem.clone()),
            Err(LogError::Unavailable(_)) if self.is_connected() => None,
            Err(_) => return result,
            Ok(_) => {
                self.failures.current().remove(stream);
                return result;
            }
        };
        let now = Instant::now();
        let mut failures = self.failures.current();
        let failure = failures.entry(stream.to_owned()).or_insert(Failure { first: now, last: now, full: None });
        failure.last = now;
        failure.full = full.or(failure.full.take());
        drop(failures);
        let Some(problem) = self.write_problem() else { return result };
        // Logged here, since a lease renewal logs no error, and all other writes wait for it.
        wakeline_service::report_outage(&problem.to_string());
        Err(LogError::Blocked(problem))
    }

    fn problem_subject(&self, cluster: &str) -> String {
        format!("_WAKELINE.{}.{cluster}.write-problem", self.stream_name())
    }

    /// Repeats [`Self::write_problem`] to whoever listens, for as long as there is one.
    pub async fn announce_write_problems(&self, cluster: &str) -> std::convert::Infallible {
        loop {
            let Some(problem) = self.write_problem() else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let payload = serde_json::json!(problem).to_string();
            self.client.publish(self.problem_subject(cluster), payload.into()).await.ok();
            tokio::time::sleep(ANNOUNCE_EVERY).await;
        }
    }

    /// Listens for a moment to the bridges of this log.
    pub async fn announced_write_problem(&self) -> Option<WriteProblem> {
        let mut announcements = self.client.subscribe(self.problem_subject("*")).await.ok()?;
        self.client.flush().await.ok()?;
        let announcement = tokio::time::timeout(ANNOUNCE_EVERY * 2, announcements.next()).await.ok()??;
        serde_json::from_slice(&announcement.payload).ok()
    }
}
