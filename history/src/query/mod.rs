//! The queries, as methods of [`crate::History`] and [`crate::Snapshot`].

pub mod blame;
pub mod diff;
pub mod events;
pub mod limitations;
pub mod object_history;
pub mod objects_at;
mod objects_at_scan;
mod outcome_causes;
