//! What every Wakeline program needs around its work: start-up, shutdown, probes, metrics, tracing, retries and TLS.

mod backoff;
pub mod http;
mod key_locks;
pub mod metrics;
mod probes;
mod program;
pub mod spans;
pub mod tls;

pub use backoff::{Backoff, report_outage, retry, warn_sparingly};
pub use key_locks::KeyLocks;
pub use probes::{Part, Readiness};
pub use program::{Flags, Program, main};
