//! Works out what to watch from the settings, the functions' needs and what the cluster serves.

use std::collections::BTreeMap;

use wakeline_bus::{
    cluster::{Catalog, Unresolved},
    consumers::Need,
    settings::{BridgeSettings, ResourceName, WatchRule},
};
use wakeline_schemas::{GroupKind, Resource};

use super::{filter::Filter, redact::Redactor};

/// One resource, however many rules name it.
#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    pub filter: Filter,
    pub redactor: Redactor,
}

#[derive(Default)]
pub struct Wanted {
    pub watches: BTreeMap<GroupKind, Watch>,
    /// Names that stand for nothing, or for too much.
    pub unresolved: BTreeMap<String, Unresolved>,
}

pub fn resolve(settings: &BridgeSettings, needs: &[Need], catalog: &Catalog) -> Wanted {
    let needed =
        needs.iter().filter_map(|need| Some((need.resource.parse::<ResourceName>().ok()?.into(), need.optional)));
    let mut wanted = Wanted::default();
    let mut rules: BTreeMap<GroupKind, (&Resource, Vec<WatchRule>)> = BTreeMap::new();
    for (rule, optional) in settings.watch.iter().map(|rule| (rule.clone(), false)).chain(needed) {
        match catalog.resolve(&rule.resource) {
            Ok(resources) => resources.into_iter().for_each(|resource| {
                rules.entry(resource.group_kind()).or_insert((resource, Vec::new())).1.push(rule.clone());
            }),
            Err(Unresolved::Missing { .. }) if optional => {}
            Err(problem) => drop(wanted.unresolved.insert(format!("{} (in bridge.watch)", rule.resource), problem)),
        }
    }
    // A misspelt name here would hide nothing, in silence.
    for name in settings.redact.iter().filter_map(|redaction| redaction.resource.as_ref()) {
        if let Err(problem @ Unresolved::Missing { .. }) = catalog.resolve(name) {
            wanted.unresolved.insert(format!("{name} (in bridge.redact)"), problem);
        }
    }
    for (kind, (resource, rules)) in rules {
        let (filter, redactor) = (Filter::new(rules, resource.namespaced), Redactor::new(settings, resource, catalog));
        wanted.watches.insert(kind, Watch { resource: resource.clone(), filter, redactor });
    }
    wanted
}
