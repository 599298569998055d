//! What a function records on its consumer: the events that wake it, and what the bridge must watch for it.

use wakeline_bus::{
    consumers::{Consumer, Need, Registered, Registration},
    current::KeyFilters,
    log::{Log, LogError},
};
use wakeline_kubernetes::{Catalog, Cluster};
use wakeline_schemas::Subject;
use wakeline_settings::Settings;

use crate::{Loaded, Right, Trigger};

/// The cluster's catalog where it can be reached, or else the log's.
pub async fn best_catalog(settings: &Settings, log: &Log) -> Result<Catalog, LogError> {
    if let Ok(cluster) = Cluster::connect(&settings.kubernetes, "wakeline").await
        && let Ok(catalog) = Catalog::discover(&cluster).await
    {
        return Ok(catalog);
    }
    Catalog::from_log(log, &settings.cluster).await
}

impl Loaded {
    /// What the bridge must watch for it.
    pub fn needs(&self) -> Vec<Need> {
        self.triggers.iter().filter_map(|trigger| trigger.need()).collect()
    }

    /// The rights with which the bridge watches those. They cover all namespaces, since one that a trigger names may
    /// not exist yet, and so cannot have a Role.
    pub fn bridge_rights(&self) -> Vec<Right> {
        let sources = self.triggers.iter().filter(|trigger| trigger.need().is_some()).filter_map(Trigger::source);
        sources.map(|source| Right::to(&["list", "watch"], source.clone())).collect()
    }

    /// The filters of the events that wake it.
    pub fn wake_filters(&self, cluster: &str, catalog: &Catalog) -> Vec<String> {
        Subject::without_overlap(self.triggers.iter().flat_map(|trigger| trigger.wake_filters(cluster, catalog)))
    }

    /// The filters of the objects that a sweep visits.
    pub fn sweep_filters(&self, cluster: &str, catalog: &Catalog) -> Vec<String> {
        self.swept_keys(catalog).subjects(cluster)
    }

    pub(crate) fn swept_keys(&self, catalog: &Catalog) -> KeyFilters {
        KeyFilters::new(self.triggers.iter().filter(|trigger| trigger.swept).flat_map(|trigger| trigger.keys(catalog)))
    }

    /// Whether these are the settings that `registration` has in force.
    pub fn is_in_force(&self, registration: &Registration) -> bool {
        registration.settings == self.hash
    }

    pub(crate) fn consumer(&self, log: &Log, cluster: &str) -> Consumer {
        Consumer::of_function(log, cluster, &self.table, &self.hash, self.needs())
    }

    /// Creates or updates its consumer, and asks for a sweep if the settings are new.
    pub async fn register(&self, log: &Log, cluster: &str, catalog: &Catalog) -> Result<Registered, LogError> {
        self.consumer(log, cluster).register(self.wake_filters(cluster, catalog)).await
    }
}
