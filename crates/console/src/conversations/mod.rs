//! Finding, reading and steering conversations.

mod actions;
mod calls;
mod composer;
mod conversation;
mod excerpt;
mod files;
mod filter;
mod heading;
mod log;
mod markdown;
mod messages;
mod new_chat;
mod panel;
mod search;
mod settings;
mod standing;
mod step;
mod story;
mod timeline;
mod tree;
mod usage;

use crate::frame::{Routes, Visit, segment};

pub fn routes() -> Routes {
    Routes::default()
        .view("/sessions", search::view)
        .view("/new", new_chat::view)
        .prompt("/new", new_chat::start)
        .view("/sessions/{id}", conversation::view)
        .view("/sessions/{id}/details", panel::view)
        .view("/sessions/{id}/timeline", timeline::view)
        .view("/sessions/{id}/messages/{message}", step::whole_message)
        .view("/sessions/{id}/steps/{message}", step::context)
        .download("/sessions/{id}/files/{file}", files::download)
        .prompt("/sessions/{id}/prompt", actions::prompt)
        .action("/sessions/{id}/inputs/{input}/cancel", actions::cancel_input)
        .action("/sessions/{id}/interrupt", actions::interrupt)
        .action("/sessions/{id}/resume", actions::resume)
        .action("/sessions/{id}/retry", actions::retry)
        .action("/sessions/{id}/messages/{message}/fork", actions::fork)
        .action("/sessions/{id}/agent", actions::switch_agent)
        .action("/sessions/{id}/model", actions::switch_model)
        .action("/sessions/{id}/title", actions::rename)
        .action("/sessions/{id}/delete", actions::delete)
}

/// The session that the address names.
fn session_id(visit: &Visit) -> String {
    visit.parameter("id").into()
}

/// An address below that session's.
fn below(visit: &Visit, segments: &[&str], query: &[(&str, &str)]) -> String {
    let rest: Vec<_> = segments.iter().copied().map(segment).collect();
    visit.link(&format!("/sessions/{}/{}", segment(visit.parameter("id")), rest.join("/")), query)
}
