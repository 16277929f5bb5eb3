//! Making and changing a schedule. What the form has no field for stays as it is.

use axum::http::StatusCode;
use maud::{Markup, html};
use prost::Message;
use prost_types::Timestamp;
use rewake_api::{
    Scope,
    v1::{
        self, ErrorReason,
        schedule::{Target, When},
    },
};
use sha2::{Digest, Sha256};

use super::{SENDING, get, link};
use crate::{
    frame::{Done, Form, Page, Problem, Result, Section, Visit},
    operations::{
        agents,
        pieces::{self, heading, way_back},
    },
};

pub async fn new(visit: Visit) -> Result<Page> {
    let back = visit.link("/schedules", &[]);
    let form = form(&visit, &v1::Schedule::default(), &visit.link("/new-schedule", &[]), &back).await?;
    Ok(Page::new(
        Section::Schedules,
        "New schedule",
        html! { (way_back("Schedules", &back)) (heading("New schedule", html! {})) (form) },
    ))
}

pub async fn edit(visit: Visit) -> Result<Page> {
    let name = visit.parameter("name");
    let (schedule, back, title) = (get(&visit, name).await?, link(&visit, name, ""), format!("Edit {name}"));
    let form = form(&visit, &schedule, &link(&visit, name, "/edit"), &back).await?;
    let body = html! { (way_back(name, &back)) (heading(&title, html! {})) (form) };
    Ok(Page::new(Section::Schedules, title, body))
}

async fn form(visit: &Visit, schedule: &v1::Schedule, action: &str, back: &str) -> Result<Markup> {
    visit.require(&SENDING)?;
    let agents = if visit.may(Scope::Read) { agents::first_page(visit).await? } else { Vec::new() };
    let prompt = schedule.prompt.as_ref().map_or("", |prompt| &prompt.text);
    Ok(html! {
        form.card.stack.scheduling method="post" action=(action) {
            @if schedule.name.is_empty() {
                label {
                    "Name"
                    input name="name" required autofocus autocomplete="off" maxlength="64"
                        placeholder="Letters, digits, _ and -";
                }
            } @else {
                input type="hidden" name="digest" value=(digest(schedule));
            }
            label { "Prompt" textarea name="prompt" rows="5" { (pieces::editable(prompt)) } }
            (time_fields(schedule))
            (target_fields(schedule, &agents))
            label.check {
                input type="checkbox" name="overlap" checked[schedule.allow_overlap];
                "Fire even while the last run is still going"
            }
            div.row {
                button.primary { @if schedule.name.is_empty() { "Create the schedule" } @else { "Save" } }
                a.button.quiet href=(back) { "Cancel" }
            }
        }
    })
}

/// Of all that an edit can change.
fn digest(schedule: &v1::Schedule) -> String {
    let definition =
        v1::Schedule { paused: false, next_times: Vec::new(), firings: Vec::new(), ..schedule.clone() };
    format!("{:x}", Sha256::digest(definition.encode_to_vec()))
}

/// The first of two choices shows the fields of the class `first`, and the second those of `second`.
fn either(name: &str, options: [(&str, &str); 2], is_second: bool) -> Markup {
    html! {
        div.row.either {
            @for ((value, label), is_chosen) in options.into_iter().zip([!is_second, is_second]) {
                label.check { input type="radio" name=(name) value=(value) checked[is_chosen]; (label) }
            }
        }
    }
}

fn time_fields(schedule: &v1::Schedule) -> Markup {
    let (cron, time) = match &schedule.when {
        Some(When::Cron(cron)) => (cron.as_str(), None),
        Some(When::Time(time)) => ("", Some(in_utc(*time))),
        None => ("0 9 * * MON-FRI", None),
    };
    html! {
        fieldset.stack {
            legend { "When" }
            (either("when", [("cron", "Again and again"), ("once", "Once")], time.is_some()))
            div.fields {
                label.first { "Cron expression" input.mono name="cron" value=(cron) autocomplete="off"; }
                label.second { "Date and time" input type="datetime-local" name="time" step="any" value=[time]; }
                label {
                    "Time zone"
                    input name="zone" value=(schedule.time_zone) placeholder="UTC, or such as Europe/Berlin";
                }
            }
            p.muted.first {
                "Minute, hour, day of the month, month and weekday. " code { "*/15 * * * *" }
                " is every quarter of an hour."
            }
        }
    }
}

