//! What the log records about its sources: which were watched, and when they were not.

pub mod sys_events;
mod unwatched;
pub mod watches;
