//! Whether all is well: the tenant's sessions and, for an operator, the whole installation.

mod activity;
mod concerns;
mod installation;
mod providers;

use std::time::Duration;

use axum::http::StatusCode;
use maud::{Markup, html};
use rewake_api::{Scope, v1};
use tokio::time::timeout;

use self::activity::Activity;
use super::{
    pieces::{self, heading},
    span::Span,
};
use crate::frame::{Live, Page, Problem, Result, Section, Visit, text};

const INTERVAL: Duration = Duration::from_secs(4);
/// A Recovery that has frozen must not hold up the rest of the page.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(3);

pub async fn show(visit: Visit) -> Result<Page> {
    let by_day = visit.query("period") == "month";
    let span = if by_day { Span::days(30) } else { Span::hours(24) };
    let (activity, status) = tokio::join!(Activity::read(&visit, span), status(&visit));
    let activity = activity?;
    let periods = [("24 hours", "", !by_day), ("30 days", "month", by_day)]
        .map(|(label, period, is_current)| (label, visit.here(&[("period", period)]), is_current));
    let shows_activity = activity.as_ref().is_some_and(|activity| !activity.is_fresh);
    let body = html! {
        (heading("Overview", html! { @if shows_activity { (pieces::choices("switch", "Period", periods)) } }))
        @if activity.is_none() && status.is_none() {
            p.alert {
                "This key has neither the scope " code { "read" } " nor " code { "operator" }
                ", so there is nothing to show here."
            }
        } @else {
            (concerns::verdict(&visit, activity.as_ref(), status.as_ref()))
        }
        @if let Some(activity) = &activity {
            @if activity.is_fresh { (first_steps(&visit)) } @else { (activity.tiles(&visit)) (activity.charts(&visit)) }
        }
        div.panels {
            @if let Some(activity) = &activity { (providers::panel(&activity.providers)) }
            @if let Some(Ok(status)) = &status { (installation::panels(&visit, status)) }
        }
    };
    Ok(Page::new(Section::Overview, "Overview", body).live(Live::Every(INTERVAL)))
}

/// `None` for a visitor who is no operator.
async fn status(visit: &Visit) -> Option<Result<v1::GetStatusResponse>> {
    if !visit.may(Scope::Operator) {
        return None;
    }
    Some(match timeout(RECOVERY_PATIENCE, visit.recovery().get_status(v1::GetStatusRequest {})).await {
        Ok(answer) => answer.map(tonic::Response::into_inner).map_err(Problem::from),
        Err(_) => Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("It gave no answer in {}.", text::duration(RECOVERY_PATIENCE)),
        )),
    })
}

fn first_steps(visit: &Visit) -> Markup {
    html! {
        section.card.stack.first-steps {
            div {
                h2 { "No conversations yet" }
                p.muted { "Once there is one, this page shows what runs, what waits and what it costs." }
            }
            ol {
                @if visit.may(Scope::Prompt) {
                    li {
                        h3 { "Talk to an agent" }
                        p.muted { "Watch it answer and call its tools." }
                        a.button.primary href=(visit.link("/new", &[])) { "Start a chat" }
                    }
                }
                @if visit.may(Scope::Manage) {
                    li {
                        h3 { "Make an agent of your own" }
                        p.muted { "Give it a model, a prompt and tools." }
                        a.button href=(visit.link("/new-agent", &[])) { "New agent" }
                    }
                }
                li {
                    h3 { "Prompt from outside" }
                    p.muted { "From your application, or from a terminal:" }
                    pre { "rewake prompt --session first \"Hello\"" }
                }
            }
        }
    }
}
