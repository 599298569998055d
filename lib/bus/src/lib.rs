//! Wakeline on NATS: the log, the fenced writer, consumers and leader election.

pub mod consumers;
mod lease;
pub mod log;
pub mod sources;
pub mod writer;

pub use lease::{Lease, LeaseGuard};
