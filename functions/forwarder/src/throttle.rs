//! Holds a route's requests back for its `rate` and for a receiver's `Retry-After`.

use std::time::Duration;

use futures::future::OptionFuture;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, Interval, MissedTickBehavior, sleep_until},
};
use wakeline_bus::consumers::Session;
use wakeline_settings::Rate;

pub struct Throttle {
    pace: Option<Mutex<Interval>>,
    paused_until: watch::Sender<Instant>,
}

impl Throttle {
    pub fn new(rate: Option<Rate>) -> Self {
        let pace = rate.map(|rate| {
            let mut pace = tokio::time::interval(rate.per.0.div_f64(rate.count as f64).max(Duration::from_nanos(1)));
            pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(pace)
        });
        Self { pace, paused_until: watch::Sender::new(Instant::now()) }
    }

    /// No request of the route begins for this long.
    pub fn pause(&self, wait: Duration) {
        self.paused_until.send_modify(|until| *until = (*until).max(Instant::now() + wait));
    }

    /// Returns when the route is not paused, its `rate` allows a request, and its lease holds.
    pub async fn until_due(&self, session: &Session<'_>) {
        // Held throughout, or all that waited would leave at once.
        let mut pace = OptionFuture::from(self.pace.as_ref().map(Mutex::lock)).await;
        loop {
            if let Some(until) = self.pause_end() {
                sleep_until(until).await;
            }
            if let Some(pace) = &mut pace {
                pace.tick().await;
            }
            session.lease_confirmed().await;
            if self.pause_end().is_none() {
                return;
            }
        }
    }

    fn pause_end(&self) -> Option<Instant> {
        Some(*self.paused_until.borrow()).filter(|until| *until > Instant::now())
    }
}
