//! A pool's status: its counts, its conditions, and the failures that slow it down.

use std::time::Duration;

use wakeline_sdk::{
    prelude::*,
    schemas::crds::{Awaited, Condition, Setback, WorkerPoolStatus},
};

use crate::{
    inventory::{Inventory, place},
    pool::Pool,
    problem::Problem,
    scaling_plan::{RemovalReason, ScalingPlan},
    worker::Worker,
};

/// The stored setback, with the servers that have failed since, unless a success has ended it.
pub fn setback(pool: &Pool, scaling: &ScalingPlan<'_>, is_complete: bool, now: Timestamp) -> Option<Setback> {
    if is_complete {
        return None;
    }
    let mut setback = pool.status.setback.clone().filter(|setback| {
        let since = setback.time.duration_until(now).unsigned_abs();
        let has_succeeded = scaling.staying.iter().any(|worker| worker.has_joined() && worker.age < since);
        setback.revision == pool.revision.public && !has_succeeded
    });
    // One that still serves goes only once it has been replaced, which is no setback.
    let own =
        scaling.leaving.iter().filter(|(worker, _)| worker.is_current && !worker.is_serving() && pool.wanted() > 0);
    let failed = own.filter_map(|(worker, why)| match why {
        RemovalReason::Failed(fault) => {
            Some((worker, Problem::new(fault.reason, format!("The server {} failed: {}.", worker.name, fault.words))))
        }
        RemovalReason::NeverJoined => {
            let message = format!("The server {} did not join in time: read its console log.", worker.name);
            Some((worker, Problem::new("JoinTimeout", message)))
        }
        _ => None,
    });
    let (workers, problems): (Vec<&&Worker>, Vec<Problem>) = failed.unzip();
    let counted = pool.status.setback.as_ref().map(|setback| setback.servers.clone()).unwrap_or_default();
    if let Some((_, problem)) = workers.iter().zip(problems).find(|(worker, _)| !counted.contains(&worker.id)) {
        let servers = workers.iter().map(|worker| worker.id.clone()).collect();
        setback = Some(Setback { servers, ..next_setback(pool, setback.as_ref(), problem, now) });
    }
    setback
}

pub fn next_setback(pool: &Pool, earlier: Option<&Setback>, problem: Problem, time: Timestamp) -> Setback {
    let Problem { reason, message } = problem;
    let count = earlier.map_or(1, |earlier| earlier.count.saturating_add(1));
    let servers = earlier.map(|earlier| earlier.servers.clone()).unwrap_or_default();
    Setback { reason, message, time, count, revision: pool.revision.public.clone(), servers }
}

pub fn retry_time(setback: &Setback, first_wait: Duration) -> Timestamp {
    setback.time.checked_add(first_wait * (1 << setback.count.saturating_sub(1).min(5))).unwrap_or(setback.time)
}

