//! The approvals and questions that wait for someone.

mod card;
mod closing;
mod reply;

use std::collections::{HashMap, hash_map::Entry};

use maud::{Markup, html};
use rewake_api::v1::{self, RequestKind, RequestState};

pub use card::request_card;

use super::pieces::{self, EVERY_FEW_SECONDS, heading, way_back};
use crate::frame::{Page, Result, Routes, Section, Visit, text, widgets};

/// Of each kind.
const PAGE_SIZE: i32 = 25;
const KINDS: [(&str, RequestKind); 2] =
    [("approvals", RequestKind::Approval), ("questions", RequestKind::Question)];

pub fn routes() -> Routes {
    Routes::default()
        .view("/inbox", list)
        .view("/inbox/{session}/{request}", show)
        .action("/inbox/{session}/{request}", reply::reply)
}

async fn list(visit: Visit) -> Result<Page> {
    let chosen =
        KINDS.into_iter().map(|(name, _)| name).find(|name| *name == visit.query("kind")).unwrap_or_default();
    let (mut requests, mut further) = (Vec::new(), Vec::new());
    // Each kind is asked for by itself, so that no number of calls to pools can crowd them out.
    for (name, kind) in KINDS {
        if !chosen.is_empty() && chosen != name {
            continue;
        }
        let request = v1::ListRequestsRequest {
            state: RequestState::Open.into(),
            kind: kind.into(),
            page_size: PAGE_SIZE,
            page_token: if chosen.is_empty() { "" } else { visit.query("page") }.into(),
            ..Default::default()
        };
        let page = visit.admission().list_requests(request).await?.into_inner();
        requests.extend(page.requests);
        further.extend((!page.next_page_token.is_empty()).then_some((name, page.next_page_token)));
    }
    requests.sort_by_key(|request| request.create_time.map(|time| (time.seconds, time.nanos)));
    let mut origins = HashMap::new();
    for request in &requests {
        if let Entry::Vacant(entry) = origins.entry(&request.session_id) {
            entry.insert(origin(&visit, &request.session_id).await);
        }
    }
    let tabs = [("All", ""), ("Approvals", "approvals"), ("Questions", "questions")]
        .map(|(label, kind)| (label, visit.link("/inbox", &[("kind", kind)]), kind == chosen));
    let next = html! {
        "When an agent asks a question, or calls a tool whose permission is " code { "ask" }
        ", it shows here. Leave this page open."
    };
    let body = html! {
        (heading("Inbox", html! { span.muted { "Oldest first" } }))
        (pieces::choices("tabs", "Kinds", tabs))
        div.stack data-steady="Someone else has answered this, or it has ended. Its title leads to what happened." {
            @for request in &requests { (card::card(&visit, request, &origins[&request.session_id])) }
            @if requests.is_empty() { div.card { (widgets::empty("Nothing waits for you", next)) } }
        }
        @if chosen.is_empty() {
            div.row.pager {
                @for (kind, token) in &further {
                    a.button href=(visit.link("/inbox", &[("kind", kind), ("page", token)])) { "More " (kind) }
                }
            }
        } @else {
            (widgets::pager(&visit, further.first().map_or("", |(_, token)| token.as_str())))
        }
    };
    Ok(Page::new(Section::Inbox, "Inbox", body).live(EVERY_FEW_SECONDS))
}

async fn show(visit: Visit) -> Result<Page> {
    let request = addressed(&visit).await?;
    let closing = match request.state() {
        RequestState::Open => html! {},
        _ => closing::find(&visit, &request).await?.describe(&request),
    };
    let card = card::card(&visit, &request, &origin(&visit, &request.session_id).await);
    let body = html! {
        (way_back("Inbox", &visit.link("/inbox", &[])))
        (heading("Request", html! { span.muted.mono { (text::exact(&request.id)) } }))
        (card)
        (closing)
    };
    Ok(Page::new(Section::Inbox, "Request", body).live(EVERY_FEW_SECONDS))
}

async fn addressed(visit: &Visit) -> Result<v1::Request> {
    let request = v1::GetRequestRequest {
        session_id: visit.parameter("session").into(),
        request_id: visit.parameter("request").into(),
    };
    Ok(visit.admission().get_request(request).await?.into_inner())
}

/// Which conversation asks, and for whom. Its id will do if it cannot be read.
async fn origin(visit: &Visit, id: &str) -> Markup {
    let found = visit.admission().get_session(v1::GetSessionRequest { session_id: id.into() }).await;
    let session = found.map(tonic::Response::into_inner).unwrap_or_default();
    html! {
        p.muted.origin {
            a href=(visit.session_link(id)) {
                @if session.title.is_empty() { (text::exact(id)) } @else { (text::prose(&session.title)) }
            }
            @if !session.agent.is_empty() { " · agent " (text::exact(&session.agent)) }
            @if !session.subject.is_empty() { " · for " (text::exact(&session.subject)) }
        }
    }
}
