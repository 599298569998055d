//! The executor's back end in a running function: it announces each write in the log, guards it, and makes it.

use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::Timestamp;
use serde_json::json;
use wakeline_bus::{
    LeaseGuard,
    log::{Fence, Start},
};
use wakeline_schemas::{Action, Event, Outcome, Plan, Refusal, SharedFields, Step, Target, Topic, token};
use wakeline_service::{retry, spans::Span};
use wakeline_settings::{Period, Rate};

use super::{Engine, SOON, outcomes::Outcomes};
use crate::{
    Backend, ClusterReader, Error, OutcomeContent, Progress, Result, StepResult, View, WriteError, execute,
    live::{FieldOwnership, Written},
};

/// Decisions on one delivery. After so many conflicts the event is delayed, so that it holds up no others.
const MOST_ROUNDS: usize = 8;

struct ClusterBackend<'a> {
    engine: &'a Engine,
    event: &'a Event,
    outcomes: Outcomes<'a>,
    plan: &'a Plan,
    lease: Option<&'a LeaseGuard>,
    /// For the steps that the runtime added to the plan. No other step has one of these targets.
    releases: Vec<(Target, FieldOwnership)>,
}

impl Engine {
    /// Applies `first`, or else a fresh decision, and decides again for as long as the plan turns out to be outdated.
    pub(super) async fn converge(
        &self,
        event: &Event,
        sequence: u64,
        mut first: Option<Result<Plan>>,
        lease: Option<&LeaseGuard>,
        span: &Span,
    ) -> Result<Progress> {
        for _ in 0..MOST_ROUNDS {
            let mut plan = match first.take() {
                Some(plan) => plan?,
                None => self.decide(event, View::at(self.reader.clone(), event, sequence)).await?,
            };
            let releases = self.add_overdue_releases(&mut plan).await?;
            let mut outcomes = Outcomes::of(self, event);
            outcomes.decision = span.traceparent();
            let mut backend = ClusterBackend { engine: self, event, outcomes, plan: &plan, lease, releases };
            let view = View::new(self.reader.clone(), event.sequence);
            let progress = execute(&plan, &self.function.rights, &view, &mut backend).await?;
            if progress != Progress::DecideAgain {
                return Ok(progress);
            }
        }
        Ok(Progress::DecideAgain)
    }
}

#[async_trait]
impl Backend for ClusterBackend<'_> {
    type Error = Error;

    fn is_dry_run(&self) -> bool {
        self.engine.function.table.runtime.dry_run
    }

    async fn write(&mut self, step: &Step, shared: Option<&SharedFields>) -> Result<StepResult> {
        self.outcomes.since = Some(Timestamp::now());
        Ok(self.announce_and_write(step, shared).await.unwrap_or_else(StepResult::Error))
    }

    async fn refuse(&mut self, Refusal { target, reason, is_failure }: &Refusal) -> Result<()> {
        let Self { engine, outcomes, .. } = &*self;
        let content = &OutcomeContent { target: target.clone(), actions: Vec::new(), reason: reason.clone() };
        if !is_failure {
            return Ok(outcomes.publish_once(Outcome::Refused, content).await?);
        }
        let open = engine.shared.dead_letters.about(&engine.outcome_topic(target));
        if open.is_none_or(|letter| letter.data.reason != *reason) {
            outcomes.publish_dead_letter(content).await?;
        }
        Ok(())
    }
}

