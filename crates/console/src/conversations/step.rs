//! The pages of one message: all of it, and what the model was given for it.

use std::slice;

use maud::{Markup, html};
use rewake_api::v1::{self, ErrorReason};

use super::{
    heading,
    log::Courses,
    messages::{self, Shown},
    session_id,
};
use crate::frame::{Page, Problem, Result, Section, Visit, text, widgets};

const PAGE_SIZE: i32 = 100;

pub async fn whole_message(visit: Visit) -> Result<Page> {
    let session = heading::session(&visit).await?;
    let message = match message(&visit).await {
        Err(unknown @ Problem { reason: Some(ErrorReason::MessageNotFound), .. }) => {
            let request = v1::GetInputRequest {
                session_id: session_id(&visit),
                input_id: visit.parameter("message").into(),
            };
            messages::of_input(visit.admission().get_input(request).await.map_err(|_| unknown)?.into_inner())
        }
        found => found?,
    };
    let courses = Courses::read(&visit, slice::from_ref(&message), session.last_seq).await?;
    let body = html! {
        (heading::render(&visit, &session, None))
        section.reading {
            h2 { "The whole message" }
            (Shown { is_whole: true, ..Shown::new(&visit, &message, &courses) }.render())
        }
    };
    Ok(Page::new(Section::Conversations, format!("A message of {}", heading::title(&session)), body))
}

pub async fn context(visit: Visit) -> Result<Page> {
    let request = v1::GetContextRequest {
        session_id: session_id(&visit),
        message_id: visit.parameter("message").into(),
        page_size: PAGE_SIZE,
        page_token: visit.query("page").into(),
    };
    let given = async { Ok(visit.admission().get_context(request).await?.into_inner()) };
    let (session, message, given) = tokio::try_join!(heading::session(&visit), message(&visit), given)?;
    let courses = Courses::default();
    let body = html! {
        (heading::render(&visit, &session, None))
        section.reading {
            h2 { "What the model was given" }
            @if let Some(step) = message.as_assistant() { (facts(&message, step, &given)) }
            p.muted { "The definitions of its tools, which it was given too, are not shown." }
            @if visit.query("page").is_empty() {
                h3 { "System prompt" }
                @if given.system.is_empty() { p.muted { "There was none." } } @else { (messages::code(&given.system)) }
            }
            h3 { "Messages" }
            div.messages #given { @for message in &given.messages { (Shown::new(&visit, message, &courses).render()) } }
            (widgets::pager(&visit, &given.next_page_token))
        }
        @if given.next_page_token.is_empty() {
            section.reading #reply { h2 { "What it replied" } (Shown::new(&visit, &message, &courses).render()) }
        }
    };
    Ok(Page::new(Section::Conversations, format!("A step of {}", heading::title(&session)), body))
}

async fn message(visit: &Visit) -> Result<v1::Message> {
    let request = v1::GetMessageRequest {
        session_id: session_id(visit),
        message_id: visit.parameter("message").into(),
    };
    Ok(visit.admission().get_message(request).await?.into_inner())
}

fn facts(message: &v1::Message, step: &v1::AssistantMessage, given: &v1::GetContextResponse) -> Markup {
    let withheld = [
        (step.history_withheld, "all that came before this turn"),
        (step.refused_turns_withheld, "the earlier turns that it had refused"),
        (step.files_withheld, "the images and documents"),
        (step.older_files_withheld, "the older images and documents"),
        (step.reasoning_withheld, "the reasoning of earlier replies"),
    ];
    html! {
        dl.facts.card {
            dt { "Asked at" } dd { (text::time(message.create_time)) }
            dt { "Agent" }
            dd { (text::exact(&step.agent)) span.muted { ", revision " (text::exact(&step.agent_revision)) } }
            @if let Some(model) = &step.model { dt { "Model" } dd { (text::exact(&model.to_string())) } }
            dt { "Size" }
            dd {
                @match step.usage.and_then(|usage| usage.input_tokens) {
                    Some(tokens) => { (text::count(tokens)) " tokens" }
                    None => { "About " (text::count(given.estimated_tokens)) " tokens" }
                }
                @if let Some(window) = given.context_window { span.muted { " of a window of " (text::count(window)) } }
            }
        }
        @for (_, what) in withheld.into_iter().filter(|(applies, _)| *applies) {
            p.alert.wait { "The provider refused this request, so it was sent again without " (what) "." }
        }
    }
}
