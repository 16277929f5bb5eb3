//! Tells the session what kind of failure a provider's was.

use std::time::{Duration, Instant};

use rewake_api::v1::{Error, ErrorReason, ModelRef, Traffic};
use rewake_providers::{Failure, Fragment, Retry};
use rewake_session::{
    AttemptFailure, AttemptReport, RetryPolicy, SessionKey, Setback, SetbackKind, is_outage,
};

use crate::Runner;

/// What has passed in one model request so far.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub has_begun: bool,
    pub traffic: Traffic,
}

impl Seen {
    pub fn add(&mut self, fragment: &Fragment<'_>) {
        self.has_begun = true;
        self.traffic.streamed_bytes += fragment.text.len() as i64;
    }
}

impl Runner {
    /// `fallback` is the model that comes after `model`.
    pub(crate) fn classify(
        &self,
        failure: Failure,
        key: &SessionKey,
        model: &ModelRef,
        fallback: Option<&ModelRef>,
        Seen { has_begun: after_output, traffic }: Seen,
    ) -> AttemptFailure {
        let Failure { error, retry, usage, request_id, .. } = failure;
        tracing::warn!(%model, error = error.message, "a model request failed");
        let reason = error.reason();
        let is_denial = matches!(reason, ErrorReason::ModelUnauthorized | ErrorReason::ModelQuotaExhausted);
        let kind = match retry {
            Retry::Never if is_denial || is_outage(reason) => SetbackKind::Denied,
            Retry::Never => SetbackKind::Rejected,
            _ if after_output || !is_outage(reason) => SetbackKind::Broken,
            _ => SetbackKind::Down,
        };
        match kind {
            SetbackKind::Down => self.breakers.was_down(model, key, &error, Instant::now()),
            _ => self.breakers.answered(model),
        }
        // One that timed out or broke off may have been worked on, and billed.
        let turned_away =
            !after_output && !matches!(reason, ErrorReason::ModelTimeout | ErrorReason::ModelStreamBroken);
        let asked_wait = if let Retry::After(wait) = retry { Some(wait) } else { None };
        let setback = self.setback(kind, model, fallback, asked_wait);
        AttemptFailure {
            setback,
            report: AttemptReport {
                usage,
                request_id,
                traffic: Traffic { turned_away, ..traffic },
                ..Default::default()
            },
            ..error.into()
        }
    }

    /// The failure of an attempt that is not worth sending. One that `max_attempts` counts is always sent.
    pub(crate) fn skip_if_down(
        &self,
        model: &ModelRef,
        fallback: Option<&ModelRef>,
    ) -> Option<AttemptFailure> {
        let setback = self
            .setback(SetbackKind::Down, model, fallback, None)
            .filter(|it| it.policy.max_attempts.is_none())?;
        let error: Error = self.breakers.admit(model, Instant::now()).err()?;
        let report = AttemptReport { skipped: true, ..Default::default() };
        Some(AttemptFailure { setback: Some(setback), report, ..error.into() })
    }

    pub(crate) fn setback(
        &self,
        kind: SetbackKind,
        model: &ModelRef,
        fallback: Option<&ModelRef>,
        asked_wait: Option<Duration>,
    ) -> Option<Setback> {
        let rewake_config::Retry { max_attempts, first_delay, max_delay, patience } =
            self.config.providers.get(&model.provider)?.retry;
        let policy = RetryPolicy { max_attempts, first_delay, max_delay, patience };
        Some(Setback { kind, policy, asked_wait, jitter: rand::random(), fallback: fallback.cloned() })
    }
}
