//! What follows when a provider fails through no fault of the request: a retry, another model, or a wait.

use std::time::{Duration, SystemTime};

use rewake_api::v1::{self, Error, ErrorReason, ModelRef, event::Kind};
use serde::{Deserialize, Serialize};

use crate::{AttemptFailure, Change, Step};

/// Requests to a provider that is down before the session gives up its lease,
const QUICK_ATTEMPTS: u32 = 4;
/// and the longest pause between them.
const QUICK_DELAY: Duration = Duration::from_secs(5);
/// Requests whose completion breaks off. Each may be billed, so they do not go on for as long as an outage.
const BROKEN_ATTEMPTS: u32 = 6;
/// The longest wait that a provider can ask for.
const MAX_ASKED_WAIT: Duration = Duration::from_secs(120);

/// A provider's settings for retries.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// If set, a model is asked this often and no outage is waited out.
    pub max_attempts: Option<u32>,
    pub first_delay: Duration,
    pub max_delay: Duration,
    /// How long an outage is waited out.
    pub patience: Duration,
}

/// A failure that time or another model may mend.
#[derive(Clone, Debug)]
pub struct Setback {
    pub kind: SetbackKind,
    pub policy: RetryPolicy,
    /// The wait that the provider named.
    pub asked_wait: Option<Duration>,
    /// Random, from 0 to 1.
    pub jitter: f64,
    /// The model that comes after this one.
    pub fallback: Option<ModelRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetbackKind {
    /// The provider gave no output: it is unreachable, overloaded or limiting.
    Down,
    /// The completion began and broke off, or the provider asked for a retry of something else.
    Broken,
    /// The key is refused, the quota is spent, or the provider says that no retry will help.
    Denied,
    /// The provider refuses this very request. That fails the turn, unless only a fallback refused it.
    Rejected,
}

/// A step's wait for its provider, which lasts until the step ends, or for a budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub error: Error,
    pub start: SystemTime,
    pub give_up: Option<SystemTime>,
    /// How often the step has parked.
    pub waits: u32,
    pub stage: OutageStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutageStage {
    /// `None` for a budget that has no period.
    ParkedUntil(Option<SystemTime>),
    /// The wait is over, and the next attempt has yet to start.
    Due,
    Trying,
}

/// Whether an error with this reason can come from a provider that is down.
pub fn is_outage(reason: ErrorReason) -> bool {
    use ErrorReason::{ModelRateLimited, ModelStreamBroken, ModelTimeout, ModelUnavailable};
    matches!(reason, ModelUnavailable | ModelRateLimited | ModelTimeout | ModelStreamBroken)
}

impl Outage {
    pub(crate) fn is_for_budget(&self) -> bool {
        self.error.reason() == ErrorReason::BudgetSpent
    }
}

impl Setback {
    /// The pause after this many failures in a row. Jitter keeps sessions from coming back together.
    pub(crate) fn delay(&self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        let ceiling = self.policy.first_delay.saturating_mul(factor).min(self.policy.max_delay);
        let backoff = ceiling - (ceiling / 2).mul_f64(self.jitter);
        match self.asked_wait.map(|asked| asked.min(MAX_ASKED_WAIT)) {
            Some(asked) if failures < QUICK_ATTEMPTS => asked + (asked / 10).mul_f64(self.jitter),
            // All who were told one time would otherwise return at it.
            Some(asked) => backoff.max(asked + (asked / 4).mul_f64(self.jitter)),
            None => backoff,
        }
    }

    /// The pause before the same model is asked again under the same lease, if it is.
    pub(crate) fn retry_at_once(&self, failures: u32, may_be_quick: bool) -> Option<Duration> {
        let delay = self.delay(failures);
        let is_allowed = match (self.kind, self.policy.max_attempts) {
            (SetbackKind::Denied | SetbackKind::Rejected, _) => false,
            (_, Some(max_attempts)) => failures < max_attempts,
            (SetbackKind::Broken, None) => failures < BROKEN_ATTEMPTS,
            (SetbackKind::Down, None) => may_be_quick && failures < QUICK_ATTEMPTS && delay <= QUICK_DELAY,
        };
        is_allowed.then_some(delay)
    }

    pub(crate) fn may_be_waited_out(&self) -> bool {
        self.kind == SetbackKind::Down && self.policy.max_attempts.is_none()
    }
}

impl Step {
    /// The model after the present one, among the step's first and these.
    pub fn next_model<'a>(&self, fallbacks: &'a [ModelRef]) -> Option<&'a ModelRef> {
        let mut others = fallbacks.iter().filter(|model| **model != self.first_model);
        let passed = others.clone().enumerate().filter(|(_, model)| **model == self.model).last();
        others.nth(passed.map_or(0, |(position, _)| position + 1))
    }

    pub(crate) fn is_on_fallback(&self) -> bool {
        self.model != self.first_model
    }

    pub(crate) fn outage_stage(&self) -> Option<OutageStage> {
        self.outage.as_ref().map(|outage| outage.stage)
    }

    /// What callers are told while the step is parked for its provider.
    pub(crate) fn describe_outage(&self) -> Option<v1::Outage> {
        let outage = self.outage.as_ref()?;
        let OutageStage::ParkedUntil(retry) = outage.stage else { return None };
        Some(describe(self, outage.error.clone(), outage.start, retry, outage.give_up))
    }
}

