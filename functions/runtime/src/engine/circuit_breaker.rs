//! Pauses a write that is made again and again because another controller undoes it.

use std::{collections::VecDeque, time::Duration};

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;
use wakeline_settings::Rate;

pub struct CircuitBreaker {
    limit: Rate,
    writes: Mutex<LruCache<String, Writes>>,
}

#[derive(Default)]
struct Writes {
    times: VecDeque<Instant>,
    paused_until: Option<Instant>,
}

impl CircuitBreaker {
    pub fn new(limit: Rate) -> Self {
        Self { limit, writes: Mutex::new(LruCache::new(4096)) }
    }

    /// For how much longer this write is held back, if it is.
    pub fn pause(&self, write: &str) -> Option<Duration> {
        let mut all = self.writes.lock();
        let now = Instant::now();
        let writes = all.get_mut(write)?;
        writes.times.retain(|time| now - *time < self.limit.per.0);
        if writes.times.len() >= self.limit.count {
            *writes = Writes { times: VecDeque::new(), paused_until: Some(now + self.limit.per.0) };
        }
        writes.paused_until?.checked_duration_since(now).filter(|left| !left.is_zero())
    }

    pub fn note(&self, write: String) {
        self.writes.lock().entry(write).or_insert_with(Writes::default).times.push_back(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_quick_repeats_pause_a_write_and_the_pause_ends() {
        let breaker = CircuitBreaker::new(Rate::new(3, 60));
        for _ in 0..10 {
            assert_eq!(breaker.pause("slow"), None);
            breaker.note("slow".into());
            tokio::time::advance(Duration::from_secs(30)).await;
        }
        (0..3).for_each(|_| breaker.note("quick".into()));
        assert_eq!(breaker.pause("quick"), Some(Duration::from_secs(60)));
        assert_eq!(breaker.pause("other"), None);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(breaker.pause("quick"), None);
    }
}
