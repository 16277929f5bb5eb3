//! Which sessions an address asks for, and the form that changes it.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use maud::{Markup, html};
use rewake_api::v1::{self, ErrorReason, Outcome, SessionStatus, WaitReason};

use crate::frame::{Problem, Result, Visit, text, widgets};

/// Its name in an address, its label, and what it means.
type Choice<T> = (&'static str, &'static str, T);

const STATUSES: [Choice<SessionStatus>; 5] = [
    ("running", "Running", SessionStatus::Running),
    ("due", "Starting", SessionStatus::Due),
    ("parked", "Waiting", SessionStatus::Parked),
    ("idle", "Idle", SessionStatus::Idle),
    ("quarantined", "Quarantined", SessionStatus::Quarantined),
];
const WAITS: [Choice<WaitReason>; 5] = [
    ("reply", "A reply", WaitReason::Reply),
    ("worker", "A worker", WaitReason::Worker),
    ("child", "A subagent", WaitReason::Child),
    ("provider", "Its provider", WaitReason::Provider),
    ("budget", "A budget", WaitReason::Budget),
];
const OUTCOMES: [Choice<Outcome>; 3] = [
    ("answered", "Answered", Outcome::Answered),
    ("failed", "Failed", Outcome::Failed),
    ("interrupted", "Stopped", Outcome::Interrupted),
];
const USUAL: [&str; 4] = ["q", "status", "waits", "outcome"];
const FURTHER: [&str; 10] =
    ["subject", "label", "agent", "reason", "from", "to", "ended_from", "ended_to", "children", "caller"];

pub fn is_set(visit: &Visit) -> bool {
    count(visit, &USUAL) + count(visit, &FURTHER) > 0
}

fn count(visit: &Visit, names: &[&str]) -> usize {
    names.iter().filter(|name| !visit.query(name).is_empty()).count()
}

pub fn request(visit: &Visit) -> Result<v1::ListSessionsRequest> {
    let given = |name| Some(visit.query(name).trim()).filter(|value| !value.is_empty());
    let label = given("label").map(|label| {
        let (key, value) = label.split_once('=').ok_or(Problem::invalid("Give the label as key=value."))?;
        Ok::<_, Problem>((key.into(), value.into()))
    });
    Ok(v1::ListSessionsRequest {
        search: visit.query("q").trim().into(),
        subject: given("subject").map(String::from),
        labels: label.transpose()?.into_iter().collect(),
        agent: rewake_api::unpinned(visit.query("agent").trim()).0.into(),
        status: chosen(visit, "status", &STATUSES)?,
        waits_for: chosen(visit, "waits", &WAITS)?,
        last_outcome: chosen(visit, "outcome", &OUTCOMES)?,
        last_error_reason: reason(visit)?.into(),
        active_start_time: time(visit, "from")?,
        active_end_time: time(visit, "to")?,
        error_start_time: time(visit, "ended_from")?,
        error_end_time: time(visit, "ended_to")?,
        include_children: given("children").is_some(),
        caller_session_id: visit.query("caller").into(),
        by_activity: given("children").or(given("caller")).is_none(),
        page_token: visit.query("page").into(),
        ..Default::default()
    })
}

fn chosen<T: Copy + Into<i32>>(visit: &Visit, name: &str, choices: &[Choice<T>]) -> Result<i32> {
    match choices.iter().find(|(value, ..)| *value == visit.query(name)) {
        Some((.., meaning)) => Ok((*meaning).into()),
        None if visit.query(name).is_empty() => Ok(0),
        None => {
            let values: Vec<_> = choices.iter().map(|(value, ..)| *value).collect();
            Err(Problem::invalid(format!("Give \"{name}\" as one of {}.", values.join(", "))))
        }
    }
}

fn reason(visit: &Visit) -> Result<ErrorReason> {
    match visit.query("reason").to_uppercase().trim_start_matches("ERROR_REASON_") {
        "" => Ok(ErrorReason::Unspecified),
        name => ErrorReason::from_str_name(&format!("ERROR_REASON_{name}")).ok_or_else(|| {
            Problem::invalid("Give \"reason\" as the name of an error, such as model_rejected.")
        }),
    }
}

fn time(visit: &Visit, name: &str) -> Result<Option<prost_types::Timestamp>> {
    match instant(visit.query(name)) {
        Some(time) => Ok(Some(
            prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
                .normalized(),
        )),
        None if visit.query(name).is_empty() => Ok(None),
        None => Err(Problem::invalid(format!("Give \"{name}\" as a time, such as 2030-01-31T09:00:00Z."))),
    }
}

/// In UTC, unless it has an offset.
fn instant(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

pub fn form(visit: &Visit) -> Markup {
    let further = count(visit, &FURTHER);
    html! {
        form.filters method="get" action="/sessions" role="search" {
            (widgets::keep_tenant(visit))
            @if !visit.query("caller").is_empty() { input type="hidden" name="caller" value=(visit.query("caller")); }
            div.usual {
                label.words {
                    "Title or id"
                    input type="search" name="q" value=(visit.query("q")) placeholder="Press / to search";
                }
                (select(visit, "Status", "status", &STATUSES))
                (select(visit, "Waits for", "waits", &WAITS))
                (select(visit, "Outcome", "outcome", &OUTCOMES))
                div.row {
                    button { "Search" }
                    @if is_set(visit) { a.button.quiet href=(visit.link("/sessions", &[])) { "Clear" } }
                }
            }
            details open[further > 0] {
                summary.muted { "More filters" @if further > 0 { " (" (further) " set)" } }
                (further_fields(visit))
            }
        }
    }
}

fn further_fields(visit: &Visit) -> Markup {
    let present = reason(visit).unwrap_or_default();
    // The models' errors and the turns', and those of a call that can also fail a turn.
    let numbers = (100..200).chain(300..400).chain([10, 11, 29, 33]);
    let mut reasons: Vec<_> = numbers.filter_map(|number| ErrorReason::try_from(number).ok()).collect();
    if present != ErrorReason::Unspecified && !reasons.contains(&present) {
        reasons.push(present);
    }
    let times = [
        ("Active from", "from"),
        ("Active before", "to"),
        ("Failed or stopped from", "ended_from"),
        ("Failed or stopped before", "ended_to"),
    ];
    html! {
        div.further {
            label { "Subject" input name="subject" value=(visit.query("subject")); }
            label { "Label" input name="label" value=(visit.query("label")) placeholder="key=value"; }
            label { "Agent" input name="agent" value=(visit.query("agent")); }
            label {
                "Error"
                select name="reason" {
                    option value="" { "Any" }
                    @for reason in reasons {
                        option value=(reason.name().to_lowercase()) selected[reason == present] {
                            (text::words(reason.name(), ""))
                        }
                    }
                }
            }
            @for (label, name) in times {
                @let value = instant(visit.query(name)).map(|time| time.strftime("%Y-%m-%dT%H:%M:%S").to_string());
                label { (label) " (UTC)" input type="datetime-local" step="1" name=(name) value=[value]; }
            }
            label.check {
                input type="checkbox" name="children" value="1" checked[!visit.query("children").is_empty()];
                "Include subagents"
            }
        }
    }
}

fn select<T>(visit: &Visit, label: &str, name: &str, choices: &[Choice<T>]) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "Any" }
                @for (value, label, _) in choices {
                    option value=(value) selected[*value == visit.query(name)] { (label) }
                }
            }
        }
    }
}
