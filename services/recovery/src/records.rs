//! Checks a recovery record before its session is woken.

use rewake_store::{Error, PendingRecord, Result};

use crate::{Recovery, pass::Handling};

impl Recovery {
    pub(crate) async fn inspect(&self, record: &PendingRecord) -> Result<Handling> {
        match record.findings.fault(self.has_own_input(record).await?) {
            Some(reason) => self.quarantine(&record.key, &record.row, reason).await,
            None => Ok(Handling::LeftAlone),
        }
    }

    async fn has_own_input(&self, record: &PendingRecord) -> Result<bool> {
        match self.store.find_input(&record.key, &record.findings.input).await {
            Ok(input) => Ok(input.is_some_and(|input| record.key.id == input.session_id)),
            Err(Error::Damaged(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
