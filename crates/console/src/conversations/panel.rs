//! A conversation's facts, subagents and settings. They are beside its messages where there is room, and on a page of
//! their own.

use maud::{Markup, html};
use rewake_api::{Scope, unpinned, v1};

use super::{
    heading::{self, Tab},
    settings, tree, usage,
};
use crate::frame::{Page, Result, Section, Visit, segment, text};

pub async fn view(visit: Visit) -> Result<Page> {
    let session = heading::session(&visit).await?;
    let panel = render(&visit, &session).await?;
    let body = html! { (heading::render(&visit, &session, Some(Tab::Details))) div.panel.alone { (panel) } };
    let title = format!("Details of {}", heading::title(&session));
    Ok(Page::new(Section::Conversations, title, body).live(heading::live(&session)))
}

pub async fn render(visit: &Visit, session: &v1::Session) -> Result<Markup> {
    let (agents, tree, totals) =
        tokio::join!(settings::agents(visit), tree::render(visit, session), usage::totals(visit, session));
    let (agents, tree) = (agents?, tree?);
    Ok(html! {
        section #facts { h2 { "About" } (facts(visit, session, &agents)) }
        @if let Some(totals) = totals { section #usage { h2 { "Usage" } (usage::facts(&totals)) } }
        @if let Some(tree) = tree { section #subagents { h2 { "Subagents" } (tree) } }
        @if visit.may(Scope::Prompt) || visit.may(Scope::Manage) {
            section #settings { h2 { "Change" } (settings::render(visit, session, &agents)) }
        }
    })
}

fn facts(visit: &Visit, session: &v1::Session, agents: &[v1::Agent]) -> Markup {
    let (name, revision) = unpinned(&session.agent);
    let agent = agents.iter().find(|agent| agent.name == name && revision.is_none());
    let alike = |filter: &str, value: &str| {
        html! {
            a href=(visit.link("/sessions", &[(filter, value)])) { (text::exact(value)) }
        }
    };
    let other = |id: &str| html! { a.mono href=(visit.session_link(id)) { (text::exact(id)) } };
    html! {
        dl.facts {
            dt { "Id" } dd.mono { (text::exact(&session.id)) }
            @if !session.subject.is_empty() { dt { "Subject" } dd { (alike("subject", &session.subject)) } }
            dt { "Agent" }
            dd { a href=(visit.link(&format!("/agents/{}", segment(name)), &[])) { (text::exact(&session.agent)) } }
            dt { "Model" }
            dd {
                @match session.model.as_ref().or(agent.and_then(|agent| agent.model.as_ref())) {
                    Some(model) => { (text::exact(&model.to_string())) }
                    None => { "The agent's" }
                }
            }
            @if !session.labels.is_empty() {
                dt { "Labels" }
                dd { @for (key, value) in &session.labels { div { (alike("label", &format!("{key}={value}"))) } } }
            }
            @if let Some(caller) = &session.caller { dt { "Called by" } dd { (other(&caller.session_id)) } }
            @if !session.parent_session_id.is_empty() {
                dt { "Forked from" }
                dd { (other(&session.parent_session_id)) }
            }
            dt { "Created" } dd { (text::time(session.create_time)) }
            dt { "Updated" } dd { (text::time(session.update_time)) }
        }
        @if !session.context.is_empty() {
            details.folded {
                summary { "Context for tools" }
                div.mono { @for (key, value) in &session.context { div { (text::exact(&format!("{key}={value}"))) } } }
            }
        }
    }
}
