//! Sends a batch of commits to the functions in the schema that write them, in one statement.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use sqlx::{Connection, PgConnection, QueryBuilder, Row};

use super::{
    kinds::{Changes, unless_empty},
    rows::Rows,
};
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
        rows.commit.events.len()
            + rows.changes.add_attachments.iter().map(|row| row.data.len()).sum::<usize>()
    }

    async fn run(&self, db: &mut PgConnection, batch: &[Arc<Rows>]) -> Result<Vec<Fate>> {
        let mut sent: Vec<&Rows> = batch.iter().map(Arc::as_ref).collect();
        sent.sort_by_key(|rows| (&rows.key, Reverse(rows.commit.base_seq)));
        // Of two commits to one session, only the one on the newer state can be taken.
        sent.dedup_by_key(|rows| &rows.key);
        let mut query = QueryBuilder::new("SELECT taken, claimed, fences, date_part('epoch', now())");
        Changes::push_calls(&sent.iter().map(|rows| &rows.changes).collect::<Vec<_>>(), &mut query);
        query
            .push(" FROM commit_sessions(lease => make_interval(secs => ")
            .push_bind(self.lease.as_secs_f64());
        query.push("), commits => ").push_bind(sent.iter().map(|rows| &rows.commit).collect::<Vec<_>>());
        query
            .push(", new_sessions => ")
            .push_bind(unless_empty(sent.iter().flat_map(|rows| &rows.new_session)));
        query.push(", new_claims => ").push_bind(unless_empty(sent.iter().flat_map(|rows| &rows.new_claim)));
        let result = query.push(")").build().fetch_one(&mut *db).await?;
        // Or each connection would keep a buffer as large as the largest file that it has carried.
        if sent.iter().any(|rows| !rows.changes.add_attachments.is_empty()) {
            db.shrink_buffers();
        }

        let taken = result.try_get::<Option<Vec<i64>>, _>(0)?.unwrap_or_default();
        let claimed = result.try_get::<Option<Vec<String>>, _>(1)?.unwrap_or_default();
        let fences = result.try_get::<Option<Vec<i64>>, _>(2)?.unwrap_or_default();
        let time = result.try_get(3)?;
        let fate = |rows: &Arc<Rows>| {
            if !taken.contains(&rows.commit.commit_id) {
                return Fate::NotWritten;
            }
            let place =
                rows.new_claim.as_ref().and_then(|claim| claimed.iter().position(|id| *id == claim.id));
            Fate::Written { claimed: place.map(|place| Fence(fences[place])), time }
        };
        Ok(batch.iter().map(fate).collect())
    }
}
