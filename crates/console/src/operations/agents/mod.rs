//! The configuration's agents, which can only be read, and the tenant's own, which have revisions.

mod comparison;
mod detail;
mod editor;
mod revisions;

use maud::{Markup, html};
use rewake_api::{Scope, v1};

use super::pieces::{self, heading};
use crate::frame::{
    Page, Result, Routes, Section, Visit, segment, text,
    widgets::{self, Tone},
};

pub fn routes() -> Routes {
    Routes::default()
        .view("/agents", list)
        .view("/new-agent", editor::new)
        .action("/new-agent", editor::create)
        .view("/agents/{name}", detail::show)
        .view("/agents/{name}/edit", editor::edit)
        .action("/agents/{name}/edit", editor::save)
        .view("/agents/{name}/compare", comparison::show)
        .action("/agents/{name}/restore", revisions::restore)
        .action("/agents/{name}/delete", revisions::delete)
}

/// `below` is empty, or the rest of the path with its slash.
pub fn link(visit: &Visit, name: &str, below: &str, query: &[(&str, &str)]) -> String {
    visit.link(&format!("/agents/{}{below}", segment(name)), query)
}

/// The configuration's, and as many of the tenant's own as a page has.
pub async fn first_page(visit: &Visit) -> Result<Vec<v1::Agent>> {
    Ok(visit.admission().list_agents(v1::ListAgentsRequest::default()).await?.into_inner().agents)
}

async fn list(visit: Visit) -> Result<Page> {
    let request = v1::ListAgentsRequest { page_token: visit.query("page").into() };
    let page = visit.admission().list_agents(request).await?.into_inner();
    let (own, configured): (Vec<_>, Vec<_>) = page.agents.iter().partition(|agent| agent.own);
    let next = match visit.may(Scope::Manage) {
        true => "Make one with “New agent”. It can be used at once, and each change is kept as a revision.",
        false => "A key with the scope manage can make one here.",
    };
    let body = html! {
        (heading("Agents", html! {
            @if visit.may(Scope::Manage) { a.button.primary href=(visit.link("/new-agent", &[])) { "New agent" } }
        }))
        section.titled {
            h2 { "This tenant's own" }
            @if own.is_empty() { div.card { (widgets::empty("No agents of its own yet", html! { (next) })) } }
            @else { (table(&visit, "This tenant's own", &own)) }
        }
        @if !configured.is_empty() {
            section.titled {
                h2 { "From the configuration " span.muted { "read-only" } }
                (table(&visit, "From the configuration", &configured))
            }
        }
        (widgets::pager(&visit, &page.next_page_token))
    };
    Ok(Page::new(Section::Agents, "Agents", body))
}

fn table(visit: &Visit, label: &str, agents: &[&v1::Agent]) -> Markup {
    let head = html! {
        th.half { "Agent" }
        th.wide-only.fifth { "Model" }
        th.wide-only.fifth { "Tools" }
        th { span.spoken { "Actions" } }
    };
    let rows = html! {
        @for agent in agents {
            tr {
                td {
                    a href=(link(visit, &agent.name, "", &[])) { (text::exact(&agent.name)) }
                    @if agent.own { span.muted { " @" (agent.revision) } }
                    @if !agent.problem.is_empty() { " " (widgets::badge(Tone::Bad, "Cannot run")) }
                    div.muted.brief { (text::exact(&agent.description)) (text::exact(&agent.problem)) }
                }
                td.wide-only { @if let Some(model) = &agent.model { (text::exact(&model.to_string())) } }
                td.wide-only.muted { div.brief { (text::exact(&agent.tools.join(", "))) } }
                td.controls {
                    @if visit.may(Scope::Prompt) && agent.problem.is_empty() {
                        a.button href=(visit.link("/new", &[("agent", &agent.name)]))
                            aria-label=(format!("Chat with {}", agent.name))
                        {
                            "Chat"
                        }
                    }
                }
            }
        }
    };
    pieces::table(label, head, rows)
}
