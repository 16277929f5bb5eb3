//! Handing out due sessions. Each is stamped as it is taken, so no transaction stays open over a call.

use std::time::Duration;

use rewake_session::{Demand, Format, Lane, SessionKey, TenantId, WakeKind};

use crate::{
    Result, Store,
    columns::{lane_name, wake_kind_name},
};

pub(crate) const FIRST_BACKOFF: Duration = Duration::from_secs(1);
pub(crate) const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How long other runners leave a session to the one that pulled it.
const PULL_RESERVATION: Duration = Duration::from_secs(2);

/// Whether a pass waits for each wake's retry time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backoff {
    Honour,
    Skip,
}

/// What a runner has room for, and how it is shared among tenants. Arrays are in the order of [`Lane::ALL`].
pub struct Shares {
    /// The slots that each tenant has now, in each lane.
    pub running: Vec<(TenantId, [usize; 3])>,
    pub most_per_tenant: usize,
    pub rooms: [Room; 3],
}

/// What a runner can still take in one lane.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub free: Demand,
    /// The lane's first session is then taken whatever its size.
    pub is_empty: bool,
}

#[derive(Default)]
pub struct Pull {
    pub sessions: Vec<(SessionKey, Demand)>,
    /// The lanes in which a session was left for lack of room.
    pub held_up: Vec<Lane>,
}

impl Store {
    /// Takes wakes to send again: fewest attempts first, then oldest, then by id.
    pub async fn take_wakes(
        &self,
        kind: WakeKind,
        backoff: Backoff,
        limit: usize,
    ) -> Result<Vec<SessionKey>> {
        let horizon = if backoff == Backoff::Skip { MAX_BACKOFF } else { Duration::ZERO };
        let rows = sqlx::query!(
            "WITH taken AS (
                 UPDATE wakes
                 SET attempts = attempts + 1,
                     retry_at = now() + make_interval(secs => least($4 * 2.0::float8 ^ least(attempts, 30), $5))
                 WHERE ctid = ANY (ARRAY (
                     SELECT ctid FROM wakes
                     WHERE kind = $1 AND retry_at <= now() + make_interval(secs => $2) AND falls_due_at <= now()
                       AND format <= $6
                     ORDER BY attempts, falls_due_at, session_id, tenant LIMIT $3 FOR UPDATE SKIP LOCKED))
                 RETURNING *
             )
             SELECT tenant, session_id FROM taken ORDER BY attempts, falls_due_at, session_id, tenant",
            wake_kind_name(kind),
            horizon.as_secs_f64(),
            limit as i64,
            FIRST_BACKOFF.as_secs_f64(),
            MAX_BACKOFF.as_secs_f64(),
            Format::CURRENT.0,
        );
        crash_point!(Before, "TakeWakes");
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        crash_point!(After, "TakeWakes" if !rows.is_empty());
        Ok(rows.into_iter().map(|row| SessionKey::new(row.tenant, row.session_id)).collect())
    }

    /// Reserves due sessions for a runner with free slots. Each slot goes to the tenant that would then have the
    /// fewest, and to that tenant's oldest session. A lane's room is shared in the same way, and no session passes one
    /// that does not fit yet.
    pub async fn pull_due(&self, limit: usize, shares: &Shares) -> Result<Pull> {
        let tenants: Vec<&str> = shares.running.iter().map(|(tenant, _)| tenant.as_str()).collect();
        let running: Vec<i64> =
            shares.running.iter().flat_map(|(_, slots)| slots.map(|n| n as i64)).collect();
        let lanes = Lane::ALL.map(lane_name);
        let free_bytes = shares.rooms.map(|room| room.free.bytes as i64);
        let free_suspicion = shares.rooms.map(|room| room.free.suspicion as i64);
        let are_empty = shares.rooms.map(|room| room.is_empty);
        let rows = sqlx::query!(
            r#"WITH RECURSIVE tenants(tenant) AS (
                   -- One index probe for each tenant, however long its backlog.
                   SELECT min(tenant) FROM wakes
                   UNION ALL
                   SELECT (SELECT min(tenant) FROM wakes WHERE tenant > t.tenant) FROM tenants t WHERE tenant IS NOT NULL
               ), waiting AS (
                   SELECT t.tenant, slots, l.*, w.*,
                          coalesce(lanes[n], 0) + row_number() OVER (PARTITION BY t.tenant, n ORDER BY falls_due_at) AS turn
                   FROM tenants t,
                        LATERAL (SELECT ($4::bigint[])[3 * i - 2 : 3 * i] AS lanes
                                 FROM array_position($3::text[], t.tenant) AS i) AS own,
                        LATERAL (SELECT coalesce(lanes[1] + lanes[2] + lanes[3], 0) AS slots) AS held,
                        unnest($7::text[], $8::bigint[], $9::bigint[], $10::boolean[])
                            WITH ORDINALITY AS l(name, free_bytes, free_suspicion, is_empty, n),
                        LATERAL (SELECT ctid AS place, falls_due_at, bytes, suspicion FROM wakes
                                 WHERE tenant = t.tenant AND lane = l.name AND falls_due_at <= now() AND pull_at <= now()
                                   AND format <= $6
                                 ORDER BY falls_due_at LIMIT greatest(least($1::bigint, $5::bigint - slots), 0)
                                 FOR UPDATE SKIP LOCKED) AS w
               ), queued AS (
                   SELECT *, (sum(bytes) OVER queue <= free_bytes OR is_empty AND row_number() OVER queue = 1)
                             AND sum(suspicion) OVER queue <= free_suspicion AS fits
                   FROM waiting WINDOW queue AS (PARTITION BY n ORDER BY turn, falls_due_at ROWS UNBOUNDED PRECEDING)
               ), fitting AS (
                   SELECT place, slots + row_number() OVER (PARTITION BY tenant ORDER BY falls_due_at) AS slots
                   FROM queued WHERE fits
               ), taken AS (
                   UPDATE wakes SET pull_at = now() + make_interval(secs => $2)
                   WHERE ctid = ANY (ARRAY (SELECT place FROM fitting WHERE slots <= $5 ORDER BY slots, random() LIMIT $1))
                   RETURNING tenant, session_id, bytes, suspicion
               )
               SELECT tenant AS "tenant!", session_id AS "session_id!", bytes AS "bytes!", suspicion AS "suspicion!",
                      NULL::text AS held_up
               FROM taken
               UNION ALL
               SELECT '', '', 0, 0, name FROM queued WHERE NOT fits GROUP BY name"#,
            limit as i64,
            PULL_RESERVATION.as_secs_f64(),
            tenants as _,
            &running,
            shares.most_per_tenant as i64,
            Format::CURRENT.0,
            &lanes[..] as _,
            &free_bytes[..],
            &free_suspicion[..],
            &are_empty[..],
        );
        crash_point!(Before, "PullDue");
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let mut pull = Pull::default();
        for row in rows {
            let demand = Demand { bytes: row.bytes.unsigned_abs(), suspicion: row.suspicion.unsigned_abs() };
            match row.held_up {
                Some(name) => {
                    pull.held_up.extend(Lane::ALL.into_iter().find(|lane| lane_name(*lane) == name))
                }
                None => pull.sessions.push((SessionKey::new(row.tenant, row.session_id), demand)),
            }
        }
        crash_point!(After, "PullDue" if !pull.sessions.is_empty());
        Ok(pull)
    }
}
