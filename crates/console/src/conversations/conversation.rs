//! One conversation: its last messages, what is still to come, and the means to go on with it.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, Delivery, InputState, RequestKind, RequestState},
};

use super::{
    below, composer,
    heading::{self, Tab},
    log::{self, Courses},
    messages::{self, Shown},
    panel, session_id, standing,
};
use crate::{
    frame::{Live, Page, Result, Section, Visit, widgets},
    operations::request_card,
};

const PAGE_SIZE: i32 = 40;

/// A page of messages, oldest first.
struct Transcript {
    messages: Vec<v1::Message>,
    earlier_page: String,
    courses: Courses,
    draft: Option<String>,
}

pub async fn view(visit: Visit) -> Result<Page> {
    let (visit, is_latest) = (&visit, visit.query("page").is_empty());
    let session = heading::session(visit).await?;
    let (transcript, inputs, requests, panel) = tokio::try_join!(
        transcript(visit, &session),
        pending_inputs(visit),
        open_requests(visit),
        panel::render(visit, &session)
    )?;
    let body = html! {
        (heading::render(visit, &session, Some(Tab::Messages)))
        div.conversation {
            section.thread data-follow aria-labelledby="messages" {
                h2.spoken #messages { "Messages" }
                @if !transcript.earlier_page.is_empty() {
                    a.button.turn-page #earlier href=(visit.here(&[("page", &transcript.earlier_page)])) rel="prev" {
                        "Earlier messages"
                    }
                }
                div.messages #transcript data-log {
                    @for message in &transcript.messages {
                        @let shown = Shown::new(visit, message, &transcript.courses);
                        (Shown { draft: transcript.draft.as_deref(), ..shown }.render())
                    }
                }
                @if is_latest {
                    @if transcript.messages.is_empty() && inputs.inputs.is_empty() {
                        (widgets::empty("Nothing has been said yet", html! {
                            "The first prompt appears here as soon as it is sent."
                        }))
                    }
                    (cards(visit, &session, &transcript, &requests))
                    (pending(visit, &transcript, &inputs))
                    div.dock #dock {
                        (standing::render(visit, &session, &inputs.inputs)) (composer::render(visit, &session))
                    }
                } @else {
                    a.button.turn-page href=(visit.session_link(&session.id)) { "Latest messages" }
                }
            }
            aside.panel aria-label="Details" tabindex="0" { (panel) }
        }
    };
    let live = if is_latest { heading::live(&session) } else { Live::Never };
    Ok(Page::new(Section::Conversations, heading::title(&session), body).live(live))
}

async fn transcript(visit: &Visit, session: &v1::Session) -> Result<Transcript> {
    let page_token = visit.query("page").into();
    let request = v1::ListMessagesRequest {
        session_id: session_id(visit),
        newest_first: true,
        page_size: PAGE_SIZE,
        page_token,
    };
    let v1::ListMessagesResponse { mut messages, next_page_token, last_seq } =
        visit.admission().list_messages(request).await?.into_inner();
    messages.reverse();
    let is_quarantined = session.status() == v1::SessionStatus::Quarantined;
    let draft = match messages.iter().find(|message| message.is_open() && !is_quarantined) {
        Some(step) => log::draft(visit, step, last_seq).await?,
        None => None,
    };
    let courses = Courses::read(visit, &messages, last_seq).await?;
    Ok(Transcript { messages, earlier_page: next_page_token, courses, draft })
}

async fn pending_inputs(visit: &Visit) -> Result<v1::ListInputsResponse> {
    let request =
        v1::ListInputsRequest { session_id: session_id(visit), pending_only: true, ..Default::default() };
    Ok(visit.admission().list_inputs(request).await?.into_inner())
}

async fn open_requests(visit: &Visit) -> Result<v1::ListRequestsResponse> {
    let state = RequestState::Open.into();
    let request = v1::ListRequestsRequest { session_id: session_id(visit), state, ..Default::default() };
    Ok(visit.admission().list_requests(request).await?.into_inner())
}

/// A card that has had its reply holds its place until the step, or the children's work, is over.
fn cards(
    visit: &Visit,
    session: &v1::Session,
    transcript: &Transcript,
    open: &v1::ListRequestsResponse,
) -> Markup {
    let for_people = open.requests.iter().filter(|request| request.kind() != RequestKind::PoolTool);
    let (own, of_children): (Vec<_>, Vec<_>) =
        for_people.partition(|request| request.session_id == session.id);
    let step = transcript.messages.iter().rfind(|message| message.as_assistant().is_some());
    let list = |key: &str, requests: &[&v1::Request]| {
        html! {
            div.requests data-key={ "requests-" (key) } data-steady="This no longer needs a reply." {
                @for request in requests { (request_card(visit, request)) }
            }
        }
    };
    html! {
        @if let Some(step) = step { (list(&step.id, &own)) }
        @if !session.tasks.is_empty() { (list("below", &of_children)) }
        @if !open.next_page_token.is_empty() {
            p.muted { "More requests are waiting in " a href=(visit.link("/inbox", &[])) { "the inbox" } "." }
        }
    }
}

fn pending(visit: &Visit, transcript: &Transcript, pending: &v1::ListInputsResponse) -> Markup {
    // One may have reached the model between the two reads.
    let is_unseen = |input: &&v1::Input| transcript.messages.iter().all(|message| message.id != input.id);
    html! {
        div.messages #pending {
            @for input in pending.inputs.iter().filter(is_unseen) {
                article.message.user.pending data-key=(input.id) {
                    (Shown::new(visit, &messages::of_input(input.clone()), &transcript.courses).prompt())
                    footer {
                        span {
                            @match (input.state(), input.delivery()) {
                                (InputState::Held, _) => { "Held: it starts nothing by itself" }
                                (InputState::Disarmed, _) => { "Stopped before it ran" }
                                (_, Delivery::Queue) => { "Queued until the turn is over" }
                                _ => { "Goes to the model with its next step" }
                            }
                        }
                        @if visit.may(Scope::Prompt) {
                            form method="post" action=(below(visit, &["inputs", &input.id, "cancel"], &[])) {
                                button { "Withdraw" }
                            }
                        }
                    }
                }
            }
            @if !pending.next_page_token.is_empty() { p.muted { "More prompts are waiting after these." } }
        }
    }
}
