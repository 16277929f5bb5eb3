//! Keeps other sites from framing the console, posting to it, or reading it under a name of their own.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use url::Url;

use crate::Console;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
/// A response that has one of these already keeps its own.
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match check(console.public_url.as_ref(), &request) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// The name and port by which the browser has come.
pub fn host(headers: &HeaderMap) -> Option<Authority> {
    headers.get("host")?.to_str().ok()?.parse().ok()
}

fn check(public_url: Option<&Url>, request: &Request) -> Result<(), &'static str> {
    let header = |name: &str| request.headers().get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let authority = host(request.headers()).or_else(|| request.uri().authority().cloned());
    let authority = authority.ok_or("The request names no host.")?;
    // Nobody can own a name under `localhost`.
    let is_direct = authority.host().rsplit('.').next() == Some("localhost")
        || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    // A name that another site has rebound to this address is the one thing that such a site cannot hide.
    if !is_direct && public_url.and_then(Url::host_str) != Some(authority.host()) {
        return Err("This is not the console's name. Start it with --public-url to reach it by one.");
    }
    // Another site may link to a page, and nothing more.
    if matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
        && header("sec-fetch-dest") != Some("document")
    {
        return Err("Only the console's own pages may load this.");
    }
    let is_own = |origin: &str| {
        (is_direct && origin == format!("http://{authority}"))
            || public_url.is_some_and(|url| origin == url.origin().ascii_serialization())
    };
    match header("origin") {
        Some(origin) if is_own(origin) => Ok(()),
        None if matches!(*request.method(), Method::GET | Method::HEAD) => Ok(()),
        _ => Err("Only the console's own pages may send this."),
    }
}
