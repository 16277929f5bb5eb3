//! Starting a conversation.

use maud::html;
use rewake_api::{Scope, v1};

use super::{composer, settings};
use crate::frame::{Done, Form, Page, Result, Section, Visit};

pub async fn view(visit: Visit) -> Result<Page> {
    visit.require(&[Scope::Prompt])?;
    let agents = settings::agents(&visit).await?;
    let usual = agents.iter().find(|agent| agent.name == "default").or(agents.first());
    let asked = Some(visit.query("agent")).filter(|name| !name.is_empty());
    let chosen = asked.or(usual.map(|agent| agent.name.as_str())).unwrap_or("default");
    let body = html! {
        form.stack.new-chat method="post" action=(visit.link("/new", &[])) enctype="multipart/form-data" {
            h1 { "New chat" }
            p.muted { "It is a conversation like any other: its tools are real, and its cost counts." }
            div.fields {
                (settings::agent_select(&agents, chosen))
                label { "Subject (optional)" input name="subject" placeholder="An end user's id"; }
            }
            div.composer { (composer::fields(true, html! { button.primary { "Send" } })) }
        }
    };
    Ok(Page::new(Section::Conversations, "New chat", body))
}

/// In one call, so that a prompt that is refused leaves no empty session behind.
pub async fn start(visit: Visit, form: Form) -> Result<Done> {
    let id = format!("ses_{}", form.idempotency_key());
    let (agent, subject) = (form.text("agent").into(), form.text("subject").trim().into());
    let request = v1::PromptAndSubscribeRequest {
        create: Some(v1::CreateSessionRequest { agent, subject, ..Default::default() }),
        prompt: Some(composer::request(id.clone(), form)?),
        ..Default::default()
    };
    visit.admission().prompt_and_subscribe(request).await?.into_inner().message().await?;
    Ok(Done::at(visit.session_link(&id), ""))
}
