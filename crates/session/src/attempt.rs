//! What follows when a model request fails.

use std::time::{Duration, SystemTime};

use rewake_api::{
    Omission,
    v1::{self, CompactionCause, Error, FinishReason, Outcome, StepState, event::Kind},
};

use crate::{Change, Setback, SetbackKind, Step, answer::calls_for_correction};

/// What the provider said about a model request.
#[derive(Clone, Debug, Default)]
pub struct AttemptReport {
    pub finish_reason: FinishReason,
    pub usage: Option<v1::Usage>,
    pub request_id: String,
    /// No request was sent, because the provider is known to be down or a budget forbids it.
    pub skipped: bool,
    pub traffic: v1::Traffic,
}

impl AttemptReport {
    /// Only an estimate needs it.
    pub(crate) fn traffic_to_record(&self) -> Option<v1::Traffic> {
        let is_counted = self.usage.is_some_and(|it| it.input_tokens() > 0 && it.output_tokens.is_some());
        Some(self.traffic).filter(|traffic| !is_counted && *traffic != v1::Traffic::default())
    }
}

#[derive(Clone, Debug)]
pub struct AttemptFailure {
    pub error: Error,
    pub setback: Option<Setback>,
    /// When the period ends of the budget that is spent.
    pub budget_reset: Option<SystemTime>,
    /// Changes to the request, the likeliest first.
    pub remedies: Vec<Remedy>,
    pub report: AttemptReport,
}

/// What might let a failed model request succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Omit(Omission),
    Compact,
}

impl From<Error> for AttemptFailure {
    /// A failure that no provider had a part in.
    fn from(error: Error) -> Self {
        Self {
            error,
            setback: None,
            budget_reset: None,
            remedies: Vec::new(),
            report: AttemptReport::default(),
        }
    }
}

impl Change {
    /// Applies a remedy or fails the turn. After an interrupt, [`Self::advance`] closes it instead.
    pub fn attempt_failed(&mut self, failure: &AttemptFailure) {
        let Some(step) = self.state.step().filter(|step| step.attempt.is_some()).cloned() else { return };
        if self.state.is_cancelled() {
            return;
        }
        let error = failure.error.clone();
        self.end_attempt(&failure.report);
        let weather = |change: &mut Self, is_rejection: bool| {
            let setback =
                failure.setback.as_ref().filter(|it| (it.kind == SetbackKind::Rejected) == is_rejection);
            setback
                .is_some_and(|setback| change.weather(&step, &failure.error, setback, failure.report.skipped))
        };
        if self.wait_for_budget(&step, failure) || weather(self, false) {
            return;
        }
        match self.untried(&step, &failure.remedies) {
            _ if calls_for_correction(&error) => self.correct(error),
            Some(Remedy::Omit(omission)) => self.retry_step(error, Duration::ZERO, Some(omission)),
            Some(Remedy::Compact) => {
                self.start_compaction(CompactionCause::Overflow, step.agent, step.model, Some(error));
            }
            None if step.is_on_fallback() && weather(self, true) => {}
            None => self.fail_step(step.passed_outage.map_or(error, |(_, outage)| outage)),
        }
    }

    /// A step tries each change to its request once, so that a refusal ends.
    pub(crate) fn untried(&self, step: &Step, remedies: &[Remedy]) -> Option<Remedy> {
        remedies.iter().copied().find(|remedy| match remedy {
            Remedy::Omit(omission) => !step.omissions.contains(omission),
            Remedy::Compact => !step.compacted && self.state.context.has_grown,
        })
    }

    pub(crate) fn retry_step(&mut self, error: Error, delay: Duration, omission: Option<Omission>) {
        let Some(mut retried) = self.next_attempt(error) else { return };
        retried.delay = delay.try_into().ok();
        if let Some(omission) = omission {
            retried.omit(omission);
        }
        self.record(Kind::StepRetried(retried));
    }

    pub(crate) fn next_attempt(&self, error: Error) -> Option<v1::StepRetried> {
        let step = self.state.step()?;
        let (message_id, attempt) = (step.message.to_string(), step.attempts + 1);
        Some(v1::StepRetried { message_id, attempt, error: Some(error), ..Default::default() })
    }

    pub(crate) fn fail_step(&mut self, error: Error) {
        self.end_step(StepState::Failed, Some(error.clone()));
        self.end_turn(Outcome::Failed, Some(error));
    }
}
