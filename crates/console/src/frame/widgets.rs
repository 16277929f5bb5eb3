//! Pieces of markup that several views have.

use maud::{Markup, html};
use rewake_api::v1::{self, Outcome, SessionStatus, WaitReason};

use super::Visit;
pub use super::arguments::{arguments, start_of_arguments};

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Busy,
    Good,
    Wait,
    Bad,
}

pub fn badge(tone: Tone, label: &str) -> Markup {
    let class = match tone {
        Tone::Plain => "badge",
        Tone::Busy => "badge busy",
        Tone::Good => "badge good",
        Tone::Wait => "badge wait",
        Tone::Bad => "badge bad",
    };
    html! { span class=(class) { (label) } }
}

pub fn waiting_for(reason: WaitReason) -> &'static str {
    match reason {
        WaitReason::Budget => "Over budget",
        WaitReason::Provider => "Provider down",
        WaitReason::Reply => "Needs a reply",
        WaitReason::Worker => "With a worker",
        WaitReason::Child => "With a subagent",
        WaitReason::Unspecified => "Waiting",
    }
}

pub fn session_badge(session: &v1::Session) -> Markup {
    match (session.status(), session.last_outcome()) {
        (SessionStatus::Running, _) => badge(Tone::Busy, "Running"),
        (SessionStatus::Due, _) => badge(Tone::Busy, "Starting"),
        (SessionStatus::Parked, _) => badge(Tone::Wait, waiting_for(session.waits_for())),
        (SessionStatus::Quarantined, _) => badge(Tone::Bad, "Quarantined"),
        (SessionStatus::Unreadable, _) => badge(Tone::Bad, "Unreadable"),
        (_, Outcome::Failed) => badge(Tone::Bad, "Failed"),
        (_, Outcome::Answered) => badge(Tone::Good, "Answered"),
        (_, Outcome::Interrupted) => badge(Tone::Plain, "Stopped"),
        _ => badge(Tone::Plain, "New"),
    }
}

/// `next` says what to do about it.
pub fn empty(what: &str, next: Markup) -> Markup {
    html! { div.empty { p.lead { (what) } p { (next) } } }
}

/// Links to the first page and the next, for a list whose address has the token as `page`.
pub fn pager(visit: &Visit, next_page_token: &str) -> Markup {
    html! {
        nav.row.pager #pager aria-label="Pages" {
            @if !visit.query("page").is_empty() { a.button href=(visit.here(&[("page", "")])) { "First page" } }
            @if !next_page_token.is_empty() {
                a.button href=(visit.here(&[("page", next_page_token)])) rel="next" { "Next page" }
            }
        }
    }
}

/// For a form that is sent with GET, which drops its action's query.
pub fn keep_tenant(visit: &Visit) -> Markup {
    html! { @if !visit.query("tenant").is_empty() { input type="hidden" name="tenant" value=(visit.query("tenant")); } }
}
