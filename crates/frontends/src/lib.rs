//! The protocols that chat front ends speak, as translations to Admission's API.
//!
//! `ai_sdk` and `ag_ui` know the wire formats. What they share knows neither: `post` takes what is new in a request,
//! `answer` follows the session, and `history` reads its past.

mod ag_ui;
mod ai_sdk;
mod answer;
mod api;
mod files;
mod history;
mod http;
mod ids;
mod post;
mod reading;
mod requests;
mod sse;

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    routing::{MethodFilter, on},
};
use rewake_api::v1::admission_server::Admission;

use crate::{api::Api, http::Incoming};

macro_rules! routes {
    ($($method:ident $path:literal => $handler:path;)*) => {
        /// Each route's method and path.
        pub const ROUTES: &[(&str, &str)] = &[$((stringify!($method), $path)),*];

        /// A refusal is a gRPC status in the response's headers, which the caller's layer puts into words.
        pub fn routes<A: Admission>(admission: Arc<A>) -> Router {
            Router::new()$(.route($path, {
                let admission = admission.clone();
                on(MethodFilter::$method, move |request: Request| {
                    let api = Api::new(admission.clone(), request.extensions().clone());
                    async move {
                        $handler(api, Incoming::new(request)).await.unwrap_or_else(tonic::Status::into_http)
                    }
                })
            }))*
        }
    };
}

routes! {
    POST "/v1/ai-sdk/chat" => ai_sdk::chat;
    GET "/v1/ai-sdk/chat/{id}/stream" => ai_sdk::resume;
    GET "/v1/ai-sdk/chat/{id}/messages" => ai_sdk::messages;
    POST "/v1/ai-sdk/chat/{id}/stop" => ai_sdk::stop;
    GET "/v1/ai-sdk/chats" => ai_sdk::chats;
    POST "/v1/ag-ui/{agent}" => ag_ui::run;
}
