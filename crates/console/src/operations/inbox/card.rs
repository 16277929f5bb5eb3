//! One request, with the replies that its kind takes and the visitor may give.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, RequestKind, RequestState},
};

use crate::frame::{
    Visit, segment, text,
    widgets::{self, Tone},
};

/// For a page that shows its session already.
pub fn request_card(visit: &Visit, request: &v1::Request) -> Markup {
    card(visit, request, &html! {})
}

pub fn card(visit: &Visit, request: &v1::Request, origin: &Markup) -> Markup {
    let address =
        visit.link(&format!("/inbox/{}/{}", segment(&request.session_id), segment(&request.id)), &[]);
    let is_open = request.state() == RequestState::Open;
    html! {
        article.card.stack.request data-key=(request.id) {
            div {
                div.row {
                    h2 {
                        a href=(address) {
                            @if request.question.is_some() {
                                "A question"
                            } @else {
                                "Run "
                                span.mono { (text::exact(&request.tool)) }
                            }
                        }
                    }
                    (badge(request))
                    span.muted.when {
                        (text::time(request.create_time))
                        @if is_open && request.expire_time.is_some() {
                            " · times out " (text::time(request.expire_time))
                        }
                    }
                }
                (origin)
            }
            @match &request.question {
                Some(question) => { p.asked { (text::prose(&question.text)) } }
                None => { (widgets::arguments(&request.arguments)) }
            }
            @if is_open && !request.claimed { (replies(visit, request, &address)) }
        }
    }
}

fn badge(request: &v1::Request) -> Markup {
    let (tone, label) = match (request.state(), request.kind()) {
        (RequestState::Open, _) if request.claimed => (Tone::Busy, "Running"),
        (RequestState::Open, RequestKind::Approval) => (Tone::Wait, "Needs approval"),
        (RequestState::Open, RequestKind::Question) => (Tone::Wait, "Needs an answer"),
        (RequestState::Open, RequestKind::PoolTool) => (Tone::Wait, "Waits for a worker"),
        (RequestState::Open, _) => (Tone::Wait, "Waits for the application"),
        (RequestState::Approved, _) => (Tone::Good, "Approved"),
        (RequestState::Answered, _) => (Tone::Good, "Answered"),
        (RequestState::Declined, _) => (Tone::Bad, "Declined"),
        (RequestState::TimedOut, _) => (Tone::Plain, "Timed out"),
        (RequestState::Cancelled, _) => (Tone::Plain, "Cancelled"),
        (RequestState::Lapsed, _) => (Tone::Bad, "Lapsed"),
        (RequestState::Unspecified, _) => (Tone::Plain, "Closed"),
    };
    widgets::badge(tone, label)
}

/// The reason is a `textarea`, since Enter in an `input` would press the first button, which approves.
fn replies(visit: &Visit, request: &v1::Request, action: &str) -> Markup {
    let may_approve = visit.may(Scope::Approve);
    let question = request.question.as_ref().filter(|_| may_approve || visit.may(Scope::Prompt));
    let always = format!(
        "Let {} run for the rest of this session, with any arguments and without asking?",
        request.tool
    );
    html! {
        @if let Some(question) = question { (answers(question, action)) }
        @if may_approve {
            form.row.replying #(format!("decide-{}", request.id)) method="post" action=(action) {
                @if request.kind() == RequestKind::Approval {
                    button.primary name="reply" value="approve" { "Approve" }
                    @if request.allows_always {
                        button name="reply" value="always" data-confirm=(always) { "Always approve" }
                    }
                }
                div.with-button {
                    textarea name="reason" rows="1" aria-label="Reason to decline"
                        placeholder="Why not? With no reason, the turn stops." {}
                    button.danger name="reply" value="decline" { "Decline" }
                }
            }
        } @else if question.is_none() {
            p.muted.replying { "Replying needs a key with the scope " code { "approve" } "." }
        }
    }
}

/// A choice is sent by its number, since a form would change its line ends.
fn answers(question: &v1::Question, action: &str) -> Markup {
    html! {
        @if !question.choices.is_empty() {
            form.options.row method="post" action=(action) {
                @for (number, choice) in question.choices.iter().enumerate() {
                    button name="choice" value=(number) { (text::prose(choice)) }
                }
            }
        }
        @if question.free_text {
            form.answering.row method="post" action=(action) {
                div.with-button {
                    textarea name="answer" rows="1" required data-send aria-label="Your answer"
                        placeholder="Your answer" {}
                    button.primary name="reply" value="answer" { "Answer" }
                }
            }
        }
    }
}