/// `is_busy`: there are steps to take, or something to wait for.
pub fn describe(
    pool: &Pool,
    inventory: &Inventory,
    setback: Option<Setback>,
    problem: Option<Problem>,
    is_busy: bool,
    now: Timestamp,
) -> WorkerPoolStatus {
    let wanted = pool.wanted();
    let replicas = inventory.workers.len();
    let ready_replicas = inventory.workers.iter().filter(|worker| worker.is_ready()).count();
    let updated_replicas = inventory.workers.iter().filter(|worker| worker.is_current).count();
    let failed_but_serving = inventory.workers.iter().find(|worker| worker.has_failed() && worker.is_serving());
    let activity = match () {
        () if pool.object.is_deleting() => "Deleting",
        () if updated_replicas < replicas => "RollingUpdate",
        () if failed_but_serving.is_some() => "Replacing",
        () if replicas < wanted => "ScalingUp",
        () if replicas > wanted => "ScalingDown",
        () if ready_replicas < wanted => "WaitingForNodes",
        () => "Ready",
    };
    let progress = Problem::new(activity, format!("{ready_replicas} of {wanted} workers are ready."));
    let problem = problem.or_else(|| setback.as_ref().map(|setback| Problem::new(&setback.reason, &setback.message)));
    let problem = problem.or(failed_but_serving.map(|worker| {
        let plan = "Its Node is Ready, so it stays until another is ready in its place";
        Problem::new("ServerFailed", format!("Nova reports ERROR for the server {}. {plan}.", worker.name))
    }));
    let under_way = match (is_busy, activity) {
        (false, _) => Problem::new("Settled", "Nothing is under way."),
        (true, "Ready") => Problem::new("Tidying", "The last steps are under way."),
        (true, _) => progress.clone(),
    };
    let as_expected = Problem::new("AsExpected", "Nothing stands in the way.");
    let conditions = [
        ("Ready", activity == "Ready" && problem.is_none(), problem.as_ref().unwrap_or(&progress)),
        ("Progressing", is_busy, &under_way),
        ("Degraded", problem.is_some(), problem.as_ref().unwrap_or(&as_expected)),
    ]
    .map(|(name, holds, why)| condition(pool, name, holds, why, now));
    WorkerPoolStatus {
        observed_generation: pool.object["metadata"]["generation"].as_i64().unwrap_or_default(),
        replicas,
        ready_replicas,
        updated_replicas,
        conditions: conditions.into(),
        place: place(&inventory.region, &inventory.project),
        serial: serial(pool, inventory),
        setback,
        awaited: awaited(pool, inventory, now),
        adoptable: inventory.adoptable(),
    }
}

fn awaited(pool: &Pool, inventory: &Inventory, now: Timestamp) -> Vec<Awaited> {
    let unjoined = inventory.workers.iter().filter(|worker| !worker.has_joined());
    let mut ids: Vec<&String> = unjoined.map(|worker| &worker.id).collect();
    ids.sort();
    ids.into_iter().map(|id| Awaited { id: id.clone(), since: pool.awaits(id).unwrap_or(now) }).collect()
}

pub fn serial(pool: &Pool, inventory: &Inventory) -> u64 {
    inventory.workers.iter().map(|worker| worker.serial).fold(pool.status.serial, u64::max)
}

/// For a pool that is left alone.
pub fn halted(pool: &Pool, problem: &Problem, now: Timestamp) -> WorkerPoolStatus {
    let conditions = [("Ready", false), ("Progressing", false), ("Degraded", true)]
        .map(|(name, holds)| condition(pool, name, holds, problem, now));
    WorkerPoolStatus { conditions: conditions.into(), ..pool.status.clone() }
}

fn condition(pool: &Pool, name: &str, holds: bool, why: &Problem, now: Timestamp) -> Condition {
    let status = if holds { "True" } else { "False" };
    Condition::new(name, status, [&why.reason, &why.message], &pool.status.conditions, now)
}

pub fn step(pool: &Pool, status: &WorkerPoolStatus) -> Option<Step> {
    let reason = &status.conditions.first()?.message;
    (*status != pool.status).then(|| Step::patch_status(&pool.object, json!(status), reason).required())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_server_that_lingers_is_counted_once() {
        let spec = json!({"replicas": 1, "server": {"image": "i", "flavor": "f"}});
        let mut pool = Pool::new(json!({"spec": spec}).into(), "c").unwrap();
        let now = Timestamp::default();
        let failed = Worker::new(
            json!({"id": "a", "status": "ERROR", "metadata": {"wakeline-pool-revision": pool.revision.full}}),
            &pool.revision,
            now,
        );
        let scaling = ScalingPlan::new(std::slice::from_ref(&failed), 1, Duration::MAX);
        pool.status.setback = setback(&pool, &scaling, false, now);
        assert_eq!(pool.status.setback.as_ref().map(|setback| setback.count), Some(1));
        assert_eq!(setback(&pool, &scaling, false, now + SignedDuration::from_secs(9)), pool.status.setback);
        pool.status.setback = None;
        assert_eq!(setback(&pool, &scaling, true, now), None);
    }
}
