//! This build after the last release, and beside the next. `tests/upgrades/build` makes those two programs.

mod from_release;
mod refolding;
mod rolling;

use crate::harness::*;

/// Calls each tool that a prompt names after "use", and else echoes it.
fn echoing(request: &ModelRequest) -> Completion {
    match request.last_user_text().strip_prefix("use ") {
        Some(tool) if !request.follows_tool() => Completion::new().call(tool, "{}"),
        _ => Completion::say(format!("re: {}", request.last_user_text())),
    }
}
