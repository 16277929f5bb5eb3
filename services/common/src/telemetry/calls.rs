//! The spans and metrics of model requests and tool calls, in OpenTelemetry's GenAI conventions.

use std::time::Instant;

use opentelemetry::{
    Array, KeyValue, Value,
    trace::{SpanBuilder, SpanKind},
};
use rewake_api::v1::{self, FinishReason};
use rewake_config::Config;
use rewake_session::SessionKey;

use super::{
    metrics::{METRICS, OTHER},
    span::{CANCELLED, Span},
};

/// One request to a model. Dropped before it has ended, it counts as cancelled.
pub struct ModelCall {
    span: Span,
    provider: String,
    model: String,
    /// Taken by the first output.
    sent: Option<Instant>,
    failure: Option<&'static str>,
}

impl ModelCall {
    pub fn start(config: &Config, parent: &str, key: &SessionKey, model: &v1::ModelRef) -> Self {
        let provider = config.providers.get(&model.provider);
        let span = Span::start(parent, || {
            SpanBuilder::from_name(format!("chat {}", model.model))
                .with_kind(SpanKind::Client)
                .with_attributes([
                    KeyValue::new("gen_ai.operation.name", "chat"),
                    KeyValue::new("gen_ai.provider.name", provider.map_or(OTHER, super::provider::name)),
                    KeyValue::new("gen_ai.request.model", model.model.clone()),
                    KeyValue::new("gen_ai.conversation.id", key.id.to_string()),
                    KeyValue::new("rewake.provider", model.provider.clone()),
                ])
        });
        // A client may name any model, so only the configuration's names become labels.
        let is_configured = provider.is_some_and(|provider| provider.models.contains_key(&model.model))
            || config.agents.values().any(|agent| agent.model.model == model.model);
        Self {
            span,
            provider: model.provider.clone(),
            model: if is_configured { model.model.clone() } else { OTHER.into() },
            sent: Some(Instant::now()),
            failure: Some(CANCELLED),
        }
    }

    pub fn saw_output(&mut self) {
        if let Some(seconds) = self.sent.take().map(|sent| sent.elapsed().as_secs_f64()) {
            self.span.set("gen_ai.response.time_to_first_chunk", seconds);
            METRICS.first_token.get_or_create(&self.labels(None)).observe(seconds);
        }
    }

    pub fn completed(mut self, finish: FinishReason, usage: Option<v1::Usage>) {
        let finish = finish.as_str_name().trim_start_matches("FINISH_REASON_").to_ascii_lowercase();
        self.span.set("gen_ai.response.finish_reasons", Value::Array(Array::String(vec![finish.into()])));
        self.failure = None;
        self.used(usage.unwrap_or_default());
    }

    pub fn failed(mut self, error: &v1::Error, usage: Option<v1::Usage>) {
        let reason = error.reason().name();
        METRICS.model_failures.get_or_create(&self.labels(Some(("reason", reason)))).inc();
        self.failure = Some(reason);
        self.used(usage.unwrap_or_default());
    }

    fn used(&mut self, usage: v1::Usage) {
        for (kind, attribute, count) in [
            ("input", "gen_ai.usage.input_tokens", usage.input_tokens),
            ("output", "gen_ai.usage.output_tokens", usage.output_tokens),
            ("cache_read", "gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens),
            ("cache_write", "gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
            ("reasoning", "gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
        ] {
            let Some(count) = count else { continue };
            self.span.set(attribute, count);
            let labels = self.labels(Some(("type", kind)));
            METRICS.tokens.get_or_create(&labels).inc_by(count.try_into().unwrap_or_default());
        }
    }

    fn labels(&self, extra: Option<(&'static str, &str)>) -> Vec<(&'static str, String)> {
        let own = [("provider", self.provider.as_str()), ("model", self.model.as_str())];
        own.into_iter().chain(extra).map(|(name, value)| (name, value.into())).collect()
    }
}

impl Drop for ModelCall {
    fn drop(&mut self) {
        METRICS.model_requests.get_or_create(&self.labels(None)).inc();
        if let Some(failure) = self.failure {
            self.span.fail(failure);
        }
    }
}

/// One call that a runner sends to a tool. Dropped before it has ended, it counts as cancelled.
pub struct ToolRun {
    span: Span,
    tool: String,
    failure: Option<&'static str>,
    /// What the tool is told as its parent.
    pub trace_parent: String,
}

impl ToolRun {
    pub fn start(parent: &str, key: &SessionKey, call: &v1::ToolCall) -> Self {
        let span = Span::start(parent, || {
            SpanBuilder::from_name(format!("execute_tool {}", call.name)).with_attributes([
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.name", call.name.clone()),
                KeyValue::new("gen_ai.tool.call.id", call.id.clone()),
                KeyValue::new("gen_ai.conversation.id", key.id.to_string()),
            ])
        });
        let trace_parent = span.trace_parent().unwrap_or_else(|| parent.into());
        Self { span, tool: call.name.clone(), failure: Some(CANCELLED), trace_parent }
    }

    pub fn ended(mut self, result: &v1::ToolResult) {
        self.failure = result.error.as_ref().map(|error| error.reason().name());
    }
}

impl Drop for ToolRun {
    fn drop(&mut self) {
        // Only the operator's tools are sent calls, so their names are few.
        let labels = vec![("tool", self.tool.clone()), ("outcome", self.failure.unwrap_or("OK").into())];
        METRICS.tool_calls.get_or_create(&labels).inc();
        if let Some(failure) = self.failure {
            self.span.fail(failure);
        }
    }
}
