//! What follows from a model's completion: calls, an answer, or another try when it is neither.

use std::time::Duration;

use prost::Message;
use rewake_api::{
    limits::{COMPLETION_BYTES, COMPLETION_PARTS},
    v1::{self, Error, ErrorReason, FinishReason, Outcome, StepState, event::Kind, part},
};

use crate::{Ask, AttemptFailure, AttemptReport, CallId, Change, Remedy, Step, run::step_limit};

/// How often a model is asked again in one step, and how many steps in a row may lose their calls to a cut.
pub const MAX_CORRECTIONS: u32 = 3;

/// A completion that the provider streamed to its last frame.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub parts: Vec<CompletionPart>,
    pub report: AttemptReport,
    /// Set if the turn has an output schema and the completion has no call.
    pub output: Option<Output>,
    /// The operator capped the model's output, so a completion that reached the cap must not go on.
    pub is_capped: bool,
    /// What might get the request past the provider's filter, if that stopped the completion.
    pub remedies: Vec<Remedy>,
}

/// How an answer compares with the turn's output schema.
#[derive(Clone, Debug)]
pub enum Output {
    Valid { json: String },
    Invalid { error: Error, feedback: String, max_retries: u32 },
}

#[derive(Clone, Debug)]
pub struct CompletionPart {
    pub part: v1::Part,
    /// Why this call must not run.
    pub refusal: Option<Error>,
    /// The request that this call makes.
    pub ask: Option<Ask>,
}

/// Whether the model is at fault, and may do better once it is told.
pub(crate) fn calls_for_correction(error: &Error) -> bool {
    use ErrorReason::{ModelMalformedCall, ModelReplyCut, ModelReplyEmpty, ModelReplyPaused};
    matches!(error.reason(), ModelReplyEmpty | ModelReplyCut | ModelReplyPaused | ModelMalformedCall)
}

/// A model that is told to go on may start again instead. This takes off what it repeats.
pub fn drop_restart(so_far: &str, parts: &mut [v1::Part]) {
    /// A shorter text may well follow itself.
    const LEAST_BYTES: usize = 12;
    let first_text = parts.iter_mut().find_map(|part| match &mut part.kind {
        Some(part::Kind::Text(text)) => Some(text),
        _ => None,
    });
    if let Some(text) = first_text.filter(|text| (LEAST_BYTES..text.len()).contains(&so_far.len()))
        && text.starts_with(so_far)
    {
        text.drain(..so_far.len());
    }
}

impl Step {
    /// What this attempt tells the model of the one before. It is for one request, and is not a message.
    pub fn note_to_model(&self) -> Option<String> {
        let error = self.correction.as_ref()?;
        Some(match error.reason() {
            ErrorReason::ModelMalformedCall => format!(
                "Your last tool call was malformed, and did not run. Write it again correctly. The complaint: {error}"
            ),
            _ if self.parts > 0 => {
                "Your reply was stopped before its end. Go on from the very character where it \
                stopped. Repeat nothing, and add no preface."
                    .into()
            }
            ErrorReason::ModelReplyCut => {
                "You reached your output limit before you had written any answer. Reason less, and answer."
                    .into()
            }
            _ => "Your reply was empty. Give your answer now.".into(),
        })
    }
}

impl Completion {
    fn kinds(&self) -> impl Iterator<Item = &part::Kind> {
        self.parts.iter().filter_map(|part| part.part.kind.as_ref())
    }

    fn has_calls(&self) -> bool {
        self.kinds().any(|kind| matches!(kind, part::Kind::ToolCall(_)))
    }

    fn has_text(&self) -> bool {
        self.kinds().any(|kind| matches!(kind, part::Kind::Text(text) if !text.trim().is_empty()))
    }

    /// Why nothing may be taken from this completion as the model's last word.
    fn shortfall(&self) -> Option<Error> {
        let (reason, message) = match self.report.finish_reason {
            FinishReason::Length if self.is_capped => (
                ErrorReason::ModelReplyCut,
                "The reply was cut by the output limit, which max_output_tokens sets",
            ),
            FinishReason::Length => {
                (ErrorReason::ModelReplyCut, "The reply was cut by the model's output limit")
            }
            FinishReason::Paused => {
                (ErrorReason::ModelReplyPaused, "The provider paused the reply before its end")
            }
            FinishReason::ContentFilter => {
                (ErrorReason::ModelFiltered, "The model refused, or the provider's filter stopped the reply")
            }
            _ if self.has_calls() || self.has_text() => return None,
            _ => (ErrorReason::ModelReplyEmpty, "The model's reply was empty"),
        };
        Some(reason.because(message))
    }

    /// Whether it fits in one message with the parts of the attempts before it.
    fn fits_after(&self, step: &Step) -> bool {
        let bytes = || self.parts.iter().map(|part| part.part.encoded_len()).sum::<usize>();
        step.parts == 0
            || (step.parts + self.parts.len() <= COMPLETION_PARTS
                && step.part_bytes + bytes() <= COMPLETION_BYTES)
    }
}

