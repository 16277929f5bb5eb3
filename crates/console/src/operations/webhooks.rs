//! How each webhook's deliveries stand, and sending them again.

use maud::{Markup, html};
use rewake_api::v1;

use super::pieces::{self, EVERY_FEW_SECONDS, counted, heading, way_back};
use crate::frame::{
    Done, Form, Page, Result, Routes, Section, Visit, segment, text,
    widgets::{self, Tone},
};

pub fn routes() -> Routes {
    Routes::default()
        .view("/webhooks", list)
        .view("/webhooks/{name}", deliveries)
        .action("/webhooks/{name}/retry", retry)
}

pub fn link(visit: &Visit, name: &str, failed: bool) -> String {
    visit.link(&format!("/webhooks/{}", segment(name)), &[("state", if failed { "failed" } else { "" })])
}

async fn list(visit: Visit) -> Result<Page> {
    let webhooks = visit.recovery().get_status(v1::GetStatusRequest {}).await?.into_inner().webhooks;
    let next = html! {
        "A webhook is told of each answer and each request for approval. Add " code { "[webhooks.NAME]" }
        " to the configuration, and restart Recovery."
    };
    let body = html! {
        (heading("Webhooks", html! {}))
        @if webhooks.is_empty() {
            div.card { (widgets::empty("No webhooks", next)) }
        } @else {
            (table(&visit, &webhooks))
        }
    };
    Ok(Page::new(Section::Webhooks, "Webhooks", body).live(EVERY_FEW_SECONDS))
}

pub fn table(visit: &Visit, webhooks: &[v1::WebhookStatus]) -> Markup {
    let head = html! { th { "Webhook" } th { "State" } th.number { "Waiting" } th.number { "Failed" } };
    let rows = html! {
        @for webhook in webhooks {
            tr data-key=(webhook.name) {
                td { a href=(link(visit, &webhook.name, webhook.failed > 0)) { (text::exact(&webhook.name)) } }
                td {
                    @if webhook.waiting > 0 && !webhook.error.is_empty() { (widgets::badge(Tone::Wait, "Retrying")) }
                    @else if webhook.failed > 0 { (widgets::badge(Tone::Bad, "Gave up")) }
                    @else if webhook.waiting > 0 { (widgets::badge(Tone::Busy, "Sending")) }
                    @else { (widgets::badge(Tone::Good, "Up to date")) }
                    span.muted.wide-only {
                        " " (text::exact(&webhook.error))
                        @if webhook.oldest_waiting_time.is_some() {
                            " · behind since " (text::time(webhook.oldest_waiting_time))
                        }
                    }
                }
                td.number { a.count href=(link(visit, &webhook.name, false)) { (text::count(webhook.waiting)) } }
                td.number { a.count href=(link(visit, &webhook.name, true)) { (text::count(webhook.failed)) } }
            }
        }
    };
    pieces::table("Webhooks", head, rows)
}

async fn deliveries(visit: Visit) -> Result<Page> {
    let (name, failed) = (visit.parameter("name"), visit.query("state") == "failed");
    let request = v1::ListDeliveriesRequest {
        webhook: name.into(),
        failed,
        page_token: visit.query("page").into(),
        ..Default::default()
    };
    let page = visit.recovery().list_deliveries(request).await?.into_inner();
    let action = visit.link(&format!("/webhooks/{}/retry", segment(name)), &[]);
    let head = html! {
        th { "Notice" } th.wide-only { "Session" } th { "Last error" } th.number.wide-only { "Tries" }
        @if !failed { th.wide-only { "Next try" } }
        th { span.spoken { "Actions" } }
    };
    let rows = html! { @for delivery in &page.deliveries { (row(&visit, delivery, &action, failed)) } };
    let all = html! {
        @if !page.deliveries.is_empty() {
            form method="post" action=(action)
                data-confirm=(format!("Send every failed and waiting delivery to {name} now?"))
            {
                button { "Send all again" }
            }
        }
    };
    let tabs = [("Waiting", false), ("Failed", true)]
        .map(|(label, which)| (label, link(&visit, name, which), which == failed));
    let (none, next) = match failed {
        true => ("No delivery has failed", "One that is given up comes here, and you can send it again."),
        false => ("No delivery waits", "One that the endpoint does not take waits here between its tries."),
    };
    let body = html! {
        (way_back("Webhooks", &visit.link("/webhooks", &[])))
        (heading(name, all))
        (pieces::choices("tabs", "Deliveries", tabs))
        @if page.deliveries.is_empty() { div.card #none { (widgets::empty(none, html! { (next) })) } }
        @else { (pieces::table("Deliveries", head, rows)) }
        (widgets::pager(&visit, &page.next_page_token))
    };
    Ok(Page::new(Section::Webhooks, name, body).live(EVERY_FEW_SECONDS))
}

fn row(visit: &Visit, delivery: &v1::WebhookDelivery, action: &str, failed: bool) -> Markup {
    let notice = delivery.notice.clone().unwrap_or_default();
    html! {
        tr data-key=(notice.cursor) {
            td {
                span.mono.unbroken title=(format!("webhook-id {}", notice.cursor)) { (notice.kind().name()) }
                div.muted { (text::time(notice.create_time)) }
            }
            td.wide-only {
                (pieces::session_of(visit, &notice.tenant, &notice.session_id))
                div.muted { (text::exact(&notice.tenant)) }
            }
            td { (text::exact(&delivery.error)) }
            td.number.wide-only { (text::count(delivery.attempts)) }
            @if !failed { td.wide-only { (text::time(delivery.retry_time)) } }
            td.controls {
                form method="post" action=(action) {
                    button name="id" value=(notice.cursor) { @if failed { "Send again" } @else { "Send now" } }
                }
            }
        }
    }
}

async fn retry(visit: Visit, form: Form) -> Result<Done> {
    let request =
        v1::RetryDeliveriesRequest { webhook: visit.parameter("name").into(), id: form.text("id").into() };
    Ok(Done::here(match visit.recovery().retry_deliveries(request).await?.into_inner().retried {
        0 => "Nothing was left to send.".into(),
        retried => format!("Sending {} again.", counted(retried, "delivery", "deliveries")),
    }))
}
