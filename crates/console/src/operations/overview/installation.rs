//! What an operator sees beside the tenant's own numbers: the runners, pools and webhooks of all tenants.

use maud::{Markup, html};
use rewake_api::v1;

use crate::{
    frame::{
        Visit, text,
        widgets::{self, Tone},
    },
    operations::{pieces, webhooks},
};

pub fn panels(visit: &Visit, status: &v1::GetStatusResponse) -> Markup {
    let none = |next: Markup| html! { p.card.muted { (next) } };
    html! {
        section #runners {
            h2 { "Runners " span.muted { "of all tenants" } }
            @if status.runner_statuses.is_empty() {
                (none(html! { "None is running. Start one with " code { "rewake runner" } "." }))
            } @else {
                (runners(&status.runner_statuses))
            }
        }
        section #pools {
            h2 { "Pools of workers " span.muted { "of all tenants" } }
            @if status.pools.is_empty() {
                (none(html! {
                    "No worker is connected, and no call waits for one. " code { "rewake worker" }
                    " runs tools on your own machines."
                }))
            } @else {
                (pools(&status.pools))
            }
        }
        section #webhooks {
            h2 { "Webhooks " span.muted { "of all tenants" } }
            @if status.webhooks.is_empty() {
                (none(html! {
                    "There are none. Add " code { "[webhooks.NAME]" }
                    " to the configuration to be told of answers and requests."
                }))
            } @else {
                (webhooks::table(visit, &status.webhooks))
            }
        }
    }
}

/// Nobody clicks in these two, so their rows may come and go.
fn runners(runners: &[v1::RunnerStatus]) -> Markup {
    let rows = html! {
        @for runner in runners {
            tr data-key=(runner.id) {
                td { span.mono { (text::exact(&runner.id)) } div.muted { (text::exact(&runner.url)) } }
                td {
                    @if runner.draining {
                        (widgets::badge(Tone::Wait, "Draining"))
                    } @else {
                        (widgets::badge(Tone::Good, "Up"))
                    }
                }
                td.number { (text::count(runner.sessions)) }
            }
        }
    };
    pieces::changing_table("Runners", html! { th { "Runner" } th { "State" } th.number { "Sessions" } }, rows)
}

fn pools(pools: &[v1::PoolStatus]) -> Markup {
    let head =
        html! { th { "Pool" } th.number { "Workers" } th.number { "Running" } th.number { "Waiting" } };
    let rows = html! {
        @for pool in pools {
            tr data-key=(format!("{}/{}", pool.pool, pool.tenant)) {
                td {
                    (text::exact(&pool.pool)) span.muted { " of " (text::exact(&pool.tenant)) }
                    @if pool.waiting_calls > 0 {
                        div.muted {
                            "Calls to " (text::exact(&pool.waiting_tools.join(", "))) " wait since "
                            (text::time(pool.oldest_waiting_time))
                        }
                    }
                }
                td.number {
                    @if pool.workers == 0 {
                        (widgets::badge(Tone::Bad, "None"))
                    } @else {
                        (text::count(pool.workers))
                    }
                }
                td.number { (text::count(pool.running_calls)) }
                td.number { (text::count(pool.waiting_calls)) }
            }
        }
    };
    pieces::changing_table("Pools", head, rows)
}
