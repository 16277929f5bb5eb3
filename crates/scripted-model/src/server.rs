//! An HTTP server on a free loopback port.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use axum::{Router, extract::DefaultBodyLimit, serve::ListenerExt};
use tokio::{net::TcpListener, task::JoinHandle};

const MAX_BODY_BYTES: usize = 256 << 20;

/// Stops accepting connections when dropped.
pub(crate) struct Server {
    pub address: SocketAddr,
    task: JoinHandle<io::Result<()>>,
}

impl Server {
    pub async fn start(router: Router) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        // Each write should leave at once. The call fails only on a connection that is gone already.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let router = router.layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
        Ok(Self { address, task: tokio::spawn(axum::serve(listener, router).into_future()) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
