//! The one place that interprets a plan: order, rights, fallbacks, refusals, and what comes next.
//!
//! A [`Backend`] only makes single writes. The running function, the sandbox, a replay and the command line each have one.

use async_trait::async_trait;
use jiff::Timestamp;
use wakeline_schemas::{Action, Plan, Refusal, SharedFields, Step, Target};

use crate::{Error, Right, View, WriteError, rights};

/// Where a plan's writes and refusals go.
#[async_trait]
pub trait Backend: Send {
    /// Ends the whole plan at once. The error of one write is a [`StepResult`] instead.
    type Error;

    /// Whether its writes change nothing, so that another decision would be the same.
    fn is_dry_run(&self) -> bool {
        false
    }

    /// Tries one write. `shared` has the fields of its target that other tools may apply.
    async fn write(&mut self, step: &Step, shared: Option<&SharedFields>) -> Result<StepResult, Self::Error>;

    /// Reports something that is left undone.
    async fn refuse(&mut self, refusal: &Refusal) -> Result<(), Self::Error>;
}

/// What became of one write.
#[derive(Debug)]
pub enum StepResult {
    /// It was made, or a dry run noted it.
    Applied,
    /// The object is no longer as the decision saw it.
    Conflict,
    /// This step must wait until then.
    HeldUntil(Timestamp),
    /// The whole plan may be outdated, so it is dropped. Decide again then.
    PlanDropped(Timestamp),
    /// It was not made.
    Error(WriteError),
}

/// What is left to do for the event after a plan.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// Nothing.
    Done,
    /// Decide again now.
    DecideAgain,
    /// Decide again at this time.
    RequeueAt(Timestamp),
    /// Wait for a server to come back.
    Outage(String),
    /// Try again, and in the end make these dead letters.
    Failed(Vec<OutcomeContent>),
    /// Nothing, but the plan named failures, and the back end has reported them.
    FailuresReported,
}

/// What an outcome says.
#[derive(Debug, PartialEq)]
pub struct OutcomeContent {
    /// What it is about.
    pub target: Target,
    /// The write, if there was one.
    pub actions: Vec<Action>,
    /// Why, in a sentence for a person.
    pub reason: String,
}

impl From<&Step> for OutcomeContent {
    fn from(step: &Step) -> Self {
        Self { target: step.target.clone(), actions: vec![step.action.clone()], reason: step.reason.clone() }
    }
}

/// Carries out `plan` on `backend`. A step outside `rights` is refused, unless there are none at all.
pub async fn execute<B: Backend>(
    plan: &Plan,
    rights: &[Right],
    view: &View,
    backend: &mut B,
) -> Result<Progress, B::Error> {
    let mut waits = Vec::new();
    let mut failures = Vec::new();
    let mut outage = None;
    let mut all_applied = true;
    for step in &plan.steps {
        let refusal = |reason: &str| Refusal { target: step.target.clone(), reason: reason.into(), is_failure: false };
        let mut result = write_within_rights(step, plan, rights, view, backend).await?;
        if let StepResult::Error(WriteError { error: Error::Refusal(reason), code }) = &result
            && let Some(fallback) = &step.fallback
        {
            backend.refuse(&refusal(reason)).await?;
            let instead = fallback.step_for(reason, code.as_deref());
            result = write_within_rights(&instead, plan, rights, view, backend).await?;
            if matches!(result, StepResult::Applied) {
                return Ok(Progress::DecideAgain);
            }
        }
        match result {
            StepResult::Applied if step.decide_again && !backend.is_dry_run() => return Ok(Progress::DecideAgain),
            StepResult::Applied => continue,
            StepResult::Conflict => return Ok(Progress::DecideAgain),
            StepResult::PlanDropped(time) => return Ok(Progress::RequeueAt(time)),
            StepResult::HeldUntil(time) => waits.push(time),
            StepResult::Error(WriteError { error, .. }) => match error {
                Error::Outage(cause) => outage = Some(cause),
                Error::Refusal(reason) => backend.refuse(&refusal(&reason)).await?,
                Error::Failure(cause) => {
                    let reason = format!("{} But {cause}.", step.reason);
                    failures.push(OutcomeContent { reason, ..step.into() });
                }
            },
        }
        all_applied = false;
        if plan.in_order || step.is_required || outage.is_some() {
            break;
        }
    }
    for refusal in &plan.refusals {
        backend.refuse(refusal).await?;
    }

    Ok(if let Some(cause) = outage {
        Progress::Outage(cause)
    } else if !failures.is_empty() && waits.is_empty() {
        // Not while a step waits, which a dead letter would drop too.
        Progress::Failed(failures)
    } else if plan.decide_again && all_applied && !plan.steps.is_empty() {
        // In a dry run there is nothing to wait for: what follows depends on writes that were not made.
        if backend.is_dry_run() { Progress::Done } else { Progress::DecideAgain }
    } else if let Some(time) = waits.into_iter().chain(plan.requeue).min() {
        Progress::RequeueAt(time)
    } else if plan.refusals.iter().any(|refusal| refusal.is_failure) {
        Progress::FailuresReported
    } else {
        Progress::Done
    })
}

async fn write_within_rights<B: Backend>(
    step: &Step,
    plan: &Plan,
    rights: &[Right],
    view: &View,
    backend: &mut B,
) -> Result<StepResult, B::Error> {
    let shared = plan.shared.iter().find(|shared| shared.is_target_of(step));
    match rights::check(rights, step, shared.is_some(), view).await {
        Ok(()) => backend.write(step, shared).await,
        Err(error) => Ok(StepResult::Error(error.into())),
    }
}
