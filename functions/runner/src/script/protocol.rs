//! What the runner and an interpreter process say to each other, as one line of JSON each.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

/// The only argument of an interpreter process.
pub const ARGUMENT: &str = "--interpreter";

/// A call is three lines: a number that no other function has, this, and a [`Request`]. The interpreter parses this only
/// if it does not have the module of that number loaded, and the request only in JavaScript.
#[derive(Serialize, Deserialize)]
pub struct Source {
    pub file: String,
    pub text: String,
}

/// For `prelude.js`.
#[derive(Serialize)]
pub struct Request<'a> {
    pub call: &'static str,
    pub input: &'a Value,
    pub params: &'a Map<String, Value>,
    pub now: i64,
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
