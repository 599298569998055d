//! Keeps a writer's copy of the stream's state current, and notices when the stream is replaced or loses events.

use std::time::Duration;

use tokio::sync::watch;

use super::Writer;
use crate::log::{ConnectError, LogError, LogState, Result};

const CHECK_EVERY: Duration = Duration::from_secs(3);

impl Writer {
    /// How often the stream's state should be read, and expiring events be republished.
    pub fn check_period(&self) -> Duration {
        self.log_state.borrow().retention.map_or(CHECK_EVERY, |retention| CHECK_EVERY.min(retention / 20))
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
        loop {
            tokio::time::sleep(self.check_period()).await;
            log.check_version()?;
            match self.refresh().await {
                Ok(_) => {}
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
