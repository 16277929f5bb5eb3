//! What model requests have used, and the budgets that bound it.

mod budgets;
mod sums;

use maud::{Markup, html};
use rewake_api::v1::{self, UsageGrouping};

pub use sums::chart;

use self::sums::{cost, tokens, weigher};
use super::{
    pieces::{self, counted, heading},
    span::Span,
};
use crate::frame::{Page, Result, Routes, Section, Visit, text, widgets};

/// Each has a label, a value of `by`, and a column's name.
const GROUPINGS: [(&str, &str, &str, UsageGrouping); 4] = [
    ("By day", "", "Day, in UTC", UsageGrouping::Day),
    ("By subject", "subject", "Subject", UsageGrouping::Subject),
    ("By agent", "agent", "Agent", UsageGrouping::Agent),
    ("By model", "model", "Model", UsageGrouping::Model),
];
const PERIODS: [(&str, &str); 4] =
    [("24 hours", "day"), ("7 days", "week"), ("30 days", ""), ("90 days", "quarter")];

pub fn routes() -> Routes {
    Routes::default()
        .view("/spending", show)
        .view("/spending/budgets", budgets::list)
        .action("/spending/budgets", budgets::set)
        .action("/spending/budgets/remove", budgets::remove)
}

/// `by` is `None` on the page of budgets.
fn tabs(visit: &Visit, by: Option<&str>) -> Markup {
    let to = |by: &str| visit.link("/spending", &[("by", by), ("period", visit.query("period"))]);
    let groupings = GROUPINGS.map(|(label, name, ..)| (label, to(name), by == Some(name)));
    pieces::choices(
        "tabs",
        "Views",
        groupings.into_iter().chain([("Budgets", visit.link("/spending/budgets", &[]), by.is_none())]),
    )
}

async fn show(visit: Visit) -> Result<Page> {
    let (_, by, column, grouping) =
        GROUPINGS.into_iter().find(|(_, name, ..)| *name == visit.query("by")).unwrap_or(GROUPINGS[0]);
    let (period, span) = match visit.query("period") {
        period @ "day" => (period, Span::hours(24)),
        period @ "week" => (period, Span::days(7)),
        period @ "quarter" => (period, Span::days(90)),
        _ => ("", Span::days(30)),
    };
    let over_time = visit.admission().sum_usage(span.usage_request()).await?.into_inner();
    let request = v1::SumUsageRequest {
        group_by: grouping.into(),
        end_time: over_time.end_time,
        page_token: visit.query("page").into(),
        ..span.usage_request()
    };
    let grouped = visit.admission().sum_usage(request).await?.into_inner();
    let periods =
        PERIODS.map(|(label, name)| (label, visit.here(&[("period", name), ("page", "")]), name == period));
    let body = html! {
        (heading("Spending", pieces::choices("switch", "Period", periods)))
        (tabs(&visit, Some(by)))
        @if over_time.requests == 0 {
            div.card {
                (widgets::empty("Nothing was spent in this period", html! {
                    "Each request to a model is counted here. "
                    "Choose a longer period, or set a budget before the first."
                }))
            }
        } @else {
            (totals(&over_time))
            (chart(span, &over_time, None))
            (groups(&visit, column, grouping, &grouped))
            @if !grouped.next_page_token.is_empty() || !visit.query("page").is_empty() {
                p.muted { "There are more than one page holds. Pages go by name, and each has its largest first." }
            }
            (widgets::pager(&visit, &grouped.next_page_token))
        }
    };
    Ok(Page::new(Section::Spending, "Spending", body))
}

fn totals(sums: &v1::SumUsageResponse) -> Markup {
    let count = |total| text::count(tokens(total));
    let tiles = [
        ("Cost", cost(sums), "in the prices' currency".into()),
        ("Requests", text::count(sums.requests), "to models".into()),
        (
            "Input tokens",
            count(sums.input_tokens),
            format!("{} from the cache", count(sums.cache_read_tokens)),
        ),
        (
            "Output tokens",
            count(sums.output_tokens),
            format!("{} for reasoning", count(sums.reasoning_tokens)),
        ),
    ];
    html! {
        section.card.tally aria-label="Totals" {
            div.tiles {
                @for (name, number, note) in tiles {
                    div.tile { span { (name) } strong { (number) } small { (note) } }
                }
            }
        }
        @if sums.unknown_cost_requests > 0 {
            p.alert.wait {
                "The cost leaves out " (counted(sums.unknown_cost_requests, "request", "requests"))
                " for which the provider gave no counts, or whose model has no " code { "price" }
                " in the configuration."
            }
        }
    }
}

fn groups(visit: &Visit, column: &str, grouping: UsageGrouping, all: &v1::SumUsageResponse) -> Markup {
    let weight = weigher(all);
    let mut groups: Vec<_> =
        all.groups.iter().filter_map(|group| Some((group.key.as_str(), group.totals.as_ref()?))).collect();
    match grouping {
        UsageGrouping::Day => groups.reverse(),
        _ => groups.sort_by(|(_, one), (_, other)| weight(other).total_cmp(&weight(one))),
    }
    let head = html! {
        th { (column) }
        th.number { "Requests" }
        th.number.wide-only { "Input tokens" }
        th.number.wide-only { "Output tokens" }
        th.number { "Cost" } th.wide-only { "Share" }
    };
    let rows = html! {
        @for (key, sums) in groups {
            @let share = weight(sums) / weight(all).max(f64::MIN_POSITIVE);
            tr {
                td { (group_name(visit, grouping, key)) }
                td.number { (text::count(sums.requests)) }
                td.number.wide-only { (text::count(tokens(sums.input_tokens))) }
                td.number.wide-only { (text::count(tokens(sums.output_tokens))) }
                td.number { (cost(sums)) }
                td.wide-only.share {
                    progress value=(format!("{share:.3}")) aria-hidden="true" {}
                    (format!("{:.0}%", share * 100.0))
                }
            }
        }
    };
    pieces::table("Spending", head, rows)
}

fn group_name(visit: &Visit, grouping: UsageGrouping, key: &str) -> Markup {
    let filter = match grouping {
        UsageGrouping::Subject if key.is_empty() => return html! { span.muted { "No subject" } },
        UsageGrouping::Subject => "subject",
        UsageGrouping::Agent => "agent",
        _ => return text::exact(key),
    };
    match visit.may(rewake_api::Scope::Read) {
        true => {
            html! { a href=(visit.link("/sessions", &[(filter, key), ("children", "1")])) { (text::exact(key)) } }
        }
        false => text::exact(key),
    }
}
