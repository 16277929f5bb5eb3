//! Finding, reading and steering conversations.

use crate::frame::Routes;

pub fn routes() -> Routes {
    Routes::default()
}
