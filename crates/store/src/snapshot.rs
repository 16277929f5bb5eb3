//! A session's state, read from its cached copy or folded from the log.

use rewake_session::{InputId, Seq, SessionKey, State};
use sqlx::PgConnection;

use crate::{Error, Result, Store, log};

/// A session as it was when it was read. [`Store::commit`] moves it forward.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub key: SessionKey,
    pub state: State,
}

impl Store {
    pub async fn load(&self, key: &SessionKey) -> Result<Snapshot> {
        Ok(self.load_for_input(key, None).await?.0)
    }

    /// Loads a session and says whether any of the tenant's sessions has the input `id`.
    pub async fn load_for_input(&self, key: &SessionKey, id: Option<&InputId>) -> Result<(Snapshot, bool)> {
        let load = async |db: &mut PgConnection| {
            let row = sqlx::query!(
                r#"SELECT seq, state, EXISTS (SELECT FROM inputs WHERE tenant = $1 AND id = $3) AS "taken!"
                   FROM sessions WHERE tenant = $1 AND id = $2 AND status <> 'deleted'"#,
                key.tenant.as_str(),
                key.id.as_str(),
                id.map(InputId::as_str),
            );
            let row = row.fetch_optional(&mut *db).await?.ok_or_else(|| Error::no_session(key))?;
            let state = decode(db, key, Seq(row.seq), &row.state).await?;
            Ok((Snapshot { key: key.clone(), state }, row.taken))
        };
        self.database().run(load).await
    }
}

/// Takes the session's lock, which lasts until the transaction ends.
pub(crate) async fn lock(db: &mut PgConnection, key: &SessionKey) -> Result<State> {
    let row = sqlx::query!(
        "SELECT seq, state FROM sessions WHERE tenant = $1 AND id = $2 AND status <> 'deleted' FOR NO KEY UPDATE",
        key.tenant.as_str(),
        key.id.as_str(),
    );
    let row = row.fetch_optional(&mut *db).await?.ok_or_else(|| Error::no_session(key))?;
    decode(db, key, Seq(row.seq), &row.state).await
}

pub(crate) fn encode(state: &State) -> Vec<u8> {
    serde_json::to_vec(state).expect("a state has only string keys")
}

pub(crate) async fn decode(
    db: &mut PgConnection,
    key: &SessionKey,
    seq: Seq,
    cached: &[u8],
) -> Result<State> {
    if let Some(state) = serde_json::from_slice::<State>(cached).ok().filter(|state| state.seq == seq) {
        return Ok(state);
    }
    let mut state = State::default();
    while state.seq < seq {
        for event in log::read_known(db, key, state.seq, seq).await? {
            state.apply(&event)?;
        }
    }
    Ok(state)
}
