//! A webhook's endpoint. Until the run winds down, it is sometimes slow, refuses, or never answers.

use std::{sync::Arc, time::Duration};

use rand::RngExt;
use rewake_scripted_model::ToolServer;
use standardwebhooks::{HEADER_WEBHOOK_ID, Webhook};

use super::{
    journal::{Journal, Post},
    script,
};
use crate::harness::{ToolRequest, ToolResponse};

pub const SECRET_VARIABLE: &str = "CHAOS_WEBHOOK_SECRET";
pub const SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiB0aGUgY2hhb3MgcnVuIG9ubHk=";
pub const NAME: &str = "chaos";
/// Longer than a webhook's default timeout.
const SILENCE: Duration = Duration::from_secs(60);
const SLOWEST: Duration = Duration::from_millis(500);

pub struct Endpoint(ToolServer);

impl Endpoint {
    pub async fn start(seed: u64, journal: Arc<Journal>) -> Self {
        let (server, verifier) = (ToolServer::start().await.unwrap(), Webhook::new(SECRET).unwrap());
        server.serve(NAME, move |request: &ToolRequest| {
            let mut dice = script::dice(seed, request.index as u64);
            let (is_accepted, response) = match dice.random_range(0..200) {
                _ if journal.is_winding_down() => (true, ToolResponse::ok("")),
                // Each holds one of a Recovery's 32 places until it times out, so more would leave the webhook behind.
                0 => (false, ToolResponse::status(504, "").pause(SILENCE)),
                1..21 => (false, ToolResponse::status([400, 429, 500, 503][request.index % 4], "not now")),
                21..41 => (true, ToolResponse::status(204, "").pause(SLOWEST.mul_f64(dice.random()))),
                _ => (true, ToolResponse::ok("")),
            };
            // Now, since a signature is good for only five minutes.
            let is_signed = verifier.verify(&request.body, &request.headers).is_ok();
            let id = request.header(HEADER_WEBHOOK_ID).unwrap_or_default();
            journal.note_post(id, Post { body: request.body.to_vec(), is_signed, is_accepted });
            response
        });
        Self(server)
    }

    pub fn config(&self) -> String {
        let url = self.0.url(NAME);
        format!(
            "[webhooks.{NAME}]
             url = '{url}'
             secret_env = '{SECRET_VARIABLE}'"
        )
    }
}
