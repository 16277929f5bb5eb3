//! Where a conversation's time and money went.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, UNIX_EPOCH},
};

use maud::{Markup, html};
use rewake_api::v1;

use super::{
    below,
    heading::{self, Tab},
    log,
    story::{self, Activity, Entry, Link, Mood},
    usage,
};
use crate::frame::{Live, Page, Problem, Result, Section, Visit, text};

const PAGE_EVENTS: i64 = 500;
/// Read beyond a page, for the ends of what began on it.
const EVENTS_AHEAD: i64 = 200;
/// Each with its class and its name.
const ACTIVITIES: [(Activity, &str, &str); 6] = [
    (Activity::Model, "model", "The model"),
    (Activity::Tool, "tool", "Tools"),
    (Activity::Subagent, "subagent", "Subagents"),
    (Activity::Reply, "reply", "Waiting for replies"),
    (Activity::Setback, "setback", "Retries, outages and other setbacks"),
    (Activity::Queue, "queue", "Waiting for a runner or worker"),
];

struct Chart<'a> {
    visit: &'a Visit,
    costs: HashMap<i64, f64>,
    /// The present, or else the time of the last event that was read. What is still open is drawn up to it.
    latest: Duration,
    reaches_end: bool,
}

pub async fn view(visit: Visit) -> Result<Page> {
    let (visit, is_latest) = (&visit, visit.query("after").is_empty());
    let session = heading::session(visit).await?;
    let after = match visit.query("after").parse::<i64>() {
        Ok(after) if (0..session.last_seq).contains(&after) => after,
        _ if is_latest => (session.last_seq - PAGE_EVENTS).max(0),
        _ => {
            return Err(Problem::invalid(format!(
                "Give \"after\" as a number from 0 to {}.",
                session.last_seq - 1
            )));
        }
    };
    let events = log::read(visit, after, session.last_seq.min(after + PAGE_EVENTS + EVENTS_AHEAD)).await?;
    let (costs, totals) = tokio::join!(usage::costs(visit, &events), usage::totals(visit, &session));
    let (last_read, latest) =
        events.last().map(|event| (event.seq, story::time_of(event))).unwrap_or_default();
    let shown = after..last_read.min(after + PAGE_EVENTS);
    let mut entries = story::tell(&events);
    entries.retain(|entry| entry.seq <= shown.end);
    let reaches_end = last_read == session.last_seq;
    let latest = if reaches_end { latest.max(UNIX_EPOCH.elapsed().unwrap_or_default()) } else { latest };
    let chart = Chart { visit, costs, latest, reaches_end };
    let body = html! {
        (heading::render(visit, &session, Some(Tab::Timeline)))
        div.totals {
            section.card.stack #time {
                h2 { "Time" @if shown != (0..session.last_seq) { span.muted { " on this page" } } }
                (chart.time_spent(&entries))
            }
            @if let Some(totals) = totals {
                section.card.stack #money { h2 { "Cost" span.muted { " in all" } } (money(&totals)) }
            }
        }
        (pages(visit, &shown, session.last_seq))
        ol.timeline.card.flush #timeline data-log {
            @for (position, turn) in entries.split_inclusive(|entry| entry.ends_turn).enumerate() {
                (chart.turn(turn, position > 0 || after == 0))
            }
        }
    };
    let live = if is_latest { heading::live(&session) } else { Live::Never };
    Ok(Page::new(Section::Conversations, format!("Timeline of {}", heading::title(&session)), body)
        .live(live))
}

fn pages(visit: &Visit, shown: &Range<i64>, last_seq: i64) -> Markup {
    let after = |seq: i64| visit.here(&[("after", &seq.max(0).to_string())]);
    html! {
        @if *shown != (0..last_seq) {
            nav.row #pages aria-label="Pages" {
                @if shown.start > 0 {
                    a.button href=(after(0)) { "First" }
                    a.button href=(after(shown.start - PAGE_EVENTS)) rel="prev" { "Earlier" }
                }
                @if shown.end < last_seq {
                    a.button href=(after(shown.end)) rel="next" { "Later" }
                    a.button href=(visit.here(&[("after", "")])) { "Latest" }
                }
                span.muted {
                    "Events " (text::count(shown.start + 1)) " to " (text::count(shown.end)) " of "
                    (text::count(last_seq))
                }
            }
        }
    }
}

fn money(totals: &v1::SumUsageResponse) -> Markup {
    let cells = |totals: &v1::SumUsageResponse| {
        html! {
            td.number { (text::count(totals.requests)) }
            td.number.wide-only { (usage::count(totals.input_tokens)) }
            td.number.wide-only { (usage::count(totals.output_tokens)) }
            td.number { (usage::cost(totals)) }
        }
    };
    html! {
        table {
            thead {
                tr {
                    th { "Model" }
                    th.number { "Requests" }
                    th.number.wide-only { "Tokens in" }
                    th.number.wide-only { "Tokens out" }
                    th.number { "Cost" }
                }
            }
            tbody {
                @for group in &totals.groups {
                    @if let Some(totals) = &group.totals { tr { td { (text::exact(&group.key)) } (cells(totals)) } }
                }
                @if totals.groups.len() != 1 { tr { td { strong { "Total" } } (cells(totals)) } }
            }
        }
    }
}

