//! Keeps a writer's copy of the stream's state current, and notices when the stream is replaced or loses events.

use std::time::Duration;

use tokio::sync::watch;
use wakeline_schemas::{Change, Family, Subject};

use super::Writer;
use crate::log::{ConnectError, LogError, LogState, Result};

const CHECK_EVERY: Duration = Duration::from_secs(3);
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
/// At most this share of a bounded log is stored between two checks, so that a flood cannot outrun republishing.
const MOST_GROWTH: f64 = 1.0 / 32.0;
/// So many of the new messages are looked at, to tell a flood from republishing.
const SAMPLES: u64 = 4;

/// How long until the next check, given how the log has grown in the last `period`.
fn period_for_growth(period: Duration, before: &LogState, after: &LogState) -> Option<Duration> {
    let stored = after.last_sequence.saturating_sub(before.last_sequence) as f64;
    let bytes = stored * after.bytes as f64 / after.messages.max(1) as f64;
    let seconds = period.as_secs_f64() * after.max_bytes? as f64 * MOST_GROWTH / bytes;
    Duration::try_from_secs_f64(seconds).ok().map(|period| period.max(SHORTEST_PERIOD))
}

impl Writer {
    /// How often the stream's state should be read, and expiring events be republished.
    pub fn check_period(&self) -> Duration {
        self.log_state.borrow().retention.map_or(CHECK_EVERY, |retention| CHECK_EVERY.min(retention / 20))
    }

    /// Shorter than the usual one during a flood. Republishing counts as none, or it would speed itself up.
    async fn next_period(&self, period: Duration, before: &LogState, after: &LogState) -> Duration {
        let longer = self.check_period().min(period * 2);
        let Some(shorter) = period_for_growth(period, before, after).filter(|next| *next < longer) else {
            return longer;
        };
        let is_new = |Subject { topic, last }| topic.family != Family::Sys && last != <&str>::from(Change::Listed);
        let step = (after.last_sequence - before.last_sequence) / SAMPLES;
        for sample in 0..SAMPLES {
            let message = self.log.message(after.last_sequence - sample * step).await.ok().flatten();
            if message.and_then(|message| message.subject.parse().ok()).is_some_and(is_new) {
                return shorter;
            }
        }
        longer
    }

    /// Changes at each read of the stream's state.
    pub fn log_state(&self) -> watch::Receiver<LogState> {
        self.log_state.subscribe()
    }

    /// Reads the stream's state once. A source that does not run [`Self::monitor`] calls it itself.
    pub async fn refresh(&self) -> Result<LogState> {
        self.log.check_for_loss().await?;
        let mut state = self.log.state().await?;
        if state.id != self.log_state.borrow().id || state.last_sequence < self.log_state.borrow().last_sequence {
            return Err(LogError::Replaced);
        }
        state.bodies_about_to_go = self.log.bodies_about_to_go().await.ok().flatten();
        self.log_state.send_replace(state.clone());
        Ok(state)
    }

    /// Reads the stream's state at each period, and creates deleted buckets again. Returns when this writer is of no
    /// more use, with [`LogError::NoStream`] or [`LogError::Replaced`].
    pub async fn monitor(&self) -> Result<LogError, ConnectError> {
        let log = &self.log;
        let mut period = self.check_period();
        loop {
            let before = self.log_state.borrow().clone();
            tokio::time::sleep(period).await;
            log.check_version()?;
            match self.refresh().await {
                Ok(after) => period = self.next_period(period, &before, &after).await,
                Err(error @ (LogError::NoStream(_) | LogError::Replaced)) => return Ok(error),
                Err(_) => continue,
            }
            for bucket in [log.lease_bucket(), log.state_bucket()] {
                if let Err(LogError::NoStream(name)) = bucket.get::<()>("_").await {
                    tracing::warn!("the bucket {name} was deleted; making it anew");
                    log.create_missing().await.ok();
                }
            }
        }
    }
}
