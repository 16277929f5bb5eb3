//! Finds out whether a model answers.

use std::{collections::HashMap, sync::Arc};

use rewake_api::v1;
use tokio::sync::Notify;

use crate::{Failure, Fragment, Providers, Request};

impl Providers {
    /// Asks for one word, offers no tool, and hangs up at the first output.
    pub async fn try_model(&self, model: &v1::ModelRef) -> Result<(), Failure> {
        let prompt = Some(v1::Prompt { text: "Reply with the word OK.".into(), ..Default::default() });
        let kind = Some(v1::message::Kind::User(v1::UserMessage { prompt, ..Default::default() }));
        let question = v1::Message { kind, ..Default::default() };
        let request = Request {
            model,
            system: "",
            messages: &[Arc::new(question)],
            tools: &[],
            tool_use: true,
            attachments: &HashMap::new(),
            max_output_tokens: None,
            output_schema: None,
            cache_key: "rewake-check",
        };
        let output = Notify::new();
        let mut on_delta = |_: Fragment<'_>| output.notify_one();
        tokio::select! {
            completion = self.completion(&request, &mut on_delta) => completion.map(drop),
            () = output.notified() => Ok(()),
        }
    }
}
