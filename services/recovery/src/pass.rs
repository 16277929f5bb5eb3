//! One bounded pass: a batch each of expired claims, lapsed claims on calls, signals, recovery wakes and ordinary wakes.

use std::collections::HashSet;

use futures::future::join_all;
use rewake_api::v1::RecoverResponse;
use rewake_common::Wake;
use rewake_session::{ExecutionId, SessionKey, Signal, WakeKind};
use rewake_store::{Backoff, Error, Moment, Result, StoredSignal, Suspect};
use tracing::Instrument;

use crate::Recovery;

#[derive(Default)]
pub struct Pass {
    pub counts: RecoverResponse,
    /// Whether a batch was full, so that more may be due.
    pub was_full: bool,
}

/// What was done about one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Continued,
    Cleared,
    Quarantined,
    /// Nothing is wrong with it, or it changed meanwhile.
    LeftAlone,
    Failed,
}

impl Pass {
    fn count(&mut self, handling: Handling) {
        match handling {
            Handling::Continued => self.counts.continued += 1,
            Handling::Cleared => self.counts.cleared += 1,
            Handling::Quarantined => self.counts.quarantined += 1,
            Handling::Failed => self.counts.failed += 1,
            Handling::LeftAlone => {}
        }
    }
}

impl Recovery {
    /// Takes over the claims of dead runners and those that had expired by `cutoff`, then sends due wakes.
    pub(crate) async fn pass(&self, cutoff: Option<Moment>, backoff: Backoff) -> Result<Pass> {
        let batch = self.settings.batch_size;
        let mut pass = Pass::default();

        let claims = self.store.take_expired(&self.id, cutoff, batch).await?;
        let lost = claims.iter().zip(self.store.losses(&claims).await?);
        let settling =
            lost.map(|(claim, loss)| self.isolated(&claim.key, &claim.execution, self.settle(claim, loss)));
        join_all(settling).await.into_iter().for_each(|handling| pass.count(handling));

        let mut lapsed = Vec::new();
        if let Some(cutoff) = cutoff {
            lapsed = self.store.take_lapsed(cutoff, batch).await?;
        }
        let (ended, failed) = self.end_claims(&lapsed).await;
        (pass.counts.lapsed_calls, pass.counts.failed) = (ended, pass.counts.failed + failed);

        let mut signals = self.store.take_signals(backoff, batch).await?;
        let signal_count = signals.len();
        // These can take long, and no turn waits for them.
        let is_slow =
            |stored: &mut StoredSignal| matches!(stored.signal, Signal::Forget(_) | Signal::EraseSubject(_));
        signals.extract_if(.., is_slow).for_each(|signal| self.store.post_signal(&signal));
        let delivering = signals
            .into_iter()
            .map(|signal| tokio::time::timeout(self.settings.lease, self.courier.deliver(signal)));
        let signals = join_all(delivering).await;
        let delivered = signals.iter().filter(|delivered| **delivered == Ok(true)).count();
        pass.counts.signals = delivered as i32;
        pass.counts.failed += (signals.len() - delivered) as i32;

        let mut recovering = self.store.take_wakes(WakeKind::Recovery, backoff, batch).await?;
        let ordinary = self.store.take_wakes(WakeKind::Ordinary, backoff, batch).await?;
        pass.was_full =
            [claims.len(), lapsed.len(), signal_count, recovering.len(), ordinary.len()].contains(&batch);
        let withheld = self.inspect_records(&recovering, &mut pass).await?;
        recovering.retain(|key| !withheld.contains(key));

        pass.counts.recovery_wakes = recovering.len() as i32;
        pass.counts.ordinary_wakes = ordinary.len() as i32;
        let wakes = recovering.into_iter().chain(ordinary).map(Wake::from);
        pass.counts.undelivered_wakes = self.runners.wake(wakes.collect()).await as i32;
        Ok(pass)
    }

    /// Returns the sessions that must not be woken.
    async fn inspect_records(&self, keys: &[SessionKey], pass: &mut Pass) -> Result<HashSet<SessionKey>> {
        let records = if keys.is_empty() { Vec::new() } else { self.store.pending_records(keys).await? };
        let inspecting = records
            .iter()
            .map(|record| self.isolated(&record.key, &record.findings.execution, self.inspect(record)));
        let mut withheld = HashSet::new();
        for (record, handling) in records.iter().zip(join_all(inspecting).await) {
            pass.count(handling);
            if handling != Handling::LeftAlone {
                withheld.insert(record.key.clone());
            }
        }
        Ok(withheld)
    }

    /// Handles one session, so that neither its failure nor its delay can end the pass.
    async fn isolated(
        &self,
        key: &SessionKey,
        execution: &ExecutionId,
        handle: impl Future<Output = Result<Handling>>,
    ) -> Handling {
        // At the highest level, so that errors keep their ids under any log filter.
        let span = tracing::error_span!(
            "recover",
            tenant = key.tenant.as_str(),
            session = key.id.as_str(),
            ?execution
        );
        self.within_lease(handle.instrument(span.clone())).await.unwrap_or_else(|error| {
            span.in_scope(
                || tracing::warn!(%error, "cannot handle the session; a later pass will try again"),
            );
            Handling::Failed
        })
    }

    pub(crate) async fn within_lease<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limited = tokio::time::timeout(self.settings.lease, work).await;
        limited.unwrap_or_else(|_| Err(Error::Unavailable("no answer within a lease".into())))
    }

    pub(crate) async fn quarantine(&self, key: &SessionKey, row: &Suspect, reason: &str) -> Result<Handling> {
        if self.store.quarantine(key, row, reason).await? {
            tracing::error!(reason, "quarantined");
            Ok(Handling::Quarantined)
        } else {
            tracing::warn!(reason, "not quarantined: the row changed meanwhile");
            Ok(Handling::LeftAlone)
        }
    }
}