fn describe(
    step: &Step,
    error: Error,
    start: SystemTime,
    retry: Option<SystemTime>,
    give_up: Option<SystemTime>,
) -> v1::Outage {
    let (model, error) = step
        .passed_outage
        .clone()
        .filter(|_| give_up.is_some())
        .unwrap_or_else(|| (step.model.clone(), error));
    v1::Outage {
        model: Some(model),
        error: Some(error),
        start_time: Some(start.into()),
        retry_time: retry.map(Into::into),
        give_up_time: give_up.map(Into::into),
    }
}

impl Change {
    /// Asks the same model again or the next one, or parks. Returns false, having recorded nothing, if none may be done.
    pub(crate) fn weather(
        &mut self,
        step: &Step,
        error: &Error,
        setback: &Setback,
        was_skipped: bool,
    ) -> bool {
        // Another timeout would be as slow as this one.
        let may_be_quick =
            step.outage.is_none() && !was_skipped && error.reason() != ErrorReason::ModelTimeout;
        // Or a fallback that keeps breaking off would be paid for six times after each wait.
        let had_its_tries = step.outage.is_some() && step.is_on_fallback();
        if let Some(delay) = setback.retry_at_once(step.failures + 1, may_be_quick).filter(|_| !had_its_tries)
        {
            self.retry_step(error.clone(), delay, None);
        } else if let Some(model) = &setback.fallback {
            self.ask_other(model, error.clone(), setback.may_be_waited_out());
        } else {
            // A model that was passed over may come back, even if this one never will.
            let is_worth_waiting = setback.may_be_waited_out() || step.passed_outage.is_some();
            return is_worth_waiting && self.postpone(step, error, setback);
        }
        true
    }

    /// Returns false once the provider's patience is spent.
    pub(crate) fn postpone(&mut self, step: &Step, error: &Error, setback: &Setback) -> bool {
        let now = self.now();
        let (start, waits) = step.outage.as_ref().map_or((now, 0), |outage| (outage.start, outage.waits));
        let give_up = start + setback.policy.patience;
        if now >= give_up {
            return false;
        }
        let retry = give_up.min(now + setback.delay(QUICK_ATTEMPTS.saturating_add(waits)));
        let outage = Some(describe(step, error.clone(), start, Some(retry), Some(give_up)));
        self.record(Kind::StepPostponed(v1::StepPostponed { message_id: step.message.to_string(), outage }));
        true
    }

    /// Parks the step if a spent budget is what failed it. Returns whether it did.
    pub(crate) fn wait_for_budget(&mut self, step: &Step, failure: &AttemptFailure) -> bool {
        let is_spent = failure.error.reason() == ErrorReason::BudgetSpent;
        if is_spent {
            let outage = Some(describe(step, failure.error.clone(), self.now(), failure.budget_reset, None));
            self.record(Kind::StepPostponed(v1::StepPostponed {
                message_id: step.message.to_string(),
                outage,
            }));
        }
        is_spent
    }

    /// Ends a wait for a budget. The runner checks every budget again.
    pub fn budget_allows(&mut self) {
        if self.state.over_budget().is_some() {
            self.record(Kind::Resumed(v1::Resumed::default()));
        }
    }

    /// Starts the attempt that follows a wait. The step's first model comes first again.
    pub(crate) fn end_postponement(&mut self) {
        let Some(Step { first_model, outage: Some(outage), .. }) = self.state.step().cloned() else { return };
        self.ask_other(&first_model, outage.error, false);
    }

    fn ask_other(&mut self, model: &ModelRef, error: Error, passes_outage: bool) {
        let Some(retried) = self.next_attempt(error) else { return };
        self.record(Kind::StepRetried(v1::StepRetried {
            model: Some(model.clone()),
            passes_outage,
            ..retried
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setback(asked_wait: Option<Duration>, jitter: f64) -> Setback {
        let (first_delay, max_delay) = (Duration::from_secs(1), Duration::from_secs(30));
        let policy = RetryPolicy { max_attempts: None, first_delay, max_delay, patience: Duration::MAX };
        Setback { kind: SetbackKind::Down, policy, asked_wait, jitter, fallback: None }
    }

    #[test]
    fn pauses_double_up_to_their_limit_and_jitter_takes_off_up_to_half() {
        let seconds = |failures, jitter| setback(None, jitter).delay(failures).as_secs_f64();
        assert_eq!(
            [1, 2, 3, 6, u32::MAX].map(|failures| seconds(failures, 0.0)),
            [1.0, 2.0, 4.0, 30.0, 30.0]
        );
        assert_eq!(seconds(6, 1.0), 15.0);
    }

    #[test]
    fn a_wait_that_the_provider_names_is_kept_up_to_two_minutes() {
        let seconds = |asked, failures, jitter| setback(Some(asked), jitter).delay(failures).as_secs();
        assert_eq!([0.0, 1.0].map(|jitter| seconds(Duration::from_secs(20), 1, jitter)), [20, 22]);
        assert_eq!(seconds(Duration::MAX, 1, 0.0), 120);
        assert_eq!(seconds(Duration::ZERO, 9, 0.0), 30, "a wait of nothing must not end the backing off");
    }
}
