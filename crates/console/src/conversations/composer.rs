//! Where a prompt is written.

use maud::{Markup, html};
use rewake_api::{Scope, v1};

use super::{below, standing};
use crate::frame::{Form, Problem, Result, Visit};

pub fn render(visit: &Visit, session: &v1::Session) -> Markup {
    let is_at_work = standing::is_at_work(session);
    let buttons = html! {
        @if is_at_work { button name="queue" value="1" title="Send it when this turn is over" { "Queue" } }
        button.primary disabled[session.status() == v1::SessionStatus::Quarantined]
            title=[is_at_work.then_some("Send it with the model's next step")]
        {
            @if is_at_work { "Steer" } @else { "Send" }
        }
    };
    html! {
        @if visit.may(Scope::Prompt) {
            form.composer #composer method="post" action=(below(visit, &["prompt"], &[]))
                enctype="multipart/form-data"
            {
                (fields(false, buttons))
            }
        }
    }
}

pub fn fields(takes_focus: bool, buttons: Markup) -> Markup {
    html! {
        textarea name="text" rows="2" aria-label="Message" placeholder="Write a message" dir="auto"
            autofocus[takes_focus] data-send {}
        div.controls {
            input type="file" name="files" multiple aria-label="Attach files";
            (buttons)
        }
    }
}

/// The prompt that [`fields`] have sent.
pub fn request(session_id: String, form: Form) -> Result<v1::PromptRequest> {
    if form.text("text").trim().is_empty() && form.files.is_empty() {
        return Err(Problem::invalid("Write a message, or attach a file."));
    }
    if let Some(file) = form.files.iter().find(|file| file.data.is_empty()) {
        return Err(Problem::invalid(format!("The file {:?} is empty.", file.name)));
    }
    let delivery = if form.is_set("queue") { v1::Delivery::Queue } else { v1::Delivery::Steer };
    Ok(v1::PromptRequest {
        session_id,
        input_id: format!("msg_{}", form.idempotency_key()),
        delivery: delivery.into(),
        prompt: Some(v1::Prompt { text: form.text("text").into(), files: form.files, ..Default::default() }),
        ..Default::default()
    })
}
