//! Prompts that are sent at set times.

mod detail;
mod editor;

use axum::http::StatusCode;
use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, FiringResult, InputState, schedule::When},
};

use super::pieces::{self, EVERY_FEW_SECONDS, heading};
use crate::frame::{
    Done, Form, Page, Problem, Result, Routes, Section, Visit, segment, text,
    widgets::{self, Tone},
};

/// What it takes to put a schedule, or to run one.
const SENDING: [Scope; 2] = [Scope::Manage, Scope::Prompt];

pub fn routes() -> Routes {
    Routes::default()
        .view("/schedules", list)
        .view("/new-schedule", editor::new)
        .action("/new-schedule", editor::create)
        .view("/schedules/{name}", detail::show)
        .view("/schedules/{name}/edit", editor::edit)
        .action("/schedules/{name}/edit", editor::save)
        .action("/schedules/{name}/pause", pause)
        .action("/schedules/{name}/resume", resume)
        .action("/schedules/{name}/run", run)
        .action("/schedules/{name}/delete", delete)
}

/// `below` is empty, or the rest of the path with its slash.
fn link(visit: &Visit, name: &str, below: &str) -> String {
    visit.link(&format!("/schedules/{}{below}", segment(name)), &[])
}

fn may_send(visit: &Visit) -> bool {
    SENDING.into_iter().all(|scope| visit.may(scope))
}

async fn get(visit: &Visit, name: &str) -> Result<v1::Schedule> {
    Ok(visit.admission().get_schedule(v1::GetScheduleRequest { name: name.into() }).await?.into_inner())
}

async fn list(visit: Visit) -> Result<Page> {
    let request = v1::ListSchedulesRequest { page_token: visit.query("page").into(), ..Default::default() };
    let page = visit.admission().list_schedules(request).await?.into_inner();
    let head = html! {
        th { "Schedule" }
        th.wide-only { "When" }
        th { "Next" }
        th { "Last run" }
        th.wide-only { span.spoken { "Actions" } }
    };
    let next = html! {
        "A schedule sends a prompt at set times, such as for a digest each morning. "
        @if may_send(&visit) {
            "Make one with “New schedule”."
        } @else {
            "A key with the scopes manage and prompt can make one here."
        }
    };
    let body = html! {
        (heading("Schedules", html! {
            @if may_send(&visit) { a.button.primary href=(visit.link("/new-schedule", &[])) { "New schedule" } }
        }))
        @if page.schedules.is_empty() {
            div.card { (widgets::empty("No schedules", next)) }
        } @else {
            (pieces::table("Schedules", head, html! {
                @for schedule in &page.schedules { (row(&visit, schedule)) }
            }))
        }
        (widgets::pager(&visit, &page.next_page_token))
    };
    Ok(Page::new(Section::Schedules, "Schedules", body).live(EVERY_FEW_SECONDS))
}

fn row(visit: &Visit, schedule: &v1::Schedule) -> Markup {
    html! {
        tr data-key=(schedule.name) {
            td {
                a href=(link(visit, &schedule.name, "")) { (text::exact(&schedule.name)) }
                @if let Some(prompt) = &schedule.prompt {
                    div.muted.brief.wide-only { (text::exact(&prompt.text.chars().take(120).collect::<String>())) }
                }
            }
            td.wide-only { (when(schedule)) }
            td {
                @if let Some(time) = schedule.next_times.first() {
                    (text::time(Some(*time)))
                } @else {
                    (why_no_time(schedule))
                }
            }
            td {
                @if let Some(firing) = schedule.firings.first() {
                    (outcome(firing)) " "
                    span.muted { (text::time(firing.time)) }
                } @else {
                    span.muted { "None yet" }
                }
            }
            td.controls.wide-only { div.row.end { (controls(visit, schedule)) } }
        }
    }
}

fn when(schedule: &v1::Schedule) -> Markup {
    match &schedule.when {
        Some(When::Cron(cron)) => html! {
            code { (text::exact(cron)) } " "
            span.muted { @if schedule.time_zone.is_empty() { "UTC" } @else { (text::exact(&schedule.time_zone)) } }
        },
        Some(When::Time(time)) => html! { "Once, " (text::time(Some(*time))) },
        None => html! {},
    }
}

fn why_no_time(schedule: &v1::Schedule) -> Markup {
    if schedule.paused {
        widgets::badge(Tone::Wait, "Paused")
    } else {
        widgets::badge(Tone::Plain, "Finished")
    }
}

fn outcome(firing: &v1::Firing) -> Markup {
    let (tone, label) = match (firing.result(), firing.input_state()) {
        (FiringResult::Skipped, _) => (Tone::Wait, "Skipped"),
        (FiringResult::Refused, _) => (Tone::Bad, "Refused"),
        (_, InputState::Answered) => (Tone::Good, "Answered"),
        (_, InputState::Failed) => (Tone::Bad, "Failed"),
        (_, InputState::Promoted) => (Tone::Busy, "Under way"),
        (_, InputState::Armed | InputState::Held) => (Tone::Busy, "Queued"),
        (_, InputState::Interrupted | InputState::Disarmed | InputState::Cancelled) => {
            (Tone::Plain, "Stopped")
        }
        (_, InputState::Unspecified) => (Tone::Plain, "Session deleted"),
    };
    widgets::badge(tone, label)
}

fn controls(visit: &Visit, schedule: &v1::Schedule) -> Markup {
    let button = |below, label| pieces::button(&link(visit, &schedule.name, below), label);
    html! {
        @if visit.may(Scope::Manage) {
            @if schedule.paused { (button("/resume", "Resume")) } @else { (button("/pause", "Pause")) }
        }
        @if may_send(visit) { (button("/run", "Run now")) }
    }
}

async fn pause(visit: Visit, _: Form) -> Result<Done> {
    let name = visit.parameter("name");
    visit.admission().pause_schedule(v1::PauseScheduleRequest { name: name.into() }).await?;
    Ok(Done::here(format!("{name} is paused.")))
}

async fn resume(visit: Visit, _: Form) -> Result<Done> {
    let name = visit.parameter("name");
    visit.admission().resume_schedule(v1::ResumeScheduleRequest { name: name.into() }).await?;
    Ok(Done::here(format!("{name} goes on.")))
}

async fn run(visit: Visit, form: Form) -> Result<Done> {
    let name = visit.parameter("name");
    let request = v1::RunScheduleRequest { name: name.into(), idempotency_key: form.idempotency_key() };
    let firing = visit.admission().run_schedule(request).await?.into_inner();
    let why = match firing.result() {
        FiringResult::Skipped => "its last run is still going".into(),
        FiringResult::Refused => firing.error.unwrap_or_default().message,
        FiringResult::Started | FiringResult::Unspecified => {
            return Ok(Done::here(format!("{name} has started.")));
        }
    };
    Err(Problem::new(StatusCode::CONFLICT, format!("It did not run: {why}.")))
}

async fn delete(visit: Visit, _: Form) -> Result<Done> {
    let name = visit.parameter("name");
    visit.admission().delete_schedule(v1::DeleteScheduleRequest { name: name.into() }).await?;
    Ok(Done::at(visit.link("/schedules", &[]), format!("{name} was deleted.")))
}
