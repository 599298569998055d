//! The arguments and flags that several commands share.

mod event_flags;
mod objects;
mod source;
#[cfg(test)]
mod tests;
mod time;

pub use self::{
    event_flags::EventFlags,
    objects::{ObjectArgument, ObjectFlags, Scope},
    source::{Source, cluster_in},
    time::{TimeArgument, parse_time},
};
