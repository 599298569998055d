//! Keeps a PluginRegistration for each kubelet plugin on each node.
//!
//! Every event names a node. All of that node's registrations are then computed from what Kubernetes lists and from the
//! sockets that the node's agent sees.

mod observations;
mod registration;
mod startup_taints;
mod status;

use smart_default::SmartDefault;
use wakeline_sdk::{prelude::*, schemas::Data};

use self::{observations::Observations, startup_taints::Gate, status::Planner};

/// Keeps a PluginRegistration for each kubelet plugin on each node.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct PluginRegistrar {
    /// How long a socket and Kubernetes may disagree before the phase says so. Three times this for device plugins.
    #[default(Period::from_secs(5))]
    settle: Period,
    /// How long a record stays once it is `Gone`.
    #[default(Period::from_secs(600))]
    keep_gone: Period,
    #[schemars(example = json!([{"taint": "example.com/storage-not-ready", "requires": ["ebs.csi.aws.com"]}]))]
    gates: Vec<Gate>,
}

fn node_kind() -> GroupKind {
    GroupKind::new("", "Node")
}

fn node_of(event: &Event) -> Option<&str> {
    match &event.data {
        Data::Plugin(plugin) => Some(&plugin.node),
        Data::Synced(synced) => synced.node.as_deref(),
        Data::Change(change) if matches!(change.object.kind(), "Node" | "CSINode") => Some(change.object.name()),
        Data::Change(change) => change.object.text("/spec/nodeName").or(change.object.text("/spec/node")),
        _ => None,
    }
}

impl Function for PluginRegistrar {
    const NAME: &str = "plugin-registrar";

    fn validate(&self) -> Result<(), String> {
        self.gates.iter().try_for_each(Gate::validate)
    }

    fn rights(&self) -> Vec<Right> {
        vec![
            Right::to(&["get", "create", "delete"], registration::kind()),
            Right::to(&["patch"], registration::kind()).of("status"),
            Right::to(&["create"], GroupKind::new("", "Event")),
            Right::to(if self.gates.is_empty() { &["get"] } else { &["get", "patch"] }, node_kind()),
        ]
    }

    fn triggers(&self) -> Vec<Trigger> {
        let on = |kind: GroupKind| Trigger::on(kind).and(Change::Deleted);
        vec![
            Trigger::plugins(),
            // Device plugins show only in the status.
            on(node_kind()).and(Change::StatusUpdated),
            on(observations::csi_node_kind()).swept(false),
            on(observations::slice_kind()).swept(false).optional(),
            on(registration::kind()),
        ]
    }

    fn key(&self, event: &Event) -> String {
        node_of(event).unwrap_or_default().to_owned()
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        let Some(name) = node_of(event) else { return Ok(Plan::new()) };
        let mut planner = Planner { settings: self, view, plan: Plan::new() };
        let registrations = view.find(&registration::by_node(), name).await?;
        let Some(node) = view.get(&node_kind().named(None, name)).await? else {
            if !registrations.is_empty() && view.live_get(&node_kind().named(None, name)).await?.is_none() {
                for registration in &registrations {
                    planner.delete(registration, "Its Node is gone.").await?;
                }
            }
            return Ok(planner.plan);
        };
        let observations = Observations::collect(&node, &registrations, view).await?;
        let mut registered = Vec::new();
        for (spec, seen) in &observations.plugins {
            if planner.reconcile(&node, spec, seen).await? {
                registered.push(spec.plugin.as_str());
            }
        }
        for registration in registrations.iter().filter(|registration| observations.is_superseded(registration)) {
            planner.delete(registration, "Its socket now has the record of its resource.").await?;
        }
        planner.plan.steps.extend(startup_taints::removal(&self.gates, &node, &registered));
        Ok(planner.plan)
    }
}
