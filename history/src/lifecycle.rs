//! What an event says about its object's existence, in one type for Kubernetes, OpenStack and plugins.

use wakeline_schemas::Event;

/// Parsed from the last token of a subject. Ordinary updates have no variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Lifecycle {
    /// The object exists, and may have existed for a long time.
    Listed,
    #[strum(serialize = "created", serialize = "appeared")]
    Created,
    /// It came into the watch's filter.
    Entered,
    /// It went out of the watch's filter.
    Left,
    Failed,
    /// A cloud's notification that changes nothing.
    Noted,
    Deleted,
    /// A plugin's socket is gone.
    Vanished,
}

impl Lifecycle {
    pub fn of(event: &Event) -> Option<Self> {
        event.subject.last.parse().ok()
    }

    pub(crate) fn is_an_end(self) -> bool {
        matches!(self, Self::Deleted | Self::Left | Self::Vanished)
    }
}
