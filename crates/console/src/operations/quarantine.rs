//! The sessions that Recovery has set aside, in every tenant, and the operator's two remedies.

use maud::{Markup, html};
use rewake_api::v1;

use super::pieces::{self, EVERY_FEW_SECONDS, heading};
use crate::frame::{Done, Form, Page, Result, Routes, Section, Visit, text, widgets};

pub fn routes() -> Routes {
    Routes::default()
        .view("/quarantine", list)
        .action("/quarantine/retry", retry)
        .action("/quarantine/discard", discard)
}

async fn list(visit: Visit) -> Result<Page> {
    let request = v1::ListQuarantinedRequest { page_token: visit.query("page").into(), ..Default::default() };
    let page = visit.recovery().list_quarantined(request).await?.into_inner();
    let body = html! {
        (heading("Quarantine", html! {}))
        p.muted {
            "Sessions of any tenant that Recovery could not safely continue. "
            "They take no prompt until you retry or discard their turn."
        }
        div.stack data-steady="This session has left the quarantine." {
            @for entry in &page.sessions { (card(&visit, entry)) }
            @if page.sessions.is_empty() {
                div.card {
                    (widgets::empty("Nothing is in quarantine", html! {
                        "There is nothing to do. A session would come here if it kept crashing its runners, or if "
                        "its records were damaged."
                    }))
                }
            }
        }
        (widgets::pager(&visit, &page.next_page_token))
    };
    Ok(Page::new(Section::Quarantine, "Quarantine", body).live(EVERY_FEW_SECONDS))
}

fn card(visit: &Visit, entry: &v1::QuarantinedSession) -> Markup {
    let v1::SessionRef { tenant, session_id } = entry.session.clone().unwrap_or_default();
    let question =
        format!("Give up the turn of {session_id}? It ends as interrupted, and the conversation stays.");
    html! {
        article.card.stack.set-aside data-key=(format!("{tenant}\n{session_id}")) {
            div.row.apart {
                h2 { (pieces::session_of(visit, &tenant, &session_id)) }
                span.muted { "Tenant " (text::exact(&tenant)) " · since " (text::time(entry.quarantine_time)) }
            }
            p.alert.bad { (text::exact(&entry.reason)) }
            p.muted {
                (advice(&entry.reason))
                @if !entry.execution_id.is_empty() {
                    " In the logs, its execution is " code { (text::exact(&entry.execution_id)) } "."
                }
            }
            form.row method="post" action=(visit.link("/quarantine/retry", &[])) {
                input type="hidden" name="tenant" value=(tenant);
                input type="hidden" name="session" value=(session_id);
                button.primary { "Retry" }
                button.danger formaction=(visit.link("/quarantine/discard", &[])) data-confirm=(question) {
                    "Discard the turn"
                }
            }
        }
    }
}

fn advice(reason: &str) -> &'static str {
    if reason.starts_with("Crashed") {
        "Look for the cause, such as a lack of memory, in the runners' logs and exit codes. Mend that, then retry."
    } else if reason.starts_with("Unreadable") {
        "Neither remedy mends the log. Restore its rows from a backup, or run a release that can read them, then retry."
    } else {
        "Retrying rebuilds its recovery records from its log, and the turn goes on."
    }
}

fn session(form: &Form) -> Option<v1::SessionRef> {
    Some(v1::SessionRef { tenant: form.text("tenant").into(), session_id: form.text("session").into() })
}

async fn retry(visit: Visit, form: Form) -> Result<Done> {
    visit.recovery().retry_quarantined(v1::RetryQuarantinedRequest { session: session(&form) }).await?;
    Ok(Done::here("The session goes on."))
}

async fn discard(visit: Visit, form: Form) -> Result<Done> {
    visit.recovery().discard_quarantined(v1::DiscardQuarantinedRequest { session: session(&form) }).await?;
    Ok(Done::here("The turn was discarded."))
}
