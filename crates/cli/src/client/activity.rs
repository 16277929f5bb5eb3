//! Whether a session is at work, as of the last event that a follower has seen.

use anyhow::Result;
use rewake_api::v1::{Event, Session, SessionStatus, event::Kind};

use super::Connection;

/// Events say when work may have ended, and the service says whether it has.
pub struct Activity {
    session_id: String,
    cursor: i64,
    is_busy: bool,
    /// The service is asked once the cursor is here.
    check_at: Option<i64>,
}

impl Activity {
    /// For a follower that starts after the session's `last_seq`.
    pub fn of(session: &Session) -> Self {
        let (session_id, cursor) = (session.id.clone(), session.last_seq);
        Self { session_id, cursor, is_busy: owes_work(session), check_at: None }
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// After a call that may have started work, whose events are still on their way.
    pub fn expect_work(&mut self) {
        (self.is_busy, self.check_at) = (true, Some(self.cursor));
    }

    pub fn observe(&mut self, event: &Event) {
        self.cursor = event.seq;
        // The result of a task in the background starts a turn.
        self.is_busy |= matches!(event.kind, Some(Kind::ExecutionStarted(_) | Kind::TaskEnded(_)));
        if let Some(
            Kind::ExecutionEnded(_)
            | Kind::TurnEnded(_)
            | Kind::TaskEnded(_)
            | Kind::InterruptRequested(_)
            | Kind::InputCancelled(_)
            | Kind::Quarantined(_),
        ) = event.kind
        {
            self.check_at = Some(event.seq);
        }
    }

    /// The session counts as busy until the last event of its work has been seen.
    pub async fn refresh(&mut self, connection: &Connection) -> Result<()> {
        if self.check_at.take_if(|seq| *seq <= self.cursor).is_none() || !self.is_busy {
            return Ok(());
        }
        let session = connection.session(&self.session_id).await?;
        if !owes_work(&session) {
            self.is_busy = session.last_seq > self.cursor;
            self.check_at = self.is_busy.then_some(session.last_seq);
        }
        Ok(())
    }
}

/// A parked session is in the middle of its turn.
fn owes_work(session: &Session) -> bool {
    matches!(session.status(), SessionStatus::Due | SessionStatus::Running | SessionStatus::Parked)
}
