//! JSON that stays text. Most of an object goes from the API server to the log unchanged.
//!
//! serde_json does not say where in the text a value stands, and reads each `RawValue` twice. With it, the bridge
//! would read an object up to four times.

mod cursor;
mod fields;
#[cfg(test)]
mod tests;
mod tree;

pub use cursor::{Cursor, Members, members};
pub use fields::{Fields, to_vec};
pub use tree::{Content, Node, Tree};

/// `Null` if it cannot be read.
pub fn value(json: &str) -> serde_json::Value {
    serde_json::from_str(json).unwrap_or_default()
}
