//! Collects the health of what a source watches. A problem is logged once, not at every retry.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};
use wakeline_bus::{
    log::Log,
    source_state::{Health, Sources, sources_key},
};
use wakeline_service::{Part, metrics::Gauge, retry};

static WATCHING: Gauge<1> = Gauge::new("bridge_watching", "1 while a resource is being watched", ["resource"]);

const COMPARE_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct HealthBoard {
    sources: watch::Sender<Sources>,
}

impl HealthBoard {
    pub fn set(&self, source: &str, health: Health) {
        self.sources.send_if_modified(|sources| {
            if sources.get(source) == Some(&health) {
                return false;
            }
            if !matches!(health, Health::Note(_)) {
                WATCHING.set([source], (health == Health::Watching).into());
            }
            match &health {
                Health::Syncing => {}
                Health::Note(note) => tracing::warn!("{source}: {note}"),
                Health::Watching => tracing::info!("watching {source}"),
                Health::Forbidden(problem) | Health::Missing(problem) | Health::Failing(problem) => {
                    tracing::warn!("{source}: {problem}; trying again");
                }
            }
            sources.insert(source.to_owned(), health);
            true
        });
    }

    pub fn remove(&self, source: &str) {
        if self.sources.send_if_modified(|sources| sources.remove(source).is_some()) {
            WATCHING.remove([source]);
        }
    }

    pub fn clear(&self) {
        self.sources.send_replace(Sources::new()).keys().for_each(|source| WATCHING.remove([source]));
    }

    pub fn is_watching(&self, source: &str) -> bool {
        self.sources.borrow().get(source) == Some(&Health::Watching)
    }

    /// Keeps the state bucket and the probe current, for ever. A source with a problem does not hold up readiness.
    pub async fn report(&self, log: &Log, scope: &str, ready: &Part) {
        let mut sources = self.sources.subscribe();
        let bucket = log.state_bucket();
        let key = sources_key(scope);
        if sources.borrow().is_empty() {
            sources.changed().await.ok();
        }
        loop {
            let current = sources.borrow_and_update().clone();
            ready.set(current.values().all(|health| *health != Health::Syncing));
            retry(|| bucket.put(&key, &current, None)).await;
            // A former leader's last write can land after this one, and functions would wait for what it calls failing.
            let is_overwritten = async || bucket.peek(&key).await.is_ok_and(|stored| stored.as_ref() != Some(&current));
            while timeout(COMPARE_EVERY, sources.changed()).await.is_err() && !is_overwritten().await {}
        }
    }
}
