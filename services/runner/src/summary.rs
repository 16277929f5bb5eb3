//! Asks a model to summarise older history.

use std::{collections::HashMap, sync::Arc};

use rewake_api::v1::{self, Message, message::Kind};
use rewake_providers::Request;
use rewake_session::{AttemptFailure, Compaction, SUMMARY_SYSTEM, Seq, Summary, SummaryRequest};

use crate::{
    Runner,
    activities::Finished,
    asking::{Asking, report_of},
    setbacks::Seen,
};

pub struct SummaryOrder {
    pub compaction: Compaction,
    /// The system prompt that the model was last told of.
    pub system: Arc<str>,
    /// The user's messages that must stay word for word.
    pub requests: Vec<Seq>,
}

impl Runner {
    pub(crate) async fn summarise(self: Arc<Self>, asking: Asking, order: SummaryOrder) -> Finished {
        Finished::Summary(self.summary(asking, order).await)
    }

    async fn summary(&self, mut asking: Asking, order: SummaryOrder) -> Result<Summary, AttemptFailure> {
        let SummaryOrder { compaction, system, requests } = &order;
        let model = &compaction.model;
        let limits = crate::plan::limits(self.config.model(model)?);
        let mut planned =
            SummaryRequest::new(std::mem::take(&mut asking.messages), requests, compaction, limits)?;
        let prompt = Some(v1::Prompt { text: std::mem::take(&mut planned.text), ..Default::default() });
        let kind = Some(Kind::User(v1::UserMessage { prompt, ..Default::default() }));
        let request = Request {
            model,
            system: SUMMARY_SYSTEM,
            messages: &[Arc::new(Message { kind, ..Default::default() })],
            tools: &[],
            tool_use: false,
            attachments: &HashMap::new(),
            max_output_tokens: planned.max_output_tokens,
            output_schema: None,
            cache_key: "",
        };
        asking.pause().await;
        self.check_budgets(&asking, model, None).await?;
        asking.permit.valid().await;
        let mut seen = Seen::default();
        let completion = self.measured_completion(&asking, &request, |fragment| seen.add(&fragment)).await;
        let completion =
            completion.map_err(|failure| self.classify(failure, &asking.key, model, None, seen))?;
        planned.judge(rewake_api::completion_text(&completion.parts), report_of(&completion, seen), system)
    }
}
