//! Checks a recovery record before its session is woken.

use rewake_session::continuation_id;
use rewake_store::{Error, PendingRecord, Result};

use crate::{Recovery, pass::Handling};

impl Recovery {
    pub(crate) async fn inspect(&self, record: &PendingRecord) -> Result<Handling> {
        let reason = if record.input != continuation_id(&record.execution) {
            "Invalid recovery continuation identity"
        } else if !self.has_own_input(record).await? {
            "Invalid recovery continuation input"
        } else if !record.message_found {
            "Invalid recovery projection identity"
        } else if record.superseded {
            "Recovery continuation superseded by a newer assistant message"
        } else {
            return Ok(Handling::LeftAlone);
        };
        self.quarantine(&record.key, &record.row, reason).await
    }

    async fn has_own_input(&self, record: &PendingRecord) -> Result<bool> {
        match self.store.find_input(&record.key.tenant, &record.input).await {
            Ok(input) => Ok(input.is_some_and(|input| record.key.id == input.session_id)),
            Err(Error::Damaged(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
