//! Compares what a function did in a test with what the case expects.

use std::collections::HashSet;

use serde_json::{Value, json};
use wakeline_kubernetes::Catalog;
use wakeline_runtime::testing::Sandbox;
use wakeline_schemas::{Action, Target};

use super::cases::{Stage, completed};

pub struct Mismatch {
    pub what: String,
    /// What was expected, and the same fields of what came.
    pub values: Option<(Value, Value)>,
}

pub(super) struct Checker<'a> {
    pub sandbox: &'a Sandbox,
    pub catalog: &'a Catalog,
    /// How many of each the earlier stages had.
    pub writes: usize,
    pub refusals: usize,
    /// The runner emits each once, since it sees its outcomes.
    pub emitted: HashSet<Target>,
}

/// The fields of `actual` that `expected` names. One that is not there reads as null.
fn named_part(actual: &Value, expected: &Value) -> Value {
    match (actual, expected) {
        (_, Value::Object(fields)) if !fields.is_empty() && (actual.is_object() || actual.is_null()) => {
            fields.iter().map(|(key, field)| (key.clone(), named_part(&actual[key], field))).collect()
        }
        (Value::Array(items), Value::Array(wanted)) => {
            let part =
                |(at, item)| wanted.get(at).map_or_else(|| Value::clone(item), |wanted| named_part(item, wanted));
            items.iter().enumerate().map(part).collect()
        }
        _ => actual.clone(),
    }
}

fn said(what: String) -> Mismatch {
    Mismatch { what, values: None }
}

fn compared(what: String, expected: Value, actual: &Value) -> Option<Mismatch> {
    let actual = named_part(actual, &expected);
    (actual != expected).then_some(Mismatch { what, values: Some((expected, actual)) })
}

impl Checker<'_> {
    pub fn check(&mut self, stage: &Stage) -> anyhow::Result<Vec<Mismatch>> {
        let steps = self.sandbox.writes().split_off(self.writes);
        let mut refusals = self.sandbox.refusals().split_off(self.refusals);
        self.writes += steps.len();
        self.refusals += refusals.len();
        let mut found = Vec::new();

        if let Some(wanted) = &stage.refuses
            && refusals.extract_if(.., |refusal| refusal.reason.contains(wanted)).count() == 0
        {
            found.push(said(format!("nothing was refused with {wanted:?}")));
        }
        refusals.dedup();
        found.extend(refusals.iter().map(|refusal| said(format!("{}: {}", refusal.target, refusal.reason))));
        for object in &stage.expect {
            let (reference, expected) = completed(object, self.catalog)?;
            found.extend(match self.sandbox.find(&reference) {
                Some(actual) => compared(format!("{reference} differs"), expected, &actual),
                None => Some(said(format!("{reference} does not exist"))),
            });
        }
        for object in &stage.absent {
            let (reference, _) = completed(object, self.catalog)?;
            found.extend(self.sandbox.find(&reference).map(|_| said(format!("{reference} exists"))));
        }
        let mut emits = Vec::new();
        let mut written = HashSet::new();
        for step in steps {
            match step.action {
                Action::External { details, .. } => emits.extend(self.emitted.insert(step.target).then_some(details)),
                _ => drop(written.insert(step.target.object.to_string())),
            }
        }
        found.extend(
            stage
                .emits
                .as_ref()
                .and_then(|wanted| compared("the emitted events differ".to_owned(), json!(wanted), &json!(emits))),
        );
        if let Some(wanted) = stage.writes.filter(|wanted| *wanted != written.len()) {
            found.push(said(format!(
                "it wrote to {} objects, and not {wanted}: {}",
                written.len(),
                Vec::from_iter(written).join(", ")
            )));
        }
        Ok(found)
    }
}
