//! The forms that rename a conversation, switch its agent or model, and delete it.

use std::collections::BTreeSet;

use maud::{Markup, html};
use rewake_api::{Scope, v1};

use super::{below, heading};
use crate::frame::{Result, Visit};

const MAX_AGENT_PAGES: usize = 10;

pub async fn agents(visit: &Visit) -> Result<Vec<v1::Agent>> {
    let (mut agents, mut page_token) = (Vec::new(), String::new());
    for _ in 0..MAX_AGENT_PAGES {
        let page = visit.admission().list_agents(v1::ListAgentsRequest { page_token }).await?.into_inner();
        agents.extend(page.agents);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            break;
        }
    }
    Ok(agents)
}

/// `chosen` may be pinned to a revision, or be gone.
pub fn agent_select(agents: &[v1::Agent], chosen: &str) -> Markup {
    let names: BTreeSet<_> = agents.iter().map(|agent| agent.name.as_str()).chain([chosen]).collect();
    html! {
        label {
            "Agent"
            select name="agent" {
                @for name in names { option value=(name) data-key=(name) selected[name == chosen] { (name) } }
            }
        }
    }
}

pub fn render(visit: &Visit, session: &v1::Session, agents: &[v1::Agent]) -> Markup {
    let written = |model: &v1::ModelRef| format!("{}/{}", model.provider, model.model);
    let models: BTreeSet<_> = agents.iter().filter_map(|agent| agent.model.as_ref()).map(written).collect();
    let question = format!(
        "Delete “{}”? Its messages, its files and its subagents' conversations are erased for good.",
        heading::title(session)
    );
    html! {
        @if visit.may(Scope::Prompt) {
            form.setting method="post" action=(below(visit, &["title"], &[])) {
                label { "Title" input name="title" value=(session.title) required; }
                button { "Rename" }
            }
            form.setting method="post" action=(below(visit, &["agent"], &[])) {
                (agent_select(agents, &session.agent))
                button aria-label="Switch agent" { "Switch" }
            }
            form.setting method="post" action=(below(visit, &["model"], &[])) {
                label.whole {
                    "Model"
                    input name="model" list="models" value=[session.model.as_ref().map(written)]
                        placeholder="The agent's";
                }
                label {
                    "Variant"
                    input name="variant" value=[session.model.as_ref().map(|model| &model.variant)]
                        placeholder="default";
                }
                button aria-label="Switch model" { "Switch" }
                datalist #models { @for model in models { option value=(model) {} } }
            }
        }
        @if visit.may(Scope::Manage) {
            form method="post" action=(below(visit, &["delete"], &[])) data-confirm=(question) {
                button.danger { "Delete" }
            }
        }
    }
}
