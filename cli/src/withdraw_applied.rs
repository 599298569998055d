//! `wakeline withdraw` for a script: finds the objects that it has applied.

use wakeline_runner::{MANAGED_LABEL, Marker, Runner};
use wakeline_runtime::{LiveRead, View, protection};
use wakeline_schemas::{Plan, Propagation, Step};
use wakeline_settings::Settings;

use crate::output::{self, count};

/// Deletes them, but for those that no function may delete.
pub async fn plan(settings: &Settings, function: &str, view: &View) -> anyhow::Result<Plan> {
    let protected = Runner::load(settings)?.map(|runner| runner.settings.protected_namespaces).unwrap_or_default();
    let function = function.replace('/', ".");
    let namespace = function.split_once('.').map(|(namespace, _)| namespace).filter(|namespace| !namespace.is_empty());
    let catalog = view.catalog(None).await?;
    let mut plan = Plan::new();
    let mut unread = Vec::new();
    for kind in
        catalog.kinds().filter(|kind| namespace.is_none() || catalog.kind(kind).is_some_and(|found| found.namespaced))
    {
        let list = LiveRead::all(kind.clone(), namespace).matching(MANAGED_LABEL.parse().map_err(anyhow::Error::msg)?);
        let Ok(objects) = view.live(list.metadata_only()).await.inspect_err(|_| unread.push(kind)) else { continue };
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
    Ok(plan)
}
