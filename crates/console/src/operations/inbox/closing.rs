//! How a request was closed, by whom, and what came of its call. Only the session's log has that.

use maud::{Markup, html};
use prost_types::Timestamp;
use rewake_api::v1::{self, RequestState, event::Kind};

use crate::{
    frame::{Result, Visit, text},
    operations::pieces,
};

/// How far the log is read, from the message with the call on.
const MAX_PAGES: usize = 10;
const PAGE_SIZE: i32 = 200;

#[derive(Default)]
pub struct Closing {
    time: Option<Timestamp>,
    author: Option<v1::Author>,
    always: bool,
    result: Option<v1::ToolResult>,
}

pub async fn find(visit: &Visit, request: &v1::Request) -> Result<Closing> {
    let session_id = &request.session_id;
    let asking =
        v1::GetMessageRequest { session_id: session_id.clone(), message_id: request.message_id.clone() };
    let mut after_seq = visit.admission().get_message(asking).await?.into_inner().seq;
    let mut closing = Closing::default();
    for _ in 0..MAX_PAGES {
        let next = v1::ListEventsRequest {
            session_id: session_id.clone(),
            after_seq,
            page_size: PAGE_SIZE,
            ..Default::default()
        };
        let page = visit.admission().list_events(next).await?.into_inner();
        for event in page.events {
            after_seq = event.seq;
            match event.kind {
                Some(Kind::RequestClosed(closed)) if closed.request_id == request.id => {
                    (closing.time, closing.author, closing.always) =
                        (event.create_time, event.author, closed.always);
                }
                Some(Kind::ToolCallFinished(finished)) if finished.call_id == request.call_id => {
                    closing.result = finished.result
                }
                _ => {}
            }
        }
        if page.next_page_token.is_empty() || (closing.time.is_some() && closing.result.is_some()) {
            break;
        }
    }
    Ok(closing)
}

impl Closing {
    pub fn describe(&self, request: &v1::Request) -> Markup {
        let (how, result_name) = match request.state() {
            RequestState::Approved if self.always => ("Approved, for the rest of the session", "Result"),
            RequestState::Approved => ("Approved", "Result"),
            RequestState::Answered => ("Answered", "Answer"),
            RequestState::Declined => ("Declined", "Reason"),
            RequestState::TimedOut => ("Nobody replied in time", "The model was told"),
            RequestState::Cancelled => ("Its turn was stopped before anyone replied", "The model was told"),
            RequestState::Lapsed => ("Whoever ran the call went silent", "The model was told"),
            RequestState::Open | RequestState::Unspecified => ("Closed", "Result"),
        };
        html! {
            section.card.stack #closing {
                h2 { (how) }
                dl.facts {
                    @if self.author.is_some() { dt { "By" } dd { (pieces::author(self.author.as_ref())) } }
                    dt { "When" } dd { (text::time(self.time)) }
                    @if let Some(result) = &self.result {
                        dt { (result_name) }
                        dd.as-written {
                            (text::exact(result.error.as_ref().map_or(&result.output, |error| &error.message)))
                        }
                    }
                }
            }
        }
    }
}
