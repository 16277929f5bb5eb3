//! The HTTP clients that tools share. None follows a redirect or sends a request again.

use std::{collections::HashMap, time::Duration};

use reqwest::{Client, Url, redirect, retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than common servers' keep-alive: a call that meets a closing connection cannot be sent again.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    uses_tls: bool,
    /// A proxy's loopback is not ours, so these requests go direct.
    is_loopback: bool,
}

#[derive(Default)]
pub struct Clients(HashMap<Route, Client>);

impl Clients {
    /// The error completes a sentence that begins with the tool's name.
    pub fn get(&mut self, url: &Url) -> Result<Client, String> {
        let route = Route { uses_tls: url.scheme() == "https", is_loopback: rewake_config::is_loopback(url) };
        if let Some(client) = self.0.get(&route) {
            return Ok(client.clone());
        }
        let client = build(route).map_err(|error| {
            format!("has no HTTP client ({error}); https:// needs the system's CA certificates")
        })?;
        self.0.insert(route, client.clone());
        Ok(client)
    }
}

fn build(route: Route) -> reqwest::Result<Client> {
    rewake_api::install_tls_provider();
    let builder = Client::builder()
        .user_agent(concat!("rewake/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .tcp_nodelay(true)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT);
    let builder = if route.is_loopback { builder.no_proxy() } else { builder };
    // Loading the system's certificates fails on a machine that has none.
    if route.uses_tls { builder.build() } else { builder.tls_certs_only([]).build() }
}
