//! Guards a write to an object that the log redacts: no placeholder goes into the cluster, and no secret comes back
//! in the error.

use std::borrow::Cow;

use serde_json::Value;
use wakeline_kubernetes::ApiError;
use wakeline_schemas::{Action, ChangeData, Data, Event, Step, Topic};

use super::Engine;
use crate::{ClusterReader, Error, Result, api_error_redaction};

/// What stands for a secret inside a longer text.
pub const PLACEHOLDER: &str = "[redacted]";

impl Engine {
    /// Refuses a write that would put a redacted value in the place of the real one.
    pub(super) async fn refuse_redacted_values(&self, event: &Event, step: &Step) -> Result<()> {
        let mut body = match &step.action {
            Action::Patch { patch, .. } => patch.clone(),
            Action::Create { object } => Value::clone(object),
            _ => return Ok(()),
        };
        step.secret.iter().for_each(|secret| json_patch::merge(&mut body, secret.expose()));
        let is_patch = matches!(step.action, Action::Patch { .. });
        let target = match &event.data {
            _ if !is_patch || !may_overwrite(&body) => None,
            Data::Change(cause) if step.target.kubeconfig.is_none() && step.seen() == Some(&cause.object) => {
                Some(Cow::Borrowed(cause))
            }
            _ => self.logged(step).await?.map(Cow::Owned),
        };
        let problem = target
            .and_then(|target| overwrites(&body, &target, step.seen().map(|seen| &**seen)))
            .or_else(|| if let Data::Change(cause) = &event.data { copies(&body, cause) } else { None })
            .or_else(|| any(&body, &has_placeholder).then(|| format!("store the text {PLACEHOLDER} from the log")));
        problem.map_or(Ok(()), |problem| Err(Error::Refusal(format!("The write would {problem}."))))
    }

    /// The error for a rejected write. The API server and its webhooks may quote what the log leaves out.
    pub(super) async fn rejection(&self, step: &Step, code: u16, message: &str) -> Error {
        let hides_nothing = |target: ChangeData| target.redacted.is_empty() && target.omitted.is_empty();
        let is_public = matches!(step.action, Action::Create { .. })
            || self.logged(step).await.is_ok_and(|target| target.is_some_and(hides_nothing));
        let message = api_error_redaction::without_values(message);
        let message = if is_public { message } else { api_error_redaction::without_free_text(&message) };
        Error::Failure(ApiError::status(code, message).to_string())
    }

    async fn logged(&self, step: &Step) -> Result<Option<ChangeData>> {
        if step.target.kubeconfig.is_some() {
            return Ok(None);
        }
        let last = self.reader.latest(&Topic::object(self.reader.cluster(), &step.target.object)).await?;
        Ok(last.and_then(|event| if let Data::Change(data) = event.envelope.data { Some(data) } else { None }))
    }
}

fn any(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    match value {
        _ if test(value) => true,
        Value::Array(items) => items.iter().any(|item| any(item, test)),
        Value::Object(fields) => fields.values().any(|field| any(field, test)),
        _ => false,
    }
}

fn has_placeholder(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains(PLACEHOLDER))
}

/// Whether the patch holds a list, or a value that could be a placeholder.
fn may_overwrite(patch: &Value) -> bool {
    any(patch, &|value| value.is_array() || value.is_null() || *value == "" || has_placeholder(value))
}

/// A merge patch replaces a list whole, also the entries that the decision could not see.
fn overwrites(patch: &Value, target: &ChangeData, seen: Option<&Value>) -> Option<String> {
    let is_in_list = |path: &str| {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.filter_map(|end| patch.pointer(&path[..end])).any(Value::is_array)
    };
    if let Some(path) = target.redacted.iter().find(|path| is_in_list(path)) {
        return Some(format!("replace a list that holds the redacted value {path}"));
    }
    let is_unseen = |path: &&String| seen.is_none_or(|seen| seen.pointer(path).is_none());
    let holds_list = |path: &str| patch.pointer(path).is_some_and(|part| any(part, &Value::is_array));
    if let Some(path) = target.omitted.iter().filter(is_unseen).find(|path| is_in_list(path) || holds_list(path)) {
        return Some(format!("replace a list, though the log omits {path}"));
    }
    copies(patch, target)
}

fn copies(body: &Value, source: &ChangeData) -> Option<String> {
    let is_copied = |path: &&String| body.pointer(path).is_some_and(|value| Some(value) == source.object.pointer(path));
    source.redacted.iter().find(is_copied).map(|path| format!("store the redacted value {path} as the log shows it"))
}
