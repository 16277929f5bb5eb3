//! What a conversation has used, and what that cost. It takes the scope `manage` to know.

use std::collections::HashMap;

use maud::{Markup, html};
use prost_types::Timestamp;
use rewake_api::{Scope, v1};

use super::session_id;
use crate::frame::{Visit, text};

/// Records have the database's time, and events that of their process.
const CLOCK_MARGIN_SECONDS: i64 = 30;
const MAX_PAGES: usize = 10;

/// By model, and with the subagents' unless it is one itself. A page does without if they cannot be had.
pub async fn totals(visit: &Visit, session: &v1::Session) -> Option<v1::SumUsageResponse> {
    if !visit.may(Scope::Manage) {
        return None;
    }
    let request = v1::SumUsageRequest {
        session_id: session.id.clone(),
        include_children: session.caller.is_none(),
        group_by: v1::UsageGrouping::Model.into(),
        ..Default::default()
    };
    Some(visit.admission().sum_usage(request).await.ok()?.into_inner())
}

/// What each model request among these events cost, by the `seq` of its end.
pub async fn costs(visit: &Visit, events: &[v1::Event]) -> HashMap<i64, f64> {
    let mut costs = HashMap::new();
    let Some((first, last)) = events.first().zip(events.last()).filter(|_| visit.may(Scope::Manage)) else {
        return costs;
    };
    let start_time =
        first.create_time.map(|time| Timestamp { seconds: time.seconds - CLOCK_MARGIN_SECONDS, nanos: 0 });
    let mut request = v1::ListUsageRequest {
        session_id: session_id(visit),
        start_time,
        page_size: 1000,
        ..Default::default()
    };
    for _ in 0..MAX_PAGES {
        let Ok(page) = visit.admission().list_usage(request.clone()).await else { break };
        let v1::ListUsageResponse { records, next_page_token } = page.into_inner();
        costs
            .extend(records.iter().filter_map(|record| Some((record.seq, record.cost.parse::<f64>().ok()?))));
        if next_page_token.is_empty() || records.last().is_some_and(|record| record.seq >= last.seq) {
            break;
        }
        request.page_token = next_page_token;
    }
    costs
}

pub fn facts(totals: &v1::SumUsageResponse) -> Markup {
    let cached = totals.cache_read_tokens.map_or(0, |total| total.sum);
    html! {
        dl.facts {
            dt { "Cost" } dd { (cost(totals)) }
            dt { "Requests" } dd { (text::count(totals.requests)) }
            dt { "Tokens in" }
            dd { (count(totals.input_tokens)) @if cached > 0 { span.muted { " (" (text::count(cached)) " cached)" } } }
            dt { "Tokens out" } dd { (count(totals.output_tokens)) }
        }
    }
}

pub fn cost(totals: &v1::SumUsageResponse) -> Markup {
    html! {
        @match totals.unknown_cost_requests {
            0 => { (text::cost(&totals.cost)) }
            unknown if unknown == totals.requests => { span.muted { "Unknown" } }
            unknown => { (text::cost(&totals.cost)) span.muted { " + " (text::count(unknown)) " unknown" } }
        }
    }
}

pub fn count(total: Option<v1::TokenTotal>) -> String {
    match total.unwrap_or_default() {
        v1::TokenTotal { sum: 0, unknown_requests: 1.. } => "–".into(),
        total => text::count(total.sum),
    }
}

/// Of one request, if the provider said.
pub fn tokens(usage: &v1::Usage) -> Option<String> {
    Some(format!("{} in, {} out", text::count(usage.input_tokens?), text::count(usage.output_tokens?)))
}
