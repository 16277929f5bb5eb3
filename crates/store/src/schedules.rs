//! Schedules, and the transaction in which one fires.

use prost::Message;
use prost_types::Timestamp;
use rewake_api::{
    RECOVERY_PREFIX, TASK_PREFIX,
    v1::{self, ErrorReason, FiringResult, Notice, NoticeKind, schedule::Target},
};
use rewake_session::{Change, Seq, SessionKey, State, TenantId, label_digests};
use sqlx::PgConnection;

use crate::{
    Error, Page, PageRequest, Result, Snapshot, Store,
    columns::{epoch_seconds, input_state_named, timestamp},
    commit::notices,
    snapshot,
};

const KEPT_FIRINGS: i32 = 10;
/// Each may have 256 KiB.
const MOST_READ_AT_ONCE: usize = 200;

/// A schedule as it was at one moment.
#[derive(Clone, Debug)]
pub struct StoredSchedule {
    pub tenant: TenantId,
    /// With `paused` and `firings`, and without `next_times`.
    pub schedule: v1::Schedule,
    pub subject: String,
    pub due: Option<Timestamp>,
    /// By the database's clock.
    pub now: Timestamp,
    /// That of its last run.
    last_input_id: Option<String>,
    version: i64,
}

/// What one firing leaves in its schedule.
pub struct Advance {
    pub firing: v1::Firing,
    pub due: Option<Timestamp>,
}

struct Row {
    tenant: String,
    subject: String,
    definition: Vec<u8>,
    paused: bool,
    due: Option<f64>,
    now: f64,
    version: i64,
    firings: Vec<Vec<u8>>,
    last_input_id: Option<String>,
}

impl TryFrom<Row> for StoredSchedule {
    type Error = Error;

    fn try_from(row: Row) -> Result<Self> {
        let firings =
            row.firings.iter().map(|bytes| v1::Firing::decode(&**bytes)).collect::<Result<_, _>>()?;
        Ok(Self {
            tenant: TenantId::new(row.tenant),
            schedule: v1::Schedule { paused: row.paused, firings, ..v1::Schedule::decode(&*row.definition)? },
            subject: row.subject,
            due: row.due.map(timestamp),
            now: timestamp(row.now),
            last_input_id: row.last_input_id,
            version: row.version,
        })
    }
}

impl Store {
    /// `times` stands for all that decides when it fires. While that stays the same, so does its next instant.
    pub async fn put_schedule(
        &self,
        tenant: &TenantId,
        schedule: &v1::Schedule,
        subject: &str,
        times: &str,
        due: Option<Timestamp>,
    ) -> Result<()> {
        let put = sqlx::query!(
            "INSERT INTO schedules AS s (tenant, name, subject, target_id, definition, times, due_at)
             VALUES ($1, $2, $3, $4, $5, $6, to_timestamp($7))
             ON CONFLICT (tenant, name) DO UPDATE
             SET subject = excluded.subject, target_id = excluded.target_id, definition = excluded.definition,
                 times = excluded.times, version = excluded.version, taken_until = NULL,
                 -- An erasure would not find what they say of an earlier subject.
                 firings = CASE s.subject WHEN excluded.subject THEN s.firings ELSE '{}' END,
                 last_input_id = CASE s.subject WHEN excluded.subject THEN s.last_input_id END,
                 due_at = CASE s.times WHEN excluded.times THEN s.due_at ELSE excluded.due_at END",
            tenant.as_str(),
            schedule.name,
            subject,
            match &schedule.target {
                Some(Target::SessionId(id)) => Some(id.as_str()),
                Some(Target::NewSession(_)) | None => None,
            },
            schedule.encode_to_vec(),
            times,
            due.map(epoch_seconds),
        );
        self.database().run(async |db| Ok(put.execute(db).await.map(drop)?)).await
    }

    pub async fn get_schedule(&self, tenant: &TenantId, name: &str) -> Result<StoredSchedule> {
        let found = self.schedules_from(tenant, name, 1).await?.pop().filter(|it| it.schedule.name == name);
        let unknown = || ErrorReason::ScheduleNotFound.because(format!("there is no schedule {name:?}"));
        Ok(found.ok_or_else(unknown)?)
    }

