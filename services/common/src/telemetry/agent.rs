//! The `invoke_agent` span: what one execution does for one turn.
//!
//! A runner that dies exports no span that was open, which would leave the finished ones without a parent.
//! So this span's id follows from the session's state, and whoever ends the execution exports it: the
//! runner, or else Recovery.

use std::time::SystemTime;

use opentelemetry::{
    KeyValue, SpanId,
    trace::{Link, SpanBuilder, SpanContext, TraceState},
};
use rewake_api::v1::{self, ErrorReason, event::Kind};
use rewake_session::{ExecutionId, SessionKey, State};
use sha2::{Digest, Sha256};

use super::{
    export::TRACER,
    metrics::METRICS,
    span::{self, Span},
};

/// Follows one execution from turn to turn. Dropping it exports nothing.
pub struct AgentTrace {
    key: SessionKey,
    execution: ExecutionId,
    /// The lost execution whose turn this one continues.
    continues: Option<ExecutionId>,
    open: Option<Invocation>,
}

struct Invocation {
    context: SpanContext,
    parent: String,
    agent: String,
    began: SystemTime,
    link: Option<SpanContext>,
}

impl AgentTrace {
    pub fn new(key: &SessionKey, execution: &ExecutionId, state: &State) -> Self {
        let continues = state.continuation.as_ref().map(|record| record.execution.clone());
        Self { key: key.clone(), execution: execution.clone(), continues, open: None }
    }

    /// Takes the events of one of the runner's commits, and the state after them.
    pub fn follow(&mut self, state: &State, events: &[v1::Event]) {
        if TRACER.get().is_none() {
            return;
        }
        let is_working = state.execution.is_some() && has_work(state);
        for event in events {
            let Some(Kind::TurnEnded(ended)) = &event.kind else { continue };
            // A turn can fail in the commit that begins it.
            if self.open.is_none() && !is_working {
                self.begin(state, SystemTime::now());
            }
            self.end(ended.error.as_ref().map(v1::Error::reason));
        }
        let current = context_of(&self.execution, state).filter(|_| is_working);
        if self.open.as_ref().map(|open| &open.context) != current.as_ref() {
            self.end(None);
            if is_working {
                self.begin(state, SystemTime::now());
            }
        }
    }

    /// The parent of the model requests and tool calls that start now.
    pub fn trace_parent(&self, state: &State) -> String {
        self.open.as_ref().map_or_else(|| state.trace_parent.clone(), |open| span::format(&open.context))
    }

    fn begin(&mut self, state: &State, began: SystemTime) {
        let link = self.continues.take().and_then(|lost| context_of(&lost, state));
        self.open = context_of(&self.execution, state).map(|context| Invocation {
            context,
            parent: state.trace_parent.clone(),
            agent: state.agent.clone(),
            began,
            link,
        });
    }

    fn end(&mut self, error: Option<ErrorReason>) {
        let Some(Invocation { context, parent, agent, began, link }) = self.open.take() else { return };
        let mut span = Span::with_id(context.span_id(), &parent, || {
            SpanBuilder::from_name(format!("invoke_agent {agent}"))
                .with_start_time(began)
                .with_links(link.into_iter().map(Link::with_context).collect())
                .with_attributes([
                    KeyValue::new("gen_ai.operation.name", "invoke_agent"),
                    KeyValue::new("gen_ai.agent.name", agent),
                    KeyValue::new("gen_ai.conversation.id", self.key.id.to_string()),
                    KeyValue::new("rewake.tenant", self.key.tenant.to_string()),
                    KeyValue::new("rewake.execution.id", self.execution.to_string()),
                ])
        });
        if let Some(reason) = error {
            span.fail(reason.name());
        }
    }
}

/// Counts a takeover, and exports the span that the lost runner had open. `state` is as that runner left it.
pub fn took_over(key: &SessionKey, state: &State) {
    METRICS.takeovers.inc();
    if let Some(execution) = state.execution.as_ref().filter(|_| TRACER.get().is_some() && has_work(state)) {
        let mut trace = AgentTrace::new(key, &execution.id, state);
        let began = crate::time_of_id(ExecutionId::PREFIX, execution.id.as_str());
        trace.begin(state, began.unwrap_or_else(SystemTime::now));
        trace.end(Some(ErrorReason::RunnerLost));
    }
}

fn has_work(state: &State) -> bool {
    state.turn.is_some() || state.context.compaction.is_some()
}

fn context_of(execution: &ExecutionId, state: &State) -> Option<SpanContext> {
    let parent = span::parse(&state.trace_parent)?;
    let first_input = state.turn.as_ref().and_then(|turn| turn.inputs.first()).map_or(0, |(_, seq)| seq.0);
    let digest = Sha256::digest(format!("{execution} {} {first_input}", state.trace_parent));
    let id = SpanId::from_bytes(*digest.first_chunk()?);
    Some(SpanContext::new(parent.trace_id(), id, parent.trace_flags(), false, TraceState::NONE))
}
