//! The tenants, for a key that may name any.

use maud::html;
use rewake_api::{Scope, v1};

use super::pieces::{heading, table};
use crate::frame::{
    Page, Result, Section, Visit, text,
    widgets::{self, Tone},
};

const PLACES: [(&str, &str, Scope); 3] = [
    ("Conversations", "/sessions", Scope::Read),
    ("Inbox", "/inbox", Scope::Read),
    ("Spending", "/spending", Scope::Manage),
];

pub async fn list(visit: Visit) -> Result<Page> {
    let request = v1::ListTenantsRequest { page_token: visit.query("page").into() };
    let page = visit.admission().list_tenants(request).await?.into_inner();
    let rows = html! {
        @for tenant in &page.tenants {
            @let into = |path: &str| visit.link(path, &[("tenant", tenant.as_str())]);
            tr {
                td {
                    a href=(into("/")) { (text::exact(tenant)) }
                    @if *tenant == visit.identity.tenant { " " (widgets::badge(Tone::Busy, "You are here")) }
                }
                td.wide-only {
                    div.row.end.places {
                        @for (name, path, _) in PLACES.into_iter().filter(|(.., scope)| visit.may(*scope)) {
                            a href=(into(path)) { (name) }
                        }
                    }
                }
            }
        }
    };
    let by_name = html! {
        form.row action="/" {
            input name="tenant" required aria-label="A tenant's name" placeholder="A tenant's name";
            button { "Go there" }
        }
    };
    let body = html! {
        (heading("Tenants", by_name))
        @if page.tenants.is_empty() {
            div.card {
                (widgets::empty("No tenants yet", html! {
                    "A tenant is listed once it has a session or a key. Make one with "
                    code { "rewake keys create --tenant NAME" } "."
                }))
            }
        } @else {
            (table("Tenants", html! { th { "Tenant" } th.wide-only { span.spoken { "Its pages" } } }, rows))
        }
        (widgets::pager(&visit, &page.next_page_token))
    };
    Ok(Page::new(Section::Tenants, "Tenants", body))
}