impl Chart<'_> {
    fn span(&self, entry: &Entry) -> Range<Duration> {
        entry.start..entry.end.unwrap_or(self.latest).max(entry.start)
    }

    /// Time in which several things of one kind went on counts once.
    fn time_on(&self, activity: Activity, entries: &[Entry]) -> Duration {
        let (mut total, mut counted_to) = (Duration::ZERO, Duration::ZERO);
        for span in
            entries.iter().filter(|entry| entry.activity == Some(activity)).map(|entry| self.span(entry))
        {
            total += span.end.saturating_sub(span.start.max(counted_to));
            counted_to = counted_to.max(span.end);
        }
        total
    }

    fn time_spent(&self, entries: &[Entry]) -> Markup {
        let shares = ACTIVITIES.map(|(activity, class, name)| (class, name, self.time_on(activity, entries)));
        let longest = shares.iter().map(|(.., time)| *time).max().unwrap_or_default();
        html! {
            @if longest.is_zero() { p.muted { "Nothing has taken any time yet." } }
            div.shares {
                @for (class, name, time) in shares.into_iter().filter(|(.., time)| !time.is_zero()) {
                    div data-key=(class) {
                        span { (name) }
                        (bar(class, &(Duration::ZERO..time), &(Duration::ZERO..longest)))
                        span.number { (text::duration(time)) }
                    }
                }
            }
        }
    }

    /// Each turn has its own scale, so that the pauses between turns take no room.
    fn turn(&self, entries: &[Entry], has_start: bool) -> Markup {
        let spans = || entries.iter().filter(|entry| entry.activity.is_some()).map(|entry| self.span(entry));
        let start = spans().map(|span| span.start).min();
        let ending =
            entries.last().filter(|entry| entry.ends_turn).map(|entry| entry.end.unwrap_or(entry.start));
        let scale =
            start.unwrap_or_default()..ending.or(spans().map(|span| span.end).max()).unwrap_or_default();
        let cost = entries.iter().filter_map(|entry| self.cost(entry)).reduce(|sum, cost| sum + cost);
        let has_tasks = entries.iter().any(|entry| entry.activity == Some(Activity::Subagent));
        let (before, during) =
            entries.split_at(entries.iter().take_while(|entry| entry.activity.is_none()).count());
        html! {
            @for entry in before { (self.row(entry, &scale)) }
            @if let Some(first) = during.first().filter(|first| has_start && !first.ends_turn) {
                li.turn data-key={ "turn-" (first.seq) } {
                    (clock(scale.start))
                    div { "Turn" @if has_tasks && cost.is_some() { " " span.muted { "Its subagents' costs are in their own timelines." } } }
                    span.track {}
                    span.number { (text::duration(scale.end.saturating_sub(scale.start))) }
                    span.number.cost { (priced(cost)) }
                }
            }
            @for entry in during { (self.row(entry, &scale)) }
        }
    }

    fn row(&self, entry: &Entry, scale: &Range<Duration>) -> Markup {
        let class = ACTIVITIES
            .iter()
            .find(|(activity, ..)| Some(*activity) == entry.activity)
            .map(|(_, class, _)| *class);
        let address = entry.link.as_ref().map(|link| match link {
            Link::Step(id) => below(self.visit, &["steps", id], &[]),
            Link::Message(id) => below(self.visit, &["messages", id], &[]),
            Link::Session(id) => self.visit.session_link(id),
        });
        let span = self.span(entry);
        html! {
            li.notable[entry.mood == Mood::Notable].bad[entry.mood == Mood::Bad]
                data-key={ (entry.seq) (class.unwrap_or_default()) }
            {
                (clock(entry.start))
                div {
                    @if let Some(address) = address {
                        a.what href=(address) { (text::exact(&entry.words)) }
                    } @else {
                        span.what { (text::exact(&entry.words)) }
                    }
                    @if !entry.detail.is_empty() { " " span.muted { (text::prose(&entry.detail)) } }
                }
                span.track { @if let Some(class) = class { (bar(class, &span, scale)) } }
                span.number {
                    @if entry.end.is_some() { (text::duration(span.end - span.start)) }
                    @else if class.is_some() && self.reaches_end { "ongoing" }
                    @else if class.is_some() { "> " (text::duration(span.end - span.start)) }
                }
                span.number.cost { (priced(self.cost(entry))) }
            }
        }
    }

    fn cost(&self, entry: &Entry) -> Option<f64> {
        self.costs.get(&entry.end_seq).copied()
    }
}

fn bar(class: &str, span: &Range<Duration>, scale: &Range<Duration>) -> Markup {
    const NARROWEST: f64 = 0.8;
    let length = scale.end.saturating_sub(scale.start).max(Duration::from_millis(1));
    let percent =
        |time: Duration| (100.0 * time.saturating_sub(scale.start).div_duration_f64(length)).min(100.0);
    let left = percent(span.start).min(100.0 - NARROWEST);
    let width = (percent(span.end) - left).max(NARROWEST);
    html! {
        svg class={ "span on-" (class) } aria-hidden="true" {
            rect x=(format!("{left:.1}%")) width=(format!("{width:.1}%")) height="100%" rx="2" {}
        }
    }
}

fn clock(time: Duration) -> Markup {
    text::time(Some((UNIX_EPOCH + time).into()))
}

fn priced(cost: Option<f64>) -> String {
    cost.map(|cost| text::cost(&cost.to_string())).unwrap_or_default()
}
