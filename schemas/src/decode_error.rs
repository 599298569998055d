//! Why a stored message is no event.

/// Why a message is set aside. No variant quotes the message, which anyone may have written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// Probably from a later release. Readers pass over it in silence.
    #[error("its subject has a first or last token that this release does not know")]
    Unknown,
    #[error("its subject does not follow the grammar")]
    Subject,
    #[error("it is not a CloudEvent of its subject's type (line {line}, column {column})")]
    Malformed { line: usize, column: usize },
    #[error("its `{0}` does not fit its subject")]
    Mismatch(&'static str),
    #[error("it is the server's answer to a request, not a published event")]
    Reply,
    #[error("its body is missing from the object store")]
    BodyLost,
}

impl DecodeError {
    pub(crate) fn unless_all(checks: impl IntoIterator<Item = (&'static str, bool)>) -> Result<(), Self> {
        checks.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(attribute, _)| Err(Self::Mismatch(attribute)))
    }
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed { line: error.line(), column: error.column() }
    }
}
