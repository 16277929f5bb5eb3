//! Budgets, and what has been spent against them.

use rewake_api::v1::{Budget, BudgetPeriod, BudgetScope, ErrorReason};
use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{Error, Page, PageRequest, Result, Store, UsageFilter, changes, columns::timestamp, pool::Share};

/// A check that reads this many records moves the subtotal on.
const MANY_CHARGES: i64 = 256;
/// The most records that one statement sums.
const MOST_CHARGES: i64 = 50_000;

const SCOPES: [(BudgetScope, &str); 4] = [
    (BudgetScope::Session, "session"),
    (BudgetScope::Subject, "subject"),
    (BudgetScope::EachSubject, "each_subject"),
    (BudgetScope::Tenant, "tenant"),
];
const PERIODS: [(BudgetPeriod, &str); 3] =
    [(BudgetPeriod::Unspecified, "all"), (BudgetPeriod::Day, "day"), (BudgetPeriod::Month, "month")];

/// A budget with its spending filled in.
pub struct Standing {
    pub budget: Budget,
    pub is_spent: bool,
}

struct Row {
    scope: String,
    id: String,
    period: String,
    tokens: Option<i64>,
    cost: Option<String>,
}

impl From<Row> for Budget {
    fn from(row: Row) -> Self {
        Self {
            scope: SCOPES.iter().find(|(_, name)| *name == row.scope).map_or(0, |(scope, _)| *scope as i32),
            period: PERIODS
                .iter()
                .find(|(_, name)| *name == row.period)
                .map_or(0, |(period, _)| *period as i32),
            id: row.id,
            tokens: row.tokens,
            cost: row.cost.unwrap_or_default(),
            ..Self::default()
        }
    }
}

/// Its scope, id and period, as they are stored.
fn key(budget: &Budget) -> (&'static str, &str, &'static str) {
    let scope = SCOPES.iter().find(|(scope, _)| *scope == budget.scope()).map_or("", |(_, name)| name);
    let period = PERIODS.iter().find(|(period, _)| *period == budget.period()).map_or("", |(_, name)| name);
    (scope, &budget.id, period)
}

/// Has each session that the budget may have stopped look again. It follows the change's commit, or a session that
/// parked meanwhile could be missed by this and by its own look. A call that fails in between must be sent again.
async fn recheck(db: &mut PgConnection, tenant: &TenantId, budget: &Budget) -> Result<()> {
    let recheck = match budget.scope() {
        BudgetScope::Session => sqlx::query!(
            "WITH RECURSIVE tree AS (
                 SELECT id, waits_for FROM sessions WHERE tenant = $1 AND id = $2
                 UNION ALL
                 SELECT child.* FROM tree,
                        LATERAL (SELECT id, waits_for FROM sessions WHERE tenant = $1 AND caller_id = tree.id OFFSET 0) AS child
             )
             INSERT INTO signals (tenant, kind, target_id) SELECT $1, 'recheck', id FROM tree WHERE waits_for = 'budget'",
            tenant.as_str(),
            budget.id,
        ),
        scope => sqlx::query!(
            "INSERT INTO signals (tenant, kind, target_id)
             SELECT tenant, 'recheck', id FROM sessions
             WHERE tenant = $1 AND waits_for = 'budget' AND ($2::text IS NULL OR subject = $2)",
            tenant.as_str(),
            (scope == BudgetScope::Subject).then_some(budget.id.as_str()),
        ),
    };
    Ok(recheck.execute(db).await.map(drop)?)
}

