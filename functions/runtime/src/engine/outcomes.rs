//! Publishes outcomes: the `fn` events that say what a function does.

use std::sync::atomic::Ordering;

use jiff::Timestamp;
use serde_json::json;
use wakeline_bus::log::{Fence, LogError, Message, Publication};
use wakeline_schemas::{
    Cause, DecodeError, Envelope, Event, Outcome, OutcomeData, Target, Topic,
    escaping::{printable, shortened},
    token,
};
use wakeline_service::{metrics::Counter, spans::Span};

use super::{Engine, Verdict};
use crate::{ClusterReader, OutcomeContent};

static OUTCOMES: Counter<2> = Counter::new("function_outcomes", "Outcomes published", ["function", "outcome"]);

const LONGEST_REASON: usize = 4000;

/// Publishes the outcomes that one message causes.
pub struct Outcomes<'a> {
    engine: &'a Engine,
    cause: Cause,
    /// Absent if the message is no event.
    event: Option<&'a Event>,
    /// The decision's span, which is the parent of the outcomes' spans.
    pub decision: Option<String>,
    /// When the step in hand began.
    pub since: Option<Timestamp>,
}

impl<'a> Outcomes<'a> {
    pub fn of(engine: &'a Engine, event: &'a Event) -> Self {
        Self { engine, cause: event.as_cause(), event: Some(event), decision: None, since: None }
    }

    /// `distinction` tells outcomes apart that say the same for the same event.
    pub fn prepare(&self, outcome: Outcome, content: &OutcomeContent, distinction: &str, fence: Fence) -> Publication {
        let OutcomeContent { target, actions, reason } = content;
        let subject = self.engine.outcome_topic(target).subject(outcome);
        let data = OutcomeData {
            function: self.engine.function.name().to_owned(),
            target: target.clone(),
            actions: actions.clone(),
            reason: shortened(reason, LONGEST_REASON).into_owned(),
            sequence: self.cause.sequence,
            cause: self.cause.clone(),
            dry_run: self.engine.function.table.runtime.dry_run,
        };
        let cause_id = self.event.map(|event| event.id.clone());
        let id = token::digest(format!("{subject} {distinction} {}", json!([&cause_id, &data])));
        let cluster_uid = self.event.and_then(|event| event.clusteruid.clone());
        let mut envelope = Envelope::of_outcome(&subject, id, data, cluster_uid);
        envelope.causationid = cause_id;
        envelope.traceparent = self.event.and_then(|event| event.traceparent.clone());
        let parent = self.decision.as_deref().or(envelope.traceparent.as_deref());
        Span::child_since(parent, format_args!("{} {outcome}", self.engine.function.name()), self.since)
            .with("wakeline.subject", &subject)
            .with("wakeline.reason", &envelope.data.reason);
        self.engine.log().prepare(subject, envelope, fence, None)
    }

    pub async fn publish(&self, outcome: &Publication, content: &OutcomeContent) -> Result<(), LogError> {
        let sequence = self.engine.log().publish(outcome.clone()).await?;
        let function = self.engine.function.name();
        let what = outcome.subject.last.as_str();
        OUTCOMES.add([function, what], 1);
        let line = || printable(&shortened(&format!("{function} {what} {}: {}", content.target, content.reason), 600));
        what.parse().into_iter().for_each(|outcome| self.engine.record_kubernetes_event(outcome, content));
        match what.parse() {
            Ok(Outcome::Started) => {}
            Ok(Outcome::Failed) => tracing::warn!("{}", line()),
            Ok(Outcome::Applied) => {
                self.engine.last_applied.fetch_max(sequence, Ordering::Relaxed);
                tracing::info!("{}", line());
            }
            _ => tracing::info!("{}", line()),
        }
        Ok(())
    }

    /// Publishes `refused` or `planned`, unless the target's last outcome is the same.
    pub async fn publish_once(&self, outcome: Outcome, content: &OutcomeContent) -> Result<(), LogError> {
        loop {
            let latest = self.engine.log().latest(&self.engine.outcome_topic(&content.target).filter()).await?;
            let is_repeat = latest.found.as_ref().and_then(|(_, event)| event.outcome()).is_some_and(|(last, data)| {
                (last, &data.target, &data.actions) == (outcome, &content.target, &content.actions)
                    && data.reason == shortened(&content.reason, LONGEST_REASON)
                    && data.dry_run == self.engine.function.table.runtime.dry_run
            });
            if is_repeat {
                return Ok(());
            }
            let publication = self.prepare(outcome, content, &latest.fence.to_string(), Fence::After(latest.fence));
            match self.publish(&publication, content).await {
                Err(LogError::Fenced) => {}
                result => return result,
            }
        }
    }

    /// Makes a dead letter. A dry run only refuses, since a dead letter could be sent to the live function.
    pub async fn publish_dead_letter(&self, content: &OutcomeContent) -> Result<(), LogError> {
        if self.engine.function.table.runtime.dry_run {
            return self.publish_once(Outcome::Refused, content).await;
        }
        let letter = self.prepare(Outcome::Failed, content, &Timestamp::now().to_string(), Fence::Id);
        self.publish(&letter, content).await
    }
}

impl Engine {
    pub(super) fn outcome_topic(&self, target: &Target) -> Topic {
        Topic::outcome(self.reader.cluster(), self.function.name(), &target.object)
    }

    pub(super) async fn reject_unreadable(&self, message: &Message, unfit: &DecodeError) -> Verdict {
        if *unfit == DecodeError::Unknown {
            return Verdict::Done;
        }
        let reason = format!("The message cannot be read: {unfit}.");
        let failure = OutcomeContent { target: Target::message(message.sequence), actions: Vec::new(), reason };
        let outcomes = Outcomes { engine: self, cause: message.as_cause(), event: None, decision: None, since: None };
        match outcomes.publish_dead_letter(&failure).await {
            Ok(()) => Verdict::Failed,
            Err(error) => self.retry_after_outage(message.sequence, &error.to_string()),
        }
    }
}
