//! Reading sums of usage. Where nothing has a price, tokens stand in for money.

use maud::{Markup, html};
use rewake_api::v1::{SumUsageResponse, TokenTotal};

use crate::{
    frame::text,
    operations::{
        chart::{Chart, Series, whole},
        span::Span,
    },
};

fn is_unpriced(sums: &SumUsageResponse) -> bool {
    sums.requests > 0 && sums.unknown_cost_requests == sums.requests
}

pub fn cost(sums: &SumUsageResponse) -> String {
    if is_unpriced(sums) { "unknown".into() } else { text::cost(&sums.cost) }
}

pub fn tokens(total: Option<TokenTotal>) -> i64 {
    total.map_or(0, |total| total.sum)
}

/// What the parts of `all` are compared by.
pub fn weigher(all: &SumUsageResponse) -> fn(&SumUsageResponse) -> f64 {
    match is_unpriced(all) {
        true => |sums| (tokens(sums.input_tokens) + tokens(sums.output_tokens)) as f64,
        false => |sums| sums.cost.parse().unwrap_or_default(),
    }
}

/// Of what the span's own request got. The total links to `address`.
pub fn chart(span: Span, usage: &SumUsageResponse, address: Option<&str>) -> Markup {
    let weight = weigher(usage);
    let (title, format): (_, fn(f64) -> String) =
        if is_unpriced(usage) { ("Tokens", whole) } else { ("Cost", |cost| text::cost(&cost.to_string())) };
    let sums_of = |key: &String| {
        usage.groups.iter().find(|group| group.key == *key).and_then(|group| group.totals.as_ref())
    };
    let values = span.usage_keys().iter().map(|key| sums_of(key).map_or(0.0, weight)).collect();
    let total = html! { @if let Some(address) = address { a href=(address) { (format(weight(usage))) } } };
    Chart { title, span, series: vec![Series { name: title, class: "spent", values }], format }.draw(total)
}