    /// By name. `describe` makes each into what the page holds.
    pub async fn list_schedules(
        &self,
        tenant: &TenantId,
        request: &PageRequest<String>,
        describe: fn(StoredSchedule) -> v1::Schedule,
    ) -> Result<Page<v1::Schedule, String>> {
        let request = &PageRequest { size: request.size.min(MOST_READ_AT_ONCE), ..request.clone() };
        // No name has a space, which sorts before all that names do have.
        let from = request.after.as_ref().map(|name| format!("{name} ")).unwrap_or_default();
        let found = self.schedules_from(tenant, &from, request.row_limit()).await?;
        let mut schedules: Vec<_> = found.into_iter().map(describe).collect();
        self.add_outcomes(tenant, &mut schedules).await?;
        Ok(Page::of(request, schedules.into_iter().map(|schedule| (schedule.name.clone(), schedule))))
    }

    async fn schedules_from(&self, tenant: &TenantId, name: &str, limit: i64) -> Result<Vec<StoredSchedule>> {
        let rows = sqlx::query_as!(
            Row,
            r#"SELECT tenant, subject, definition, paused, date_part('epoch', due_at) AS due, version, firings,
                      date_part('epoch', now()) AS "now!", last_input_id
               FROM schedules WHERE tenant = $1 AND name >= $2 ORDER BY name LIMIT $3"#,
            tenant.as_str(),
            name,
            limit,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        rows.into_iter().map(TryInto::try_into).collect()
    }

    /// The session of its last run, if that is still going. A run is its input and, until the session is next prompted,
    /// all that follows there, such as tasks in the background.
    pub async fn run_under_way(&self, stored: &StoredSchedule) -> Result<Option<String>> {
        let Some(input_id) = &stored.last_input_id else { return Ok(None) };
        let run = sqlx::query!(
            r#"SELECT session_id, admitted_seq, state IN ('armed', 'promoted') AS "is_open!",
                      EXISTS (SELECT FROM inputs
                              WHERE tenant = $1 AND session_id = run.session_id AND admitted_seq > run.admitted_seq
                                AND NOT starts_with(id, $4) AND NOT starts_with(id, $5)) AS "is_followed!"
               FROM inputs AS run WHERE tenant = $1 AND subject = $2 AND id = $3"#,
            stored.tenant.as_str(),
            stored.subject,
            input_id,
            RECOVERY_PREFIX,
            TASK_PREFIX,
        );
        let Some(run) = self.database().run(async |db| Ok(run.fetch_optional(db).await?)).await? else {
            return Ok(None);
        };
        let is_going = run.is_open
            || !run.is_followed
                && match self.load(&SessionKey::new(stored.tenant.as_str(), &run.session_id)).await {
                    Ok(session) => session.state.has_work_since(Seq(run.admitted_seq)),
                    Err(Error::Refused(_) | Error::Damaged(_)) => false,
                    Err(error) => return Err(error),
                };
        Ok(is_going.then_some(run.session_id))
    }

    /// Fills in what has become of each run.
    pub async fn add_outcomes(&self, tenant: &TenantId, schedules: &mut [v1::Schedule]) -> Result<()> {
        let firings = schedules.iter_mut().flat_map(|schedule| &mut schedule.firings);
        let runs: Vec<_> = firings.filter(|firing| firing.result() == FiringResult::Started).collect();
        let (ids, sessions): (Vec<_>, Vec<_>) =
            runs.iter().map(|run| (run.input_id.clone(), run.session_id.clone())).unzip();
        let rows = sqlx::query!(
            r#"SELECT state AS "state?", error FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS run(id, session, n)
               LEFT JOIN LATERAL (SELECT state, error FROM inputs
                                  WHERE tenant = $1 AND id = run.id
                                    AND subject = (SELECT subject FROM sessions WHERE tenant = $1 AND id = session)
                                  OFFSET 0) AS i ON true
               ORDER BY n"#,
            tenant.as_str(),
            &ids,
            &sessions,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        for (run, row) in runs.into_iter().zip(rows) {
            run.set_input_state(input_state_named(&row.state.unwrap_or_default()));
            run.error = row.error.as_deref().map(v1::Error::decode).transpose()?;
        }
        Ok(())
    }

    /// Returns false, having changed nothing, if the schedule is no longer as it was read.
    pub async fn set_paused(
        &self,
        stored: &StoredSchedule,
        paused: bool,
        due: Option<Timestamp>,
    ) -> Result<bool> {
        let set = sqlx::query!(
            "UPDATE schedules SET paused = $4, due_at = to_timestamp($5), version = DEFAULT, taken_until = NULL
             WHERE tenant = $1 AND name = $2 AND version = $3",
            stored.tenant.as_str(),
            stored.schedule.name,
            stored.version,
            paused,
            due.map(epoch_seconds),
        );
        self.database().run(async |db| Ok(set.execute(db).await?.rows_affected() == 1)).await
    }

    pub async fn delete_schedule(&self, tenant: &TenantId, name: &str) -> Result<()> {
        let delete =
            sqlx::query!("DELETE FROM schedules WHERE tenant = $1 AND name = $2", tenant.as_str(), name);
        self.database().run(async |db| Ok(delete.execute(db).await.map(drop)?)).await
    }

    /// Takes schedules to fire, longest due first. One that has not fired after a lease can be taken again.
    pub async fn take_schedules(&self, limit: usize) -> Result<Vec<Result<StoredSchedule>>> {
        let rows = sqlx::query_as!(
            Row,
            r#"UPDATE schedules SET taken_until = now() + make_interval(secs => $2)
               WHERE ctid = ANY (ARRAY (SELECT ctid FROM schedules
                                        WHERE due_at <= now() AND NOT paused AND coalesce(taken_until < now(), true)
                                        ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED))
               RETURNING tenant, subject, definition, paused, date_part('epoch', due_at) AS due, version, firings,
                         date_part('epoch', now()) AS "now!", last_input_id"#,
            limit as i64,
            self.0.lease.as_secs_f64(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        Ok(rows.into_iter().map(TryInto::try_into).collect())
    }

    /// Moves the schedule on, and commits what `decide` records, in one transaction. That is why an instant fires once.
    /// Returns `None`, having changed nothing, if the schedule is no longer as it was read.
    pub async fn start_run(
        &self,
        stored: &StoredSchedule,
        advance: &Advance,
        decide: impl FnMut(&mut Change) -> Result<(), v1::Error> + Send,
    ) -> Result<Option<Snapshot>> {
        let key = SessionKey::new(stored.tenant.as_str(), &advance.firing.session_id);
        let start = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            if !move_on(&mut transaction, stored, advance).await? {
                return Ok(None);
            }
            let state = match stored.schedule.target {
                Some(Target::SessionId(_)) => snapshot::lock(&mut transaction, &key).await?,
                Some(Target::NewSession(_)) | None => State::default(),
            };
            let session = Snapshot { key, state };
            let proposal = self.propose_locked(&mut transaction, &session, decide).await?;
            transaction.commit().await?;
            Ok(Some((session, proposal)))
        };
        Ok(self.database().run(start).await?.map(|(mut session, proposal)| {
            proposal.accept(self, &mut session, None);
            session
        }))
    }

    /// The same for a firing that was skipped or refused, which leaves a notice. Returns whether it was recorded.
    pub async fn miss_run(&self, stored: &StoredSchedule, advance: &Advance) -> Result<bool> {
        let kind = match advance.firing.result() {
            FiringResult::Skipped => NoticeKind::ScheduleSkipped,
            _ => NoticeKind::ScheduleRefused,
        };
        let (session_id, labels) = match &stored.schedule.target {
            Some(Target::SessionId(target)) => {
                let id =
                    if advance.firing.session_id.is_empty() { target } else { &advance.firing.session_id };
                let session = self.load(&SessionKey::new(stored.tenant.as_str(), id)).await;
                (id.clone(), session.map(|session| session.state.labels).unwrap_or_default())
            }
            Some(Target::NewSession(template)) => {
                (advance.firing.session_id.clone(), label_digests(&template.labels))
            }
            None => Default::default(),
        };
        let notice = Notice {
            kind: kind.into(),
            session_id,
            subject: stored.subject.clone(),
            schedule: stored.schedule.name.clone(),
            input_id: advance.firing.input_id.clone(),
            error_reason: advance.firing.error.as_ref().map_or(0, |error| error.reason),
            ..Notice::default()
        };
        let miss = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            if !move_on(&mut transaction, stored, advance).await? {
                return Ok(false);
            }
            notices::add(&mut transaction, vec![notices::row(&stored.tenant, labels, notice)]).await?;
            transaction.commit().await?;
            Ok(true)
        };
        self.database().run(miss).await
    }
}

async fn move_on(
    db: &mut PgConnection,
    stored: &StoredSchedule,
    Advance { firing, due }: &Advance,
) -> Result<bool> {
    let update = sqlx::query!(
        "UPDATE schedules
         SET due_at = to_timestamp($4), version = DEFAULT, taken_until = NULL, fired_at = now(),
             firings = (ARRAY[$5::bytea] || firings)[1:$6], last_input_id = coalesce($7, last_input_id)
         WHERE tenant = $1 AND name = $2 AND version = $3",
        stored.tenant.as_str(),
        stored.schedule.name,
        stored.version,
        due.map(epoch_seconds),
        firing.encode_to_vec(),
        KEPT_FIRINGS,
        (firing.result() == FiringResult::Started).then_some(firing.input_id.as_str()),
    );
    Ok(update.execute(db).await?.rows_affected() == 1)
}
