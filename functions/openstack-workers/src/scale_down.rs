//! Removes a worker: cordons its Node, evicts its Pods, then deletes its server.

use wakeline_sdk::prelude::*;

use crate::{
    cloud_writes::Resource,
    inventory::Inventory,
    nodes::{self, DELETING, DRAINING},
    pool::Pool,
    problem::Problem,
    scaling_plan::RemovalReason,
    worker::{ServerStatus, Worker},
};

/// A Pod that outstays its grace by this much is held by a finalizer, and no longer runs.
const OVERDUE: SignedDuration = SignedDuration::from_mins(5);

const SINCE: &str = "wakeline.io/draining-since";

/// How long each drain ahead of a Node can hold it up, so that one that is stuck does not stop the others.
const TURN: SignedDuration = SignedDuration::from_mins(5);

/// Adds the steps that are possible now, and says what blocks the rest.
///
/// All that leave are cordoned at once, so that no Pod moves twice. Ready Nodes are then drained one after another.
pub async fn plan(
    pool: &Pool,
    inventory: &Inventory,
    leaving: &[(&Worker, RemovalReason)],
    view: &View,
    steps: &mut Vec<Step>,
) -> Result<Option<Problem>> {
    let mut blocked = None;
    let mut drains_ahead = 0;
    for &(worker, why) in leaving {
        let reason = reason(pool, worker, why);
        let mut is_empty = true;
        for node in &worker.nodes {
            steps.extend(cordon(node, &reason, view.now()));
            let drain = Drain::read(node, view).await?;
            is_empty &= drain.is_done();
            let turn_begins = draining_since(node).unwrap_or(view.now()) + TURN * drains_ahead;
            if !worker.is_serving() || drains_ahead == 0 || view.now() >= turn_begins {
                let reason = format!("Its Node {} is being drained. {reason}", node.name());
                steps.extend(drain.evictable.iter().map(|pod| Step::evict(pod, &reason)));
            }
            drains_ahead += i32::from(worker.is_serving() && (drain.has_ending_pods || !drain.evictable.is_empty()));
            blocked = blocked.or(drain.blocked);
        }
        if is_empty {
            steps.extend(before_deletion(pool, inventory, worker, why));
            steps.push(inventory.delete(Resource::Server, &worker.server, reason));
        }
    }
    Ok(blocked)
}

fn reason(pool: &Pool, worker: &Worker, why: RemovalReason) -> String {
    let name = pool.object.name();
    match why {
        RemovalReason::Failed(fault) => format!("The server {} has failed: {}.", worker.name, fault.words),
        RemovalReason::NeverJoined => format!("The server {} has no Node.", worker.name),
        RemovalReason::Duplicate => format!("The server {} was created twice.", worker.name),
        RemovalReason::Outdated => format!("The server {} is of an earlier spec.", worker.name),
        RemovalReason::DeletionRequested => format!("Nova has been asked to delete the server {}.", worker.name),
        RemovalReason::Surplus if pool.object.is_deleting() => format!("The pool {name} is being deleted."),
        RemovalReason::Surplus => format!("The pool {name} wants {}.", pool.wanted()),
    }
}

fn draining_since(node: &Object) -> Option<Timestamp> {
    node.annotation(SINCE)?.parse().ok()
}

fn cordon(node: &Object, reason: &str, now: Timestamp) -> Option<Step> {
    let is_cordoned = node["spec"]["unschedulable"] == true;
    if is_cordoned && node.annotation(DRAINING).is_some() {
        return None;
    }
    let before = if is_cordoned { "was-cordoned" } else { "was-schedulable" };
    let patch = json!({"metadata": {"annotations": {DRAINING: before, SINCE: now}}, "spec": {"unschedulable": true}});
    // A Pod may be scheduled between the read of the Node's Pods and the cordon.
    Some(Step::patch(node, patch, format!("It is cordoned. {reason}")).then_decide_again())
}

/// A deletion that timed out can still land. So from here on the worker is never put to use: its Node is marked, or if
/// it has none, the token is deleted with which it could join.
fn before_deletion(pool: &Pool, inventory: &Inventory, worker: &Worker, why: RemovalReason) -> Vec<Step> {
    let mark = |node| {
        let patch = json!({"metadata": {"annotations": {DELETING: worker.id}}});
        Step::patch(node, patch, "It is drained, and its server is deleted next.").required()
    };
    let mut steps: Vec<Step> = worker.nodes.iter().filter(|_| !worker.is_deletion_requested()).map(mark).collect();
    // A duplicate shares its token with the server that stays.
    if !worker.has_joined()
        && why != RemovalReason::Duplicate
        && matches!(worker.status, ServerStatus::Building | ServerStatus::Built)
    {
        let name = pool.token_name(worker.serial);
        let token = inventory.tokens.iter().find(|secret| secret.name() == name);
        let reason = format!("The server {} must not join any more.", worker.name);
        steps.extend(token.map(|secret| Step::delete(secret, Propagation::Background, reason).required()));
    }
    steps
}

