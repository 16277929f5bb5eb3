//! Whether all is well and, if not, what needs looking at, the worst first.

use maud::{Markup, html};
use prost_types::Timestamp;
use rewake_api::v1::{self, WaitReason};

use super::activity::{Activity, sessions};
use crate::{
    frame::{Result, Visit, text},
    operations::{pieces::counted, webhooks},
};

/// Work that is due is taken within moments, so this long a wait is a backlog.
const LATE_SECONDS: i64 = 30;

struct Concern {
    /// Work has stopped, and will not go on by itself.
    is_grave: bool,
    what: String,
    address: Option<String>,
    advice: String,
}

impl Concern {
    fn new(what: impl Into<String>, address: Option<String>, advice: impl Into<String>) -> Self {
        Self { is_grave: false, what: what.into(), address, advice: advice.into() }
    }

    fn grave(self) -> Self {
        Self { is_grave: true, ..self }
    }
}

pub fn verdict(
    visit: &Visit,
    activity: Option<&Activity>,
    status: Option<&Result<v1::GetStatusResponse>>,
) -> Markup {
    let mut concerns = match status {
        Some(Ok(status)) => of_installation(visit, status),
        Some(Err(problem)) => {
            let advice = format!(
                "Without it, no crashed turn goes on, no schedule fires and no webhook is sent. {}",
                problem.message
            );
            vec![Concern::new("Recovery is not answering", None, advice).grave()]
        }
        None => Vec::new(),
    };
    if let Some(activity) = activity {
        concerns.extend(of_tenant(visit, activity, matches!(status, Some(Ok(_)))));
    }
    concerns.sort_by_key(|concern| !concern.is_grave);
    let tone = concerns.first().map_or("good", |worst| if worst.is_grave { "bad" } else { "wait" });
    html! {
        section.card #verdict data-tone=(tone) {
            h2 { @if concerns.is_empty() { "All is well" } @else { "Needs attention" } }
            @if !concerns.is_empty() {
                ul {
                    @for concern in &concerns {
                        li {
                            @if let Some(address) = &concern.address {
                                a href=(address) { (text::exact(&concern.what)) }
                            } @else {
                                strong { (text::exact(&concern.what)) }
                            }
                            ". " span.muted { (text::exact(&concern.advice)) }
                        }
                    }
                }
            }
        }
    }
}

fn is_late(since: Option<Timestamp>) -> bool {
    since.is_some_and(|since| jiff::Timestamp::now().as_second() - since.seconds > LATE_SECONDS)
}

/// The installation's concerns have the quarantine and the backlog of all tenants, so those are not said twice.
fn of_tenant(visit: &Visit, activity: &Activity, knows_installation: bool) -> Vec<Concern> {
    let waits = |reason: &str| sessions(visit, &[("waits", reason)]);
    let some = |number: i64, what: &str, address, advice: &str| {
        (number > 0).then(|| {
            Concern::new(format!("{} {what}", counted(number, "session", "sessions")), Some(address), advice)
        })
    };
    let quarantined = if knows_installation { 0 } else { activity.counts.quarantined };
    let has_backlog = !knows_installation && is_late(activity.counts.oldest_due_time);
    let concerns = [
        some(
            if has_backlog { activity.counts.due } else { 0 },
            "queueing for a runner",
            sessions(visit, &[("status", "due")]),
            "The runners are down or full, or this tenant is at its limit. An operator can tell which.",
        ),
        some(
            quarantined,
            "in quarantine",
            sessions(visit, &[("status", "quarantined")]),
            "An operator can retry or discard the work.",
        )
        .map(Concern::grave),
        some(
            activity.waiting_for(WaitReason::Provider),
            "waiting for a provider that is down",
            waits("provider"),
            "The work goes on once it is back.",
        ),
        some(
            activity.waiting_for(WaitReason::Budget),
            "over budget",
            waits("budget"),
            "The work goes on once the budget is raised, or its period ends.",
        ),
        some(
            activity.counts.failed,
            &format!("failed {}", activity.period()),
            activity.failed_link(visit),
            "Mend the cause, then retry the turn.",
        ),
    ];
    concerns.into_iter().flatten().collect()
}

fn of_installation(visit: &Visit, status: &v1::GetStatusResponse) -> Vec<Concern> {
    let mut concerns = Vec::new();
    if status.runners == 0 {
        concerns.push(
            Concern::new("No runner is up", None, "Prompts are kept, and run once you start one.").grave(),
        );
    } else if is_late(status.oldest_due_time) {
        concerns.push(Concern::new(
            "Sessions are queueing for a runner",
            None,
            "Add runners, or check the tenants' limits.",
        ));
    }
    if status.quarantined > 0 {
        let what = format!("{} in quarantine", counted(status.quarantined, "session", "sessions"));
        concerns.push(
            Concern::new(
                what,
                Some(visit.link("/quarantine", &[])),
                "That counts all tenants. Retry or discard the work.",
            )
            .grave(),
        );
    }
    if is_late(status.oldest_due_schedule_time) {
        concerns.push(Concern::new(
            "Schedules are firing late",
            None,
            "Many are due at once, or Recovery's log says what is wrong.",
        ));
    }
    if status.pools.iter().any(|pool| pool.waiting_calls > 0 && pool.workers == 0) {
        concerns.push(
            Concern::new(
                "Calls wait in a pool that has no worker",
                Some("#pools".into()),
                "Start a worker that has their tools.",
            )
            .grave(),
        );
    }
    for webhook in &status.webhooks {
        let deliveries = |number: i32, how: &str| {
            format!("{} to {} {how}", counted(number, "delivery", "deliveries"), webhook.name)
        };
        if webhook.failed > 0 {
            let address = webhooks::link(visit, &webhook.name, true);
            concerns.push(Concern::new(
                deliveries(webhook.failed, "failed"),
                Some(address),
                "Mend the endpoint, then send again.",
            ));
        }
        if is_late(webhook.oldest_waiting_time) {
            let address = webhooks::link(visit, &webhook.name, false);
            concerns.push(Concern::new(
                deliveries(webhook.waiting, "still waiting"),
                Some(address),
                "Check the endpoint. Rewake keeps trying.",
            ));
        }
    }
    concerns
}
