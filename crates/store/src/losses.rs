//! How runners lost their claims, which decides whether a crash counts against a session.

use std::collections::HashMap;

use rewake_session::{Loss, RunnerId};

use crate::{ExpiredClaim, Fence, Result, Store};

impl Store {
    /// Records that the runner is about to give up its leases of its own accord.
    pub async fn note_shutdown(&self, runner: &RunnerId) -> Result<()> {
        let note = sqlx::query!(
            "INSERT INTO losses (runner, by_shutdown) VALUES ($1, true)
             ON CONFLICT (runner) DO UPDATE SET by_shutdown = true",
            runner.as_str(),
        );
        self.database().run(async |db| Ok(note.execute(db).await.map(drop)?)).await
    }

    /// How each claim was lost. This must come before any of them is settled.
    pub async fn losses(&self, claims: &[ExpiredClaim]) -> Result<Vec<Loss>> {
        if claims.is_empty() {
            return Ok(Vec::new());
        }
        let fences: Vec<i64> = claims.iter().map(|claim| claim.fence.0).collect();
        let rows = sqlx::query!(
            r#"WITH held AS MATERIALIZED (
                   SELECT claimed_by AS runner, count(*) AS claims FROM executions
                   WHERE claimed_by IS NOT NULL AND quarantine_reason IS NULL GROUP BY claimed_by
               ), lost AS (
                   SELECT fence, runner, claims, by_shutdown
                   FROM executions JOIN held ON runner = claimed_by LEFT JOIN losses USING (runner)
                   WHERE fence = ANY ($1)
               ), noted AS (
                   INSERT INTO losses (runner, by_shutdown)
                   SELECT DISTINCT runner, false FROM lost WHERE claims > 1 ORDER BY runner
                   ON CONFLICT DO NOTHING
               ), forgotten AS (
                   DELETE FROM losses WHERE runner = ANY (ARRAY (
                       SELECT runner FROM losses WHERE runner NOT IN (SELECT runner FROM held) FOR UPDATE SKIP LOCKED))
               )
               SELECT fence AS "fence!", coalesce(by_shutdown, false) AS "by_shutdown!"
               FROM lost WHERE claims > 1 OR by_shutdown IS NOT NULL"#,
            &fences,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let loss = |by_shutdown| if by_shutdown { Loss::Shutdown } else { Loss::InCompany };
        let found: HashMap<_, _> = rows.iter().map(|row| (Fence(row.fence), loss(row.by_shutdown))).collect();
        Ok(claims.iter().map(|claim| found.get(&claim.fence).copied().unwrap_or_default()).collect())
    }
}