/// The Pods that must still leave a Node.
#[derive(Default)]
struct Drain {
    evictable: Vec<Object>,
    has_ending_pods: bool,
    /// By a disruption budget.
    blocked: Option<Problem>,
}

impl Drain {
    async fn read(node: &Object, view: &View) -> Result<Self> {
        let mut pods = view.live(LiveRead::pods_on(node.name())).await?;
        pods.retain(|pod| must_leave(pod, node, view.now()));
        let mut drain = Self::default();
        if pods.is_empty() {
            return Ok(drain);
        }
        let budgets = view.live(LiveRead::all(GroupKind::new("policy", "PodDisruptionBudget"), None)).await?;
        for pod in pods {
            if pod.is_deleting() {
                drain.has_ending_pods = true;
            } else if let Some(budget) = budgets.iter().find(|budget| forbids(budget, &pod)) {
                let message =
                    format!("{} does not allow evicting {} from {}.", budget.reference(), pod.reference(), node.name());
                drain.blocked.get_or_insert(Problem::new("DrainBlocked", message));
            } else {
                drain.evictable.push(pod);
            }
        }
        Ok(drain)
    }

    fn is_done(&self) -> bool {
        self.evictable.is_empty() && !self.has_ending_pods && self.blocked.is_none()
    }
}

/// For a worker that was being drained, and is wanted after all.
pub fn cancel_drain(node: &Object) -> Option<Step> {
    let unschedulable = (node.annotation(DRAINING)? == "was-cordoned").then_some(true);
    let patch =
        json!({"metadata": {"annotations": {DRAINING: null, SINCE: null}}, "spec": {"unschedulable": unschedulable}});
    Some(Step::patch(node, patch, "Its pool wants it after all."))
}

fn must_leave(pod: &Object, node: &Object, now: Timestamp) -> bool {
    let belongs_to_node = pod.annotation("kubernetes.io/config.mirror").is_some()
        || pod.controller().is_some_and(|owner| owner.object.kind == "DaemonSet");
    let deadline = pod.text("/metadata/deletionTimestamp").and_then(|time| time.parse::<Timestamp>().ok());
    // A dead kubelet will never confirm that a Pod has ended.
    let is_over = deadline.is_some_and(|time| now > if nodes::is_ready(node) { time + OVERDUE } else { time });
    // One that tolerates the cordon would come back after each eviction.
    let defies_cordon = pod.created().zip(draining_since(node)).is_some_and(|(created, began)| created > began)
        && pod.items("/spec/tolerations").iter().any(|toleration| {
            toleration["key"].as_str().is_none_or(|key| ["", "node.kubernetes.io/unschedulable"].contains(&key))
        });
    !belongs_to_node && !defies_cordon && !is_over && !matches!(pod.text("/status/phase"), Some("Succeeded" | "Failed"))
}

/// The API server has the last word. Asking first keeps a long wait from filling the log with attempts.
fn forbids(budget: &Object, pod: &Object) -> bool {
    let selects = Selector::from_label_selector(&budget["spec"]["selector"])
        .is_some_and(|selector| selector.matches(&pod["metadata"]["labels"]));
    let number = |key: &str| budget["status"][key].as_i64().unwrap_or_default();
    let may_go_unready = budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
        || number("currentHealthy") >= number("desiredHealthy");
    budget.namespace() == pod.namespace()
        && budget["spec"]["selector"].is_object()
        && selects
        && pod.text("/status/phase") != Some("Pending")
        && number("disruptionsAllowed") == 0
        && (nodes::is_ready(pod) || !may_go_unready)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_came_despite_the_cordon_is_not_evicted_again() {
        let node: Object = json!({"metadata": {"annotations": {SINCE: "2026-01-01T12:00:00Z"}}}).into();
        let leaves = |created: &str, tolerations: Value| {
            let pod = json!({"metadata": {"creationTimestamp": created}, "spec": {"tolerations": tolerations}});
            must_leave(&pod.into(), &node, Timestamp::default())
        };
        assert!(leaves("2026-01-01T11:00:00Z", json!([{"operator": "Exists"}])));
        assert!(leaves("2026-01-01T12:00:01Z", json!([{"key": "other", "operator": "Exists"}])));
        assert!(!leaves("2026-01-01T12:00:01Z", json!([{"operator": "Exists"}])));
    }
}
