//! The lab: real servers on free loopback ports, which end with the process that started them.
//!
//! Everything here panics on failure, with the server's own log in the message.

mod admission;
mod api;
pub mod apps;
mod certificates;
pub mod chart;
mod control_plane;
mod events;
mod kubelet;
mod nats;
mod nats_faults;
mod node;
mod node_dns;
mod plain_http;
mod playback;
mod pod_churn;
mod process;
mod programs;
mod project;
mod proxy;
mod rabbitmq;
mod receiver;
mod relay;
mod rig;
mod s3;
pub mod synthetic;
mod traefik;

use std::{
    fmt::Debug,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

pub use admission::Admission;
pub use api::Api;
pub use certificates::Certificates;
pub use control_plane::{ControlPlane, kubeconfig};
pub use events::{Logged, check_chains};
pub use kubelet::Kubelet;
pub use nats::{Nats, PodPorts};
pub use nats_faults::{LogCopy, refuse_file_writes};
pub use node::Node;
pub use plain_http::http_get;
pub use playback::Playback;
pub use pod_churn::PodChurn;
pub use process::{Folder, Process, free_port, memory_of};
pub use programs::{browse, built, capped, installed, lab_folder, run};
pub use project::{Interception, Project};
pub use proxy::{Fault, Proxy};
pub use rabbitmq::{AmqpClient, RabbitMq};
pub use receiver::{Answer, Received, Receiver};
pub use relay::Relay;
pub use rig::{Feed, Rig};
pub use s3::{S3, S3Fault, Traffic};
use tokio::time::Instant;
pub use traefik::{Routing, Traefik};

/// Generous, since it only bounds how long a failing test takes.
const DEADLINE: Duration = Duration::from_secs(120);

/// Polls until `check` gives `Ok`. Past the deadline it panics with the last `Err`.
pub async fn eventually<T, E: Debug>(what: &str, mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + DEADLINE;
    let mut pause = Duration::from_millis(20);
    loop {
        match check().await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting until {what}: {last:?}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// Polls until `check` holds.
pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually(what, async || check().await.then_some(()).ok_or("it never did")).await;
}

/// A DNS label that no other test has.
pub fn unique(stem: &str) -> String {
    // Counted, since among thousands of random names two are the same now and then.
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..).into());
    format!("{stem}-{:06x}", NEXT.fetch_add(1, Ordering::Relaxed) % (1 << 24))
}

fn install_tls() {
    wakeline_service::tls::provider().install_default().ok();
}
