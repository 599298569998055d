//! What every Wakeline program shares: settings, the log on NATS, leases, the cluster's API and start-up.

mod backoff;
mod bookmark;
pub mod cluster;
pub mod consumers;
pub mod http;
mod lease;
pub mod log;
pub mod openstack;
pub mod program;
pub mod settings;
pub mod sources;
pub mod tls;

pub use backoff::{Backoff, patiently, report_outage};
pub use lease::{Lease, LeaseGuard};