impl ClusterBackend<'_> {
    async fn announce_and_write(&self, step: &Step, shared: Option<&SharedFields>) -> Result<StepResult, WriteError> {
        let Self { engine, outcomes, .. } = self;
        let content = &step.into();
        engine.refuse_redacted_values(self.event, step).await?;
        if self.is_dry_run() {
            outcomes.publish_once(Outcome::Planned, content).await?;
            return Ok(StepResult::Applied);
        }
        // Events with different work keys can lead to the same object.
        let _guard = engine.targets.lock(&step.target.object.key()).await;
        if engine.reader.is_outdated(step) {
            return Ok(StepResult::Conflict);
        }
        let digest = token::digest(json!([step.target, step.action]).to_string());
        // Not one with secret fields, which the digest leaves out.
        let patched = step.seen().filter(|_| {
            matches!(step.action, Action::Patch { .. }) && step.secret.is_none() && step.target.kubeconfig.is_none()
        });
        if patched.is_some_and(|seen| {
            engine.no_ops.lock().get(&digest).is_some_and(|version| version == seen.resource_version())
        }) {
            return Ok(StepResult::Applied);
        }
        if let Some((until, reason)) = self.held_until(step, &digest).await? {
            outcomes.publish_once(Outcome::Refused, &OutcomeContent { reason, ..step.into() }).await?;
            return Ok(StepResult::HeldUntil(until));
        }

        let version = &version_before(step);
        outcomes.publish(&outcomes.prepare(Outcome::Started, content, version, Fence::Id), content).await?;
        if let Some(lease) = self.lease
            && !lease.is_unbroken().await
        {
            // Another replica may have acted since the decision.
            return Ok(StepResult::PlanDropped(Timestamp::now() + SOON));
        }
        if let Some((_, ownership)) = self.releases.iter().find(|(target, _)| *target == step.target) {
            ownership.release().await?;
        } else if matches!(step.action, Action::External { .. }) {
            engine.function.apply_effect(step).await?;
        } else {
            match engine.write_and_release(step, shared).await? {
                Written::Applied => {}
                Written::Conflict => return Ok(StepResult::Conflict),
                Written::Rejected { code, message } => return Err(engine.rejection(step, code, &message).await.into()),
            }
        }
        if let Some(seen) = patched.filter(|seen| engine.reader.recent.is_still(&step.target.object.key(), seen)) {
            engine.no_ops.lock().insert(digest.clone(), seen.resource_version().to_owned());
        }
        engine.breaker.note(digest);
        engine.loop_breaker.iter().for_each(|breaker| breaker.note(step.target.object.key()));
        // The next delivery would find nothing to do, so this is the only chance to publish it.
        let applied = outcomes.prepare(Outcome::Applied, content, version, Fence::Id);
        retry(|| outcomes.publish(&applied, content)).await;
        let still_fails = self.plan.refusals.iter().any(|refusal| refusal.is_failure && refusal.target == step.target);
        let letter = engine.shared.dead_letters.about(&applied.subject.topic).filter(|_| !still_fails);
        if let Some(letter) = letter {
            letter.resolve(engine.log(), "A later write succeeded.").await?;
        }
        Ok(StepResult::Applied)
    }

    /// Another field manager that has just changed the target, for a message. Empty if none is known.
    async fn rival(&self, step: &Step) -> Result<String> {
        let reader = &self.engine.reader;
        let topic = Topic::object(reader.cluster(), &step.target.object);
        // The fight and the pause after it each last this long at most.
        let since = Timestamp::now() - 2 * self.engine.function.table.runtime.fight_limit.per.0;
        // The very last change may only give up a field's ownership, and so have no manager.
        let mut recent = [const { None }; 6];
        let mut history = reader.log.events(&topic.filter(), Start::Time(since));
        while let Some(event) = history.try_next().await? {
            recent.rotate_right(1);
            recent[0] = event.envelope.manager;
        }
        let rival = recent.into_iter().flatten().find(|name| *name != reader.home.manager);
        Ok(rival.map(|name| format!(", perhaps {name},")).unwrap_or_default())
    }

    /// Until when a circuit breaker or a budget holds the write back, and why.
    async fn held_until(&self, step: &Step, digest: &str) -> Result<Option<(Timestamp, String)>> {
        let engine = self.engine;
        let limit = engine.function.table.runtime.fight_limit;
        let remedy = format!("so it is paused for {}. Change one of the two", limit.per);
        if let Some(pause) = engine.breaker.pause(digest) {
            let rival = self.rival(step).await?;
            let reason = format!("Another controller{rival} keeps undoing this write ({limit}), {remedy}.");
            return Ok(Some((Timestamp::now() + pause, reason)));
        }
        if let Some(pause) = engine.loop_breaker.as_ref().and_then(|breaker| breaker.pause(&step.target.object.key())) {
            let rival = self.rival(step).await?;
            let reason = format!(
                "The function writes to this object without end: it or another controller{rival} reacts to each \
                 write. It is paused for {}. Write only what differs from the wanted state.",
                limit.per
            );
            return Ok(Some((Timestamp::now() + pause, reason)));
        }
        let Some(budget) = &step.budget else { return Ok(None) };
        let free_at = engine.spend(budget, digest).await?;
        let rate = Rate { count: budget.count, per: Period(budget.per.unsigned_abs()) };
        Ok(free_at
            .map(|time| (time, format!("`{}` ({rate}) is used up, so this waits: {}", budget.setting, step.reason))))
    }
}

/// Tells this write from the same one that was made before for the same event.
fn version_before(step: &Step) -> String {
    match step.action {
        // It may have been created and deleted since, and the log need not show that.
        Action::Create { .. } if !step.may_exist => Timestamp::now().to_string(),
        _ => step.seen().map(|seen| seen.resource_version().to_owned()).unwrap_or_default(),
    }
}
