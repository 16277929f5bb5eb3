//! Offering calls to workers, and the leases of claims on calls. None of this changes a session.

use std::time::Duration;

use rewake_api::v1::{ClaimRef, Offer, OfferHint};
use rewake_session::{ClaimId, RequestId, SessionKey, TenantId};

use crate::{Moment, Result, Store, pool::Share};

/// How long other workers leave a call to the one that it was offered to.
const OFFER_RESERVATION: Duration = Duration::from_secs(2);

/// A claim whose lease is over, and can no longer be renewed.
pub struct LapsedClaim {
    pub key: SessionKey,
    pub request: RequestId,
    pub claim: ClaimId,
}

impl Store {
    /// Reserves the oldest calls that wait for any of these tools.
    pub async fn take_offers(
        &self,
        tenant: &TenantId,
        pool: &str,
        tools: &[String],
        limit: usize,
    ) -> Result<Vec<Offer>> {
        let offers = sqlx::query_as!(
            Offer,
            "WITH taken AS (
                 UPDATE open_calls SET offer_at = now() + make_interval(secs => $5)
                 WHERE ctid = ANY (ARRAY (
                     SELECT place FROM unnest($3::text[]) AS wanted,
                          LATERAL (SELECT ctid AS place, created_at FROM open_calls
                                   WHERE tenant = $1 AND pool = $2 AND tool = wanted AND claim_id IS NULL
                                     AND offer_at <= now()
                                   ORDER BY created_at LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED) AS oldest
                     ORDER BY created_at LIMIT $4))
                 RETURNING *
             )
             SELECT session_id, request_id, tool FROM taken ORDER BY created_at",
            tenant.as_str(),
            pool,
            tools,
            limit as i64,
            OFFER_RESERVATION.as_secs_f64(),
        );
        self.database().run(async |db| Ok(offers.fetch_all(db).await?)).await
    }

    /// Those of these tools that have a call to offer.
    pub async fn with_waiting_calls(&self, tools: &[OfferHint]) -> Result<Vec<OfferHint>> {
        let column = |field: fn(&OfferHint) -> &str| tools.iter().map(field).collect::<Vec<_>>();
        let (tenants, pools, names) = (column(|it| &it.tenant), column(|it| &it.pool), column(|it| &it.tool));
        let found = sqlx::query_as!(
            OfferHint,
            r#"SELECT tenant AS "tenant!", pool AS "pool!", tool AS "tool!"
               FROM unnest($1::text[], $2::text[], $3::text[]) AS wanted(tenant, pool, tool)
               WHERE EXISTS (SELECT FROM open_calls
                             WHERE tenant = wanted.tenant AND pool = wanted.pool AND tool = wanted.tool
                               AND claim_id IS NULL AND offer_at <= now() OFFSET 0)"#,
            &tenants as _,
            &pools as _,
            &names as _,
        );
        self.database().run(async |db| Ok(found.fetch_all(db).await?)).await
    }

    /// Extends each claim that stands, even if its lease has run out, and returns the others. One whose row is locked
    /// waits for the next renewal.
    pub async fn renew_claims(&self, tenant: &TenantId, claims: &[ClaimRef]) -> Result<Vec<ClaimRef>> {
        let (requests, ids): (Vec<&str>, Vec<&str>) =
            claims.iter().map(|claim| (claim.request_id.as_str(), claim.claim_id.as_str())).unzip();
        let ended = sqlx::query_as!(
            ClaimRef,
            r#"WITH given AS (SELECT * FROM unnest($2::text[], $3::text[]) AS given(request, claim)), renewed AS (
                   UPDATE open_calls SET lease_ends_at = now() + lease
                   WHERE ctid = ANY (ARRAY (
                       SELECT place FROM given,
                            LATERAL (SELECT ctid AS place FROM open_calls
                                     WHERE tenant = $1 AND request_id = request AND claim_id = claim AND NOT lapsed
                                     FOR NO KEY UPDATE SKIP LOCKED) AS held))
               )
               SELECT request AS "request_id!", claim AS "claim_id!" FROM given
               WHERE NOT EXISTS (SELECT FROM open_calls
                                 WHERE tenant = $1 AND request_id = request AND claim_id = claim AND NOT lapsed OFFSET 0)"#,
            tenant.as_str(),
            &requests as _,
            &ids as _,
        );
        // A flood of reads must not cost anyone a claim.
        self.database().run_in(Share::Whole, async |db| Ok(ended.fetch_all(db).await?)).await
    }

    /// Takes the claims whose leases had run out by `cutoff`. One that is not settled within a lease is taken again.
    pub async fn take_lapsed(&self, cutoff: Moment, limit: usize) -> Result<Vec<LapsedClaim>> {
        let rows = sqlx::query!(
            r#"UPDATE open_calls SET lapsed = true, lease_ends_at = now() + make_interval(secs => $3)
               WHERE ctid = ANY (ARRAY (SELECT ctid FROM open_calls WHERE lease_ends_at < to_timestamp($1)
                                        ORDER BY lease_ends_at LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED))
               RETURNING tenant, session_id, request_id, claim_id AS "claim_id!""#,
            cutoff.0,
            limit as i64,
            self.0.lease.as_secs_f64(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let lapsed = rows.into_iter().map(|row| LapsedClaim {
            key: SessionKey::new(row.tenant, row.session_id),
            request: RequestId::new(row.request_id),
            claim: ClaimId::new(row.claim_id),
        });
        Ok(lapsed.collect())
    }
}
