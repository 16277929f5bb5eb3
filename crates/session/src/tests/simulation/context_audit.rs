//! The invariants of the model's context: its epochs, its summaries and the remedies for refused requests.

use std::collections::BTreeSet;

use rewake_api::{
    RECOVERY_PREFIX,
    v1::{self, CompactionCause, ErrorReason, Event, event::Kind},
};

use super::model::{MAX_OUTPUT_RETRIES, system_prompt};
use crate::{State, Transcript};

#[derive(Default)]
pub struct ContextAudit {
    /// As a runner has it that has followed the log from its start.
    pub warm: Transcript,
    /// The system prompt of the epoch's steps.
    system: Option<String>,
    summarising: Option<v1::CompactionStarted>,
    /// A user's request that has had no answer yet.
    requested: bool,
    /// Each is tried at most once for a step, unless it is cut short.
    remedies: BTreeSet<&'static str>,
    rejections: u32,
    corrections: u32,
    /// How the newest attempt ended.
    finish: v1::FinishReason,
    pub reached: BTreeSet<&'static str>,
}

impl ContextAudit {
    pub fn commit(&mut self, events: &[Event], after: &State) {
        for event in events {
            self.warm.apply(event).expect("the context folds");
            let kind = event.kind.as_ref().expect("an event has a kind");
            self.check_compactions(kind);
            self.check_steps(kind, after);
        }
        self.warm.drop_summarised();
        let prompts = after.turn.iter().flat_map(|turn| &turn.inputs);
        for (id, _) in prompts.filter(|(id, _)| !id.as_str().starts_with(RECOVERY_PREFIX)) {
            let request = self.warm.messages().iter().find(|message| *id == message.id);
            let request = request.expect("a summary took the current request");
            self.reached
                .extend((request.seq <= after.context.after.0).then_some("a request kept past a summary"));
        }
    }

    /// Also checks that the log's tail alone gives the same context.
    pub fn finish(&self, log: &[Event], state: &State) {
        assert!(self.summarising.is_none() && !self.requested, "a compaction is stranded");
        let (mut cold, tail) =
            (Transcript::after(state.context.after), &log[state.context.after.0 as usize..]);
        while let Some(seq) = cold.missing(tail) {
            cold.recall(&log[seq.0 as usize - 1]);
        }
        tail.iter().for_each(|event| cold.apply(event).expect("the tail folds"));
        cold.drop_summarised();
        assert_eq!(cold.messages(), self.warm.messages());
        assert_eq!((cold.system(), cold.told()), (self.warm.system(), self.warm.told()));
    }

    fn check_compactions(&mut self, kind: &Kind) {
        match kind {
            Kind::CompactionRequested(_) => self.requested = true,
            Kind::InterruptRequested(_) => self.requested = false,
            Kind::CompactionStarted(started) => {
                assert_eq!(self.summarising.replace(started.clone()), None, "two compactions");
                match started.cause() {
                    _ if started.attempt > 1 => _ = self.reached.insert("a summary asked for again"),
                    CompactionCause::Requested => assert!(self.requested, "nobody asked for a compaction"),
                    cause => self.try_remedy(cause.as_str_name()),
                }
                self.requested |= started.cause() == CompactionCause::Requested;
            }
            Kind::CompactionEnded(ended) => {
                let cause = self.summarising.take().unwrap_or_default().cause();
                match ended.error.as_ref().map(v1::Error::reason) {
                    Some(ErrorReason::RunnerLost | ErrorReason::Interrupted) => {
                        self.remedies.remove(cause.as_str_name());
                        self.reached.insert("a summary cut short");
                    }
                    Some(_) => {
                        self.requested = false;
                        self.reached.insert("a failed summary");
                    }
                    None => {
                        (self.requested, self.system) = (false, None);
                        self.reached.insert(cause.as_str_name());
                    }
                }
            }
            Kind::StepStarted(_) | Kind::StepRetried(_) | Kind::StepEnded(_) | Kind::ExecutionEnded(_) => {
                assert_eq!(self.summarising, None, "{kind:?} came in mid-summary");
            }
            _ => {}
        }
    }

    fn check_steps(&mut self, kind: &Kind, after: &State) {
        match kind {
            Kind::StepStarted(_) => {
                assert!(!self.requested, "a step went ahead of a compaction that was asked for");
                let system = self.system.get_or_insert_with(|| self.warm.system().to_string());
                assert_eq!(**system, **self.warm.system(), "the system prompt changed within an epoch");
                assert_eq!(**self.warm.told(), system_prompt(after), "the model was not told of a change");
            }
            Kind::SystemChanged(_) => _ = self.reached.insert("a system message"),
            Kind::StepRetried(retried) => {
                self.reached.extend(
                    retried
                        .model
                        .as_ref()
                        .map(|it| if it.model == "fallback" { "a fallback" } else { "the end of a wait" }),
                );
                for omission in retried.omissions() {
                    self.try_remedy(omission.description());
                    self.reached.insert("something withheld");
                }
                if retried.error.as_ref().is_some_and(crate::answer::calls_for_correction) {
                    self.corrections += 1;
                    assert!(self.corrections <= crate::MAX_CORRECTIONS, "the model was corrected too often");
                    self.reached.insert("a correction");
                }
            }
            Kind::StepPostponed(_) => {
                self.remedies.remove(CompactionCause::Overflow.as_str_name());
                self.reached.insert("an outage");
            }
            Kind::AttemptEnded(ended) => self.finish = ended.finish_reason(),
            Kind::ToolCallStarted(_) | Kind::RequestOpened(_) => {
                assert_eq!(
                    self.finish,
                    v1::FinishReason::Stop,
                    "a call came from a reply that did not end well"
                );
            }
            Kind::StepEnded(ended) => {
                self.remedies.clear();
                self.corrections = 0;
                self.reached.extend((!ended.structured_output.is_empty()).then_some("a valid output"));
            }
            Kind::AnswerRejected(_) => {
                self.rejections += 1;
                assert!(self.rejections <= MAX_OUTPUT_RETRIES, "an answer got too many tries");
                self.reached.insert("a rejected answer");
            }
            Kind::TurnEnded(ended) => {
                self.rejections = 0;
                let is_whole = self.finish == v1::FinishReason::Stop;
                assert!(
                    is_whole || ended.outcome() != v1::Outcome::Answered,
                    "half a reply counts as an answer"
                );
            }
            Kind::InputPromoted(_) if self.newest_prompt_has_schema() => self.rejections = 0,
            _ => {}
        }
    }

    fn newest_prompt_has_schema(&self) -> bool {
        let newest = self.warm.messages().last().and_then(|message| message.kind.as_ref());
        matches!(newest, Some(v1::message::Kind::User(v1::UserMessage { prompt: Some(prompt), .. }))
            if !prompt.output_schema.is_empty())
    }

    fn try_remedy(&mut self, remedy: &'static str) {
        assert!(self.remedies.insert(remedy), "{remedy} twice for one step");
    }
}