fn target_fields(schedule: &v1::Schedule, agents: &[v1::Agent]) -> Markup {
    let (session, template) = match schedule.target.clone() {
        Some(Target::SessionId(id)) => (Some(id), v1::SessionTemplate::default()),
        Some(Target::NewSession(template)) => (None, template),
        None => Default::default(),
    };
    html! {
        fieldset.stack {
            legend { "Send it to" }
            (either("target", [("new", "A new session each time"), ("session", "One session")], session.is_some()))
            div.fields {
                label.first {
                    "Agent"
                    input name="agent" value=(template.agent) list="agents" placeholder="default"
                        autocomplete="off";
                }
                label.first {
                    "Subject"
                    input name="subject" value=(template.subject) placeholder="None" autocomplete="off";
                }
                label.second { "Session id" input name="session" value=[session] autocomplete="off"; }
            }
            datalist #agents { @for agent in agents { option value=(agent.name) {} } }
        }
    }
}

fn in_utc(time: Timestamp) -> String {
    jiff::Timestamp::from_second(time.seconds).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

fn read_time(local: &str, zone: &str) -> Result<Timestamp> {
    let local: jiff::civil::DateTime =
        local.parse().map_err(|_| Problem::invalid("Give the date and the time at which it is to fire."))?;
    let unknown = |_| {
        Problem::invalid(format!("{zone} is no time zone. Give one such as Europe/Berlin, or none for UTC."))
    };
    let time = local.in_tz(if zone.is_empty() { "UTC" } else { zone }).map_err(unknown)?;
    Ok(Timestamp { seconds: time.timestamp().as_second(), nanos: 0 })
}

/// A space at either end is a slip, unless the id had it before.
fn typed_id(typed: &str, old: &str) -> String {
    if typed == old { typed } else { typed.trim() }.into()
}

/// Lays the form's fields over the schedule as it was.
fn read(form: &Form, was: v1::Schedule) -> Result<v1::Schedule> {
    let zone = form.text("zone").trim();
    let (when, time_zone) = match (form.text("when"), was.when) {
        ("once", old) => match (read_time(form.text("time"), zone)?, old) {
            // The form has no fractions of a second, and a time that differed by one would fire again.
            (time, Some(When::Time(old))) if old.seconds == time.seconds => (When::Time(old), ""),
            (time, _) => (When::Time(time), ""),
        },
        _ => (When::Cron(form.text("cron").trim().into()), zone),
    };
    let target = match (form.text("target"), was.target) {
        ("session", Some(Target::SessionId(old))) => Target::SessionId(typed_id(form.text("session"), &old)),
        ("session", _) => Target::SessionId(form.text("session").trim().into()),
        (_, old) => {
            let old = if let Some(Target::NewSession(template)) = old {
                template
            } else {
                v1::SessionTemplate::default()
            };
            Target::NewSession(v1::SessionTemplate {
                agent: form.text("agent").trim().into(),
                subject: typed_id(form.text("subject"), &old.subject),
                ..old
            })
        }
    };
    Ok(v1::Schedule {
        name: was.name,
        when: Some(when),
        time_zone: time_zone.into(),
        prompt: Some(v1::Prompt { text: form.text("prompt").into(), ..was.prompt.unwrap_or_default() }),
        target: Some(target),
        allow_overlap: form.is_set("overlap"),
        ..Default::default()
    })
}

async fn put(visit: &Visit, schedule: v1::Schedule, notice: &str) -> Result<Done> {
    let address = link(visit, &schedule.name, "");
    visit.admission().put_schedule(v1::PutScheduleRequest { schedule: Some(schedule) }).await?;
    Ok(Done::at(address, notice))
}

pub async fn create(visit: Visit, form: Form) -> Result<Done> {
    let name = form.text("name").trim();
    // A put replaces whatever has the name.
    match get(&visit, name).await {
        Ok(_) => {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                format!("There is already a schedule named {name}. Choose another name."),
            ));
        }
        Err(problem) if problem.reason == Some(ErrorReason::ScheduleNotFound) => {}
        Err(problem) => return Err(problem),
    }
    put(
        &visit,
        read(&form, v1::Schedule { name: name.into(), ..Default::default() })?,
        "The schedule is set.",
    )
    .await
}

pub async fn save(visit: Visit, form: Form) -> Result<Done> {
    let was = get(&visit, visit.parameter("name")).await?;
    let (present, edited) = (digest(&was), read(&form, was)?);
    // A second try at a save that went through finds its own change.
    if present != form.text("digest") && present != digest(&edited) {
        let why = "Someone else has changed this schedule since you opened the page, so nothing was saved. \
                   Copy what you have typed, and reload to see theirs.";
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    put(&visit, edited, "The schedule was saved.").await
}
