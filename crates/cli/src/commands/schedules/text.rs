//! Schedules and their firings, for people to read.

use std::{collections::BTreeMap, iter};

use rewake_api::v1::{
    Firing, FiringResult, InputState, Schedule, SessionTemplate,
    schedule::{Target, When},
};

use crate::{
    client::{plain_name, plain_time},
    visible::{self, quoted, shell_word},
};

pub fn heading() -> String {
    row(["NAME", "STATE", "NEXT", "LAST", "OUTCOME", "WHEN"])
}

/// One row under [`heading`].
pub fn summary(schedule: &Schedule) -> String {
    let last = schedule.firings.first();
    row([
        &schedule.name,
        state(schedule),
        &plain_time(schedule.next_times.first().copied()),
        &plain_time(last.and_then(|firing| firing.time)),
        &last.map_or("-".into(), outcome),
        &when(schedule),
    ])
}

fn row([name, state, next, last, outcome, when]: [&str; 6]) -> String {
    format!("{name:<24}  {state:<8}  {next:<20}  {last:<20}  {outcome:<11}  {when}")
}

pub fn details(schedule: &Schedule) -> String {
    let prompt = schedule.prompt.clone().unwrap_or_default();
    let mut fields = vec![
        ("name", schedule.name.clone()),
        ("state", state(schedule).into()),
        ("when", when(schedule)),
        ("overlap", if schedule.allow_overlap { "allowed" } else { "skipped" }.into()),
    ];
    match &schedule.target {
        Some(Target::SessionId(id)) => fields.push(("session", shell_word(id))),
        Some(Target::NewSession(template)) => fields.extend(template_fields(template)),
        None => fields.extend(template_fields(&SessionTemplate::default())),
    }
    fields.push(("prompt", quoted(&prompt.text)));
    fields.extend(prompt.files.iter().map(|file| ("file", shell_word(&file.uri))));
    fields.extend(prompt.skills.iter().map(|skill| ("skill", shell_word(skill))));
    fields.push(("schema", visible::json(&prompt.output_schema)));
    fields.extend(schedule.next_times.iter().map(|time| ("next", plain_time(Some(*time)))));
    fields.retain(|(_, value)| !value.is_empty());
    let mut lines: Vec<_> = fields.iter().map(|(name, value)| format!("{name:<12}  {value}")).collect();
    if !schedule.firings.is_empty() {
        lines.extend([String::new(), firings(&schedule.firings)]);
    }
    lines.join("\n")
}

/// Those that are not set are empty.
fn template_fields(template: &SessionTemplate) -> [(&'static str, String); 7] {
    let if_set =
        |text: &str, show: fn(&str) -> String| if text.is_empty() { String::new() } else { show(text) };
    let pairs = |map: &BTreeMap<String, String>| {
        let pairs = map.iter().map(|(key, value)| format!("{}={}", shell_word(key), shell_word(value)));
        pairs.collect::<Vec<_>>().join(" ")
    };
    [
        ("session", "a new one each time".into()),
        ("agent", if_set(&template.agent, shell_word)),
        ("model", template.model.as_ref().map(|model| visible::line(&model.to_string())).unwrap_or_default()),
        ("subject", if_set(&template.subject, shell_word)),
        ("labels", pairs(&template.labels)),
        ("context", pairs(&template.context)),
        ("instructions", if_set(&template.instructions, quoted)),
    ]
}

/// A table with its heading.
pub fn firings(firings: &[Firing]) -> String {
    let row = |[time, outcome, session, input, problem]: [&str; 5]| {
        format!("{time:<20}  {outcome:<11}  {session:<36}  {input:<36}  {problem}").trim_end().to_owned()
    };
    let id = |id: &str| if id.is_empty() { "-".into() } else { shell_word(id) };
    let rows = firings.iter().map(|firing| {
        let (session, input) = (id(&firing.session_id), id(&firing.input_id));
        row([&plain_time(firing.time), &outcome(firing), &session, &input, &problem(firing)])
    });
    let heading = row(["FIRED", "OUTCOME", "SESSION", "INPUT", "PROBLEM"]);
    iter::once(heading).chain(rows).collect::<Vec<_>>().join("\n")
}

pub fn problem(firing: &Firing) -> String {
    let Some(error) = &firing.error else { return String::new() };
    // A provider's message may hold anything.
    format!("{}: {}", error.reason().name(), visible::line(&error.message))
}

fn state(schedule: &Schedule) -> &'static str {
    match (schedule.paused, schedule.next_times.is_empty()) {
        (true, _) => "paused",
        (false, true) => "finished",
        (false, false) => "active",
    }
}

fn when(schedule: &Schedule) -> String {
    let zone = if schedule.time_zone.is_empty() { "UTC" } else { &schedule.time_zone };
    match &schedule.when {
        Some(When::Cron(expression)) => visible::line(&format!("{expression} ({zone})")),
        Some(When::Time(time)) => format!("once, at {}", plain_time(Some(*time))),
        None => "-".into(),
    }
}

fn outcome(firing: &Firing) -> String {
    match (firing.result(), firing.input_state()) {
        (FiringResult::Started, InputState::Unspecified) => "deleted".into(),
        (FiringResult::Started, InputState::Held | InputState::Armed) => "pending".into(),
        (FiringResult::Started, InputState::Promoted) => "running".into(),
        (FiringResult::Started, state) => plain_name(state),
        (result, _) => plain_name(result),
    }
}
