//! Collects how each source is doing, and reports a problem once and not at every retry.

use tokio::sync::watch;
use wakeline_bus::{
    program::metrics::Gauge,
    sources::{Health, Sources},
};

static WATCHING: Gauge<1> = Gauge::new("bridge_watching", "1 while a resource is being watched", ["resource"]);

#[derive(Default)]
pub struct HealthBoard {
    sources: watch::Sender<Sources>,
}

impl HealthBoard {
    pub fn set(&self, source: &str, health: Health) {
        self.sources.send_if_modified(|sources| {
            if sources.get(source) == Some(&health) {
                return false;
            }
            WATCHING.set([source], (health == Health::Watching).into());
            match &health {
                Health::Syncing => {}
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
            WATCHING.set([source], 0);
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Sources> {
        self.sources.subscribe()
    }
}
