//! Wakes a program that is scaled to zero when a time comes.
//!
//! A delivery that waits counts as lag, and so would keep a replica running. An alarm does not: the bridge reads it,
//! and publishes `due` when its time has come.

use jiff::Timestamp;
use wakeline_schemas::{Due, Notice};

use super::{metadata::FunctionConsumer, registration::Consumer, state_keys::state_key};
use crate::log::{Log, Result};

fn key(consumer: &str) -> String {
    state_key(consumer, "alarm")
}

impl Consumer {
    /// With `None` it is not woken.
    pub async fn set_alarm(&self, time: Option<Timestamp>) -> Result<()> {
        self.log.state_bucket().put(&key(&self.name), &time, None).await.map(drop)
    }
}

impl Log {
    /// Publishes `due` if the consumer's alarm has passed, and nothing else would wake it.
    pub async fn check_alarm(&self, consumer: &FunctionConsumer) -> Result<()> {
        if consumer.lag() > 0 || consumer.info.num_waiting > 0 || consumer.pauses.is_paused() {
            return Ok(());
        }
        let now = Timestamp::now();
        if let Some(at) = self.state_bucket().peek(&key(&consumer.info.name)).await?.filter(|at: &Timestamp| *at <= now)
        {
            self.publish(self.notice(&consumer.registration.topic(), Notice::Due, None, Due { at })).await?;
        }
        Ok(())
    }
}
