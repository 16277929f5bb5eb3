//! What every service process needs: logs, signals, a guarded gRPC server, page tokens and calls to runners.

mod absence;
mod caller;
mod catalog;
mod courier;
mod firing;
mod gate;
mod health;
mod issuers;
mod pages;
pub mod paging;
mod process;
mod runners;
mod server;
mod socket;
pub mod telemetry;
mod timetable;
mod tls;
mod web;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use absence::Absence;
pub use caller::authorize;
pub use catalog::{Catalog, Found, spent};
pub use courier::Courier;
pub use firing::Fired;
pub use gate::Gate;
pub use pages::Pages;
pub use process::{init_logging, on_termination};
use rewake_api::v1::{self, ErrorReason};
use rewake_config::Config;
use rewake_store::Store;
pub use runners::{Peer, Runners, Wake};
pub use server::Server;
pub use timetable::Timetable;
pub use tls::check_tls;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// What a service is started with.
pub struct Setup {
    pub config: Arc<Config>,
    pub store: Store,
    pub listener: TcpListener,
    /// Asks the service to finish what it has and return.
    pub shutdown: CancellationToken,
}

/// Why a service could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Store(#[from] rewake_store::Error),
    #[error("cannot serve gRPC: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("cannot use the listening socket: {0}")]
    Socket(#[from] std::io::Error),
    /// The text says what to check.
    #[error("{0}")]
    Setup(String),
}

/// An id that no other process will make: the millisecond, which keeps index inserts together, then 60 random
/// bits. It is short because every row and most events hold one.
pub fn new_id(prefix: &str) -> String {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let millis = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let mut id = format!("{prefix}{millis:012x}");
    id.extend(rand::random::<[u8; 12]>().map(|byte| char::from(DIGITS[usize::from(byte) % DIGITS.len()])));
    id
}

/// When [`new_id`] made this id.
fn time_of_id(prefix: &str, id: &str) -> Option<SystemTime> {
    let millis = u64::from_str_radix(id.strip_prefix(prefix)?.get(..12)?, 16).ok()?;
    std::time::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

/// How a process that is shutting down ends its long calls.
pub fn shutting_down() -> v1::Error {
    ErrorReason::ShuttingDown.because("this process is shutting down; call again")
}
