//! One decision about one pool.

use wakeline_sdk::{
    Fallback,
    openstack::CloudError,
    prelude::*,
    schemas::crds::{DeletionPolicy, Setback},
};

use crate::{
    OpenstackWorkers, adoption, cleanup,
    inventory::{Inventory, place},
    node_steps, nodes,
    pool::Pool,
    problem::{CreateError, Problem},
    scale_down, scale_up,
    scaling_plan::ScalingPlan,
    status,
    worker::{ServerStatus, Worker},
};

/// Servers created in one decision. After a failure it is one.
const MOST_CREATIONS: usize = 5;
/// What only a person or another controller can mend is checked this many times less often.
const SLOW_RECHECK_FACTOR: u32 = 6;

pub async fn decide(settings: &OpenstackWorkers, logged: &Object, view: &View) -> Result<Plan> {
    // Live, since the log lacks its user data and may lag.
    let Some(object) = view.live_get(&logged.reference()).await?.filter(|live| live.uid() == logged.uid()) else {
        return Ok(Plan::new());
    };
    let pool = Pool::new(object, view.cluster())?;
    if pool.object.is_deleting() && !pool.has_finalizer() {
        return Ok(Plan::new());
    }
    if pool.object.is_deleting() && pool.spec.deletion_policy == Some(DeletionPolicy::Retain) {
        return Ok(pool.set_finalizer(false, "Its `deletionPolicy` is Retain, so its servers and Nodes stay.").into());
    }
    if !settings.manages(&pool.object) {
        let message = "Pools mint join tokens, so they are honoured only in `functions.openstack-workers.namespaces`.";
        return Ok(report_problem(&pool, &Problem::new("NamespaceNotAllowed", message), view));
    }
    let cloud = settings.cloud(view)?;
    let problem = match cloud.scope().await {
        Err(error @ CloudError::Login(_)) => Some(Problem::new("LoginFailed", format!("Wakeline {error}."))),
        scope => {
            let place = scope.map(|scope| place(&scope.region, &scope.project))?;
            let message = format!("Its servers are in {}, but the login leads to {place}.", pool.status.place);
            (!pool.status.place.is_empty() && pool.status.place != place).then(|| Problem::new("OtherProject", message))
        }
    };
    if let Some(problem) = problem {
        let requeue = Some(view.now() + settings.recheck.0 * SLOW_RECHECK_FACTOR);
        return Ok(Plan { requeue, ..report_problem(&pool, &problem, view) });
    }

    let mut inventory = Inventory::read(&pool, cloud, view).await?;
    let scaling = ScalingPlan::new(&inventory.workers, pool.wanted(), settings.join_timeout.0);
    if scaling.leaving.iter().any(|(worker, _)| !worker.has_joined()) {
        inventory.match_all_nodes(view).await?;
    }
    plan(settings, &pool, &inventory, view).await
}

fn report_problem(pool: &Pool, problem: &Problem, view: &View) -> Plan {
    let mut plan = Plan::new();
    plan.steps.extend(status::step(pool, &status::halted(pool, problem, view.now())));
    if plan.steps.is_empty() {
        plan.refuse(&pool.object, &problem.message);
    }
    plan
}

