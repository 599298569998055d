//! `wakeline withdraw` for a script: finds the objects that it has applied.

use std::collections::BTreeSet;

use anyhow::ensure;
use wakeline_runner::{MANAGED_LABEL, Marker, Runner};
use wakeline_runtime::{LiveRead, View, protection};
use wakeline_schemas::{GroupKind, Plan, Propagation, Step, crds};
use wakeline_settings::Settings;

use crate::output::{self, count};

/// Deletes them, but for those that no function may delete.
pub async fn plan(settings: &Settings, function: &str, apply: bool, view: &View) -> anyhow::Result<Plan> {
    let protected = Runner::load(settings)?.map(|runner| runner.settings.protected_namespaces).unwrap_or_default();
    let function = function.replace('/', ".");
    let namespace = function.split_once('.').map(|(namespace, _)| namespace).filter(|namespace| !namespace.is_empty());
    let catalog = view.catalog(None).await?;
    let is_running = runs_as_resource(&function, view).await;
    ensure!(!(apply && is_running), "{function} would put all back: delete it or set `spec.suspend` first");
    let mut others = BTreeSet::new();
    let mut plan = Plan::new();
    let mut unread = Vec::new();
    for kind in
        catalog.kinds().filter(|kind| namespace.is_none() || catalog.kind(kind).is_some_and(|found| found.namespaced))
    {
        let list = LiveRead::all(kind.clone(), namespace).matching(MANAGED_LABEL.parse().map_err(anyhow::Error::msg)?);
        let Ok(objects) = view.live(list.metadata_only()).await.inspect_err(|_| unread.push(kind)) else { continue };
        others.extend(objects.iter().filter_map(Marker::of).map(|marker| marker.function));
        for object in
            objects.iter().filter(|object| Marker::of(object).is_some_and(|marker| marker.function == function))
        {
            match protection::protects(object, &protected) {
                Some(why) => plan.refuse(object, format!("It stays, because {why}.")),
                None if object.is_deleting() => {}
                None => plan.push(Step::delete(
                    object,
                    Propagation::Background,
                    format!("Deletes it: {function} applied it."),
                )),
            }
        }
    }
    if let Some(first) = unread.first() {
        output::note(format!("{} could not be listed, such as {first}.", count(unread.len(), "kind")));
    }
    if !apply && !others.is_empty() && !others.contains(&function) {
        output::note(format!("{function} has no objects. These have: {}.", Vec::from_iter(others).join(", ")));
    }
    Ok(plan)
}

async fn runs_as_resource(function: &str, view: &View) -> bool {
    let Some((namespace, name)) = function.split_once('.') else { return false };
    let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
    let kind = GroupKind::new(crds::GROUP, if namespace.is_some() { crds::FUNCTION } else { crds::CLUSTER_FUNCTION });
    let found = view.live_get(&kind.named(namespace, name)).await.ok().flatten();
    found.is_some_and(|found| found["spec"]["suspend"] != true && found["spec"]["dryRun"] != true)
}
