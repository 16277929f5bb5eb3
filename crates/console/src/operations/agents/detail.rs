//! One agent: what it can do and, for one of the tenant's own, its definition and its history.

use axum::http::StatusCode;
use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, ErrorReason},
};

use super::{link, revisions};
use crate::{
    frame::{
        Page, Problem, Result, Section, Visit, text,
        widgets::{self, Tone},
    },
    operations::pieces::{self, counted, heading, way_back},
};

const PAGE_SIZE: i32 = 20;

pub async fn show(visit: Visit) -> Result<Page> {
    let name = visit.parameter("name");
    let agent = find(&visit, name).await?;
    let content = match (revisions::newest(&visit).await, &agent) {
        (Ok(newest), _) if agent.as_ref().is_none_or(|agent| agent.own) => {
            own(&visit, agent.as_ref(), &newest).await?
        }
        (Err(problem), _) if problem.reason != Some(ErrorReason::AgentNotFound) => return Err(problem),
        (_, Some(agent)) => html! {
            (heading(name, uses(&visit, name)))
            p.alert {
                "This agent is read-only here. The operator changes it under " code { "[agents." (name) "]" }
                " in the configuration."
            }
            (abilities(&visit, agent))
        },
        (_, None) => {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("There is no agent named {name}.")));
        }
    };
    Ok(Page::new(
        Section::Agents,
        name,
        html! { (way_back("Agents", &visit.link("/agents", &[]))) (content) },
    ))
}

/// A tenant's agents are limited, and so are the pages.
async fn find(visit: &Visit, name: &str) -> Result<Option<v1::Agent>> {
    let mut page_token = String::new();
    loop {
        let page = visit.admission().list_agents(v1::ListAgentsRequest { page_token }).await?.into_inner();
        let found = page.agents.into_iter().find(|agent| agent.name == name);
        if found.is_some() || page.next_page_token.is_empty() {
            return Ok(found);
        }
        page_token = page.next_page_token;
    }
}

fn uses(visit: &Visit, name: &str) -> Markup {
    html! {
        a.button href=(visit.link("/sessions", &[("agent", name), ("children", "1")])) { "Its conversations" }
        @if visit.may(Scope::Prompt) { a.button href=(visit.link("/new", &[("agent", name)])) { "Try in a new chat" } }
    }
}

async fn own(visit: &Visit, agent: Option<&v1::Agent>, newest: &v1::AgentRevision) -> Result<Markup> {
    let named = revisions::named(visit, "revision").await?;
    let history = revisions::page(visit, visit.query("page"), PAGE_SIZE).await?;
    let (name, number) = (newest.name.as_str(), newest.number.to_string());
    let question = format!(
        "Delete {name}? Each turn of its sessions fails until they are switched to another agent. Its revisions stay."
    );
    let actions = html! {
        @if !newest.deleted {
            (uses(visit, name))
            @if visit.may(Scope::Manage) {
                form method="post" action=(link(visit, name, "/delete", &[])) data-confirm=(question) {
                    button.danger name="newest" value=(number) { "Delete" }
                }
                a.button.primary href=(link(visit, name, "/edit", &[("from", &number)])) { "Edit" }
            }
        }
    };
    let shown = named.as_ref().unwrap_or(newest);
    Ok(html! {
        (heading(name, actions))
        @if newest.deleted {
            p.alert.wait { "This agent is deleted. To have it again, open an earlier revision and go back to it." }
        }
        div.with-aside {
            div.stack {
                @if let Some(agent) = agent.filter(|_| shown.number == newest.number) { (abilities(visit, agent)) }
                (definition(visit, shown, newest))
            }
            (history_list(visit, &history, shown.number, newest.number))
        }
    })
}

