//! Reads the API server's JSON, which holds whatever its users wrote.

use std::{borrow::Cow, sync::LazyLock};

use memchr::memmem::Finder;

use super::ApiError;

/// What [`escape_reserved_key`] renames the key to.
pub const ESCAPED_KEY: &str = "_serde_json::private::RawValue";

/// serde_json gives one key a meaning of its own, and refuses a whole text for it. Anyone who may write a free-form map
/// could stall a watch or a list so. This renames the key.
pub fn escape_reserved_key(json: &[u8]) -> Cow<'_, [u8]> {
    static RESERVED: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""$serde_json::private::RawValue":"#));
    let mut escaped = Cow::Borrowed(json);
    for quote in RESERVED.find_iter(json).filter(|at| matches!(json[..*at].last(), Some(b'{' | b','))) {
        escaped.to_mut()[quote + 1..][..ESCAPED_KEY.len()].copy_from_slice(ESCAPED_KEY.as_bytes());
    }
    escaped
}

/// The error gives no text from the answer, since it may be a Secret.
pub fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(json).map_err(|error| {
        ApiError::Unreachable(format!("its answer is not the expected JSON, at column {}", error.column()))
    })
}
