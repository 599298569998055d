//! Labels interruptible Nodes, and sets labels and taints by rule.
//!
//! Whatever the event, the question is the same: what should this Node carry, given everything that the log holds now?

mod labels_and_taints;
mod machines;
mod rules;
mod spot;

use std::collections::BTreeSet;

use smart_default::SmartDefault;
use wakeline_sdk::prelude::*;

use self::{
    labels_and_taints::{Edit, INTERRUPTIBLE, Managed, SetBy},
    machines::Machine,
    rules::Rule,
    spot::Spot,
};

/// Labels interruptible Nodes, and sets labels and taints by rule.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct NodeLabeller {
    /// Give spot Nodes the label `cluster.x-k8s.io/interruptible`.
    #[default(true)]
    interruptible: bool,
    /// Also label the Nodes of Cluster API's workload clusters, through each Cluster's kubeconfig Secret.
    workload_clusters: bool,
    /// Applied in order. A rule sees what earlier rules set, and the earlier of two that set one key wins.
    #[schemars(example = json!([{"name": "gpu", "selector": "pool=gpu", "labels": {"gpu": "yes"}}]))]
    rules: Vec<Rule>,
    /// How many Nodes may get a `NoExecute` taint, which evicts Pods, in what time.
    #[default(Rate::new(5, 300))]
    eviction_budget: Rate,
}

fn node_kind() -> GroupKind {
    GroupKind::new("", "Node")
}

fn provider_id(node: &Object) -> Option<&str> {
    node.text("/spec/providerID")
}

fn nodes_by_provider_id() -> Index {
    let values = |node: &Object| provider_id(node).map(str::to_owned).into_iter().collect();
    Index { name: "nodes-by-provider-id", sources: vec![node_kind().into()], values }
}

impl Function for NodeLabeller {
    const NAME: &str = "node-labeller";
    const REVISION: u32 = 1;

    fn validate(&self) -> Result<(), String> {
        rules::validate(&self.rules)
    }

    fn rights(&self) -> Vec<Right> {
        let kubeconfigs = self.workload_clusters.then(|| Right::to(&["get"], GroupKind::new("", "Secret")));
        [Right::to(&["get", "patch"], node_kind())].into_iter().chain(kubeconfigs).collect()
    }

    fn triggers(&self) -> Vec<Trigger> {
        let nodes = Trigger::on(node_kind());
        if !self.interruptible && self.rules.is_empty() {
            // All that is left to do is to remove what it set earlier.
            return vec![nodes.annotated(labels_and_taints::ANNOTATION)];
        }
        // Heartbeats change a Node's status all the time, and should wake the function only if a rule looks there.
        let mut triggers =
            vec![if self.rules.iter().any(Rule::reads_status) { nodes.and(Change::StatusUpdated) } else { nodes }];
        if self.interruptible {
            triggers.extend(machines::triggers(self.workload_clusters));
        }
        triggers
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        let mut plan = Plan::new();
        let Some(object) = event.object() else { return Ok(plan) };
        if object.group_kind() == node_kind() {
            if let Some(node) = view.current(event).await? {
                self.plan_node(&node, view, &mut plan).await?;
            }
            return Ok(plan);
        }
        // The event's own object names the Nodes to look at, so that one whose paused Machine has gone is not missed.
        let mut planned = BTreeSet::new();
        let mut remote = Vec::new();
        for machine in machines::affected_by(object, view).await? {
            // Refuses a malformed value even before there is a Node.
            machine.spot(view, &mut plan).await?;
            let mut elsewhere = Vec::new();
            for id in machine.provider_ids() {
                let nodes = view.find(&nodes_by_provider_id(), &id).await?;
                if nodes.is_empty() {
                    elsewhere.push(id);
                }
                for node in nodes.iter().filter(|node| planned.insert(node.name().to_owned())) {
                    self.plan_node(node, view, &mut plan).await?;
                }
            }
            if self.workload_clusters && !elsewhere.is_empty() {
                remote.push((machine, elsewhere));
            }
        }
        for (machine, ids) in remote {
            match self.plan_remote_nodes(&machine, &ids, view, &mut plan).await {
                Err(Error::Refusal(reason)) => plan.refuse(&machine.0, reason),
                // The writes that can be made come first; the next decision meets this error again.
                Err(_) if !plan.steps.is_empty() => plan.decide_again = true,
                result => result?,
            }
        }
        Ok(plan)
    }
}