async fn plan(settings: &OpenstackWorkers, pool: &Pool, inventory: &Inventory, view: &View) -> Result<Plan> {
    let now = view.now();
    let scaling = ScalingPlan::new(&inventory.workers, pool.wanted(), settings.join_timeout.0);
    let lacking = scale_up::lacking_ips(pool, inventory, &scaling.staying).await?;
    let boots = |worker: &&Worker| !worker.has_joined() || (!worker.is_ready() && worker.age < settings.join_timeout.0);
    let is_booting = scaling.staying.iter().any(boots);
    let is_lacking = scaling.to_create > 0 || !lacking.is_empty();
    let is_current = |worker: &&&Worker| worker.has_joined() && worker.is_current && !worker.has_failed();
    let is_complete = !is_lacking && scaling.staying.iter().filter(is_current).count() >= pool.wanted();
    let setback = status::setback(pool, &scaling, is_complete, now);
    let retry_time =
        setback.as_ref().map(|setback| status::retry_time(setback, settings.backoff.0)).filter(|time| *time > now);

    let mut steps = adoption::plan(pool, inventory).await?;
    let mut problem = None;
    if steps.is_empty() {
        // After a failure, one server must prove itself before the next comes.
        let all_have_joined = scaling.staying.iter().all(|worker| worker.has_joined());
        let most = if setback.is_none() { MOST_CREATIONS } else { usize::from(all_have_joined) };
        let upcoming: Vec<u64> = (status::serial(pool, inventory) + 1..).take(scaling.to_create.min(most)).collect();
        let claim = |worker, node| node_steps::claim(pool, worker, node, &inventory.region);
        for worker in &scaling.staying {
            let step = |node| scale_down::cancel_drain(node).or_else(|| claim(worker, node));
            steps.extend(worker.nodes.iter().filter_map(step));
        }
        for (worker, _) in &scaling.leaving {
            // The pool's label is how a Node is found once its server is gone.
            let unmarked = worker.nodes.iter().filter(|node| node.label(nodes::POOL_UID) != Some(pool.uid()));
            steps.extend(unmarked.filter_map(|node| claim(worker, node)).map(Step::then_decide_again));
        }
        problem = scale_down::plan(pool, inventory, &scaling.leaving, view, &mut steps).await?;
        steps.extend(cleanup::plan(pool, inventory, &upcoming));
        if retry_time.is_none() {
            match scale_up::plan(settings, pool, inventory, &upcoming, &lacking, view).await {
                Ok(creations) => {
                    let fallback = record_setback(pool, setback.as_ref(), now);
                    steps.extend(creations.into_iter().map(|step| step.on_refusal(fallback.clone())));
                }
                Err(CreateError::Problem(found)) => problem = Some(found),
                Err(CreateError::Error(error)) => return Err(error),
            }
        }
    }

    let is_leaving =
        !scaling.leaving.is_empty() || inventory.workers.iter().any(|worker| worker.status == ServerStatus::Deleting);
    let awaits_replacement = scaling.staying.iter().any(|worker| worker.has_failed());
    let is_busy = !steps.is_empty() || is_lacking || is_booting || is_leaving || awaits_replacement;
    if pool.object.is_deleting() && !is_busy {
        return Ok(pool.set_finalizer(false, "Nothing is left of it.").into());
    }
    let mut plan = Plan { decide_again: true, ..Plan::new() };
    if is_busy {
        let is_stuck = problem.is_some() && !is_booting && steps.is_empty();
        let soon = now + settings.recheck.0 * if is_stuck { SLOW_RECHECK_FACTOR } else { 1 };
        plan.requeue_at(retry_time.filter(|_| !is_booting && !is_leaving && steps.is_empty()).unwrap_or(soon));
    }
    if !pool.has_finalizer() {
        plan.push(pool.set_finalizer(true, "Its servers must go before it does.").then_decide_again());
    }
    // Before the steps, so that a failure is counted before its server is deleted.
    let status = status::step(pool, &status::describe(pool, inventory, setback, problem, is_busy, now));
    let will_create = is_lacking && retry_time.is_none();
    plan.steps.extend(status.map(|step| if will_create { step.then_decide_again() } else { step }));
    plan.steps.extend(steps);
    Ok(plan)
}

/// For a creation that the cloud refuses. The executor fills in the message, and the reason if the error has one.
fn record_setback(pool: &Pool, earlier: Option<&Setback>, now: Timestamp) -> Fallback {
    let setback = status::next_setback(pool, earlier, Problem::new("CloudError", ""), now);
    Fallback {
        step: Step::patch_status(&pool.object, json!({"setback": setback}), ""),
        message_at: Some("/status/setback/message".to_owned()),
        code_at: Some("/status/setback/reason".to_owned()),
    }
}
