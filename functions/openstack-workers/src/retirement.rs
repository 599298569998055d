//! Takes a worker out: cordon, then eviction, then the server's deletion.

use wakeline_sdk::prelude::*;

use crate::{
    effects::Resource,
    nodes::{self, DRAINING},
    pool::{Pool, Problem},
    roster::Why,
    survey::Survey,
    worker::Worker,
};

/// A Pod that outstays its grace by this much is held by a finalizer, and no longer runs.
const OVERDUE: SignedDuration = SignedDuration::from_mins(5);

const SINCE: &str = "wakeline.io/draining-since";

/// Adds the steps that are possible now, and says what blocks the rest.
pub async fn plan(
    pool: &Pool,
    survey: &Survey,
    worker: &Worker,
    why: Why,
    view: &View,
    steps: &mut Vec<Step>,
) -> Result<Option<Problem>> {
    let reason = match why {
        Why::Failed(complaint) => format!("The server {} has failed: {}.", worker.name, complaint.words),
        Why::NeverJoined => format!("The server {} has no Node.", worker.name),
        Why::Duplicate => format!("The server {} was created twice.", worker.name),
        Why::Outdated => format!("The server {} is of an earlier spec.", worker.name),
        Why::Surplus if pool.object.is_deleting() => format!("The pool {} is being deleted.", pool.object.name()),
        Why::Surplus => format!("The pool {} wants {}.", pool.object.name(), pool.wanted()),
    };
    let (mut is_empty, mut blocked) = (true, None);
    for node in &worker.nodes {
        let is_cordoned = node["spec"]["unschedulable"] == true;
        if !is_cordoned || node.annotation(DRAINING).is_none() {
            let before = if is_cordoned { "was-cordoned" } else { "was-schedulable" };
            let patch = json!({"metadata": {"annotations": {DRAINING: before, SINCE: view.now()}}, "spec": {"unschedulable": true}});
            // A Pod may be scheduled between the read below and the cordon.
            steps.push(Step::patch(node, patch, format!("It is cordoned. {reason}")).then_decide_again());
        }
        let pods = view.live(LiveRead::pods_on(node.name())).await?;
        let pods: Vec<&Object> = pods.iter().filter(|pod| must_leave(pod, node, view.now())).collect();
        is_empty &= pods.is_empty();
        let budgets = if pods.is_empty() {
            Vec::new()
        } else {
            view.live(LiveRead::all(GroupKind::new("policy", "PodDisruptionBudget"), None)).await?
        };
        for pod in pods.into_iter().filter(|pod| !pod.is_deleting()) {
            match budgets.iter().find(|budget| forbids(budget, pod)) {
                Some(budget) => {
                    let message = format!(
                        "{} does not allow evicting {} from {}.",
                        budget.reference(),
                        pod.reference(),
                        node.name()
                    );
                    blocked.get_or_insert(Problem::new("DrainBlocked", message));
                }
                None => steps.push(Step::evict(pod, format!("Its Node {} is being drained. {reason}", node.name()))),
            }
        }
    }
    if is_empty {
        steps.push(survey.delete(Resource::Server, &worker.server, reason));
    }
    Ok(blocked)
}

/// For a worker that was being drained, and is wanted after all.
pub fn reprieve(node: &Object) -> Option<Step> {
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
    let began = node.annotation(SINCE).and_then(|time| time.parse::<Timestamp>().ok());
    let defies_cordon = pod.created().zip(began).is_some_and(|(created, began)| created > began)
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
