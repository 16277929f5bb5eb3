//! A provider for each wire format, and the calls that choose among them.

use std::sync::Arc;

use crate::harness::*;

/// Each provider is named after its format.
pub const APIS: [&str; 3] = ["openai-chat", "anthropic", "openai-responses"];
pub const MAX_ATTEMPTS: usize = 4;

/// Sets these keys, one a line, for each of the providers.
pub fn for_each_provider(keys: &str) -> String {
    APIS.map(|api| format!("[providers.{api}]\napi = '{api}'\n{keys}\n")).concat()
}

pub fn with_formats(builder: Builder) -> Builder {
    let retry =
        format!("retry = {{ first_delay = '20ms', max_delay = '50ms', max_attempts = {MAX_ATTEMPTS} }}");
    builder.config(&for_each_provider(&format!("base_url = '$MODEL_URL'\n{retry}")))
}

/// A model that gives each session on one of the providers these replies in order, and then the last again.
pub fn replying_in_each_format(replies: impl Into<Vec<Completion>>) -> Builder {
    let (replies, paths) = (replies.into(), std::sync::Mutex::new(Vec::new()));
    with_formats(Cluster::with_model(move |request| {
        let mut paths = paths.lock().unwrap();
        let earlier = paths.iter().filter(|path| **path == request.path).count();
        paths.push(request.path);
        replies[earlier.min(replies.len() - 1)].clone()
    }))
}

/// A new session on the provider's model `m`.
pub async fn session_on(cluster: &Cluster, api: &str) -> Session {
    let session = cluster.session(api).await;
    switch(&session, api, "m").await;
    session
}

pub async fn switch(session: &Session, provider: &str, model: &str) {
    let model = Some(v1::ModelRef { provider: provider.into(), model: model.into(), ..Default::default() });
    session
        .client()
        .switch_model(v1::SwitchModelRequest { session_id: session.id.clone(), model })
        .soon()
        .await
        .unwrap();
}

pub async fn compact(session: &Session) {
    session.client().compact(v1::CompactRequest { session_id: session.id.clone() }).soon().await.unwrap();
    session.wait().await;
}

pub async fn fork(session: &Session) -> Session {
    let request = v1::ForkSessionRequest { session_id: session.id.clone(), ..Default::default() };
    let mut fork = session.clone();
    fork.id = session.client().fork_session(request).soon().await.unwrap().into_inner().id;
    fork
}

pub fn is_summary(request: &ModelRequest) -> bool {
    request.system.starts_with("You summarise")
}

pub fn last_request(cluster: &Cluster) -> Arc<ModelRequest> {
    cluster.model.requests().all().pop().expect("the model was asked")
}

/// Prompts, and returns the error that the turn fails with.
pub async fn failure(session: &Session, text: &str) -> v1::Error {
    let end = session.wait_for(&session.prompt(text).await).await;
    assert_eq!(end.outcome(), Outcome::Failed, "{}: {end:?}", session.id);
    end.error.expect("a failure has an error")
}

pub fn file(name: &str, data: impl Into<Vec<u8>>) -> v1::File {
    v1::File { name: name.into(), data: data.into().into(), ..Default::default() }
}

pub fn at_uri(uri: &str) -> v1::File {
    v1::File { uri: uri.into(), ..Default::default() }
}

pub fn with_files(session: &Session, files: impl Into<Vec<v1::File>>) -> v1::PromptRequest {
    let prompt = v1::Prompt { text: "look".into(), files: files.into(), ..Default::default() };
    v1::PromptRequest { prompt: Some(prompt), ..session.request("") }
}

/// Sends the prompt and waits for the end of its turn.
pub async fn run(session: &Session, request: v1::PromptRequest) -> v1::WaitResponse {
    session.wait_for(&session.send(request).await.input_id).await
}