impl NodeLabeller {
    async fn plan_node(&self, node: &Object, view: &View, plan: &mut Plan) -> Result<()> {
        let owned = Managed::read_from(node, plan);
        let mut wanted = Managed::default();
        let mut paused = None;
        if self.interruptible {
            let spot;
            (spot, paused) = spot_of(node, &owned, view, plan).await?;
            wanted.want_interruptible(&spot, node, &owned);
        }
        rules::apply(&self.rules, node, &owned, &mut wanted, plan);
        self.write(node, labels_and_taints::edit(node, &owned, wanted), paused, None, plan);
        Ok(())
    }

    /// Rules are for this cluster's Nodes; a workload cluster's get only the one label.
    async fn plan_remote_nodes(&self, machine: &Machine, ids: &[String], view: &View, plan: &mut Plan) -> Result<()> {
        // The cluster of a Machine that is being deleted may be gone already.
        let Some(machine) = machine.current(view).await? else { return Ok(()) };
        let spot = machine.spot(view, plan).await?;
        let Some(kubeconfig) = machine.kubeconfig() else { return Ok(()) };
        let is_ours = |node: &Object| provider_id(node).is_some_and(|id| ids.iter().any(|wanted| wanted == id));
        let mut nodes = match machine.node_name() {
            Some(name) => view.live(LiveRead::one(&node_kind().named(None, name)).through(&kubeconfig)).await?,
            None => Vec::new(),
        };
        // Reading every Node is worth it only where one may lack the label.
        if !nodes.iter().any(is_ours) && matches!(spot, Spot::Yes(_)) {
            nodes = view.live(LiveRead::all(node_kind(), None).through(&kubeconfig)).await?;
        }
        for node in nodes.iter().filter(|node| is_ours(node)) {
            let owned = Managed::read_from(node, plan);
            let (spot, paused) = spot_of(node, &owned, view, plan).await?;
            let mut wanted = owned.clone();
            wanted.labels.remove(INTERRUPTIBLE);
            wanted.want_interruptible(&spot, node, &owned);
            self.write(node, labels_and_taints::edit(node, &owned, wanted), paused, Some(&kubeconfig), plan);
        }
        Ok(())
    }

    /// `through` is the kubeconfig of the Node's cluster, if that is a workload cluster.
    fn write(&self, node: &Object, edit: Edit, paused: Option<String>, through: Option<&ObjectRef>, plan: &mut Plan) {
        let target = Target { kubeconfig: through.cloned(), ..node.into() };
        if through.is_none() && paused.is_none() {
            plan.share(node, edit.shared);
        }
        if !edit.conflicts.is_empty() {
            plan.refuse(target.clone(), edit.conflicts.join(" "));
        }
        let Some(patch) = edit.patch else { return };
        let mut step = Step::patch(node, patch, edit.reasons.join(" ")).through(through);
        if edit.evicts {
            step = step.within(Budget { setting: "eviction_budget", rate: self.eviction_budget });
        }
        match paused {
            Some(paused) => plan.refuse(target, format!("{paused} is paused, so its Node is left as it is.")),
            None => plan.push(step),
        }
    }
}

/// Whether a Node is interruptible, and the name of its Machine or Cluster if that is paused.
async fn spot_of(node: &Object, owned: &Managed, view: &View, plan: &mut Plan) -> Result<(Spot, Option<String>)> {
    let mut spot = spot::of_platform(node, owned);
    let mut paused = None;
    let Some(id) = provider_id(node) else { return Ok((spot, paused)) };
    for machine in machines::of_provider_id(id, view).await? {
        spot = spot.or(machine.spot(view, plan).await?);
        paused = paused.or(machine.paused_by(view).await?);
    }
    Ok((spot, paused))
}

impl Managed {
    fn want_interruptible(&mut self, spot: &Spot, node: &Object, owned: &Managed) {
        let current = owned.labels.get(INTERRUPTIBLE).filter(|_| node.label(INTERRUPTIBLE).is_some());
        let entry = match spot {
            Spot::Yes(entry) => Some(entry.clone()),
            Spot::No => None,
            Spot::Unknown => current.cloned(),
            // A Machine that has gone does not make its Node any less interruptible.
            Spot::NoData => current.filter(|entry| entry.source == SetBy::Machine).cloned(),
        };
        self.labels.extend(entry.map(|entry| (INTERRUPTIBLE.to_owned(), entry)));
    }
}
