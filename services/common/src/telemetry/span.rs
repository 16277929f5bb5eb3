//! Spans whose parents are W3C `traceparent` text, the form in which the log keeps them.

use std::cell::Cell;

use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId, Value,
    trace::{Span as _, SpanBuilder, SpanContext, Status, TraceContextExt, TraceState, Tracer},
};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};

use super::export::TRACER;

/// How work ended that was dropped before it had a result.
pub(super) const CANCELLED: &str = "CANCELLED";

thread_local! {
    static CHOSEN_ID: Cell<Option<SpanId>> = const { Cell::new(None) };
}

/// Random ids, but for [`Span::with_id`]. The SDK has no other way to choose one.
#[derive(Debug, Default)]
pub(super) struct Ids(RandomIdGenerator);

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        self.0.new_trace_id()
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN_ID.take().unwrap_or_else(|| self.0.new_span_id())
    }
}

/// Ends when dropped. It holds nothing while traces are off.
#[derive(Default)]
pub(super) struct Span(Option<Box<opentelemetry_sdk::trace::Span>>);

impl Span {
    /// With no valid `parent`, the span begins a trace.
    pub fn start(parent: &str, describe: impl FnOnce() -> SpanBuilder) -> Self {
        Self(TRACER.get().map(|tracer| {
            let context = Context::new();
            let context = parse(parent).map_or(context.clone(), |it| context.with_remote_span_context(it));
            Box::new(tracer.build_with_context(describe(), &context))
        }))
    }

    pub fn with_id(id: SpanId, parent: &str, describe: impl FnOnce() -> SpanBuilder) -> Self {
        CHOSEN_ID.set(Some(id));
        let span = Self::start(parent, describe);
        CHOSEN_ID.set(None);
        span
    }

    pub fn trace_parent(&self) -> Option<String> {
        self.0.as_ref().map(|span| format(span.span_context()))
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(key, value));
        }
    }

    /// Takes a fixed name, never a message: providers and tools quote the prompt in theirs.
    pub fn fail(&mut self, error_type: &'static str) {
        self.set("error.type", error_type);
        if let Some(span) = &mut self.0 {
            span.set_status(Status::error(error_type));
        }
    }
}

pub(super) fn parse(trace_parent: &str) -> Option<SpanContext> {
    let mut fields = trace_parent.split('-').skip(1);
    let (trace, span) = (TraceId::from_hex(fields.next()?).ok()?, SpanId::from_hex(fields.next()?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?) & TraceFlags::SAMPLED;
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}

pub(super) fn format(context: &SpanContext) -> String {
    format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), u8::from(context.is_sampled()))
}
