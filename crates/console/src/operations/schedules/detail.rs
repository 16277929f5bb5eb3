//! One schedule: what it sends, when it will, and what came of its last firings.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, FiringResult, schedule::Target},
};

use super::{controls, get, link, may_send, outcome, when, why_no_time};
use crate::{
    frame::{Page, Result, Section, Visit, text},
    operations::{
        agents,
        pieces::{self, EVERY_FEW_SECONDS, heading, way_back},
    },
};

pub async fn show(visit: Visit) -> Result<Page> {
    let name = visit.parameter("name");
    let schedule = get(&visit, name).await?;
    let actions = html! {
        (controls(&visit, &schedule))
        @if visit.may(Scope::Manage) {
            @let question = format!("Delete the schedule {name}? That cannot be undone. Its sessions stay.");
            (pieces::dangerous_button(&link(&visit, name, "/delete"), "Delete", &question))
        }
        @if may_send(&visit) { a.button.primary href=(link(&visit, name, "/edit")) { "Edit" } }
    };
    let body = html! {
        (way_back("Schedules", &visit.link("/schedules", &[])))
        (heading(name, actions))
        div.with-aside {
            div.stack {
                (facts(&visit, &schedule))
                section.titled {
                    h2 { "Last runs" }
                    @if schedule.firings.is_empty() {
                        p.card.muted { "It has not fired yet." }
                    } @else {
                        (firings(&visit, &schedule.firings))
                    }
                }
            }
            section.card.stack {
                h2 { "Next times" }
                @if schedule.next_times.is_empty() { p { (why_no_time(&schedule)) } }
                @else { ol.revisions { @for time in &schedule.next_times { li { (text::time(Some(*time))) } } } }
            }
        }
    };
    Ok(Page::new(Section::Schedules, name, body).live(EVERY_FEW_SECONDS))
}

fn facts(visit: &Visit, schedule: &v1::Schedule) -> Markup {
    let prompt = schedule.prompt.clone().unwrap_or_default();
    let fact = |name: &str, value: &str| {
        html! {
            @if !value.is_empty() { dt { (name) } dd.as-written { (text::exact(value)) } }
        }
    };
    html! {
        dl.card.facts {
            dt { "When" } dd { (when(schedule)) }
            (fact("Prompt", &prompt.text))
            (fact("Skills", &prompt.skills.join(", ")))
            @for file in &prompt.files { (fact("File", &file.name)) }
            (fact("Output schema", &prompt.output_schema))
            dt { "Sent to" }
            @match &schedule.target {
                Some(Target::SessionId(id)) => { dd { a href=(visit.session_link(id)) { (text::exact(id)) } } }
                Some(Target::NewSession(template)) => {
                    dd { "A new session each time" }
                    dt { "Agent" }
                    dd {
                        a href=(agents::link(visit, rewake_api::unpinned(&template.agent).0, "", &[])) {
                            (text::exact(&template.agent))
                        }
                    }
                    (fact("Model", &template.model.as_ref().map(ToString::to_string).unwrap_or_default()))
                    (fact("Subject", &template.subject))
                    (fact("Instructions", &template.instructions))
                    dt { "Labels" }
                    dd.row { @for label in template.labels.iter().map(|(key, value)| format!("{key}={value}")) {
                        a href=(visit.link("/sessions", &[("label", &label)])) { (text::exact(&label)) }
                    } }
                }
                None => { dd { "A new session each time" } }
            }
            dt { "Overlap" }
            dd {
                @if schedule.allow_overlap {
                    "It fires even while its last run is going"
                } @else {
                    "It is skipped while its last run is going"
                }
            }
        }
    }
}

fn firings(visit: &Visit, firings: &[v1::Firing]) -> Markup {
    let rows = html! {
        @for firing in firings {
            tr data-key=(firing.time.unwrap_or_default()) {
                td { (text::time(firing.time)) }
                td {
                    (outcome(firing)) " "
                    span.muted {
                        @if let Some(error) = &firing.error { (text::exact(&error.message)) }
                        @else if firing.result() == FiringResult::Skipped { "The run before was still going." }
                    }
                }
                td.controls {
                    @if !firing.session_id.is_empty() {
                        a href=(visit.session_link(&firing.session_id)) { "Open" span.wide-only { " the session" } }
                    }
                }
            }
        }
    };
    pieces::changing_table(
        "Last runs",
        html! { th { "Time" } th { "Outcome" } th { span.spoken { "Session" } } },
        rows,
    )
}
