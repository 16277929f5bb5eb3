//! Sends commits to `commit_sessions`, the function in the schema that writes them.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use sqlx::PgConnection;

use super::rows::{ClaimChange, Rows};
use crate::{Fence, Result, batch::Statement};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Written {
        /// The fence of the lease that it took, if it took one.
        claimed: Option<Fence>,
        /// By the database's clock, in seconds since 1970.
        time: f64,
    },
    NotWritten,
}

#[derive(Clone)]
pub(crate) struct Write {
    pub lease: Duration,
}

impl Statement for Write {
    type Item = Arc<Rows>;
    type Answer = Fate;

    fn bytes(rows: &Arc<Rows>) -> usize {
        rows.commit.events.len() + rows.attachments.iter().map(|row| row.data.len()).sum::<usize>()
    }

    async fn run(&self, db: &mut PgConnection, batch: &[Arc<Rows>]) -> Result<Vec<Fate>> {
        let mut sent: Vec<&Rows> = batch.iter().map(Arc::as_ref).collect();
        sent.sort_by_key(|rows| (&rows.key, Reverse(rows.commit.base_seq)));
        // Of two commits to one session, only the one on the newer state can be taken.
        sent.dedup_by_key(|rows| &rows.key);
        let claims = |change| {
            all(&sent, |rows| rows.claim.iter().filter(move |(it, _)| *it == change).map(|(_, row)| row))
        };
        let mut new_inputs =
            all(&sent, |rows| rows.inputs.iter().filter(|input| input.admitted_seq > rows.commit.base_seq));
        // In one order everywhere, or two writers that admit the same ids could deadlock.
        new_inputs.sort_by_key(|input| (&input.tenant, &input.id));
        let statement = sqlx::query!(
            r#"SELECT *, date_part('epoch', now()) AS "time!" FROM commit_sessions(
                   make_interval(secs => $1), $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)"#,
            self.lease.as_secs_f64(),
            all(&sent, |rows| [&rows.commit]) as _,
            all(&sent, |rows| &rows.session) as _,
            claims(ClaimChange::Take) as _,
            claims(ClaimChange::Update) as _,
            claims(ClaimChange::Release) as _,
            all(&sent, |rows| rows.wake.iter().filter(|wake| wake.kind.is_some())) as _,
            all(&sent, |rows| rows.wake.iter().filter(|wake| wake.kind.is_none())) as _,
            new_inputs as _,
            all(&sent, |rows| rows.inputs.iter().filter(|input| input.admitted_seq <= rows.commit.base_seq))
                as _,
            all(&sent, |rows| &rows.messages) as _,
            all(&sent, |rows| &rows.usage) as _,
            all(&sent, |rows| &rows.requests) as _,
            all(&sent, |rows| &rows.attachments) as _,
            all(&sent, |rows| &rows.recovery) as _,
        );
        let result = statement.fetch_one(db).await?;
        let taken = result.taken.unwrap_or_default();
        let (claimed, fences) = (result.claimed.unwrap_or_default(), result.fences.unwrap_or_default());
        let fate = |rows: &Arc<Rows>| {
            if !taken.contains(&rows.commit.commit_id) {
                return Fate::NotWritten;
            }
            let place = rows.new_claim().and_then(|claim| claimed.iter().position(|id| *id == claim.id));
            Fate::Written { claimed: place.map(|place| Fence(fences[place])), time: result.time }
        };
        Ok(batch.iter().map(fate).collect())
    }
}

/// The rows of one kind, from every commit.
fn all<'a, R: 'a, I: IntoIterator<Item = &'a R>>(
    batch: &[&'a Rows],
    rows: impl Fn(&'a Rows) -> I,
) -> Vec<&'a R> {
    batch.iter().flat_map(|commit| rows(commit)).collect()
}
