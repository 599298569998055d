//! Why a decision or a write could not be made. The variant tells the runtime what to do about it.

use wakeline_bus::log::LogError;
use wakeline_kubernetes::ApiError;
use wakeline_openstack::CloudError;
use wakeline_schemas::UnknownEffect;

use crate::api_error_redaction;

/// The text goes into the log, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub enum Error {
    /// A server cannot be reached. The event waits for as long as that takes, and never becomes a dead letter.
    Outage(String),
    /// It went wrong. The event is tried again, and becomes a dead letter after `attempts` failures.
    Failure(String),
    /// Trying again would not help. The log gets one `refused` about the event's object.
    Refusal(String),
}

/// The result of a decision or a read.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a write was not made. Any [`Error`] converts into one.
#[derive(Clone, Debug)]
pub struct WriteError {
    /// What the runtime does about it.
    pub error: Error,
    /// For a refusal, one word such as `QuotaExceeded`, which the step's fallback can store.
    pub code: Option<String>,
}

impl<E: Into<Error>> From<E> for WriteError {
    fn from(error: E) -> Self {
        Self { error: error.into(), code: None }
    }
}

impl From<UnknownEffect> for Error {
    fn from(error: UnknownEffect) -> Self {
        Self::Failure(error.to_string())
    }
}

impl From<LogError> for Error {
    fn from(error: LogError) -> Self {
        Self::Outage(error.to_string())
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let text = api_error_redaction::without_values(&error.to_string());
        if error.is_outage() { Self::Outage(text) } else { Self::Failure(text) }
    }
}

impl From<CloudError> for Error {
    fn from(error: CloudError) -> Self {
        if error.is_outage() { Self::Outage(error.to_string()) } else { Self::Failure(error.to_string()) }
    }
}
