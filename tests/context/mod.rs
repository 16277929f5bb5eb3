//! What the model sees of a long conversation: compaction, epochs, forks and revisions.

mod bad_input;
mod compaction;
#[cfg(debug_assertions)]
mod crashes;
mod epochs;
mod forks;
mod overflow;
mod requests;
#[cfg(debug_assertions)]
mod revisions;
mod skills;

use tonic::{Response, Status};
use v1::{CompactionCause, message};

use crate::harness::*;

const WINDOW: &str = "providers.local.context_window = 2048";
/// What a model with that window takes, at four bytes to a token.
const WINDOW_BYTES: usize = 4 * 2048;
const TOO_LONG: &str = "prompt is too long";

fn is_summary(request: &ModelRequest) -> bool {
    request.system.starts_with("You summarise")
}

fn summary_requests(cluster: &Cluster) -> Vec<std::sync::Arc<ModelRequest>> {
    cluster.model.requests().all().into_iter().filter(|request| is_summary(request)).collect()
}

fn last_request(cluster: &Cluster) -> std::sync::Arc<ModelRequest> {
    cluster.model.requests().all().pop().expect("the model was asked")
}

fn fits(request: &ModelRequest) -> bool {
    request.json["messages"].to_string().len() <= WINDOW_BYTES
}

/// Refuses what does not fit its window, numbers its summaries by request, and calls a tool on "use".
fn small_model(request: &ModelRequest) -> Completion {
    if !fits(request) {
        Completion::error(400, TOO_LONG)
    } else if is_summary(request) {
        Completion::say(format!("gist {}.", request.index))
    } else if request.last_user_text() == "use" && !request.follows_tool() {
        Completion::new().call("work", "{}")
    } else {
        Completion::say("ok")
    }
}

/// About a tenth of the window.
fn long_prompt(number: usize) -> String {
    format!("prompt {number}: {}", "word ".repeat(120))
}

/// Each message as "kind: text".
fn outline(messages: &[v1::Message]) -> Vec<String> {
    let line = |message: &v1::Message| match message.kind.as_ref().unwrap() {
        message::Kind::User(_) => format!("user: {}", message.text()),
        message::Kind::Assistant(_) => format!("assistant: {}", message.text()),
        message::Kind::Summary(summary) => format!("summary: {}", summary.text),
        message::Kind::System(system) => format!("system: {}", system.text),
    };
    messages.iter().map(line).collect()
}

async fn causes(session: &Session) -> Vec<CompactionCause> {
    events_of!(session.events().await, CompactionStarted).iter().map(v1::CompactionStarted::cause).collect()
}

async fn request_compaction(session: &Session) {
    session.client().compact(v1::CompactRequest { session_id: session.id.clone() }).soon().await.unwrap();
}

async fn compact(session: &Session) {
    request_compaction(session).await;
    session.wait().await;
}

async fn instruct(session: &Session, instructions: &str) {
    let request =
        v1::SetInstructionsRequest { session_id: session.id.clone(), instructions: instructions.into() };
    session.client().set_instructions(request).soon().await.unwrap();
}

async fn context_page(
    session: &Session,
    page_size: i32,
    token: &str,
) -> Result<v1::GetContextResponse, Status> {
    let request = v1::GetContextRequest {
        session_id: session.id.clone(),
        page_size,
        page_token: token.into(),
        ..Default::default()
    };
    session.client().get_context(request).soon().await.map(Response::into_inner)
}

async fn context(session: &Session) -> v1::GetContextResponse {
    context_page(session, 1000, "").await.unwrap()
}

async fn try_fork(parent: &Session, message_id: &str, id: &str) -> Result<v1::Session, Status> {
    let (session_id, message_id, fork_session_id) = (parent.id.clone(), message_id.into(), id.into());
    let request = v1::ForkSessionRequest { session_id, message_id, fork_session_id };
    parent.client().fork_session(request).soon().await.map(Response::into_inner)
}

async fn fork(parent: &Session, message_id: &str, id: &str) -> Session {
    let created = try_fork(parent, message_id, id).await.unwrap();
    assert_eq!((created.status(), &created.parent_session_id), (SessionStatus::Idle, &parent.id));
    let mut fork = parent.clone();
    fork.id = created.id;
    fork
}
