//! The document around a view.

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use rewake_api::Scope;

use super::{Live, Problem, Result, Visit, text};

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
    let (status, section, title, body, is_live) = match page {
        Ok(page) => {
            (StatusCode::OK, Some(page.section), page.title, page.body, !matches!(page.live, Live::Never))
        }
        Err(problem) => (problem.status, None, problem.heading().into(), explain(&problem), false),
    };
    let frame = html! {
        a.skip href="#main" { "Skip to the content" }
        div.frame {
            (sidebar(visit, section))
            main #main data-updates[is_live] { (body) }
        }
    };
    document(status, &title, &frame)
}

/// For a visitor who is not known.
pub fn bare(status: StatusCode, title: &str, body: &Markup) -> Response {
    document(status, title, &html! { main.bare { (body) } })
}

pub fn explain(problem: &Problem) -> Markup {
    html! {
        div.empty {
            h1 { (problem.heading()) }
            p { (text::exact(&problem.message)) }
            p { @if problem.status.is_server_error() { a href="" { "Try again" } " · " } a href="/" { "Go to the overview" } }
        }
    }
}

fn sidebar(visit: &Visit, current: Option<Section>) -> Markup {
    html! {
        header.sidebar {
            a.brand href=(visit.link("/", &[])) { img src="/assets/icon.svg" alt="" width="22" height="22"; "Rewake" }
            nav aria-label="Sections" {
                @for (section, name, path, _) in NAVIGATION.into_iter().filter(|(.., scope)| visit.may(*scope)) {
                    a href=(visit.link(path, &[])) aria-current=[(current == Some(section)).then_some("page")] { (name) }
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
                title { (title) " · Rewake" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/console.js" type="module" {}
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