fn abilities(visit: &Visit, agent: &v1::Agent) -> Markup {
    let names = |label: &str, names: &[String]| {
        html! {
            @if !names.is_empty() {
                dt { (label) }
                dd.names { @for name in names { code { (text::exact(name)) } " " } }
            }
        }
    };
    if !agent.problem.is_empty() {
        return html! { p.alert.bad { "It cannot run: " (text::exact(&agent.problem)) } };
    }
    html! {
        dl.card.facts {
            @if !agent.description.is_empty() { dt { "Description" } dd { (text::exact(&agent.description)) } }
            @if let Some(model) = &agent.model { dt { "Model" } dd { (text::exact(&model.to_string())) } }
            (names("Tools", &agent.tools))
            (names("MCP servers", &agent.mcp_servers))
            @for pool in &agent.pools {
                dt { "Pool" }
                dd {
                    (text::exact(&pool.name))
                    span.muted {
                        " · " (counted(pool.workers, "worker", "workers")) " " (text::exact(&pool.tools.join(", ")))
                    }
                }
            }
            @for skill in &agent.skills {
                dt { "Skill" }
                dd { (text::exact(&skill.name)) span.muted { " · " (text::exact(&skill.description)) } }
            }
            @if !agent.subagents.is_empty() {
                dt { "Subagents" }
                dd.row { @for name in &agent.subagents { a href=(link(visit, name, "", &[])) { (text::exact(name)) } } }
            }
        }
    }
}

fn definition(visit: &Visit, shown: &v1::AgentRevision, newest: &v1::AgentRevision) -> Markup {
    let (name, number) = (shown.name.as_str(), shown.number.to_string());
    let question =
        format!("Go back to revision {number} of {name}? Its sessions use that from their next step on.");
    html! {
        section.card.stack {
            div.row.apart {
                h2 { "Revision " (number) }
                @if shown.number != newest.number && !shown.deleted {
                    form.row method="post" action=(link(visit, name, "/restore", &[])) data-confirm=(question) {
                        input type="hidden" name="newest" value=(newest.number);
                        @if !newest.deleted {
                            a.button href=(link(visit, name, "/compare", &[("from", &number)])) {
                                "Compare with the newest"
                            }
                            @if visit.may(Scope::Prompt) {
                                a.button href=(visit.link("/new", &[("agent", &format!("{name}@{number}"))])) {
                                    "Try this revision"
                                }
                            }
                        }
                        @if visit.may(Scope::Manage) { button name="revision" value=(number) { "Go back to this" } }
                    }
                }
            }
            @if shown.deleted { p.muted { "It deleted the agent." } } @else { pre { (text::exact(&shown.definition)) } }
            @if !shown.skill_paths.is_empty() {
                details {
                    summary { (counted(shown.skill_paths.len() as i64, "file", "files")) " of skills" }
                    pre { (text::exact(&shown.skill_paths.join("\n"))) }
                }
            }
        }
    }
}

fn history_list(visit: &Visit, history: &v1::ListAgentRevisionsResponse, shown: i64, newest: i64) -> Markup {
    html! {
        section.card.stack {
            h2 { "Revisions" }
            ol.revisions {
                @for revision in &history.revisions {
                    @let number = revision.number.to_string();
                    li {
                        div.row {
                            a href=(visit.here(&[("revision", &number)]))
                                aria-current=[(revision.number == shown).then_some("true")]
                            {
                                "Revision " (number)
                            }
                            @if revision.deleted { (widgets::badge(Tone::Bad, "Deleted")) }
                            @else if revision.number == newest { (widgets::badge(Tone::Good, "In use")) }
                            @if revision.number > 1 {
                                a.when href=(link(visit, &revision.name, "/compare", &[("to", &number)]))
                                    aria-label=(format!("Changes in revision {number}"))
                                {
                                    "Changes"
                                }
                            }
                        }
                        div.muted {
                            (text::time(revision.create_time)) " · " (pieces::author(revision.author.as_ref()))
                        }
                    }
                }
            }
            (widgets::pager(visit, &history.next_page_token))
        }
    }
}
