//! Says why a function does not work, and writes that to its `Ready` condition.

use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use wakeline_kubernetes::{ApiError, Cluster};
use wakeline_redaction::redact_text;
use wakeline_schemas::{
    Object, ObjectRef,
    crds::{self, Condition, FunctionStatus},
    escaping::{shortened, url_part},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Reason {
    Suspended,
    /// Its code or its `meta` has a mistake.
    Invalid,
    /// It may load later, as when a CRD is missing.
    NotLoaded,
    Forbidden,
    /// The log does not hold all that it reads yet.
    Waiting,
    Unavailable,
    /// It has dead letters.
    Failing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: shortened(&redact_text(&message.to_string()), 1000).into_owned() }
    }

    /// Whether only a change of the function can end it.
    pub fn is_final(&self) -> bool {
        matches!(self.reason, Reason::Suspended | Reason::Invalid)
    }
}

/// The path of a Function or a ClusterFunction.
pub fn path_of(resource: &ObjectRef) -> String {
    let scope = resource.namespace.as_ref().map(|name| format!("namespaces/{}/", url_part(name))).unwrap_or_default();
    let plural = format!("{}s", resource.kind.to_lowercase());
    format!("/apis/{}/{}/{scope}{plural}/{}", crds::GROUP, crds::VERSION, url_part(&resource.name))
}

pub struct StatusWriter {
    resource: Object,
    written: FunctionStatus,
}

impl StatusWriter {
    pub fn new(resource: &Object) -> Self {
        Self {
            resource: resource.clone(),
            written: FunctionStatus::deserialize(&resource["status"]).unwrap_or_default(),
        }
    }

    /// It makes no request if the status says so already.
    pub async fn write(
        &mut self,
        cluster: &Cluster,
        problem: Option<&Problem>,
        is_dry_run: bool,
    ) -> Result<(), ApiError> {
        let (status, reason, message) = match problem {
            Some(Problem { reason, message }) => ("False", reason.to_string(), message.clone()),
            None if is_dry_run => {
                ("True", "DryRun".to_owned(), "It publishes what it would do, and writes nothing.".to_owned())
            }
            None => ("True", "Running".to_owned(), String::new()),
        };
        let ready = Condition::new("Ready", status, [&reason, &message], &self.written.conditions, Timestamp::now());
        let observed_generation = self.resource["metadata"]["generation"].as_i64().unwrap_or_default();
        let status = FunctionStatus { observed_generation, conditions: vec![ready] };
        if status != self.written {
            let path = format!("{}/status", path_of(&self.resource.reference()));
            let patch = json!({"metadata": {"uid": self.resource.uid()}, "status": status});
            match cluster.write(Method::PATCH, &path, &patch).await {
                Ok(_) | Err(ApiError::Status { code: 404 | 409, .. }) => self.written = status,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
