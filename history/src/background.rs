//! Work on a thread of its own, which gives way to the thread that reads the log.

use std::io;

use tokio::{runtime::Handle, sync::oneshot};

/// Starts `work` at once. Dropping the returned future ends the work at its next wait.
pub fn spawn<T: Send + 'static>(
    work: impl AsyncFnOnce() -> T + Send + 'static,
) -> impl Future<Output = io::Result<T>> + 'static {
    let runtime = Handle::current();
    let (mut sender, result) = oneshot::channel();
    std::thread::spawn(move || {
        // At the same priority, it takes the reader's core each time it is woken, while another core is idle.
        // That costs up to a tenth of the rate. Only on Linux is the priority a thread's own.
        #[cfg(target_os = "linux")]
        rustix::process::nice(5).ok();
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                done = work() => drop(sender.send(done)),
            }
        });
    });
    async { result.await.map_err(io::Error::other) }
}
