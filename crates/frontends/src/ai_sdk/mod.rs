//! The routes for the AI SDK's `useChat`.

mod body;
mod chunks;
mod parts;

use axum::{
    Json,
    http::{HeaderValue, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use rewake_api::v1::{self, ErrorReason, SessionStatus, admission_server::Admission};
use serde_json::{Value, json};
use tonic::Status;

use self::{
    body::{Body, News},
    chunks::{Chunks, Live},
};
use crate::{
    answer::{Answer, Known, Start},
    api::Api,
    files::Allowance,
    history::{Current, History},
    http::Incoming,
    ids,
    post::{self, Taken},
    reading::Update,
    requests::Open,
    sse,
};

const FILE_MEBIBYTES: i64 = 8;

pub async fn chat<A: Admission>(api: Api<A>, mut incoming: Incoming) -> Result<Response, Status> {
    let live = Live::named(incoming.query("live"))?;
    let (mut chat, news) = incoming.json::<Body>().await?.read()?;
    chat.agent = chat.agent.or_else(|| incoming.query("agent"));
    match news {
        News::Said(post) => {
            let start = match chat.take(&api, post, &mut Vec::new()).await? {
                Taken::New(start) => start,
                Taken::Repeat(current) => Start::of_replay(current),
            };
            whole_answer(api, chat.id, start, live).await
        }
        News::Responded(sequel) => {
            let current = Current::find(&api, &chat.id, ids::message_of_answer(&sequel.answer_id)).await?;
            let gone =
                || ErrorReason::PromptConflict.because("the answer is no longer in the chat: load it again");
            let mut start = Start::of_replay(current.ok_or_else(gone)?);
            // The calls that the page has replied to may have ended while its message waited.
            if let Some(input) = api.find_input(&chat.id, &start.input_id).await? {
                start.go_back_to(input.admitted_seq);
            }
            chat.respond(&api, sequel.responses).await?;
            let answer = open(api, chat.id, start, sequel.known).await?;
            Ok(respond(answer, Chunks::new(sequel.answer_id, live, sequel.calls)))
        }
    }
}

pub async fn resume<A: Admission>(api: Api<A>, mut incoming: Incoming) -> Result<Response, Status> {
    let (id, live) = (incoming.parameter().await?, Live::named(incoming.query("live"))?);
    let has_more = match api.find_session(&id).await? {
        Some(session) if session.status() != SessionStatus::Idle => true,
        // A task in the background may ask for something after the answer has ended.
        Some(session) if !session.tasks.is_empty() => !Open::read(&api, &id).await?.callers.is_empty(),
        Some(_) | None => false,
    };
    if has_more && let Some(current) = Current::find(&api, &id, None).await? {
        return whole_answer(api, id, Start::of_replay(current), live).await;
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn messages<A: Admission>(api: Api<A>, mut incoming: Incoming) -> Result<Response, Status> {
    let (id, before, limit) = (incoming.parameter().await?, incoming.query("before"), incoming.limit()?);
    let mut history = History::read(&api, &id, before.as_deref(), limit.div_ceil(2).into()).await?;
    let session = api.get_session(v1::GetSessionRequest { session_id: id.clone() }).await?;
    let open = if before.is_none() { Open::read(&api, &id).await? } else { Open::default() };
    history.load_files(&api, &id, Allowance::of_mebibytes(FILE_MEBIBYTES)).await?;
    let is_running = session.status() != SessionStatus::Idle || session.last_seq > history.last_seq;
    let has_failed = before.is_none() && !is_running && session.last_outcome() == v1::Outcome::Failed;
    let messages =
        parts::messages(&history, &open.callers, session.last_error.as_ref().filter(|_| has_failed));
    let mut page = json!({"messages": messages, "running": is_running});
    if let Some(before) = history.before {
        page["before"] = before.into();
    }
    Ok(private(page))
}

pub async fn stop<A: Admission>(api: Api<A>, mut incoming: Incoming) -> Result<Response, Status> {
    let id = incoming.parameter().await?;
    post::stop(&api, &id).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn chats<A: Admission>(api: Api<A>, incoming: Incoming) -> Result<Response, Status> {
    let request = v1::ListSessionsRequest {
        by_activity: true,
        page_size: incoming.limit()?.into(),
        page_token: incoming.query("pageToken").unwrap_or_default(),
        ..Default::default()
    };
    let listed = api.list_sessions(request).await?;
    let chat = |session: &v1::Session| {
        let status = session.status().as_str_name().trim_start_matches("SESSION_STATUS_").to_lowercase();
        let time = session.active_time.unwrap_or_default().to_string();
        json!({"id": session.id, "title": session.title, "activeTime": time, "status": status})
    };
    let mut page = json!({"chats": listed.sessions.iter().map(chat).collect::<Vec<_>>()});
    if !listed.next_page_token.is_empty() {
        page["nextPageToken"] = listed.next_page_token.into();
    }
    Ok(private(page))
}

fn private(page: Value) -> Response {
    ([("cache-control", "no-store")], Json(page)).into_response()
}

async fn whole_answer<A: Admission>(
    api: Api<A>,
    id: String,
    start: Start,
    live: Live,
) -> Result<Response, Status> {
    let chunks = Chunks::new(ids::answer_to(&start.input_id), live, Default::default());
    Ok(respond(open(api, id, start, Known::default()).await?, chunks))
}

async fn open<A: Admission>(
    api: Api<A>,
    id: String,
    start: Start,
    known: Known,
) -> Result<Answer<A>, Status> {
    Answer::open(api, id, start, known, Allowance::of_mebibytes(FILE_MEBIBYTES)).await
}

fn respond<A: Admission>(answer: Answer<A>, mut chunks: Chunks) -> Response {
    let first = chunks.take();
    let rest = stream::unfold(Some((answer, chunks)), |state| async move {
        let (mut answer, mut chunks) = state?;
        let update = answer.next().await;
        let goes_on = !matches!(update, Update::End(_));
        chunks.write(update);
        Some((chunks.take(), goes_on.then_some((answer, chunks))))
    });
    let mut response = sse::response(stream::iter([first]).chain(rest));
    response.headers_mut().insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
    response
}
