//! Keeps pools of OpenStack servers that join the cluster as Nodes.
//!
//! Events only say which pool to check. Each decision reads its `inventory` afresh, makes a `scaling_plan` from that, and
//! turns the plan into steps. All state is in the cloud and in the pool's status.

mod adoption;
mod cleanup;
mod cloud_writes;
mod decision;
pub mod import;
mod inventory;
mod kubeadm_join;
mod node_steps;
mod nodes;
mod orphaned_servers;
mod pool;
mod problem;
mod revision;
mod scale_down;
mod scale_up;
mod scaling_plan;
mod server_template;
mod settings;
mod status;
mod user_data;
mod worker;

use cloud_writes::CloudWrite;
pub use settings::OpenstackWorkers;
use wakeline_sdk::{
    WriteError,
    openstack::Cloud,
    prelude::*,
    schemas::{CloudChange, Data},
};

/// The uid of the pool that an event is about.
fn pool_uid(event: &Event) -> Option<&str> {
    match &event.data {
        Data::Change(change) if change.object.group_kind() == pool::kind() => Some(change.object.uid()),
        Data::Change(change) => change.object.label(nodes::POOL_UID),
        Data::Cloud(server) => server.object["metadata"][pool::UID_KEY].as_str(),
        _ => None,
    }
}

/// A pool's Node changes often, but only its taints and its cordon tell the pool something.
fn is_routine(event: &Event) -> bool {
    let Data::Change(change) = &event.data else { return false };
    change.patch.as_ref().is_some_and(|patch| !patch.iter().any(|op| op.path().starts_with("/spec")))
}

impl Function for OpenstackWorkers {
    const NAME: &str = "openstack-workers";
    /// Nova has no idempotency key.
    const EXCLUSIVE: bool = true;

    fn validate(&self) -> Result<(), String> {
        if [self.join_timeout, self.backoff, self.recheck].iter().any(|time| *time < Period::from_secs(1)) {
            return Err("`join_timeout`, `backoff` and `recheck` must each be one second or more".to_owned());
        }
        if self.api_server.as_deref().is_some_and(|address| kubeadm_join::endpoint(address).is_none()) {
            return Err("write `api_server` as `host:port`".to_owned());
        }
        Ok(())
    }

    fn rights(&self) -> Vec<Right> {
        let core = |kind: &str| GroupKind::new("", kind);
        vec![
            Right::to(&["get", "patch"], pool::kind()),
            Right::to(&["patch"], pool::kind()).of("status"),
            Right::to(&["get", "list", "patch", "delete"], nodes::kind()),
            Right::to(&["get", "list"], core("Pod")),
            Right::to(&["create"], core("Pod")).of("eviction"),
            Right::to(&["list"], GroupKind::new("policy", "PodDisruptionBudget")),
            Right::to(&["get", "list", "create", "delete"], core("Secret")).within(kubeadm_join::NAMESPACE),
            Right::to(&["get"], core("ConfigMap")).within("kube-public").named("cluster-info"),
        ]
    }

    fn triggers(&self) -> Vec<Trigger> {
        vec![
            Trigger::on(pool::kind()).and(Change::StatusUpdated),
            Trigger::on(nodes::kind()).and(Change::Deleted),
            Trigger::servers(&self.name),
        ]
    }

    fn key(&self, event: &Event) -> String {
        pool_uid(event).unwrap_or(&event.topic().key).to_owned()
    }

    async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
        if let Some(pool) = event.object().filter(|object| object.group_kind() == pool::kind()) {
            // Only a pool's latest event comes back while it is unsettled, so there is one loop however many hints come.
            let is_latest = view.latest(event.topic()).await?.is_none_or(|latest| latest.sequence <= event.sequence);
            return if is_latest { decision::decide(self, pool, view).await } else { Ok(Plan::new()) };
        }
        let pool = match pool_uid(event) {
            Some(uid) => view.find(&pool::by_uid(), uid).await?.pop(),
            None => None,
        };
        let mut plan = Plan::new();
        if let Some((CloudChange::Deleted, server)) = event.cloud() {
            plan.steps = node_steps::removals(self, server.id(), pool.as_ref(), view).await?;
        }
        match pool {
            Some(_) if is_routine(event) => {}
            // A server that came late is handled once the log has its pool's deletion.
            Some(pool)
                if pool.is_deleting()
                    && plan.steps.is_empty()
                    && event.cloud().is_some()
                    && view.live_get(&pool.reference()).await?.is_none() =>
            {
                plan.requeue_at(view.now() + self.recheck.0);
            }
            Some(_) if !plan.steps.is_empty() => plan.decide_again = true,
            // If there is more to come, this sets `Progressing`, and that event of the pool takes over.
            Some(pool) => plan = Plan { requeue: None, ..decision::decide(self, &pool, view).await? },
            None if event.object().is_some() => plan.steps = node_steps::unpooled(self, event, view).await?,
            None => {
                if let Some((_, server)) = event.cloud().filter(|(change, _)| *change != CloudChange::Deleted) {
                    plan.steps.extend(orphaned_servers::plan(self, server, view).await?);
                }
            }
        }
        Ok(plan)
    }

    async fn apply_effect(&self, step: &Step) -> Result<(), WriteError> {
        step.effect::<CloudWrite>()?.apply(&Cloud::shared(self.cloud.as_deref(), self.region.as_deref())).await
    }
}
