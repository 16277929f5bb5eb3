//! Turns views and actions into routes.

use std::sync::Arc;

use axum::{
    Json, RequestExt, Router,
    body::HttpBody,
    extract::{RawPathParams, Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use serde_json::json;

use super::{
    Done, Form, Page, Problem, Result, Visit, guards, layout, live, room::Carries, sign_in, visit::Address,
};
use crate::Console;

pub(super) const ASSETS: [(&str, &str, &str); 8] = [
    ("/assets/attention.js", "text/javascript", include_str!("../../assets/attention.js")),
    ("/assets/forms.js", "text/javascript", include_str!("../../assets/forms.js")),
    ("/assets/live.js", "text/javascript", include_str!("../../assets/live.js")),
    ("/assets/morph.js", "text/javascript", include_str!("../../assets/morph.js")),
    ("/assets/page.js", "text/javascript", include_str!("../../assets/page.js")),
    ("/assets/console.js", "text/javascript", include_str!("../../assets/console.js")),
    (
        "/assets/console.css",
        "text/css",
        concat!(
            include_str!("../../assets/frame.css"),
            include_str!("../../assets/conversations.css"),
            include_str!("../../assets/operations.css")
        ),
    ),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

const KEY_ENDED: &str =
    "The key that you signed in with no longer works. It may have expired or been revoked.";

#[derive(Default)]
pub struct Routes(Router<Arc<Console>>);

impl Routes {
    pub fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    /// A page. If it is live, the same address also serves its updates.
    pub fn view<F>(self, path: &str, view: fn(Visit) -> F) -> Self
    where
        F: Future<Output = Result<Page>> + Send + 'static,
    {
        let handler = move |State(console): State<Arc<Console>>, mut request: Request| async move {
            let (wants_updates, uri) = (accepts(&request, "text/event-stream"), request.uri().to_string());
            let had_key = sign_in::key(&console, request.headers()).is_some();
            match begin(console, &mut request).await {
                Ok(visit) if wants_updates => live::updates(visit, view),
                Ok(visit) => layout::respond(&visit, view(visit.clone()).await),
                Err(problem) if wants_updates => live::refusal(&problem),
                Err(problem) if problem.status == StatusCode::UNAUTHORIZED => {
                    sign_in::form(request.headers(), &uri, had_key.then_some(KEY_ENDED))
                }
                Err(problem) => layout::unknown_visitor(&problem, true),
            }
        };
        Self(self.0.route(path, get(handler)))
    }

    /// Anything else that is read, such as a file.
    pub fn download<F>(self, path: &str, download: fn(Visit) -> F) -> Self
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let handler = move |State(console), mut request: Request| async move {
            let uri = request.uri().to_string();
            let downloaded = async { download(begin(console, &mut request).await?).await }.await;
            downloaded.unwrap_or_else(|problem| turn_away(request.headers(), &problem, &uri))
        };
        Self(self.0.route(path, get(handler)))
    }

    /// What a form posts to. The script asks for JSON, so that a refusal costs nobody what they have typed.
    pub fn action<F>(self, path: &str, action: fn(Visit, Form) -> F) -> Self
    where
        F: Future<Output = Result<Done>> + Send + 'static,
    {
        self.posted(path, Carries::Fields, action)
    }

    /// An action whose form is a prompt, which may have files.
    pub fn prompt<F>(self, path: &str, action: fn(Visit, Form) -> F) -> Self
    where
        F: Future<Output = Result<Done>> + Send + 'static,
    {
        self.posted(path, Carries::Prompt, action)
    }

    fn posted<F>(self, path: &str, carries: Carries, action: fn(Visit, Form) -> F) -> Self
    where
        F: Future<Output = Result<Done>> + Send + 'static,
    {
        let handler = move |State(console), headers: HeaderMap, mut request: Request| async move {
            let is_scripted = accepts(&request, "application/json");
            let from = headers.get(header::REFERER).and_then(|from| from.to_str().ok()).unwrap_or("/");
            let acting = async move {
                let visit = begin(console, &mut request).await?;
                let length = request.body().size_hint().upper();
                let room = carries.make_room(&visit, length).await?;
                action(visit, Form::read(request, room.bytes).await?).await
            };
            match (acting.await, is_scripted) {
                (Ok(Done { to, notice }), true) => {
                    Json(json!({ "to": to, "notice": notice })).into_response()
                }
                (Ok(Done { to, .. }), false) => Redirect::to(to.as_deref().unwrap_or(from)).into_response(),
                (Err(problem), true) => {
                    (problem.status, Json(json!({ "problem": problem.message }))).into_response()
                }
                (Err(problem), false) => turn_away(&headers, &problem, "/"),
            }
        };
        Self(self.0.route(path, post(handler)))
    }
}

pub fn router(console: Arc<Console>, routes: Routes) -> Router {
    let with_assets = ASSETS.into_iter().fold(routes.0, |router, (path, kind, text)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    });
    let nowhere = || async {
        layout::unknown_visitor(
            &Problem::new(StatusCode::NOT_FOUND, "There is no page at this address."),
            false,
        )
    };
    with_assets
        .route("/sign-in", post(sign_in::sign_in).get(|| async { Redirect::to("/") }))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/healthz", get(|| async { "ok" }))
        .fallback(nowhere)
        .method_not_allowed_fallback(nowhere)
        .layer(middleware::from_fn_with_state(console.clone(), guards::guard))
        .with_state(console)
}

fn accepts(request: &Request, kind: &str) -> bool {
    request.headers().get(header::ACCEPT).is_some_and(|accepted| accepted == kind)
}

async fn begin(console: Arc<Console>, request: &mut Request) -> Result<Visit> {
    let parameters = request
        .extract_parts::<RawPathParams>()
        .await
        .map_err(|_| Problem::invalid("The address is not UTF-8."))?;
    let address = Address {
        path: request.uri().path().into(),
        parameters: parameters.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        query: url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect(),
    };
    let key = sign_in::key(&console, request.headers()).map(String::from);
    Visit::begin(console, key.as_deref(), address).await
}

fn turn_away(headers: &HeaderMap, problem: &Problem, address: &str) -> Response {
    match problem.status {
        StatusCode::UNAUTHORIZED => sign_in::form(headers, address, None),
        _ => layout::unknown_visitor(problem, false),
    }
}
