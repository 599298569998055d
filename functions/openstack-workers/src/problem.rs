//! What keeps a pool from being as wanted, as its conditions report it.

use wakeline_sdk::{openstack::CloudError, prelude::*};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// One word, for a condition.
    pub reason: String,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidSpec", message)
    }
}

/// Why nothing can be created now.
#[derive(derive_more::From)]
pub enum CreateError {
    Problem(Problem),
    Error(Error),
}

pub type CreateResult<T> = Result<T, CreateError>;

impl From<CloudError> for CreateError {
    fn from(error: CloudError) -> Self {
        let problem = Problem::new("CloudError", format!("{error}."));
        if error.is_outage() { Self::Error(error.into()) } else { Self::Problem(problem) }
    }
}
