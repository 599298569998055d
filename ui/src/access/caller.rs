//! Tells whether a connection on loopback comes from the user who runs the page.

use std::net::SocketAddr;

use axum::{extract::connect_info::Connected, serve::IncomingStream};
use tokio::net::TcpListener;

#[derive(Clone, Copy)]
pub struct Caller {
    pub is_own_user: bool,
}

impl Caller {
    /// Only Linux tells whose a connection is, and only with `/proc`.
    pub fn can_be_known() -> bool {
        cfg!(target_os = "linux") && std::fs::exists("/proc/net/tcp").unwrap_or(false)
    }
}

impl Connected<IncomingStream<'_, TcpListener>> for Caller {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        Self { is_own_user: stream.io().local_addr().is_ok_and(|to| is_own_user(*stream.remote_addr(), to)) }
    }
}

/// Root counts too: it can read the user's files anyway, and port forwarders run as root.
#[cfg(target_os = "linux")]
fn is_own_user(from: SocketAddr, to: SocketAddr) -> bool {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let mut sockets = [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|table| table()).flatten();
    plain(from).0.is_loopback()
        && sockets.any(|socket| {
            // A closed socket has no inode, and is listed as root's.
            socket.inode != 0
                && plain(socket.local_address) == plain(from)
                && plain(socket.remote_address) == plain(to)
                && [0, rustix::process::geteuid().as_raw()].contains(&socket.uid)
        })
}

#[cfg(not(target_os = "linux"))]
fn is_own_user(_from: SocketAddr, _to: SocketAddr) -> bool {
    false
}
