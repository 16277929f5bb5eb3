//! What a runner's configuration and its model add to a history.

use std::time::Duration;

use rewake_api::v1::{self, Error, ErrorReason, ModelRef, RequestKind, message, part, reply};

use super::actions::*;
use crate::*;

const MAX_STEPS: u32 = 3;
pub const MAX_OUTPUT_RETRIES: u32 = 1;

pub fn model(name: &str) -> ModelRef {
    name.parse().unwrap()
}

/// Only the first agent has no text of its own.
pub fn system_prompt(state: &State) -> String {
    let instructions = state.instructions.map(|seq| format!(" as told at {seq}")).unwrap_or_default();
    state.agent.replace(PLAIN_AGENT, "") + &instructions
}

pub fn plan(state: &State, context: &Transcript) -> Result<StepPlan, Error> {
    if state.agent == UNKNOWN_AGENT {
        return Err(ErrorReason::Internal.because("there is no such agent"));
    }
    Ok(StepPlan {
        model: state.model.clone().unwrap_or_else(|| model("p/usual")),
        max_steps: MAX_STEPS,
        halt_after_crash: state.agent == HALTING_AGENT,
        new_system: Some(system_prompt(state)).filter(|system| *system != **context.told()),
        overfull: state.agent == CRAMPED_AGENT,
        ..StepPlan::default()
    })
}

pub fn record_answer(change: &mut Change, answer: &Answer, context: &Transcript) {
    let error = ErrorReason::Internal.because("it went wrong");
    let summarising = change.state().context.compaction.is_some();
    match answer {
        Answer::Completion { calls, .. } if summarising => {
            change.summarised(&summary(change.state(), context, calls.len()))
        }
        Answer::Completion { calls, valid, finish } => {
            let has_schema = change.state().turn.as_ref().is_some_and(|turn| turn.schema.is_some());
            let output = (has_schema && calls.is_empty()).then(|| verdict(*valid));
            let refusal = |tool| (tool == Tool::Refused).then(|| error.clone());
            let calls = calls.iter().map(|&tool| CompletionPart {
                part: call_part(tool),
                refusal: refusal(tool),
                ask: ask(tool),
            });
            let parts = [CompletionPart { part: text_part(), refusal: None, ask: None }]
                .into_iter()
                .chain(calls)
                .collect();
            let report = AttemptReport { finish_reason: *finish, ..AttemptReport::default() };
            change.completed(&Completion { parts, output, report, ..Completion::default() });
        }
        Answer::Setback(kind, has_fallback) => {
            let seconds = Duration::from_secs;
            let policy = RetryPolicy {
                max_attempts: None,
                first_delay: seconds(4),
                max_delay: seconds(6),
                patience: seconds(1),
            };
            let fallbacks = [model("p/fallback")];
            let next = change.state().step().and_then(|step| step.next_model(&fallbacks));
            let fallback = next.filter(|_| *has_fallback).cloned();
            let setback = Some(Setback { kind: *kind, policy, asked_wait: None, jitter: 0.0, fallback });
            let failure =
                AttemptFailure { setback, ..ErrorReason::ModelUnavailable.because("it is down").into() };
            if summarising { change.summary_failed(&failure) } else { change.attempt_failed(&failure) }
        }
        Answer::Failure(reason, remedies) => {
            let failure = AttemptFailure { remedies: remedies.clone(), ..reason.because("it failed").into() };
            if summarising { change.summary_failed(&failure) } else { change.attempt_failed(&failure) }
        }
    }
}

fn ask(tool: Tool) -> Option<Ask> {
    let (kind, seconds) = match tool {
        Tool::Effect | Tool::Idempotent | Tool::Pooled | Tool::Task | Tool::BackgroundTask => return None,
        // A refusal must win over a request.
        Tool::Gated | Tool::GatedPooled | Tool::Refused => (RequestKind::Approval, Some(2)),
        Tool::Trusted => (RequestKind::Approval, None),
        Tool::Question => (RequestKind::Question, None),
        Tool::Client => (RequestKind::ClientTool, Some(1)),
    };
    Some(Ask {
        kind,
        end_user_approves: false,
        allows_always: tool == Tool::Trusted,
        timeout: seconds.map(Duration::from_secs),
    })
}

pub fn reply(response: Response, kind: RequestKind) -> v1::Reply {
    let kind = match (response, kind) {
        (Response::Grant, RequestKind::Question) => reply::Kind::Answer("answer".into()),
        (Response::Grant, RequestKind::ClientTool | RequestKind::PoolTool) | (Response::Intrude, _) => {
            reply::Kind::Output("output".into())
        }
        (Response::Grant, _) => reply::Kind::Approve(v1::Approve { always: false }),
        (Response::Always, _) => reply::Kind::Approve(v1::Approve { always: true }),
        (Response::Error, _) => reply::Kind::Error("error".into()),
        (Response::Correct, _) => reply::Kind::Decline(v1::Decline { feedback: "otherwise".into() }),
        (Response::Decline, _) => reply::Kind::Decline(v1::Decline::default()),
    };
    v1::Reply { kind: Some(kind) }
}

pub fn task_news(news: ChildNews) -> TaskNews {
    match news {
        ChildNews::Works => TaskNews::UnderWay(Waits::default()),
        ChildNews::Asks => {
            TaskNews::UnderWay(Waits { requests: vec![RequestId::new("below")], over_budget: None })
        }
        ChildNews::Answered => TaskNews::Answered("answer".into()),
        ChildNews::Failed => {
            TaskNews::Failed(v1::Outcome::Failed, ErrorReason::Internal.because("it failed"))
        }
    }
}

fn verdict(valid: bool) -> Output {
    let error = ErrorReason::InvalidOutput.because("it does not match");
    match valid {
        true => Output::Valid { json: "{}".into() },
        false => Output::Invalid { error, feedback: "again".into(), max_retries: MAX_OUTPUT_RETRIES },
    }
}

/// Keeps an open step, and about `kept` messages before it.
fn summary(state: &State, context: &Transcript, kept: usize) -> Summary {
    let messages = context.messages();
    let open = usize::from(messages.last().is_some_and(|message| message.is_open()));
    let newest = messages.iter().rev().take(open + kept).filter(|message| {
        !matches!(message.kind, Some(message::Kind::Summary(_))) && message.seq > state.context.after.0
    });
    let first_kept = newest.map(|message| Seq(message.seq)).min();
    let mut kept_requests = state.current_requests(messages);
    kept_requests.retain(|seq| first_kept.is_none_or(|first| *seq < first));
    Summary {
        text: "summary".into(),
        first_kept,
        kept_requests,
        skills: Vec::new(),
        system: context.told().to_string(),
        report: AttemptReport::default(),
    }
}

/// It is signed, as reasoning may be.
pub fn text_part() -> v1::Part {
    v1::Part { kind: Some(part::Kind::Text("text".into())), provider_data: "signature".into() }
}

pub fn call_part(tool: Tool) -> v1::Part {
    let call = v1::ToolCall {
        name: format!("{tool:?}"),
        idempotent: matches!(tool, Tool::Idempotent | Tool::Trusted),
        pool: if matches!(tool, Tool::Pooled | Tool::GatedPooled) { "box" } else { "" }.into(),
        delegation: matches!(tool, Tool::Task | Tool::BackgroundTask)
            .then(|| v1::Delegation { background: tool == Tool::BackgroundTask, ..Default::default() }),
        ..Default::default()
    };
    v1::Part { kind: Some(part::Kind::ToolCall(call)), ..Default::default() }
}
