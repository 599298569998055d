//! Tells whether a connection on loopback comes from the user who runs the page.

use std::net::SocketAddr;

use axum::{extract::connect_info::Connected, serve::IncomingStream};
use tokio::net::TcpListener;

#[derive(Clone, Copy)]
pub struct Caller {
    from: SocketAddr,
    to: Option<SocketAddr>,
}

impl Connected<IncomingStream<'_, TcpListener>> for Caller {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        Self { from: *stream.remote_addr(), to: stream.io().local_addr().ok() }
    }
}

impl Caller {
    /// Root counts too: it can read the user's files anyway, and port forwarders run as root.
    #[cfg(target_os = "linux")]
    pub fn is_own_user(self) -> bool {
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let mut sockets = [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|table| table()).flatten();
        sockets.any(|socket| {
            // A closed socket has no inode, and is listed as root's.
            socket.inode != 0
                && plain(socket.local_address) == plain(self.from)
                && Some(plain(socket.remote_address)) == self.to.map(plain)
                && [0, rustix::process::geteuid().as_raw()].contains(&socket.uid)
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_own_user(self) -> bool {
        self.to.is_some() && self.from.ip().is_loopback()
    }
}
