//! Limits on a function's steps that all replicas share, as sliding windows in the state bucket.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use wakeline_bus::log::LogError;
use wakeline_schemas::{WriteLimit, token};
use wakeline_settings::Rate;

use super::Engine;

/// A limit on writes of one sort, shared by all replicas. Writes past it wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The name of the setting that holds `rate`.
    pub setting: &'static str,
    /// How many targets may be written to in what time.
    pub rate: Rate,
}

impl From<Budget> for WriteLimit {
    fn from(Budget { setting, rate }: Budget) -> Self {
        let per = rate.per.0.try_into().unwrap_or(SignedDuration::MAX);
        Self { setting: setting.to_owned(), count: rate.count, per }
    }
}

impl Engine {
    /// Takes a slot for `write`, or says when one comes free. Asking again for the same write costs no more.
    pub(super) async fn spend(&self, budget: &WriteLimit, write: &str) -> Result<Option<Timestamp>, LogError> {
        let _turn = self.budget_turn.lock().await;
        let bucket = self.log().state_bucket();
        let mut key = format!("budget.{}.{}", self.reader.consumer, token::escape(&budget.setting));
        if self.reader.consumer != self.consumer_name() {
            // Each function of a host has its own.
            key = format!("{key}.{}", token::escape(self.function.name()));
        }
        loop {
            let stored = bucket.get::<BTreeMap<String, Timestamp>>(&key).await?;
            let now = Timestamp::now();
            let mut window = stored.value.unwrap_or_default();
            window.retain(|_, spent| *spent + budget.per > now);
            if window.contains_key(write) {
                return Ok(None);
            }
            if window.len() >= budget.count {
                return Ok(Some(*window.values().min().unwrap_or(&now) + budget.per));
            }
            window.insert(write.to_owned(), now);
            match bucket.put(&key, &window, Some(stored.revision)).await {
                Err(LogError::Fenced) => {}
                result => return result.map(|_| None),
            }
        }
    }
}
