//! Releases the fields that a plan shares with other tools: after each write, and where an earlier write left them held.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakeline_schemas::{Action, Effect, Plan, SharedFields, Step, Target, token};

use super::Engine;
use crate::{
    Result,
    live::{FieldOwnership, Written},
};

fn digest(object: &Value, pointers: &[String]) -> String {
    token::digest(json!(pointers.iter().map(|pointer| object.pointer(pointer)).collect::<Vec<_>>()).to_string())
}

#[derive(Serialize, Deserialize)]
struct Release {
    fields: Vec<String>,
}

impl Effect for Release {
    fn describe(&self) -> (String, Value) {
        ("release-fields".to_owned(), json!(self))
    }
}

impl Engine {
    fn is_released(&self, SharedFields { object, pointers }: &SharedFields) -> bool {
        self.released.lock().get(object.expose().uid()) == Some(&digest(object.expose(), pointers))
    }

    fn note_released(&self, shared: &SharedFields, object: &Value) {
        self.released.lock().insert(shared.object.expose().uid().to_owned(), digest(object, &shared.pointers));
    }

    /// The shared fields of objects that the plan does not write to, unless they are known to be released.
    pub(super) fn unchecked<'a>(&self, plan: &'a Plan) -> Vec<&'a SharedFields> {
        let is_written = |shared: &SharedFields| plan.steps.iter().any(|step| shared.is_target_of(step));
        let dry_run = self.function.table.runtime.dry_run;
        plan.shared.iter().filter(|shared| !dry_run && !is_written(shared) && !self.is_released(shared)).collect()
    }

    /// Adds a step for each object of which Wakeline still owns a shared field, as after a crash between the two writes.
    pub(super) async fn add_overdue_releases(&self, plan: &mut Plan) -> Result<Vec<(Target, FieldOwnership)>> {
        let mut steps = Vec::new();
        let mut releases = Vec::new();
        for shared in self.unchecked(plan) {
            let object = shared.object.expose();
            let _guard = self.targets.lock(&object.reference().key()).await;
            let ownership = FieldOwnership::read(&self.reader.home, shared).await?;
            if ownership.is_held() {
                let reason = "Gives up the ownership of these fields, so that server-side apply can change them.";
                steps.push(Step::external(object, Release { fields: shared.pointers.clone() }, reason));
                releases.push((object.into(), ownership));
            } else {
                self.note_released(shared, object);
            }
        }
        plan.steps.extend(steps);
        Ok(releases)
    }

    /// Makes a write to Kubernetes, and releases what the plan shares of its target.
    pub(super) async fn write_and_release(&self, step: &Step, shared: Option<&SharedFields>) -> Result<Written> {
        let (Some(shared), Action::Patch { patch, .. }) = (shared, &step.action) else {
            return self.reader.write(step).await;
        };
        let ownership = FieldOwnership::read(&self.reader.home, shared).await?;
        self.released.lock().remove(shared.object.expose().uid());
        let written = self.reader.write(step).await?;
        if written == Written::Applied {
            let mut patched = Value::clone(shared.object.expose());
            json_patch::merge(&mut patched, patch);
            match ownership.release().await {
                Ok(()) => self.note_released(shared, &patched),
                // The write stands and must be reported. Its own event leads to another attempt.
                Err(error) => tracing::warn!("the fields of {} are not released yet: {error}", step.target),
            }
        }
        Ok(written)
    }
}
