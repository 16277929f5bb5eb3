//! The tenant's numbers and charts. A count of sessions links to their list, and one of turns to the nearest list.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, WaitReason},
};

use super::providers::{self, Provider};
use crate::{
    frame::{Problem, Result, Visit, text, widgets},
    operations::{
        chart::{self, Chart, Series},
        span::Span,
        spending,
    },
};

const WAITS: [(WaitReason, &str); 5] = [
    (WaitReason::Reply, "reply"),
    (WaitReason::Worker, "worker"),
    (WaitReason::Child, "child"),
    (WaitReason::Provider, "provider"),
    (WaitReason::Budget, "budget"),
];

pub struct Activity {
    pub counts: v1::Overview,
    pub providers: Vec<Provider>,
    /// The tenant has no session.
    pub is_fresh: bool,
    span: Span,
    /// `None` if the visitor may not see it.
    usage: Option<Result<v1::SumUsageResponse>>,
}

/// Children count like any session, so the list must have them too.
pub fn sessions(visit: &Visit, filter: &[(&str, &str)]) -> String {
    visit.link("/sessions", &[filter, &[("children", "1")]].concat())
}

impl Activity {
    /// `None` if the visitor may not read sessions.
    pub async fn read(visit: &Visit, span: Span) -> Result<Option<Self>> {
        if !visit.may(Scope::Read) {
            return Ok(None);
        }
        let request = v1::GetOverviewRequest { start_time: Some(span.start()), by_day: span.is_by_day() };
        let counts = visit.admission().get_overview(request).await?.into_inner();
        let any = v1::ListSessionsRequest { page_size: 1, include_children: true, ..Default::default() };
        let is_fresh = counts.periods.is_empty()
            && visit.admission().list_sessions(any).await?.get_ref().sessions.is_empty();
        let usage = match visit.may(Scope::Manage) {
            true => Some(
                visit
                    .admission()
                    .sum_usage(span.usage_request())
                    .await
                    .map(tonic::Response::into_inner)
                    .map_err(Problem::from),
            ),
            false => None,
        };
        let mut activity = Self { counts, providers: Vec::new(), is_fresh, span, usage };
        let any_waits = activity.waiting_for(WaitReason::Provider) > 0;
        activity.providers = providers::read(visit, &activity.counts.providers, any_waits).await?;
        Ok(Some(activity))
    }

    pub fn waiting_for(&self, reason: WaitReason) -> i64 {
        self.counts.parked.iter().find(|count| count.reason() == reason).map_or(0, |count| count.sessions)
    }

    pub fn failed_link(&self, visit: &Visit) -> String {
        sessions(visit, &[("outcome", "failed"), ("ended_from", &self.span.start().to_string())])
    }

    pub fn period(&self) -> &'static str {
        if self.span.is_by_day() { "in the last 30 days" } else { "in the last 24 hours" }
    }

    pub fn tiles(&self, visit: &Visit) -> Markup {
        let counts = &self.counts;
        let with_status = |status: &str| sessions(visit, &[("status", status)]);
        let tiles = [
            ("Running", counts.running, "busy", "on a runner now", with_status("running")),
            ("Starting", counts.due, "busy", "waiting for a runner", with_status("due")),
            (
                "Waiting",
                counts.parked.iter().map(|count| count.sessions).sum(),
                "wait",
                "parked, at no cost",
                with_status("parked"),
            ),
            ("Failed", counts.failed, "bad", self.period(), self.failed_link(visit)),
            (
                "Quarantined",
                counts.quarantined,
                "bad",
                "set aside for an operator",
                with_status("quarantined"),
            ),
        ];
        html! {
            section.card.tally aria-label="Sessions" {
                div.tiles {
                    @for (name, number, tone, note, address) in tiles {
                        a.tile href=(address) data-tone=[(number > 0).then_some(tone)] {
                            span { (name) }
                            strong { (text::count(number)) }
                            small { (note) }
                        }
                    }
                }
                div.waits {
                    span.muted { "Why they wait" }
                    @for (reason, name) in WAITS {
                        @let number = self.waiting_for(reason);
                        a href=(sessions(visit, &[("waits", name)])) data-tone=[(number > 0).then_some("wait")] {
                            (widgets::waiting_for(reason)) " " strong { (text::count(number)) }
                        }
                    }
                }
            }
        }
    }

    pub fn charts(&self, visit: &Visit) -> Markup {
        let answered = || self.series("Answered", "answered", |period| period.answered);
        let stopped = || self.series("Stopped", "stopped", |period| period.interrupted);
        let failed = || self.series("Failed", "failed", |period| period.failed);
        let active_link = sessions(visit, &[("from", &self.span.start().to_string())]);
        let draw = |title, series: Vec<Series>, address: String, list: &str| {
            let total = chart::whole(series.iter().flat_map(|series| &series.values).sum());
            let link = html! { a href=(address) title={ (list) " " (self.period()) } { (total) } };
            Chart { title, span: self.span, series, format: chart::whole }.draw(link)
        };
        let spending_link =
            visit.link("/spending", &[("period", if self.span.is_by_day() { "" } else { "day" })]);
        html! {
            div.charts {
                (draw("Turns", vec![answered(), stopped(), failed()], active_link, "Sessions that were prompted"))
                (draw("Failed turns", vec![failed()], self.failed_link(visit), "Sessions whose last turn failed"))
                @match &self.usage {
                    Some(Ok(usage)) => { (spending::chart(self.span, usage, Some(&spending_link))) }
                    Some(Err(problem)) => {
                        div.card { (widgets::empty("The cost is not known", text::exact(&problem.message))) }
                    }
                    None => {}
                }
            }
            @if self.counts.counted_from_time.is_some() {
                p.muted #counted {
                    "There were too many turns to count, so those before "
                    (text::time(self.counts.counted_from_time)) " are left out."
                }
            } @else if self.span.is_by_day() {
                p.muted #counted {
                    "Turns are counted for as long as the feed is kept: 7 days, unless "
                    code { "retention.notices" } " says otherwise."
                }
            }
        }
    }

    fn series(&self, name: &'static str, class: &'static str, count: fn(&v1::TurnCount) -> i64) -> Series {
        let at = |second| {
            self.counts
                .periods
                .iter()
                .find(|period| period.start_time.is_some_and(|start| start.seconds == second))
        };
        Series {
            name,
            class,
            values: self.span.seconds().map(|second| at(second).map_or(0, count) as f64).collect(),
        }
    }
}
