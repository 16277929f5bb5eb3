//! What the commands that run services share: the listener, the process's limits and the database.

use std::{io, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rewake_cli::Exit;
use rewake_config::Config;
use rewake_store::Store;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

pub const ADMISSION_ADDRESS: &str = "127.0.0.1:7400";
pub const RUNNER_ADDRESS: &str = "127.0.0.1:7401";
pub const RECOVERY_ADDRESS: &str = "127.0.0.1:7402";
pub const CONSOLE_ADDRESS: &str = "127.0.0.1:7403";
pub const ANY_PORT: &str = "127.0.0.1:0";
/// Room for all clients to reconnect at once. The kernel cuts it to its own limit.
const BACKLOG: u32 = 65_535;

#[derive(clap::Args)]
pub struct Exposure {
    /// Listen beyond loopback although no key is required. Whoever can connect reads and drives every session
    #[arg(long)]
    pub allow_anyone_without_a_key: bool,
}

impl Exposure {
    pub async fn listen(&self, address: &str, config: &Config) -> Result<TcpListener> {
        let resolved = resolve(address).await?;
        ensure!(
            self.allows(&resolved, config),
            "refusing to listen on {address}: with no credentials, services listen on loopback only, such as \
             127.0.0.1. Set `required = true` under [auth] in the configuration and make keys with \
             `rewake keys create`, or pass --allow-anyone-without-a-key"
        );
        bind_any(address, resolved)
    }

    fn allows(&self, addresses: &[SocketAddr], config: &Config) -> bool {
        config.auth.required || self.allow_anyone_without_a_key || addresses.iter().all(is_loopback)
    }
}

pub fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// For a server that learns only later whether keys are required.
pub async fn listen(address: &str) -> Result<TcpListener> {
    bind_any(address, resolve(address).await?)
}

async fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    lookup_host(address).await.map(Vec::from_iter).map_err(|error| {
        // A name that is not found may be found later.
        let exit = if error.kind() == io::ErrorKind::InvalidInput { Exit::Usage } else { Exit::Other };
        exit.because(format!("--listen expects HOST:PORT, found {address:?}: {error}"))
    })
}

fn bind_any(address: &str, resolved: Vec<SocketAddr>) -> Result<TcpListener> {
    let mut listener = Err(io::ErrorKind::AddrNotAvailable.into());
    for candidate in resolved {
        listener = listener.or_else(|_| bind(candidate));
    }
    listener.with_context(|| format!("cannot listen on {address} (choose another port with --listen)"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Each client, model stream and tool call takes a file, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    // A system that refuses, as macOS does an infinite limit, leaves the service able to run as it is.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// Connects and brings the schema up to date.
pub async fn open_store(url: &str, config: &Config) -> Result<Store> {
    let store = Store::connect(url, config).await?;
    store.migrate().await?;
    Ok(store)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(addresses: &[&str], keys_are_required: bool, allow_anyone_without_a_key: bool) -> bool {
        let mut config = Config::default();
        config.auth.required = keys_are_required;
        let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
        Exposure { allow_anyone_without_a_key }.allows(&addresses, &config)
    }

    #[test]
    fn listening_beyond_loopback_takes_keys_or_the_flag() {
        assert!(allows(&["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"], false, false));
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            assert!(!allows(&[address], false, false), "{address}");
            assert!(!allows(&["127.0.0.1:1", address], false, false), "{address}");
            assert!(allows(&[address], true, false) && allows(&[address], false, true), "{address}");
        }
    }
}
