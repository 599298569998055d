//! Sets what a replay would do beside what was done.
//!
//! A replay's writes are not made, so it plans one again until the log shows it done. Equal writes therefore count once.

use std::{collections::HashMap, convert::Infallible};

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use wakeline_runtime::{Backend, OutcomeContent, StepResult, fields::strings_mut};
use wakeline_schemas::{Action, Cause, Refusal, SharedFields, Step, Target, token};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The replay plans it, and it was applied.
    Same,
    /// The replay plans it, and it was not.
    New,
    /// It was applied, and the replay does not plan it.
    Dropped,
    Refused,
    /// The replay lacks something, or the log ends before the decision.
    Undecided,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub time: Timestamp,
    pub target: Target,
    pub actions: Vec<Action>,
    pub reason: String,
    pub cause: Cause,
}

#[derive(Default)]
pub struct Findings(HashMap<String, Finding>);

impl Findings {
    /// What is planned comes as `New`, and what was applied as `Dropped`.
    pub fn add(&mut self, finding: Finding) {
        let mut what = if finding.actions.is_empty() { json!(finding.reason) } else { json!(finding.actions) };
        // The replay's clock is a moment ahead of or behind the one that the function had.
        strings_mut(&mut what).into_iter().filter(|text| text.parse::<Timestamp>().is_ok()).for_each(String::clear);
        let verdict = finding.verdict;
        let known = self.0.entry(token::digest(json!([finding.target, what]).to_string())).or_insert(finding);
        if known.verdict != verdict && !known.actions.is_empty() {
            known.verdict = Verdict::Same;
        }
    }

    /// Oldest first.
    pub fn into_sorted(self) -> Vec<Finding> {
        let mut all: Vec<Finding> = self.0.into_values().collect();
        all.sort_by(|a, b| (a.time, &a.target.object, a.verdict).cmp(&(b.time, &b.target.object, b.verdict)));
        all
    }
}

/// The executor's back end in a replay: each write and each refusal becomes a finding.
pub struct ReplayBackend<'a> {
    pub findings: &'a mut Findings,
    pub time: Timestamp,
    pub cause: Cause,
}

impl ReplayBackend<'_> {
    fn add(&mut self, verdict: Verdict, OutcomeContent { target, actions, reason }: OutcomeContent) {
        self.findings.add(Finding { verdict, time: self.time, target, actions, reason, cause: self.cause.clone() });
    }
}

#[async_trait]
impl Backend for ReplayBackend<'_> {
    type Error = Infallible;

    fn is_dry_run(&self) -> bool {
        true
    }

    async fn write(&mut self, step: &Step, _: Option<&SharedFields>) -> Result<StepResult, Infallible> {
        self.add(Verdict::New, step.into());
        Ok(StepResult::Applied)
    }

    async fn refuse(&mut self, refusal: &Refusal) -> Result<(), Infallible> {
        let Refusal { target, reason, .. } = refusal.clone();
        self.add(Verdict::Refused, OutcomeContent { target, actions: Vec::new(), reason });
        Ok(())
    }
}
