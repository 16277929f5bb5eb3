//! Decisions on the model's context: its system prompt and its compaction.

use std::time::Duration;

use rewake_api::{
    Omission,
    v1::{self, CompactionCause, Error, ErrorReason, ModelRef, event::Kind},
};

use crate::{AttemptFailure, AttemptReport, Change, Compaction, Seq, Setback, SetbackKind};

/// How often a summary that was cut is asked for again, shorter each time.
const MAX_SHORTENINGS: u32 = 2;

/// What a model wrote of the older history.
#[derive(Clone, Debug)]
pub struct Summary {
    pub text: String,
    /// The oldest message that stays whole, if any does.
    pub first_kept: Option<Seq>,
    /// Older user messages that stay whole too.
    pub kept_requests: Vec<Seq>,
    /// The skills that the other older messages had loaded.
    pub skills: Vec<v1::LoadedSkill>,
    /// The new epoch's system prompt.
    pub system: String,
    pub report: AttemptReport,
}

impl Change {
    /// The first system prompt starts the epoch. A later one joins the history, so that the start holds.
    pub(crate) fn tell_system(&mut self, system: String) {
        self.record(if self.state.context.has_epoch {
            Kind::SystemChanged(v1::SystemChanged { message_id: self.next_message_id(), system })
        } else {
            Kind::EpochStarted(v1::EpochStarted { system })
        });
    }

    pub(crate) fn start_compaction(
        &mut self,
        cause: CompactionCause,
        agent: String,
        model: ModelRef,
        overflow: Option<Error>,
    ) {
        let (cause, model) = (cause.into(), Some(model));
        self.record(Kind::CompactionStarted(v1::CompactionStarted {
            cause,
            agent,
            model,
            attempt: 1,
            delay: None,
            overflow,
        }));
    }

    /// Records a summary. A step that overflowed is then sent again.
    pub fn summarised(&mut self, summary: &Summary) {
        let Some(compaction) = self.live_compaction(&summary.report) else { return };
        let first_kept_seq = summary.first_kept.unwrap_or(self.state.seq.next()).0;
        self.record(Kind::CompactionEnded(v1::CompactionEnded {
            message_id: self.next_message_id(),
            summary: Some(v1::SummaryMessage {
                text: summary.text.clone(),
                first_kept_seq,
                kept_prompt_seqs: summary.kept_requests.iter().map(|seq| seq.0).collect(),
                skills: summary.skills.clone(),
            }),
            system: summary.system.clone(),
            error: None,
            usage: summary.report.usage,
            traffic: summary.report.traffic_to_record(),
            provider_request_id: summary.report.request_id.clone(),
            ..Default::default()
        }));
        if let Some(overflow) = compaction.overflow {
            self.retry_step(overflow, Duration::ZERO, None);
        }
    }

    /// Asks again, or goes on without a summary. A step that overflowed then fails with its overflow.
    pub fn summary_failed(&mut self, failure: &AttemptFailure) {
        let Some(Compaction { cause, agent, model, attempt, cuts, overflow }) =
            self.live_compaction(&failure.report)
        else {
            return;
        };
        self.end_compaction(failure.error.clone(), &failure.report);
        let failures = attempt.number.unsigned_abs() - cuts;
        let delay = match &failure.setback {
            // Nothing would bring back a compaction that was asked for, so it gets the most tries.
            Some(setback) if cause == CompactionCause::Requested && setback.kind == SetbackKind::Down => {
                Setback { kind: SetbackKind::Broken, ..setback.clone() }.retry_at_once(failures, true)
            }
            Some(setback) => setback.retry_at_once(failures, true),
            None => (failure.error.reason() == ErrorReason::ModelReplyCut && cuts < MAX_SHORTENINGS)
                .then_some(Duration::ZERO),
        };
        if let Some(delay) = delay {
            self.record(Kind::CompactionStarted(v1::CompactionStarted {
                cause: cause.into(),
                agent,
                model: Some(model),
                attempt: attempt.number + 1,
                delay: delay.try_into().ok(),
                overflow,
            }));
        } else if let Some(overflow) = overflow {
            // The step starts again after the wait, and overflows again.
            if self.state.step().cloned().is_some_and(|step| self.wait_for_budget(&step, failure)) {
                return;
            }
            if let Some((step, setback)) = self.state.step().cloned().zip(failure.setback.as_ref())
                && setback.may_be_waited_out()
                && self.postpone(&step, &failure.error, setback)
            {
                return;
            }
            match overflow.reason() {
                ErrorReason::ModelContextOverflow if self.is_beyond_summary(&failure.error) => {
                    self.retry_step(overflow, Duration::ZERO, Some(Omission::History));
                }
                ErrorReason::ModelContextOverflow => self.fail_step(overflow),
                // The overflow was a guess, and the step has other remedies to try.
                _ => self.retry_step(overflow, Duration::ZERO, None),
            }
        }
    }

    /// Whether an overflow has already cost a turn, and waiting will not bring a summary either.
    fn is_beyond_summary(&self, failure: &Error) -> bool {
        use ErrorReason::{EmptySummary, ModelContextOverflow, ModelFiltered, ModelRejected, ModelReplyCut};
        let last_error = self.state.last_turn.as_ref().and_then(|turn| turn.error.as_ref());
        last_error.is_some_and(|error| error.reason() == ModelContextOverflow)
            && matches!(failure.reason(), EmptySummary | ModelFiltered | ModelRejected | ModelReplyCut)
            && self.state.step().is_some_and(|step| !step.omissions.contains(&Omission::History))
    }

    /// After an interrupt there is none: all that is recorded of its request is what it used.
    fn live_compaction(&mut self, report: &AttemptReport) -> Option<Compaction> {
        let compaction = self.state.context.compaction.clone()?;
        if self.state.is_cancelled() {
            self.end_compaction(crate::close::interrupted(), report);
            return None;
        }
        Some(compaction)
    }

    pub(crate) fn abandon_compaction(&mut self, error: Error) {
        if self.state.context.compaction.is_some() {
            self.end_compaction(error, &AttemptReport::default());
        }
    }

    pub(crate) fn end_compaction(&mut self, error: Error, report: &AttemptReport) {
        self.record(Kind::CompactionEnded(v1::CompactionEnded {
            error: Some(error),
            usage: report.usage,
            provider_request_id: report.request_id.clone(),
            skipped: report.skipped,
            traffic: report.traffic_to_record(),
            ..Default::default()
        }));
    }
}
