//! The overview, the inbox, agents, spending, schedules, deliveries and the quarantine.

use crate::frame::Routes;

pub fn routes() -> Routes {
    Routes::default()
}
