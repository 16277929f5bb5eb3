//! The overview, the inbox, agents, spending, schedules, deliveries and the quarantine.

mod agents;
mod chart;
mod inbox;
mod overview;
mod pieces;
mod quarantine;
mod schedules;
mod span;
mod spending;
mod tenants;
mod webhooks;

pub use inbox::request_card;

use crate::frame::Routes;

pub fn routes() -> Routes {
    Routes::default()
        .view("/", overview::show)
        .view("/tenants", tenants::list)
        .merge(agents::routes())
        .merge(inbox::routes())
        .merge(quarantine::routes())
        .merge(schedules::routes())
        .merge(spending::routes())
        .merge(webhooks::routes())
}
