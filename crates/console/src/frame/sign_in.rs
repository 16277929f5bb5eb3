//! Signing in. The key stays in a cookie that scripts cannot read, so any console process serves any visitor.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use rewake_api::v1::ErrorReason;

use super::{Form, Problem, Visit, guards, layout, visit::Address};
use crate::{Console, LOCAL_NAME};

const FORM_BYTES: usize = 16 * 1024;
const LIFETIME_SECONDS: u32 = 7 * 24 * 3600;

fn is_secure(console: &Console) -> bool {
    console.public_url.as_ref().is_some_and(|url| url.scheme() == "https")
}

/// The prefix keeps sibling domains from setting it. Cookies ignore ports, so without the port, consoles on one host
/// would replace each other's.
fn cookie_name(console: &Console, headers: &HeaderMap) -> String {
    let prefix = if is_secure(console) { "__Host-" } else { "" };
    format!("{prefix}rewake_key{}", port_after('_', headers))
}

/// Empty for the scheme's usual port.
fn port_after(mark: char, headers: &HeaderMap) -> String {
    let port = guards::host(headers).and_then(|host| host.port_u16());
    port.map(|port| format!("{mark}{port}")).unwrap_or_default()
}

pub fn key<'a>(console: &Console, headers: &'a HeaderMap) -> Option<&'a str> {
    let name = cookie_name(console, headers);
    let mut cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.to_str().unwrap_or_default().split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
}

fn redirect_with_key(console: &Console, headers: &HeaderMap, key: &str, to: &str) -> Response {
    let name = cookie_name(console, headers);
    let age = if key.is_empty() { 0 } else { LIFETIME_SECONDS };
    let secure = if is_secure(console) { "; Secure" } else { "" };
    let cookie = format!("{name}={key}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}");
    ([(header::SET_COOKIE, cookie)], Redirect::to(to)).into_response()
}

/// Where to sign in instead, for a browser that has come by a name that all servers on its machine share.
fn safer_origin(headers: &HeaderMap) -> Option<String> {
    let is_shared = matches!(guards::host(headers)?.host(), "localhost" | "127.0.0.1" | "[::1]");
    is_shared.then(|| format!("http://{LOCAL_NAME}{}", port_after(':', headers)))
}

/// `then`, unless it could lead to another site.
fn own_path(then: &str) -> &str {
    let is_own = then.starts_with('/')
        && !then[1..].starts_with(['/', '\\'])
        && then.bytes().all(|byte| byte.is_ascii_graphic());
    if is_own { then } else { "/" }
}

/// It takes the place of the page at `then`.
pub fn form(headers: &HeaderMap, then: &str, problem: Option<&str>) -> Response {
    let body = html! {
        form.card.stack method="post" action="/sign-in" data-plain {
            h1.row { (layout::logo()) "Sign in to Rewake" }
            @if let Some(problem) = problem { p.alert.bad role="alert" { (problem) } }
            @if let Some(origin) = safer_origin(headers) {
                p.alert.wait {
                    "Sign in at " a href={ (origin) (own_path(then)) } { (origin) } " instead, since at this address "
                    "your browser would also send the key to each other server that you open on this machine."
                }
            }
            input type="hidden" name="then" value=(then);
            label { "API key" input type="password" name="key" required autofocus autocomplete="current-password"; }
            button.primary { "Sign in" }
            p.muted { "Make one with " code { "rewake keys create" } ". The console offers what its scopes allow." }
        }
    };
    layout::bare(StatusCode::UNAUTHORIZED, "Sign in", &body, None)
}

pub async fn sign_in(State(console): State<Arc<Console>>, headers: HeaderMap, request: Request) -> Response {
    let sent = Form::read(request, FORM_BYTES).await.unwrap_or_default();
    let (key, then) = (sent.text("key").trim(), own_path(sent.text("then")));
    let checked = match key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        true => Visit::begin(console.clone(), Some(key), Address::default()).await,
        false => Err(Problem::invalid("That is not an API key: those begin with rwk_.")),
    };
    match checked {
        Ok(visit) if then == "/" => redirect_with_key(&console, &headers, key, &layout::home(&visit)),
        Ok(_) => redirect_with_key(&console, &headers, key, then),
        Err(problem) if problem.reason == Some(ErrorReason::Unauthenticated) => {
            form(&headers, then, Some("Rewake does not know that key, or it has expired or been revoked."))
        }
        Err(problem) => form(&headers, then, Some(&problem.message)),
    }
}

pub async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    redirect_with_key(&console, &headers, "", "/")
}