impl Store {
    pub async fn set_budget(&self, tenant: &TenantId, budget: &Budget, only_if_new: bool) -> Result<()> {
        // A long history is added up here, and not by every request that the budget binds.
        self.standing(tenant, budget.clone()).await?;
        let (scope, id, period) = key(budget);
        let set = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            // The lock keeps the tenant from being without a budget for a moment, which a pod would remember.
            let set = sqlx::query!(
                r#"WITH earlier AS (SELECT FROM budgets WHERE tenant = $1 LIMIT 1 FOR KEY SHARE), written AS (
                       INSERT INTO budgets (tenant, scope, id, period, tokens, cost)
                       VALUES ($1, $2, $3, $4, $5, nullif($6, '')::numeric)
                       ON CONFLICT (tenant, scope, id, period)
                       DO UPDATE SET tokens = excluded.tokens, cost = excluded.cost
                       WHERE NOT $7
                          OR (budgets.tokens, budgets.cost) IS NOT DISTINCT FROM (excluded.tokens, excluded.cost)
                       RETURNING 1
                   )
                   SELECT NOT EXISTS (TABLE earlier) AS "is_first!", EXISTS (TABLE written) AS "is_written!""#,
                tenant.as_str(),
                scope,
                id,
                period,
                budget.tokens,
                budget.cost,
                only_if_new,
            );
            let set = set.fetch_one(&mut *transaction).await?;
            if set.is_first {
                changes::announce(&mut transaction, tenant).await?;
            }
            transaction.commit().await?;
            Ok(set.is_written)
        };
        if !self.database().run(set).await? {
            let why = "there is already a budget with this scope, id and period";
            return Err(ErrorReason::RevisionConflict.because(why).into());
        }
        self.database().run(async |db| recheck(db, tenant, budget).await).await
    }

    pub async fn delete_budget(&self, tenant: &TenantId, budget: &Budget) -> Result<()> {
        let (scope, id, period) = key(budget);
        let delete = sqlx::query!(
            "DELETE FROM budgets WHERE (tenant, scope, id, period) = ($1, $2, $3, $4)",
            tenant.as_str(),
            scope,
            id,
            period,
        );
        self.database().run(async |db| Ok(delete.execute(db).await.map(drop)?)).await?;
        self.database().run(async |db| recheck(db, tenant, budget).await).await
    }

    pub async fn has_budgets(&self, tenant: &TenantId) -> Result<bool> {
        let any = sqlx::query_scalar!("SELECT scope FROM budgets WHERE tenant = $1 LIMIT 1", tenant.as_str());
        self.database().run_in(Share::Whole, async |db| Ok(any.fetch_optional(db).await?.is_some())).await
    }

    /// The budgets that bind a session in the tree of `root`. A default is given as the subject's own.
    pub async fn standings(&self, tenant: &TenantId, root: &str, subject: &str) -> Result<Vec<Standing>> {
        let rows = sqlx::query_as!(
            Row,
            r#"SELECT b.scope, b.id, period, tokens, cost::text
               FROM (VALUES ('session', $2), ('subject', $3), ('each_subject', ''), ('tenant', '')) AS wanted(scope, id),
                    LATERAL (SELECT * FROM budgets WHERE tenant = $1 AND scope = wanted.scope AND id = wanted.id
                             OFFSET 0) AS b"#,
            tenant.as_str(),
            root,
            subject,
        );
        let rows = self.database().run_in(Share::Whole, async |db| Ok(rows.fetch_all(db).await?)).await?;
        let budgets: Vec<Budget> = rows.into_iter().map(Into::into).collect();
        let takes_default =
            !subject.is_empty() && budgets.iter().all(|it| it.scope() != BudgetScope::Subject);
        let mut standings = Vec::new();
        for budget in budgets {
            if budget.scope() != BudgetScope::EachSubject {
                standings.push(self.standing(tenant, budget).await?);
            } else if takes_default {
                let own = Budget { scope: BudgetScope::Subject.into(), id: subject.into(), ..budget };
                standings.push(self.standing(tenant, own).await?);
            }
        }
        Ok(standings)
    }

    pub async fn standing(&self, tenant: &TenantId, budget: Budget) -> Result<Standing> {
        if budget.scope() == BudgetScope::EachSubject {
            return Ok(Standing { budget, is_spent: false });
        }
        let (scope, id, period) = key(&budget);
        // Each round moves the subtotal on by as much as a statement sums, or is the last.
        let mut earlier = None;
        let spent = loop {
            let spent = sqlx::query!(
                r#"SELECT charges AS "charges!", until::text AS "until!",
                          least(tokens, 1e18)::bigint AS "tokens!", trim_scale(cost)::text AS "cost!",
                          coalesce(tokens >= $5::bigint OR cost >= nullif($6, '')::numeric, false) AS "is_spent!",
                          date_part('epoch', (period_start AT TIME ZONE 'UTC') + ('1 ' || nullif($4, 'all'))::interval) AS reset
                   FROM (SELECT period_start, until, charges, s.tokens + since.tokens AS tokens, s.cost + since.cost AS cost
                         FROM subtotal_of($1, $2, $3, $4) AS s,
                              LATERAL (SELECT count(*) AS charges, coalesce(sum(tokens), 0) AS tokens,
                                              coalesce(sum(cost), 0) AS cost
                                       FROM charges_of($1, $2, $3, s.until, $7)) AS since) AS spent"#,
                tenant.as_str(),
                scope,
                id,
                period,
                budget.tokens,
                budget.cost,
                MOST_CHARGES,
            );
            let spent =
                self.database().run_in(Share::Whole, async |db| Ok(spent.fetch_one(db).await?)).await?;
            if spent.charges == MOST_CHARGES {
                if earlier.replace(spent.until.clone()) == Some(spent.until) {
                    return Err(Error::Unavailable("a budget's subtotal could not be moved on".into()));
                }
                self.move_subtotal(tenant, &budget).await?;
                continue;
            }
            // One of the many who check at once is enough, and a failure only leaves more to sum next time.
            if spent.charges >= MANY_CHARGES && rand::random_ratio(1, 16) {
                let _ = self.move_subtotal(tenant, &budget).await;
            }
            break spent;
        };
        let reset_time = spent.reset.map(timestamp);
        Ok(Standing {
            budget: Budget { spent_tokens: spent.tokens, spent_cost: spent.cost, reset_time, ..budget },
            is_spent: spent.is_spent,
        })
    }

    /// Each writer computes a whole subtotal from one reading, so of several the furthest is right.
    async fn move_subtotal(&self, tenant: &TenantId, budget: &Budget) -> Result<()> {
        let (scope, id, period) = key(budget);
        let settled = self.settled_end(&UsageFilter::default()).await?;
        let moving = sqlx::query!(
            "WITH s AS (SELECT * FROM subtotal_of($1, $2, $3, $4)),
                  since AS MATERIALIZED (SELECT c.* FROM s, charges_of($1, $2, $3, s.until, $6) AS c),
                  edge AS (SELECT least(to_timestamp($5), max(created_at)) AS until FROM since)
             INSERT INTO subtotals
             SELECT $1, $2, $3, $4, period_start, edge.until,
                    s.tokens + (SELECT coalesce(sum(tokens), 0) FROM since WHERE created_at < edge.until),
                    s.cost + (SELECT coalesce(sum(cost), 0) FROM since WHERE created_at < edge.until)
             FROM s, edge WHERE edge.until > s.until
             ON CONFLICT (tenant, scope, id, period) DO UPDATE
             SET period_start = excluded.period_start, until = excluded.until, tokens = excluded.tokens, cost = excluded.cost
             WHERE (excluded.period_start, excluded.until) > (subtotals.period_start, subtotals.until)",
            tenant.as_str(),
            scope,
            id,
            period,
            settled,
            MOST_CHARGES,
        );
        self.database().run(async |db| Ok(moving.execute(db).await.map(drop)?)).await
    }

    /// A position is a budget's scope, id and period, each on a line.
    pub async fn list_budgets(
        &self,
        tenant: &TenantId,
        request: &PageRequest<String>,
    ) -> Result<Page<Budget, String>> {
        let mut after = request.after.iter().flat_map(|position| position.split('\n'));
        let [scope, id, period] = [(); 3].map(|()| after.next().unwrap_or_default());
        let rows = sqlx::query_as!(
            Row,
            "SELECT scope, id, period, tokens, cost::text FROM budgets
             WHERE tenant = $1 AND (scope, id, period) > ($2, $3, $4) ORDER BY scope, id, period LIMIT $5",
            tenant.as_str(),
            scope,
            id,
            period,
            request.row_limit(),
        );
        let mut budgets = Vec::new();
        for row in self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await? {
            let position = format!("{}\n{}\n{}", row.scope, row.id, row.period);
            budgets.push((position, self.standing(tenant, row.into()).await?.budget));
        }
        Ok(Page::of(request, budgets))
    }
}
