//! A private Postgres server for development, the demo and the tests.
//!
//! It listens on loopback only, and never outlives the process that started it.

mod binaries;
mod error;
mod folder;
mod process;
mod scram;
#[cfg(test)]
mod tests;

use std::{
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use tokio::{sync::Mutex, time::sleep};

pub use crate::error::Error;
use crate::{folder::Folder, process::Process};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Long enough for crash recovery on a slow disk.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// Below the ports that kernels hand out, so that no outgoing connection takes ours during a restart.
const PORTS: Range<u16> = 20_000..32_000;
const PORT_ATTEMPTS: usize = 100;
const SETTINGS: [&str; 5] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=300",
    "fsync=on",
    "synchronous_commit=on",
];

/// A running server. Dropping it stops the server. It belongs to no thread or runtime.
pub struct Postgres {
    // First, so that the server has stopped before the folder is let go.
    server: Mutex<Option<Process>>,
    folder: Folder,
    bin_dir: PathBuf,
    password: String,
    port: u16,
    overrides: &'static [&'static str],
}

impl Postgres {
    /// Starts a server on the data in `data_dir`, which is created and initialised if need be.
    pub async fn start(data_dir: &Path) -> Result<Self, Error> {
        Self::start_with(data_dir, &[]).await
    }

    /// Like `start`, with settings such as `fsync=off` in place of the usual ones.
    pub async fn start_with(data_dir: &Path, overrides: &'static [&'static str]) -> Result<Self, Error> {
        let folder = Folder::open(data_dir).await?;
        let version = folder.major_version()?;
        let bin_dir = binaries::locate(version, folder.account()).await?;
        if version.is_none() {
            initialise(&folder, &bin_dir).await?;
        }
        let password = folder.password()?;
        for _ in 0..PORT_ATTEMPTS {
            let port = rand::random_range(PORTS);
            if !is_free(port) {
                continue;
            }
            match launch(&folder, &bin_dir, port, overrides).await {
                Ok(server) => {
                    let server = Mutex::new(Some(server));
                    return Ok(Self { server, folder, bin_dir, password, port, overrides });
                }
                // Another process took the port first.
                Err(_) if !is_free(port) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::NoFreePort)
    }

    /// The superuser's URL for a database. The database `postgres` always exists.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    /// Ends all connections and returns once the server has exited and the data folder is free.
    pub async fn stop(&self) -> Result<(), Error> {
        if let Some(server) = self.server.lock().await.take() {
            end(server, Signal::SIGINT).await?;
        }
        self.folder.unlock()
    }

    /// Stops the server with no checkpoint, as a crash would, and starts it again on the same port.
    pub async fn crash_and_restart(&self) -> Result<(), Error> {
        let mut server = self.server.lock().await;
        match server.take() {
            Some(running) => end(running, Signal::SIGQUIT).await?,
            None => self.folder.lock().await?,
        }
        *server = Some(launch(&self.folder, &self.bin_dir, self.port, self.overrides).await?);
        Ok(())
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Builds the cluster under another name first, so that an interrupted first start leaves no half of one.
async fn initialise(folder: &Folder, bin_dir: &Path) -> Result<(), Error> {
    folder.prepare_draft()?;
    let mut command = Process::command(&bin_dir.join("initdb"));
    command.arg("--pgdata").arg(folder.path_for_server(folder::DRAFT));
    command.arg("--pwfile").arg(folder.path_for_server(folder::VERIFIER));
    command.args(["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
    match Process::spawn(command, folder)?.exit_within(START_TIMEOUT).await? {
        Some(status) if status.success() => folder.adopt_draft(),
        Some(_) => Err(folder.failure("initdb failed")),
        None => Err(folder.failure("initdb did not finish in time")),
    }
}

async fn launch(folder: &Folder, bin_dir: &Path, port: u16, overrides: &[&str]) -> Result<Process, Error> {
    let mut command = Process::command(&bin_dir.join("postgres"));
    command.arg("-D").arg(folder.path_for_server(folder::CLUSTER)).args(["-p", &port.to_string()]);
    command.args(SETTINGS.iter().chain(overrides).flat_map(|setting| ["-c", setting]));
    let mut server = Process::spawn(command, folder)?;
    let deadline = Instant::now() + START_TIMEOUT;
    while !folder.is_served_by(server.id()) {
        if server.exit_within(Duration::ZERO).await?.is_some() {
            return Err(folder.failure("Postgres exited while starting"));
        }
        if Instant::now() > deadline {
            return Err(folder.failure("Postgres did not become ready in time"));
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(server)
}

async fn end(mut server: Process, signal: Signal) -> Result<(), Error> {
    for signal in [signal, Signal::SIGQUIT] {
        server.signal(signal)?;
        if server.exit_within(STOP_TIMEOUT).await?.is_some() {
            return Ok(());
        }
    }
    server.signal(Signal::SIGKILL)
}
