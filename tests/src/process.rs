//! Child processes and scratch folders that go away even when their owner is killed.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::Ipv4Addr,
    ops::Deref,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::net::TcpSocket;

/// A figure of `/proc/<id>/status`, in bytes.
pub fn memory_of(id: u32, figure: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix(figure)?.split_whitespace().nth(1)?.parse::<u64>().ok());
    kilobytes.map(|kilobytes| kilobytes * 1024)
}

/// From below the range of outgoing connections, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..12_000).into());
    let ports = std::iter::repeat_with(|| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16);
    // It must not listen: a child that another thread is starting holds a copy of the socket for a moment.
    let bind = |port: u16| {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())
    };
    ports.take(12_000).find(|port| bind(*port).is_ok()).expect("a free port")
}

/// Runs `script` with `argument` as `$0` once this process has gone, or has closed the watchdog's input.
fn watchdog(script: &str, argument: impl AsRef<OsStr>) -> Child {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("read -r _; {script}")]).arg(argument).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("/bin/sh runs")
}

/// A scratch folder.
pub struct Folder {
    path: PathBuf,
    watchdog: Child,
}

impl Default for Folder {
    fn default() -> Self {
        let path = tempfile::Builder::new().prefix("wakeline-").tempdir().expect("a scratch folder").keep();
        Self { watchdog: watchdog("sleep 1; rm -rf \"$0\"", &path), path }
    }
}

impl Folder {
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::write(&path, content).expect("the scratch folder is writable");
        path
    }
}

impl Deref for Folder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.path).ok();
        self.watchdog.kill().ok();
        self.watchdog.wait().ok();
    }
}

/// A running program. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    watchdog: Child,
    log: PathBuf,
    /// Ends with it.
    pub(crate) companion: Option<Box<Process>>,
}

impl Process {
    /// Appends its output to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let output = || File::options().create(true).append(true).open(&log).expect("the log is writable");
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { watchdog: watchdog("kill -9 \"-$0\"", child.id().to_string()), child, log, companion: None }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Blocks until `ready`.
    pub(crate) fn wait_until(&mut self, mut ready: impl FnMut() -> bool) {
        let deadline = Instant::now() + crate::DEADLINE;
        while !ready() {
            assert!(self.is_running() && Instant::now() < deadline, "it did not come up:\n{}", self.last_lines());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub async fn says(&self, text: &str) {
        crate::eventually(&format!("it says {text:?}"), async || {
            self.output().contains(text).then_some(()).ok_or_else(|| self.last_lines())
        })
        .await;
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the child can be asked").is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        crate::until("it exits", async || !self.is_running()).await;
        self.child.wait().expect("it has exited")
    }

    /// SIGTERM.
    pub async fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The id of the program of that name which this one has started.
    pub fn child_named(&self, name: &str) -> u32 {
        let is_it = |id: &u32| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
            status.contains(&format!("Name:\t{name}\n")) && status.contains(&format!("PPid:\t{}\n", self.id()))
        };
        let ids = fs::read_dir("/proc").expect("Linux's /proc").flatten();
        ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_it).expect("it has such a child")
    }

    /// Time on a processor, over all threads that are alive.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).expect("Linux's /proc").flatten();
        let nanoseconds = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        };
        Duration::from_nanos(threads.filter_map(nanoseconds).sum())
    }

    pub fn resident_bytes(&self) -> u64 {
        memory_of(self.id(), "VmRSS").expect("the process is running")
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the child takes signals");
    }

    fn last_lines(&self) -> String {
        let output = self.output();
        let lines: Vec<String> = output.lines().rev().take(25).map(|line| line.chars().take(400).collect()).collect();
        lines.into_iter().rev().collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // With its children, unless it has been reaped and its id may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        }
        for child in [&mut self.watchdog, &mut self.child] {
            child.kill().ok();
            child.wait().ok();
        }
        if std::thread::panicking() && self.log.to_string_lossy().contains("/wakeline.") {
            eprintln!("--- {}\n{}", self.log.display(), self.last_lines());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, sync::atomic::AtomicBool, thread};

    use super::*;

    #[test]
    fn a_free_port_is_free_while_other_threads_start_programs() {
        let is_done = AtomicBool::new(false);
        let taken = thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        Command::new("true").status().unwrap();
                    }
                });
            }
            let taken = (0..5_000).filter(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).is_err()).count();
            is_done.store(true, Ordering::Relaxed);
            taken
        });
        assert_eq!(taken, 0);
    }
}
