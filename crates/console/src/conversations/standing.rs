//! What a conversation is doing, why it waits or has failed, and what can be done about it.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, InputState, Outcome, SessionStatus, WaitReason},
};

use super::{below, excerpt};
use crate::frame::{Visit, text};

pub fn render(visit: &Visit, session: &v1::Session, pending: &[v1::Input]) -> Markup {
    let Some((tone, words)) = explain(visit, session, pending) else { return html! {} };
    let is_idle = session.status() == SessionStatus::Idle;
    let is_stuck = pending.iter().any(|input| input.state() != InputState::Armed);
    let offers = [
        ("retry", "Retry", is_idle && session.last_outcome() == Outcome::Failed),
        ("resume", "Resume", is_idle && (is_stuck || session.last_outcome() == Outcome::Interrupted)),
        ("resume", "Try now", session.waits_for() == WaitReason::Provider),
        ("interrupt", "Stop", is_at_work(session) || (is_idle && !session.tasks.is_empty())),
    ];
    html! {
        div #standing class={ "alert " (tone) } {
            p role="status" { (words) }
            @for (action, name, _) in offers.into_iter().filter(|(.., applies)| *applies && visit.may(Scope::Prompt)) {
                form method="post" action=(below(visit, &[action], &[])) {
                    @if action == "retry" { input type="hidden" name="last_seq" value=(session.last_seq); }
                    button { (name) }
                }
            }
        }
    }
}

pub fn is_at_work(session: &v1::Session) -> bool {
    matches!(session.status(), SessionStatus::Due | SessionStatus::Running | SessionStatus::Parked)
}

fn explain(visit: &Visit, session: &v1::Session, pending: &[v1::Input]) -> Option<(&'static str, Markup)> {
    Some(match (session.status(), session.last_outcome()) {
        (SessionStatus::Running, _) => ("busy", html! { "Working…" }),
        (SessionStatus::Due, _) => ("busy", html! { "Waiting for a runner…" }),
        (SessionStatus::Parked, _) => ("wait", wait(visit, session)),
        (SessionStatus::Quarantined, _) => {
            let words = html! {
                strong { "Quarantined. " } (brief(&session.quarantine_reason)) ". "
                @if visit.may(Scope::Operator) {
                    a href=(visit.link("/quarantine", &[])) { "Retry or discard its work" }
                } @else {
                    "An operator must retry or discard its work."
                }
            };
            ("bad", words)
        }
        (_, Outcome::Failed) => {
            ("bad", html! { strong { "The turn failed. " } (cause(session.last_error.as_ref())) })
        }
        _ if !session.tasks.is_empty() => ("busy", html! { "Subagents are working in the background…" }),
        (_, Outcome::Interrupted) => {
            ("", html! { strong { "The turn was stopped. " } (cause(session.last_error.as_ref())) })
        }
        _ if !pending.is_empty() => ("", html! { "The model has yet to see what is pending." }),
        _ => return None,
    })
}

fn wait(visit: &Visit, session: &v1::Session) -> Markup {
    let outage = session.outage.clone().unwrap_or_default();
    html! {
        @match session.waits_for() {
            WaitReason::Budget => {
                strong { "A budget is spent. " } (cause(outage.error.as_ref()))
                @if outage.retry_time.is_some() {
                    " It goes on at " (text::time(outage.retry_time)) ", or when the budget is raised."
                }
                @if visit.may(Scope::Manage) { " " a href=(visit.link("/spending/budgets", &[])) { "See the budgets" } }
            }
            WaitReason::Provider => {
                strong { "The provider is down. " } (cause(outage.error.as_ref()))
                " The next try is at " (text::time(outage.retry_time)) "."
                @if outage.give_up_time.is_some() {
                    " The turn fails if it is still down at " (text::time(outage.give_up_time)) "."
                }
            }
            WaitReason::Worker => {
                @for call in session.pool_calls.iter().take(3) {
                    (text::exact(&call.tool))
                    @if call.claimed { " is running on" } @else { " is waiting for" }
                    " a worker of the pool " (text::exact(&call.pool)) ". "
                }
            }
            WaitReason::Reply => { "Waiting for a reply." }
            WaitReason::Child => { "Waiting for a subagent." }
            WaitReason::Unspecified => { "Waiting." }
        }
    }
}

/// It stays on the screen, so it must leave room for the messages.
fn brief(text: &str) -> Markup {
    text::exact(excerpt::line(text).trim_end_matches('.'))
}

fn cause(error: Option<&v1::Error>) -> Markup {
    html! {
        @if let Some(error) = error { (brief(&error.message)) " (" (text::words(error.reason().name(), "")) ")." }
    }
}
