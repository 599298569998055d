//! Puts the objects of a restore in an order in which each finds what it needs.

use std::collections::HashMap;

use super::{Item, dependencies::dependencies};

/// Pods read these as they start, or are held to them without naming them.
const EARLY_KINDS: [&str; 10] = [
    "ServiceAccount",
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "Service",
    "Role",
    "RoleBinding",
    "LimitRange",
    "ResourceQuota",
    "NetworkPolicy",
];

pub fn by_dependencies(mut items: Vec<Item>) -> Vec<Item> {
    items.sort_by_key(|item| {
        (!["Namespace", "CustomResourceDefinition"].contains(&item.old.kind()), !EARLY_KINDS.contains(&item.old.kind()))
    });
    let places: HashMap<_, _> = items.iter().enumerate().map(|(place, item)| (item.old.reference(), place)).collect();
    let mut waiting: Vec<Option<Item>> = items.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    for first in 0..waiting.len() {
        // An item that is taken is no longer waited for, so a cycle ends there.
        let mut path = Vec::from_iter(waiting[first].take());
        while let Some(item) = path.last() {
            let named = dependencies(&item.old).into_iter().flat_map(|dependency| {
                [dependency.object.group_kind().named(None, &dependency.object.name), dependency.object]
            });
            match named.filter_map(|object| places.get(&object)).find_map(|place| waiting[*place].take()) {
                Some(needed) => path.push(needed),
                None => ordered.extend(path.pop()),
            }
        }
    }
    ordered
}
