//! Folds a session's state from its log again, when the cached copy is of another release's shape.

use rewake_session::{Format, Seq, SessionKey, State};
use sqlx::PgConnection;

use crate::{Error, Result, log, state_cache};

/// The pages of the log that are folded before progress is saved. It is far less than fits in the time limit.
const READS_PER_STRETCH: usize = 8;

/// A session's state as far as it is known, and the row that it came from.
pub(crate) struct Refold {
    state: State,
    end: Seq,
    cached: Vec<u8>,
}

impl Refold {
    /// Refuses a session that is a newer release's, whose cached state must stay as it is.
    pub fn start(seq: i64, format: i32, cached: Vec<u8>) -> Result<Self> {
        Error::unless_readable(Format(format))?;
        Ok(Self { state: state_cache::decode(&cached, Seq(seq)).unwrap_or_default(), end: Seq(seq), cached })
    }

    pub fn is_done(&self) -> bool {
        self.state.seq == self.end
    }

    pub fn into_state(self) -> State {
        self.state
    }

    /// Folds one stretch and saves it as the cached state, so that whoever comes next starts from there.
    pub async fn advance(&mut self, db: &mut PgConnection, key: &SessionKey) -> Result<()> {
        for _ in 0..READS_PER_STRETCH {
            if !self.is_done() {
                for event in log::read_known(db, key, self.state.seq, self.end).await? {
                    self.state.apply(&event)?;
                }
            }
        }
        let progress = state_cache::encode(&self.state);
        // A commit or another reader may have put a better copy there meanwhile.
        let save = sqlx::query!(
            "UPDATE sessions SET cached_state = $5 WHERE ctid = (
                 SELECT ctid FROM sessions WHERE tenant = $1 AND id = $2 AND seq = $3 AND cached_state = $4
                 FOR NO KEY UPDATE SKIP LOCKED)",
            key.tenant.as_str(),
            key.id.as_str(),
            self.end.0,
            self.cached,
            progress,
        );
        if save.execute(db).await?.rows_affected() == 1 {
            self.cached = progress;
        }
        Ok(())
    }
}
