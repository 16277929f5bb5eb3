//! The list of conversations.

use std::time::Duration;

use axum::http::StatusCode;
use maud::{Markup, html};
use rewake_api::{Scope, check_id, v1};

use super::{filter, heading};
use crate::frame::{Live, Page, Result, Section, Visit, text, widgets};

const PAGE_SIZE: i32 = 50;
const SHOWN_LABELS: usize = 3;
const INTERVAL: Duration = Duration::from_secs(2);
/// For the filters that have no index.
const SCAN_INTERVAL: Duration = Duration::from_secs(10);

pub async fn view(visit: Visit) -> Result<Page> {
    let results = match find(&visit).await {
        Ok(found) => results(&visit, &found),
        // The form stays, so that the filter can be mended.
        Err(problem) if matches!(problem.status, StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
            html! { p.alert.bad role="alert" { (text::exact(&problem.message)) } }
        }
        Err(problem) => return Err(problem),
    };
    let body = html! {
        div.row.apart {
            h1 { "Conversations" }
            @if visit.may(Scope::Prompt) { a.button.primary href=(visit.link("/new", &[])) { "New chat" } }
        }
        (filter::form(&visit))
        (results)
    };
    let has = |name| !visit.query(name).is_empty();
    let scans = has("q") || has("agent") || (has("children") && (has("from") || has("to")));
    let interval = if scans { SCAN_INTERVAL } else { INTERVAL };
    Ok(Page::new(Section::Conversations, "Conversations", body).live(Live::Every(interval)))
}

/// The session whose id was searched for comes first, however old it is and whatever the other filters say.
async fn find(visit: &Visit) -> Result<v1::ListSessionsResponse> {
    let request = v1::ListSessionsRequest { page_size: PAGE_SIZE, ..filter::request(visit)? };
    let mut exact = None;
    if request.page_token.is_empty() && check_id("id", &request.search).is_ok() {
        let by_id = v1::GetSessionRequest { session_id: request.search.clone() };
        exact = visit.admission().get_session(by_id).await.ok().map(tonic::Response::into_inner);
    }
    let mut found = visit.admission().list_sessions(request).await?.into_inner();
    if let Some(exact) = exact {
        found.sessions.retain(|session| session.id != exact.id);
        found.sessions.insert(0, exact);
    }
    Ok(found)
}

fn results(visit: &Visit, found: &v1::ListSessionsResponse) -> Markup {
    let goes_on = found.sessions.is_empty() && !found.next_page_token.is_empty();
    html! {
        @if !visit.query("caller").is_empty() {
            p {
                "The subagents of "
                a href=(visit.session_link(visit.query("caller"))) { (text::exact(visit.query("caller"))) }
            }
        }
        div.card.flush #results {
            table.sessions {
                thead {
                    tr {
                        th { "Conversation" }
                        th.state { "Status" }
                        th.wide-only.name { "Agent" }
                        th.wide-only.name { "Subject" }
                        th.wide-only.when { "Last active" }
                    }
                }
                tbody data-steady="" { @for session in &found.sessions { (row(visit, session)) } }
            }
            @if found.sessions.is_empty() { (nothing(visit, &found.next_page_token)) }
        }
        (widgets::pager(visit, if goes_on { "" } else { &found.next_page_token }))
    }
}

fn row(visit: &Visit, session: &v1::Session) -> Markup {
    let failure = session.last_error.as_ref().filter(|_| session.last_outcome() == v1::Outcome::Failed);
    html! {
        tr data-key=(session.id) {
            td {
                a href=(visit.session_link(&session.id)) { bdi { (heading::title(session)) } }
                div.about {
                    span.mono { (text::exact(&session.id)) }
                    @if session.caller.is_some() { span { "subagent" } }
                    @if !session.parent_session_id.is_empty() { span { "fork" } }
                    @for (key, value) in session.labels.iter().take(SHOWN_LABELS) {
                        span { (text::exact(&format!("{key}={value}"))) }
                    }
                }
            }
            td {
                (widgets::session_badge(session))
                @if let Some(error) = failure.filter(|_| session.status() == v1::SessionStatus::Idle) {
                    div.about { (text::words(error.reason().name(), "")) }
                }
            }
            td.wide-only { (text::exact(&session.agent)) }
            td.wide-only { (text::exact(&session.subject)) }
            td.wide-only.muted { (text::time(session.active_time)) }
        }
    }
}

fn nothing(visit: &Visit, next_page_token: &str) -> Markup {
    if !next_page_token.is_empty() {
        let next = html! {
            "A search looks through only so many conversations at a time, and there are older ones. "
            a href=(visit.here(&[("page", next_page_token)])) rel="next" { "Search further back" }
        };
        widgets::empty("No match so far", next)
    } else if !visit.query("page").is_empty() {
        widgets::empty("No more conversations", html! { "This is the end of the list." })
    } else if filter::is_set(visit) {
        let all = visit.link("/sessions", &[]);
        widgets::empty(
            "No conversation matches",
            html! { "Try fewer filters, or " a href=(all) { "see them all" } "." },
        )
    } else {
        let next = html! {
            "They appear here as soon as an application creates them."
            @if visit.may(Scope::Prompt) {
                " You can also "
                a href=(visit.link("/new", &[])) { "start one yourself" }
                "."
            }
        };
        widgets::empty("No conversations yet", next)
    }
}
