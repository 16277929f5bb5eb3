//! The HTTP requests of the protocol library, whose own client reads answers too strictly.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Client, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue},
};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::{
        common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE},
        streamable_http_client::{
            SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        },
    },
};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};

use super::message::{self, MAX_BYTES};

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Lenient(pub Client);

impl StreamableHttpClient for Lenient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let mut request = (self.0.post(&*uri).headers(headers.into_iter().collect()))
            .header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"))
            .header(CONTENT_TYPE, JSON_MIME_TYPE);
        if let Some(session) = session {
            request = request.header(HEADER_SESSION_ID, &*session);
        }
        let response = request.body(serde_json::to_vec(&message)?).send().await?;
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (status, session) = (response.status(), header(HEADER_SESSION_ID));
        let is_stream = header(CONTENT_TYPE.as_str())
            .is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM_MIME_TYPE));
        let id = match message {
            ClientJsonRpcMessage::Request(request) => json!(request.id),
            _ if status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => Value::Null,
        };
        if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if status.is_success() && is_stream {
            return Ok(StreamableHttpPostResponse::Sse(tidy(events(response), id), session));
        }
        let body = body(response).await?;
        // A refusal that names no request may come from anywhere on the way, so it is not the server's answer.
        let answer = match message::read(&body) {
            Some(answer) if status.is_success() => Some(addressed(answer, &id)),
            refusal => refusal.filter(|it| !id.is_null() && it["id"] == id && it["error"].is_object()),
        };
        match answer {
            Some(answer) => Ok(StreamableHttpPostResponse::Json(serde_json::from_value(answer)?, session)),
            None => {
                let said = String::from_utf8_lossy(&body);
                Err(Error::UnexpectedServerResponse(format!("HTTP {status}: {said}").into()))
            }
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        Ok(tidy(self.0.get_stream(uri, session, last_event, token, headers).await?, Value::Null))
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err(Error::ResponseBodyTooLarge { max_size: MAX_BYTES });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn events(response: Response) -> Events {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counter = since_event.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        if counter.fetch_add(chunk.len(), Relaxed) + chunk.len() > MAX_BYTES {
            return Err(io::Error::other(format!("an event exceeds {MAX_BYTES} bytes")));
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(bytes).inspect_ok(move |_| since_event.store(0, Relaxed)).boxed()
}

fn tidy(events: Events, request: Value) -> Events {
    let tidied = events.map_ok(move |mut event| {
        let message = event.data.and_then(|data| message::read(data.as_bytes()));
        event.data = message.map(|message| addressed(message, &request).to_string());
        event
    });
    tidied.boxed()
}

/// An answer that names no request is for the one that it came in response to.
fn addressed(mut message: Value, request: &Value) -> Value {
    if message["id"].is_null() && message["method"].is_null() {
        message["id"] = request.clone();
    }
    message
}
