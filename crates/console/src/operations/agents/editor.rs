//! Making and changing an agent. What is edited is the definition's own text, so a save loses no key and no comment.

use maud::{Markup, html};
use rewake_api::{Scope, v1};

use super::{comparison, link, revisions};
use crate::{
    frame::{Done, Form, Page, Problem, Result, Section, Visit},
    operations::pieces::{self, EVERY_FEW_SECONDS, heading, on_conflict, way_back},
};

const KEYS: [(&str, &str); 9] = [
    ("model = \"provider/model\"", "The only key that is required."),
    ("system = \"\"\"…\"\"\"", "The system prompt, on any number of lines."),
    ("description = \"…\"", "What it is for, for people and for other agents."),
    ("tools = [\"question\"]", "The tools that it may call. With this one, it can ask the user."),
    ("permissions = { refund = \"ask\" }", "Makes a tool wait for approval, or with \"deny\" hides it."),
    ("subagents = [\"default\"]", "The agents that it can give tasks to."),
    ("mcp = […], pools = […]", "MCP servers and pools whose tools it has too."),
    ("fallback_models = […]", "Asked in turn while its model is down."),
    ("max_steps = 100", "The most replies of the model in one turn."),
];

pub async fn new(visit: Visit) -> Result<Page> {
    visit.require(&[Scope::Manage])?;
    let agents = if visit.may(Scope::Read) { super::first_page(&visit).await? } else { Vec::new() };
    let usual = agents
        .iter()
        .find(|agent| agent.name == "default")
        .or(agents.first())
        .and_then(|agent| agent.model.as_ref());
    let model = usual.map_or("provider/model".into(), |model| format!("{}/{}", model.provider, model.model));
    let start = format!(
        "model = {model:?}\ndescription = \"\"\ntools = []\n\nsystem = \"\"\"\nYou are a helpful assistant.\n\"\"\"\n"
    );
    let back = visit.link("/agents", &[]);
    let body = html! {
        (way_back("Agents", &back))
        (heading("New agent", html! {}))
        div.with-aside {
            form.card.stack method="post" action=(visit.link("/new-agent", &[])) {
                label {
                    "Name"
                    input name="name" required autofocus autocomplete="off" maxlength="64"
                        placeholder="Letters, digits, _ and -";
                }
                (definition_field(&start))
                div.row { button.primary { "Create the agent" } a.button.quiet href=(back) { "Cancel" } }
            }
            (keys())
        }
    };
    Ok(Page::new(Section::Agents, "New agent", body))
}

/// The address names the revision that the editing began from. So the page can stay live, and show below the form
/// what someone else saves meanwhile.
pub async fn edit(visit: Visit) -> Result<Page> {
    visit.require(&[Scope::Manage])?;
    let (name, newest) = (visit.parameter("name"), revisions::newest(&visit).await?);
    let named = revisions::named(&visit, "from").await?;
    let (from, back) = (named.as_ref().unwrap_or(&newest), link(&visit, name, "", &[]));
    let title = format!("Edit {name}");
    let body = html! {
        (way_back(name, &back))
        (heading(&title, html! { span.muted { "From revision " (from.number) } }))
        div.with-aside {
            div.stack {
                form.card.stack #editor method="post" action=(link(&visit, name, "/edit", &[])) {
                    input type="hidden" name="from" value=(from.number);
                    (definition_field(&from.definition))
                    div.row {
                        button.primary { "Save" }
                        a.button.quiet href=(back) { "Cancel" }
                        span.muted {
                            "Its sessions use it from their next step on."
                            @if !from.skill_paths.is_empty() { " Its skills stay as they are." }
                        }
                    }
                }
                @if newest.number != from.number { (overtaken(from, &newest)) }
            }
            (keys())
        }
    };
    let page = Page::new(Section::Agents, title, body);
    Ok(if named.is_some() { page.live(EVERY_FEW_SECONDS) } else { page })
}

fn overtaken(from: &v1::AgentRevision, newest: &v1::AgentRevision) -> Markup {
    let question = format!(
        "Save your text in place of revision {}? What that changed is undone, unless your text has it too.",
        newest.number
    );
    html! {
        section.stack data-key=(newest.number) {
            p.alert.wait role="status" {
                "Revision " (newest.number) " was saved meanwhile, by " (pieces::author(newest.author.as_ref())) ". "
                @if newest.deleted {
                    "It deleted the agent."
                } @else {
                    "Take what you want of its changes into your text."
                }
            }
            (comparison::differences(from, newest))
            div.row {
                button.danger form="editor" name="over" value=(newest.number) data-confirm=(question) {
                    "Save over revision " (newest.number)
                }
            }
        }
    }
}

fn definition_field(definition: &str) -> Markup {
    html! {
        label {
            "Definition, in TOML"
            textarea.mono.definition name="definition" rows="18" required spellcheck="false" autocapitalize="off" {
                (pieces::editable(definition))
            }
        }
    }
}

fn keys() -> Markup {
    html! {
        section.card.stack.key-guide {
            h2 { "Keys" }
            dl { @for (example, meaning) in KEYS { dt.mono { (example) } dd.muted { (meaning) } } }
            p.muted {
                "Any other key of " code { "[agents.NAME]" } " works too. Upload skills with "
                code { "rewake agents put" } "."
            }
        }
    }
}

fn definition(form: &Form) -> Result<String> {
    form.is_set("definition")
        .then(|| form.text("definition").into())
        .ok_or_else(|| Problem::invalid("The definition is empty. It needs at least a model."))
}

pub async fn create(visit: Visit, form: Form) -> Result<Done> {
    let name = form.text("name").trim();
    let request = v1::PutAgentRequest {
        name: name.into(),
        definition: definition(&form)?,
        expected_revision: Some(0),
        ..Default::default()
    };
    let taken = format!("There is already an agent named {name}. Choose another name.");
    visit.admission().put_agent(request).await.map_err(on_conflict(&taken))?;
    Ok(Done::at(link(&visit, name, "", &[]), format!("{name} is ready.")))
}

pub async fn save(visit: Visit, form: Form) -> Result<Done> {
    let name = visit.parameter("name");
    let expected = form
        .number("over")?
        .or(form.number("from")?)
        .ok_or_else(|| Problem::invalid("Name the revision that was edited."))?;
    let has_skills = !revisions::get(&visit, expected).await?.skill_paths.is_empty();
    let request = v1::PutAgentRequest {
        name: name.into(),
        definition: definition(&form)?,
        // With a definition, it gives only the skills.
        restore_revision: if has_skills { expected } else { 0 },
        expected_revision: Some(expected),
        ..Default::default()
    };
    let overtaken = format!(
        "Someone else has changed {name} since revision {expected}, so nothing was saved. Your text is still here."
    );
    let number =
        visit.admission().put_agent(request).await.map_err(on_conflict(&overtaken))?.into_inner().number;
    let notice = if number == expected {
        "Nothing had changed.".into()
    } else {
        format!("Saved as revision {number}.")
    };
    Ok(Done::at(link(&visit, name, "", &[]), notice))
}
