//! What the commands that run services share: the listener and the database.

use anyhow::{Context, Result, ensure};
use rewake_config::Config;
use rewake_store::Store;
use tokio::net::{TcpListener, lookup_host};

pub const ADMISSION_ADDRESS: &str = "127.0.0.1:7400";
pub const RUNNER_ADDRESS: &str = "127.0.0.1:7401";
pub const RECOVERY_ADDRESS: &str = "127.0.0.1:7402";
pub const ANY_PORT: &str = "127.0.0.1:0";

pub async fn listen(address: &str) -> Result<TcpListener> {
    let resolved = lookup_host(address).await;
    let resolved: Vec<_> =
        resolved.with_context(|| format!("--listen expects HOST:PORT, found {address:?}"))?.collect();
    ensure!(
        resolved.iter().all(|address| address.ip().to_canonical().is_loopback()),
        "refusing to listen on {address}: with no credentials, services listen on loopback only, \
         such as 127.0.0.1"
    );
    let listener = TcpListener::bind(resolved.as_slice()).await;
    listener.with_context(|| format!("cannot listen on {address} (choose another port with --listen)"))
}

/// Connects and brings the schema up to date.
pub async fn open_store(url: &str, config: &Config) -> Result<Store> {
    let store = Store::connect(url, config).await?;
    store.migrate().await?;
    Ok(store)
}
