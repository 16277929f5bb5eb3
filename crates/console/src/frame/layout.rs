//! The document around a view.

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rewake_api::Scope;

use super::{Live, Problem, Result, Visit, routes::ASSETS, text};

pub struct Page {
    pub section: Section,
    pub title: String,
    /// It has the page's one `h1`.
    pub body: Markup,
    pub live: Live,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Overview,
    Conversations,
    Inbox,
    Agents,
    Schedules,
    Spending,
    Webhooks,
    Quarantine,
    Tenants,
}

/// What the script does with an update: change the page in place, or load what this page stands in for.
const MORPH: &str = "morph";
const RELOAD: &str = "reload";

const NAVIGATION: [(Section, &str, &str, Scope); 9] = [
    (Section::Overview, "Overview", "/", Scope::Read),
    (Section::Conversations, "Conversations", "/sessions", Scope::Read),
    (Section::Inbox, "Inbox", "/inbox", Scope::Read),
    (Section::Agents, "Agents", "/agents", Scope::Read),
    (Section::Schedules, "Schedules", "/schedules", Scope::Read),
    (Section::Spending, "Spending", "/spending", Scope::Manage),
    (Section::Webhooks, "Webhooks", "/webhooks", Scope::Operator),
    (Section::Quarantine, "Quarantine", "/quarantine", Scope::Operator),
    (Section::Tenants, "Tenants", "/tenants", Scope::AnyTenant),
];

impl Page {
    pub fn new(section: Section, title: impl Into<String>, body: Markup) -> Self {
        Self { section, title: title.into(), body, live: Live::Never }
    }

    pub fn live(self, live: Live) -> Self {
        Self { live, ..self }
    }
}

pub fn respond(visit: &Visit, page: Result<Page>) -> Response {
    let (status, section, title, body, updates) = match page {
        Ok(Page { section, title, body, live }) => {
            (StatusCode::OK, Some(section), title, body, (!matches!(live, Live::Never)).then_some(MORPH))
        }
        Err(problem) => {
            let (body, updates) = (explain(&problem, &home(visit)), problem.may_pass().then_some(RELOAD));
            (problem.status, None, problem.heading().into(), body, updates)
        }
    };
    let frame = html! {
        a.skip href="#main" { "Skip to the content" }
        div.frame {
            (sidebar(visit, section))
            main #main tabindex="-1" data-updates=[updates] { (body) }
        }
    };
    document(status, &title, &frame)
}

/// With no sidebar.
pub fn bare(status: StatusCode, title: &str, body: &Markup, updates: Option<&str>) -> Response {
    document(status, title, &html! { main #main .bare data-updates=[updates] { (body) } })
}

/// A problem that came before it was known who is there. Only the address of a view has updates.
pub fn unknown_visitor(problem: &Problem, is_view: bool) -> Response {
    let updates = (is_view && problem.may_pass()).then_some(RELOAD);
    bare(problem.status, problem.heading(), &explain(problem, "/"), updates)
}

fn explain(problem: &Problem, home: &str) -> Markup {
    html! {
        div.empty {
            h1 { (problem.heading()) }
            p { (text::exact(&problem.message)) }
            p.row {
                @if problem.may_pass() { a.button href="" { "Try again" } }
                a.button href=(home) { "Go to the start" }
            }
        }
    }
}

/// The first page that the key may see.
pub fn home(visit: &Visit) -> String {
    let first = NAVIGATION.into_iter().find(|(.., scope)| visit.may(*scope));
    visit.link(first.map_or("/", |(_, _, path, _)| path), &[])
}

pub fn window_title(title: &str) -> String {
    format!("{title} · Rewake")
}

/// Inline, since an image would blink at each new page.
pub fn logo() -> Markup {
    html! { span.logo aria-hidden="true" { (PreEscaped(include_str!("../../assets/icon.svg"))) } }
}

fn sidebar(visit: &Visit, current: Option<Section>) -> Markup {
    html! {
        header.sidebar {
            a.brand href=(home(visit)) { (logo()) "Rewake" }
            nav aria-label="Sections" {
                @for (section, name, path, _) in NAVIGATION.into_iter().filter(|(.., scope)| visit.may(*scope)) {
                    a href=(visit.link(path, &[])) aria-current=[(current == Some(section)).then_some("page")] {
                        (name)
                    }
                }
            }
            div.who {
                span { span.muted { "Tenant " } (text::exact(&visit.identity.tenant)) }
                @if visit.identity.keys_required {
                    span { span.muted { "Key " } (text::exact(&visit.identity.key_name)) }
                    form method="post" action="/sign-out" data-plain { button.quiet { "Sign out" } }
                }
            }
        }
    }
}

fn document(status: StatusCode, title: &str, body: &Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (window_title(title)) }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                // Or each would be asked for only once the script that imports it had come.
                @for (path, ..) in ASSETS.into_iter().filter(|(path, ..)| path.ends_with(".js")) {
                    link rel="modulepreload" href=(path);
                }
                // It changes the times and may scroll, which nobody should see happen.
                script src="/assets/console.js" type="module" blocking="render" {}
            }
            body {
                (body)
                div.floating {
                    div #notices role="status" {}
                    p #offline .alert.wait role="status" hidden {}
                    button #catch-up .primary hidden { "Show what has changed" }
                }
                dialog #confirm aria-labelledby="confirm-text" {
                    form.stack method="dialog" data-plain {
                        p #confirm-text {}
                        div.row.end { button value="" autofocus { "Cancel" } button.danger value="yes" {} }
                    }
                }
            }
        }
    };
    (status, Html(document.into_string())).into_response()
}