impl Change {
    /// Records a completion, and what follows from it at once.
    pub fn completed(&mut self, completion: &Completion) {
        let Some(step) = self.state.step().cloned() else { return };
        if !completion.fits_after(&step) {
            let error = ErrorReason::ModelReplyTooLarge.because(format!(
                "The reply went on past {COMPLETION_BYTES} bytes or {COMPLETION_PARTS} parts"
            ));
            return self
                .attempt_failed(&AttemptFailure { report: completion.report.clone(), ..error.into() });
        }
        match completion.shortfall() {
            // After an interrupt the completion is only kept.
            shortfall if self.state.is_cancelled() => self.record_completion(completion, shortfall.as_ref()),
            Some(error) => self.fell_short(&step, completion, error),
            None => {
                self.record_completion(completion, None);
                if let Some(output) = completion.output.clone() {
                    self.judge_answer(output);
                }
            }
        }
    }

    fn fell_short(&mut self, step: &Step, completion: &Completion, error: Error) {
        let is_filtered = error.reason() == ErrorReason::ModelFiltered;
        if is_filtered && self.untried(step, &completion.remedies).is_some() {
            let (remedies, report) = (completion.remedies.clone(), completion.report.clone());
            return self.attempt_failed(&AttemptFailure { remedies, report, ..error.into() });
        }
        if completion.has_calls() {
            // The model learns of the cut from its calls' results, in a step of its own.
            self.record_completion(completion, Some(&error));
            let unfinished_steps = self.state.turn.as_ref().map_or(0, |turn| turn.unfinished_steps);
            if is_filtered || unfinished_steps > MAX_CORRECTIONS {
                self.fail_step(error);
            }
        } else if is_filtered
            || (completion.is_capped && error.reason() == ErrorReason::ModelReplyCut)
            || step.corrections >= MAX_CORRECTIONS
        {
            self.record_completion(completion, None);
            self.fail_step(error);
        } else {
            if completion.has_text() {
                self.record_completion(completion, None)
            } else {
                self.end_attempt(&completion.report)
            }
            self.correct(error);
        }
    }

    /// Asks the model again with a note, a bounded number of times.
    pub(crate) fn correct(&mut self, error: Error) {
        match self.state.step() {
            Some(step) if step.corrections < MAX_CORRECTIONS => self.retry_step(error, Duration::ZERO, None),
            _ => self.fail_step(error),
        }
    }

    /// Ends the attempt with these parts, gives their calls ids, and fails those that must not run.
    fn record_completion(&mut self, completion: &Completion, shortfall: Option<&Error>) {
        let (Some(execution), Some(step)) = (self.state.execution.clone(), self.state.step()) else { return };
        let refusal_of_all = step.last_allowed.then(step_limit).or(shortfall.map(unfinished_call));
        let (mut refused, mut asking) = (Vec::new(), Vec::new());
        for (index, CompletionPart { mut part, refusal, ask }) in
            (step.parts..).zip(completion.parts.iter().cloned())
        {
            if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
                let seq = self.state.seq.next();
                call.id = execution.id.derive("call_", seq);
                match (refusal_of_all.clone().or(refusal), ask) {
                    (Some(error), _) => refused.push((CallId::new(&call.id), error)),
                    (None, Some(ask)) => asking.push((CallId::new(&call.id), call.name.clone(), seq, ask)),
                    (None, None) => {}
                }
            }
            self.record_part(index, part);
        }
        self.end_attempt(&completion.report);
        for (call, error) in refused {
            self.finish_call(&call, v1::ToolResult { error: Some(error), ..Default::default() });
        }
        for (call, tool, call_seq, ask) in asking {
            self.open_request(&call, tool, call_seq, ask);
        }
    }

    fn judge_answer(&mut self, output: Output) {
        let (Some(turn), Some(step)) = (&self.state.turn, self.state.step()) else { return };
        let (rejected, last_allowed, message_id) =
            (turn.rejected_answers, step.last_allowed, step.message.to_string());
        match output {
            Output::Valid { json } => {
                let state = StepState::Completed.into();
                self.record(Kind::StepEnded(v1::StepEnded {
                    message_id,
                    state,
                    error: None,
                    structured_output: json,
                }));
                self.end_turn(Outcome::Answered, None);
            }
            Output::Invalid { error, feedback, max_retries } => {
                self.end_step(StepState::Completed, None);
                if last_allowed || rejected >= max_retries {
                    return self.end_turn(Outcome::Failed, Some(error));
                }
                let message_id = self.next_message_id();
                self.record(Kind::AnswerRejected(v1::AnswerRejected { message_id, text: feedback }));
            }
        }
    }
}

/// What the model is told of each call in a completion that did not end well. The model cannot see that by itself.
fn unfinished_call(shortfall: &Error) -> Error {
    shortfall.reason().because(match shortfall.reason() {
        ErrorReason::ModelReplyCut => {
            "Your reply was cut off by the output limit, so none of its calls ran. Make fewer calls at a time, \
             with shorter arguments."
        }
        _ => "Your reply was stopped before its end, so none of its calls ran.",
    })
}
