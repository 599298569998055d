//! Keeps track of each socket and whether it answers.

use std::{io, path::Path, time::Duration};

use tokio::time::Instant;

use super::{
    probe::{PluginInfo, probe},
    scan::{Socket, scan},
};

/// A socket exists a moment before it listens, and a busy node can miss one deadline.
const FAILURES_TO_BE_SURE: u32 = 2;

#[derive(Clone, Debug)]
pub struct Observed {
    pub socket: Socket,
    /// Its last answer.
    pub info: Option<PluginInfo>,
    /// Why it does not answer, once that is sure.
    pub problem: Option<String>,
    /// False until it has answered or surely failed to.
    pub settled: bool,
    failures: u32,
    probed_at: Option<Instant>,
}

/// Scans, and probes the sockets that are new, doubtful or due. `sockets` holds the last look, and then this one.
pub async fn look(registry: &Path, probe_every: Duration, sockets: &mut Vec<Observed>) -> io::Result<()> {
    let looks = scan(registry)?.into_iter().map(|socket| {
        let known = sockets.iter().find(|observed| observed.socket == socket).cloned();
        let new = || Observed { socket, info: None, problem: None, settled: false, failures: 0, probed_at: None };
        known.unwrap_or_else(new).probed_if_due(probe_every)
    });
    *sockets = futures::future::join_all(looks).await;
    Ok(())
}

impl Observed {
    async fn probed_if_due(mut self, every: Duration) -> Self {
        let doubtful = (1..FAILURES_TO_BE_SURE).contains(&self.failures);
        if doubtful || self.probed_at.is_none_or(|at| at.elapsed() >= every) {
            match probe(&self.socket).await {
                Ok(info) => (self.info, self.problem, self.failures) = (info, None, 0),
                Err(problem) => {
                    self.failures = self.failures.saturating_add(1);
                    self.problem = (self.failures >= FAILURES_TO_BE_SURE).then_some(problem);
                }
            }
            self.settled |= self.failures == 0 || self.problem.is_some();
            self.probed_at = Some(Instant::now());
        }
        self
    }
}
