//! Waiting between attempts.

use std::{fmt::Display, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Doubling delays. Each is between half and all of its nominal length.
#[derive(Clone, Debug)]
pub struct Backoff {
    delays: ExponentialBuilder,
    attempts: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        // backon's jitter adds up to the whole delay again.
        let delays = ExponentialBuilder::new().with_jitter().without_max_times();
        Self { delays: delays.with_min_delay(half(first)).with_max_delay(half(longest)), attempts: 0 }
    }

    /// The delay after `attempts` earlier ones.
    pub fn delay(&self, attempts: u32) -> Duration {
        self.delays.build().nth(attempts.min(32) as usize).expect("the delays have no end")
    }

    pub async fn wait(&mut self) {
        let delay = self.delay(self.attempts);
        self.attempts = self.attempts.saturating_add(1);
        tokio::time::sleep(delay).await;
    }

    /// Reports `error`, then waits.
    pub async fn after(&mut self, error: String) {
        report_outage(&error);
        self.wait().await;
    }

    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}

const fn half(time: Duration) -> Duration {
    time.checked_div(2).expect("two is not zero")
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(2))
    }
}

/// Tries until `attempt` succeeds.
pub async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(mut attempt: impl FnMut() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => backoff.after(error.to_string()).await,
        }
    }
}

pub fn report_outage(error: &str) {
    warn_sparingly(&format!("{error}; trying again"));
}

/// An outage fails hundreds of tasks at once, so lines that begin alike share one in five seconds.
pub fn warn_sparingly(error: &str) {
    static SAID: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());
    let mut said = SAID.lock();
    said.retain(|(_, time)| time.elapsed() < Duration::from_secs(5));
    let beginning: String = error.chars().take(20).collect();
    if said.len() < 8 && said.iter().all(|(known, _)| *known != beginning) {
        said.push((beginning, Instant::now()));
        tracing::warn!("{error}");
    }
}
