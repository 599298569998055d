//! Delays the events of a burst by a few milliseconds, so that several are handled at each wake-up.
//!
//! Most of a lone event's cost is waking up with cold caches.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

const DELAY: Duration = Duration::from_millis(3);
/// The mean time between the events of a burst. Slower ones would gain nothing, and faster ones queue up by themselves.
const BURST: Range<Duration> = Duration::from_micros(250)..DELAY;
/// A longer interval counts as this, so that a burst after a quiet hour is soon recognised.
const LONG: Duration = Duration::from_millis(25);

pub struct BurstDelay {
    last_event: Instant,
    mean_interval: Duration,
    until: Option<Instant>,
}

impl BurstDelay {
    pub fn new() -> Self {
        Self { last_event: Instant::now(), mean_interval: LONG, until: None }
    }

    /// Notes an event, for which the reader had to wait so long.
    pub fn note(&mut self, waited: Duration) {
        let now = Instant::now();
        self.mean_interval = (self.mean_interval * 7 + (now - self.last_event).min(LONG)) / 8;
        self.last_event = now;
        self.until = (BURST.contains(&self.mean_interval) && BURST.contains(&waited)).then(|| now + DELAY);
    }

    /// Safe to cancel.
    pub async fn wait(&mut self) {
        if let Some(until) = self.until {
            tokio::time::sleep_until(until).await;
            self.until = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn is_delayed(interval: Duration, events: usize) -> bool {
        let mut delay = BurstDelay::new();
        for _ in 0..events {
            tokio::time::advance(interval).await;
            delay.note(interval);
        }
        let before = Instant::now();
        delay.wait().await;
        before.elapsed() >= DELAY
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_lasting_burst_that_the_bridge_keeps_up_with_is_delayed() {
        assert!(is_delayed(Duration::from_millis(1), 50).await);
        assert!(!is_delayed(Duration::from_millis(1), 5).await);
        assert!(!is_delayed(Duration::from_millis(10), 50).await);
        assert!(!is_delayed(Duration::from_micros(50), 50).await);
    }
}
