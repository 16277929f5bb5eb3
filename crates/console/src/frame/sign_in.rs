//! Signing in. The key stays in a cookie that scripts cannot read, so any console process serves any visitor.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use rewake_api::v1::ErrorReason;

use super::{Form, Problem, Visit, layout, visit::Address};
use crate::Console;

const FORM_BYTES: usize = 16 * 1024;
const LIFETIME_SECONDS: u32 = 7 * 24 * 3600;

fn is_secure(console: &Console) -> bool {
    console.public_url.as_ref().is_some_and(|url| url.scheme() == "https")
}

/// The prefix keeps sibling domains from setting it.
fn cookie_name(console: &Console) -> &'static str {
    if is_secure(console) { "__Host-rewake_key" } else { "rewake_key" }
}

pub fn key<'a>(console: &Console, headers: &'a HeaderMap) -> Option<&'a str> {
    let mut cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.to_str().unwrap_or_default().split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(cookie_name(console))?.strip_prefix('='))
}

fn redirect_with_key(console: &Console, key: &str, to: &str) -> Response {
    let (age, secure) =
        (if key.is_empty() { 0 } else { LIFETIME_SECONDS }, if is_secure(console) { "; Secure" } else { "" });
    let cookie =
        format!("{}={key}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}", cookie_name(console));
    ([(header::SET_COOKIE, cookie)], Redirect::to(to)).into_response()
}

/// It takes the place of the page at `then`.
pub fn form(then: &str, problem: Option<&str>) -> Response {
    let body = html! {
        form.card.stack method="post" action="/sign-in" data-plain {
            h1.row { (layout::logo()) "Sign in to Rewake" }
            @if let Some(problem) = problem { p.alert.bad role="alert" { (problem) } }
            input type="hidden" name="then" value=(then);
            label { "API key" input type="password" name="key" required autofocus autocomplete="current-password"; }
            button.primary { "Sign in" }
            p.muted { "Make one with " code { "rewake keys create" } ". The console offers what its scopes allow." }
        }
    };
    layout::bare(StatusCode::UNAUTHORIZED, "Sign in", &body, None)
}

pub async fn sign_in(State(console): State<Arc<Console>>, request: Request) -> Response {
    let sent = Form::read(request, Some(FORM_BYTES)).await.unwrap_or_default();
    let (key, then) = (sent.text("key").trim(), sent.text("then"));
    let is_local = then.starts_with('/')
        && !then[1..].starts_with(['/', '\\'])
        && then.bytes().all(|byte| byte.is_ascii_graphic());
    let then = if is_local { then } else { "/" };
    let checked = match key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        true => Visit::begin(console.clone(), Some(key), Address::default()).await,
        false => Err(Problem::invalid("That is not an API key: those begin with rwk_.")),
    };
    match checked {
        Ok(visit) if then == "/" => redirect_with_key(&console, key, &layout::home(&visit)),
        Ok(_) => redirect_with_key(&console, key, then),
        Err(problem) if problem.reason == Some(ErrorReason::Unauthenticated) => {
            form(then, Some("Rewake does not know that key, or it has expired or been revoked."))
        }
        Err(problem) => form(then, Some(&problem.message)),
    }
}

pub async fn sign_out(State(console): State<Arc<Console>>) -> Response {
    redirect_with_key(&console, "", "/")
}
