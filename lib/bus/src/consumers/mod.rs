//! The consumer loop that runs every function and every route of the forwarder.
//!
//! A [`Consumer`] is a durable JetStream consumer whose metadata records the settings in force. A [`Replica`] registers
//! it, stands by while newer settings are in force, and otherwise gives its [`Worker`] a [`Session`]. The worker then
//! takes the events through [`deliver_unordered`] or [`deliver_in_order`], and gives a [`Verdict`] on each.

mod active_replica;
mod alarm;
mod catch_up;
mod dead_letters;
mod delivery;
mod gap_detector;
mod metadata;
mod ordered;
mod pauses;
mod progress;
mod registration;
mod standby;
mod state_keys;
mod unordered;

pub use self::{
    active_replica::{Replica, Session, Worker},
    dead_letters::{DeadLetter, DeadLetterIndex, RouteDeadLetters},
    delivery::Verdict,
    metadata::{FunctionConsumer, Need, Registration},
    ordered::{OrderedHandler, deliver_in_order},
    registration::{Consumer, Registered},
    state_keys::{runner_records_key, state_key},
    unordered::{MAX_IN_FLIGHT, deliver_unordered},
};
