//! What the runner and an interpreter process say to each other, as one line of JSON each.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The only argument of an interpreter process.
pub const ARGUMENT: &str = "--interpreter";

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// Two functions never share one, even if their source is the same.
    pub instance: u64,
    pub file: String,
    pub source: String,
    /// For `prelude.js`.
    pub request: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The runner answers with a [`ReadResult`].
    Read(Box<RawValue>),
    Done {
        result: Result<Box<RawValue>, Thrown>,
        logs: Vec<String>,
    },
}

pub type ReadResult = Result<Box<RawValue>, String>;

#[derive(Serialize, Deserialize)]
pub struct Thrown {
    /// The file, and the line where that is known.
    pub place: String,
    pub message: String,
    pub is_over_limit: bool,
}
