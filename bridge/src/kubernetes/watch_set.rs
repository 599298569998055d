//! Works out what to watch and what to redact in it, from the settings, the functions' needs and what the cluster serves.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_bus::consumers::Need;
use wakeline_kubernetes::{Catalog, Unresolved};
use wakeline_redaction::Rules;
use wakeline_schemas::{GroupKind, Resource, WatchFilter, crds};
use wakeline_settings::{BridgeSettings, ResourceName};

use super::{
    data_digest,
    filter::{Filter, Rule},
};

/// One resource, however many rules name it.
#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    pub filter: Filter,
    pub redaction: Rules,
    /// Whether an object that is published as metadata gets a digest of its data.
    pub has_data_digest: bool,
}

#[derive(Default)]
pub struct WatchSet {
    pub watches: BTreeMap<GroupKind, Watch>,
    /// Names that stand for nothing, or for too much.
    pub unresolved: BTreeMap<String, Unresolved>,
    /// Where a function needs more than the operator's filter passes, and which of the two applies.
    pub notes: BTreeMap<String, String>,
}

/// `needs`: each with its function's name.
pub fn resolve_watches(settings: &BridgeSettings, needs: &[(String, Need)], catalog: &Catalog) -> WatchSet {
    let mut watch_set = WatchSet::default();
    let mut filters: BTreeMap<GroupKind, (&Resource, Filter)> = BTreeMap::new();
    let mut find = |name: &ResourceName, optional: bool, place: &str| match catalog.resolve(name) {
        Ok(resources) => resources,
        Err(Unresolved::Missing { .. }) if optional => Vec::new(),
        Err(problem) => {
            watch_set.unresolved.insert(format!("{name} ({place})"), problem);
            Vec::new()
        }
    };
    let mut configured = BTreeMap::<GroupKind, Filter>::new();
    let mut with_digest = BTreeSet::new();
    for rule in &settings.watch {
        for resource in find(&rule.resource, rule.optional, "in bridge.watch") {
            let kind = resource.group_kind();
            let new = || Filter::new(resource.namespaced);
            filters.entry(kind.clone()).or_insert((resource, new())).1.add(rule.into());
            // A default is no choice of the operator's, unless it takes the resource whole.
            if !rule.is_default || (rule.when.is_none() && !rule.metadata_only) {
                configured.entry(kind.clone()).or_insert_with(new).add(rule.into());
            }
            with_digest.extend((rule.metadata_only && data_digest::has_data(&kind)).then_some(kind));
        }
    }
    // The widest first, so that those which they cover are left out. A steady order keeps the watch from restarting.
    let mut needs: Vec<_> = needs.iter().collect();
    needs.sort_by_key(|(function, need)| {
        (!need.namespaces.is_empty(), need.annotation.is_some(), need.metadata_only, function, &need.namespaces)
    });
    for (function, need) in needs {
        let Ok(name) = need.resource.parse() else { continue };
        let rule = Rule::from(need);
        for resource in find(&name, need.optional, &format!("for {function}")) {
            let kind = resource.group_kind();
            if configured.get(&kind).is_some_and(|filter| !filter.covers(&rule)) {
                let note = watch_set.notes.entry(format!("{} (for {function})", resource.full_name())).or_default();
                let sentence = conflict(function, need);
                if !note.contains(&sentence) {
                    *note = format!("{note} {sentence}").trim_start().to_owned();
                }
                if need.unless_filtered {
                    continue;
                }
            }
            let (_, filter) = filters.entry(kind).or_insert((resource, Filter::new(resource.namespaced)));
            if !filter.covers(&rule) {
                filter.add(rule.clone());
            }
        }
    }
    // A misspelt name here would hide nothing, in silence.
    for name in settings.redact.iter().filter_map(|redaction| redaction.resource.as_ref()) {
        if let Err(problem @ Unresolved::Missing { .. }) = catalog.resolve(name) {
            watch_set.unresolved.insert(format!("{name} (in bridge.redact)"), problem);
        }
    }
    for (kind, (resource, filter)) in filters {
        let redaction = redaction_rules(settings, resource, catalog);
        let has_data_digest = with_digest.contains(&kind) && !filter.covers(&WatchFilter::default());
        watch_set.watches.insert(kind, Watch { resource: resource.clone(), filter, redaction, has_data_digest });
    }
    watch_set
}

fn redaction_rules(settings: &BridgeSettings, resource: &Resource, catalog: &Catalog) -> Rules {
    // An ambiguous name hides values in each resource that it could mean.
    let could_mean = |name: &ResourceName| {
        Catalog::new([resource.clone()]).resolve(name).is_ok()
            || catalog.resolve(name).is_ok_and(|found| found.iter().any(|r| r.group_kind() == resource.group_kind()))
    };
    let configured = settings.redact.iter().filter(|rule| rule.resource.as_ref().is_none_or(could_mean));
    let mut paths: Vec<_> = configured.flat_map(|rule| &rule.paths).map(|path| path.0.clone()).collect();
    if resource.group.is_empty() && resource.kind == "Secret" {
        paths.extend(["data", "stringData"].map(|field| vec![field.to_owned()]));
    }
    if resource.group == crds::GROUP && resource.kind == crds::WORKER_POOL {
        paths.push(["spec", "userData"].map(str::to_owned).into());
    }
    Rules { paths, env: settings.redact_env, ..Rules::default() }
}

fn conflict(function: &str, need: &Need) -> String {
    if need.unless_filtered {
        return format!("{function} overlooks the objects that your filter in `bridge.watch` leaves out.");
    }
    let part = if need.metadata_only { "the metadata of " } else { "" };
    let which = need.annotation.as_ref().map_or_else(String::new, |key| format!(" with the annotation {key}"));
    let place = match &[&need.namespaces[..], &need.namespace_patterns].concat()[..] {
        [] => String::new(),
        names => format!(" in {}", names.join(", ")),
    };
    format!("Beyond your filter in `bridge.watch`, the bridge publishes {part}every one{which}{place}.")
}
