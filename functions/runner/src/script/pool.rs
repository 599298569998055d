//! Starts interpreter processes, and lends each to one call at a time.

use std::{path::PathBuf, process::Stdio, time::Duration};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Semaphore, SemaphorePermit},
};
use wakeline_runtime::{Error, Result};

use super::protocol::{ARGUMENT, Reply};
use crate::decision::LONGEST_ANSWER;

/// With so many interpreters at their memory limit, the runner still fits the chart's memory limit.
static SLOTS: Semaphore = Semaphore::const_new(3);
static IDLE: Mutex<Vec<Process>> = Mutex::new(Vec::new());
/// An interpreter limits its own time, but not within one built-in call.
const NO_REPLY_FOR: Duration = Duration::from_secs(10);

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

/// Dropping it kills the process.
pub struct Interpreter {
    process: Process,
    _slot: SemaphorePermit<'static>,
}

fn start() -> std::io::Result<Process> {
    // Unlike `current_exe`, this is still the running program after its file has been replaced.
    let program = if cfg!(target_os = "linux") { PathBuf::from("/proc/self/exe") } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("wakeline").arg(ARGUMENT).env_clear().env("TZ", "UTC0").current_dir("/");
    // In a group of its own, so that Ctrl-C lets the runner finish its calls.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
    Ok(Process { child, input, output: BufReader::new(output) })
}

impl Interpreter {
    pub async fn take() -> Result<Self> {
        let slot = SLOTS.acquire().await.expect("it is never closed");
        let idle = IDLE.lock().pop().and_then(|mut idle| matches!(idle.child.try_wait(), Ok(None)).then_some(idle));
        let process = idle.map_or_else(start, Ok);
        let process = process.map_err(|error| Error::Outage(format!("cannot start an interpreter: {error}")))?;
        Ok(Self { process, _slot: slot })
    }

    /// Only between two calls.
    pub fn put_back(self) {
        IDLE.lock().push(self.process);
    }

    /// `preamble` is whole lines that go before the message.
    pub async fn ask(&mut self, preamble: &str, message: &impl Serialize) -> Result<Reply> {
        let Process { input, output, .. } = &mut self.process;
        let exchange = async {
            let mut line = Vec::with_capacity(preamble.len() + 4096);
            line.extend_from_slice(preamble.as_bytes());
            serde_json::to_writer(&mut line, message)?;
            line.push(b'\n');
            input.write_all(&line).await?;
            line.clear();
            output.take(2 * LONGEST_ANSWER as u64).read_until(b'\n', &mut line).await?;
            anyhow::Ok(serde_json::from_slice(&line)?)
        };
        match tokio::time::timeout(NO_REPLY_FOR, exchange).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(_)) => Err(Error::Failure("the script's interpreter ended without an answer".to_owned())),
            Err(_) => Err(Error::Failure("the script gave no answer within 10 seconds".to_owned())),
        }
    }
}
