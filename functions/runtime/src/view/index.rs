//! Finds objects by a value inside them.

use wakeline_bus::current::KeyFilters;
use wakeline_kubernetes::Catalog;
use wakeline_schemas::Object;

use crate::Source;

/// Finds objects by something inside them. It is built on first use and then follows the log; it holds only names.
#[derive(Clone, Debug)]
pub struct Index {
    /// Tells it from the function's other indexes.
    pub name: &'static str,
    /// The objects in it. The function's triggers must name them too.
    pub sources: Vec<Source>,
    /// The values under which an object is found.
    pub values: fn(&Object) -> Vec<String>,
}

impl Index {
    pub(crate) fn keys(&self, catalog: &Catalog) -> KeyFilters {
        KeyFilters::new(self.sources.iter().flat_map(|source| source.keys(catalog)).map(|kind| format!("{kind}.*.*")))
    }

    /// The filters of its objects' events.
    pub fn filters(&self, cluster: &str, catalog: &Catalog) -> Vec<String> {
        self.keys(catalog).subjects(cluster)
    }
}
