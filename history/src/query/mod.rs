//! The queries, one a file. Each adds methods to [`crate::History`].

mod causes;
pub mod diff;
pub mod events;
pub mod limitations;
pub mod object_history;
pub mod snapshot;
mod snapshot_scan;
