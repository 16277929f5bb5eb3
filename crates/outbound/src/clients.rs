//! HTTP clients, one for each way to a server. None follows a redirect.

use std::{collections::HashMap, error::Error, iter, net::IpAddr, time::Duration};

use reqwest::{Client, ClientBuilder, Url, redirect, retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than common servers' keep-alive, so that no request meets a connection as it closes.
const SAFE_IDLE_TIME: Duration = Duration::from_secs(1);

/// Whether a request may reach its server twice.
#[derive(Clone, Copy)]
pub enum Requests {
    Repeatable,
    AtMostOnce,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    uses_tls: bool,
    /// A proxy's loopback is not ours, so these requests go direct.
    is_loopback: bool,
}

pub struct Clients {
    requests: Requests,
    by_route: HashMap<Route, Client>,
}

impl Clients {
    pub fn new(requests: Requests) -> Self {
        Self { requests, by_route: HashMap::new() }
    }

    /// The error completes a sentence that begins with the server's name.
    pub fn get(&mut self, url: &Url) -> Result<Client, String> {
        let route = Route { uses_tls: url.scheme() == "https", is_loopback: is_loopback(url) };
        if let Some(client) = self.by_route.get(&route) {
            return Ok(client.clone());
        }
        let client = self.build(route).map_err(|error| {
            format!("has no HTTP client ({}); https:// needs the system's CA certificates", root_cause(error))
        })?;
        self.by_route.insert(route, client.clone());
        Ok(client)
    }

    fn build(&self, route: Route) -> reqwest::Result<Client> {
        rewake_api::install_tls_provider();
        // Loading the system's certificates is slow, and fails on a machine that has none.
        let without_certificates = || self.builder(route).tls_certs_only([]).build();
        match route {
            Route { uses_tls: true, .. } => self.builder(route).build(),
            Route { is_loopback: true, .. } => without_certificates(),
            // The proxy, if there is one, may use TLS.
            _ => self.builder(route).build().or_else(|_| without_certificates()),
        }
    }

    fn builder(&self, route: Route) -> ClientBuilder {
        let builder = Client::builder()
            .user_agent(concat!("rewake/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT);
        let builder = match self.requests {
            Requests::Repeatable => builder,
            Requests::AtMostOnce => builder.retry(retry::never()).pool_idle_timeout(SAFE_IDLE_TIME),
        };
        if route.is_loopback { builder.no_proxy() } else { builder }
    }
}

/// The innermost error says what happened, such as "Connection refused".
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let outermost: &dyn Error = &error;
    iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost).to_string()
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}
