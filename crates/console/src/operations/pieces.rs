//! Pieces of markup that several of these views have.

use std::time::Duration;

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, ErrorReason},
};

use crate::frame::{Live, Problem, Visit, segment, text};

pub const EVERY_FEW_SECONDS: Live = Live::Every(Duration::from_secs(2));

/// The page's `h1`, with what can be done there beside it.
pub fn heading(title: &str, beside: Markup) -> Markup {
    html! { header.heading { h1 { (text::exact(title)) } div.row { (beside) } } }
}

/// Leads up from a page to the one that lists it.
pub fn way_back(name: &str, address: &str) -> Markup {
    html! { a.way-back href=(address) { span aria-hidden="true" { "← " } (text::exact(name)) } }
}

/// Links of which one is the present page: each has a name, an address, and whether it is that one.
pub fn choices<'a>(
    class: &str,
    label: &str,
    links: impl IntoIterator<Item = (&'a str, String, bool)>,
) -> Markup {
    html! {
        nav class=(class) aria-label=(label) {
            @for (name, address, is_current) in links {
                a href=(address) aria-current=[is_current.then_some("true")] { (name) }
            }
        }
    }
}

/// A table whose rows stay where they are while the page is open.
pub fn table(label: &str, head: Markup, rows: Markup) -> Markup {
    scrolling(label, head, html! { tbody data-steady="" { (rows) } })
}

pub fn changing_table(label: &str, head: Markup, rows: Markup) -> Markup {
    scrolling(label, head, html! { tbody { (rows) } })
}

/// Where it is too wide it scrolls by itself, also by keyboard.
fn scrolling(label: &str, head: Markup, body: Markup) -> Markup {
    html! {
        div.listing.card.flush role="group" aria-label=(label) tabindex="0" {
            table { thead { tr { (head) } } (body) }
        }
    }
}

pub fn button(action: &str, label: &str) -> Markup {
    html! { form method="post" action=(action) { button { (label) } } }
}

pub fn dangerous_button(action: &str, label: &str, question: &str) -> Markup {
    html! { form method="post" action=(action) data-confirm=(question) { button.danger { (label) } } }
}

/// For a `textarea`, from which a browser drops a first line end.
pub fn editable(text: &str) -> Markup {
    html! { "\n" (text) }
}

pub fn author(author: Option<&v1::Author>) -> Markup {
    let v1::Author { key_id, actor } = author.cloned().unwrap_or_default();
    html! {
        @if !actor.is_empty() { (text::exact(&actor)) " " }
        @if !key_id.is_empty() { span.muted.mono { (text::exact(&key_id)) } }
        @if actor.is_empty() && key_id.is_empty() { span.muted { "someone anonymous" } }
    }
}

/// A link, if the visitor may read that tenant's sessions.
pub fn session_of(visit: &Visit, tenant: &str, id: &str) -> Markup {
    let address = match tenant == visit.identity.tenant {
        true => Some(visit.session_link(id)),
        false => visit
            .may(Scope::AnyTenant)
            .then(|| visit.link(&format!("/sessions/{}", segment(id)), &[("tenant", tenant)])),
    };
    match address.filter(|_| visit.may(Scope::Read) && !id.is_empty()) {
        Some(address) => html! { a href=(address) { (text::exact(id)) } },
        None => text::exact(id),
    }
}

/// "1 session", "2 sessions".
pub fn counted(number: impl Into<i64>, one: &str, many: &str) -> String {
    let number = number.into();
    format!("{} {}", text::count(number), if number == 1 { one } else { many })
}

/// Words a refusal that someone else's change has caused.
pub fn on_conflict(message: &str) -> impl FnOnce(tonic::Status) -> Problem {
    move |refusal| match Problem::from(refusal) {
        problem if problem.reason == Some(ErrorReason::RevisionConflict) => {
            Problem { message: message.into(), ..problem }
        }
        problem => problem,
    }
}
