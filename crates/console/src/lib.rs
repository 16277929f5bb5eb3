//! The web console. It is a client of Admission and Recovery, and has no rights but those of whoever is signed in.
//!
//! `frame` has what all views share. A view is a function from a [`frame::Visit`] to a page, and an action a function
//! from a visit and a form to where the browser goes next.

mod conversations;
mod frame;
mod operations;

use std::{io, sync::Arc};

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use url::Url;

/// A name of this machine that keeps the console's cookie from the other servers on `localhost`.
pub const LOCAL_NAME: &str = "rewake.localhost";

pub struct Console {
    pub admission: Channel,
    pub recovery: Channel,
    /// Where people reach it, if not at `localhost`, a name under it or an IP address.
    pub public_url: Option<Url>,
    /// Whether it may serve services that require no key. Whoever reaches it then has every right.
    pub may_be_open: bool,
    /// Ends the server and its streams.
    pub shutdown: CancellationToken,
}

impl Console {
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let shutdown = self.shutdown.clone();
        let router = frame::router(Arc::new(self), conversations::routes().merge(operations::routes()));
        shutdown.run_until_cancelled(axum::serve(listener, router).into_future()).await.unwrap_or(Ok(()))
    }
}
