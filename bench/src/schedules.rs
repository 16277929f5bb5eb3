//! What schedules cost while they are not due, and what many that are due at once cost a crashed session.

use std::{
    num::NonZero,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rewake_api::v1::{self, admission_client::AdmissionClient, schedule::When};
use sqlx::{Executor, PgConnection};
use tokio::time::sleep;
use tonic::transport::Channel;

use crate::{
    client::USERS,
    measure::until,
    recovery::{Takeover, time_takeover},
    seconds,
    stack::Stack,
};

const COPY: &str = "
    INSERT INTO schedules SELECT copy.* FROM schedules AS original, generate_series(2, $1) AS number,
        jsonb_populate_record(original, jsonb_build_object('name', 'copy-' || number)) AS copy";
const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(clap::Args)]
pub struct Sizes {
    /// Schedules that are not due.
    #[arg(long, default_value = "1000000")]
    idle: NonZero<u32>,
    /// How long CPU is measured, without them and with them.
    #[arg(long, default_value = "10")]
    seconds: NonZero<u32>,
    /// Schedules that fall due in one instant.
    #[arg(long, default_value = "10000")]
    due: NonZero<u32>,
    /// From the first of those being put to that instant.
    #[arg(long, default_value = "8")]
    lead_seconds: NonZero<u32>,
    /// Each kills a runner twice: alone, and at that instant.
    #[arg(long, default_value = "2")]
    rounds: NonZero<u16>,
}

pub async fn run(sizes: &Sizes) -> Result<()> {
    idle(sizes.idle.get().into(), seconds(sizes.seconds)).await?;
    for _ in 0..sizes.rounds.get() {
        let alone = time_takeover(1).await?;
        println!("alone: from SIGKILL until the model was asked again, {} ms", alone.as_millis());
        burst(sizes.due.get().into(), seconds(sizes.lead_seconds)).await?;
    }
    Ok(())
}

async fn idle(schedules: i64, duration: Duration) -> Result<()> {
    let stack = Stack::start("").await?;
    let (admission, recovery) = (stack.launch("admission").await?, stack.launch("recovery").await?);
    let (mut db, processes) = (stack.connect().await?, [("recovery", recovery.pid)]);
    let measure = async |db: &mut PgConnection, expected: i64| {
        db.execute("VACUUM ANALYZE").await?;
        db.execute("CHECKPOINT").await?;
        let stored = count(db, "SELECT count(*) FROM schedules WHERE due_at > now()").await?;
        ensure!(stored == expected, "{stored} schedules are stored in place of {expected}");
        let before = stack.cpu(&processes)?;
        sleep(duration).await;
        let percent = stack.cpu(&processes)?.since(&before).per(duration.as_secs_f64() * 10.0);
        println!("{stored:>8} schedules that are not due: CPU in percent of a core, {percent}");
        Ok(())
    };
    measure(&mut db, 0).await?;
    put(AdmissionClient::new(admission.channel().await?), 1, SystemTime::now() + YEAR).await?;
    sqlx::query(COPY).bind(schedules).execute(&mut db).await?;
    measure(&mut db, schedules).await
}

async fn burst(schedules: i64, lead: Duration) -> Result<()> {
    let stack = Stack::start("").await?;
    // Its model then answers at once, and its requests are counted apart from the crashed session's.
    stack.model.end_outage();
    let (mut takeover, mut db) = (Takeover::prepare(&stack, 1).await?, stack.connect().await?);
    let admission = AdmissionClient::new(takeover.admission.channel().await?);
    let (time, due) = (SystemTime::now() + lead, Instant::now() + lead);
    let puts = stream::iter(0..schedules).map(Ok);
    puts.try_for_each_concurrent(USERS, |number| put(admission.clone(), number, time)).await?;
    sleep(due.checked_duration_since(Instant::now()).context("this needs more --lead-seconds")?).await;

    let waiting = "SELECT count(*) FROM schedules WHERE due_at <= now()";
    until("the first firing", async || Ok(count(&mut db, waiting).await? < schedules)).await?;
    let at_kill = count(&mut db, waiting).await?;
    let mut other = stack.connect().await?;
    let killing = async { Ok((takeover.kill(&stack).await?, count(&mut other, waiting).await?)) };
    let firing = async {
        let any = "SELECT count(*) FROM (SELECT FROM schedules WHERE due_at <= now() LIMIT 1) AS first";
        until("the last firing", async || Ok(count(&mut db, any).await? == 0)).await.map(|()| due.elapsed())
    };
    let ((taken_over, afterwards), fired) = tokio::try_join!(killing, firing)?;

    let answered =
        "SELECT count(*) FROM inputs WHERE starts_with(id, 'msg_schedule_') AND state = 'answered'";
    until("the last answer", async || {
        // Counting rows all the while would slow what is timed.
        Ok(stack.model.served().len() as i64 >= schedules && count(&mut db, answered).await? >= schedules)
    })
    .await?;
    let last_answer = due.elapsed();
    let sessions = count(&mut db, "SELECT count(*) - 1 FROM sessions").await?;
    ensure!(sessions == schedules, "{schedules} schedules made {sessions} sessions");
    println!(
        "{schedules} due at once: from SIGKILL until the model was asked again, {} ms \
         ({at_kill} had yet to fire at the kill, and {afterwards} afterwards)\n  \
         all had fired {fired:.1?} after their time, and were answered {last_answer:.1?} after it",
        taken_over.as_millis()
    );
    Ok(())
}

async fn put(mut admission: AdmissionClient<Channel>, number: i64, time: SystemTime) -> Result<()> {
    let template = v1::SessionTemplate { agent: "unsteady".into(), ..Default::default() };
    let schedule = v1::Schedule {
        name: format!("once-{number}"),
        when: Some(When::Time(time.into())),
        prompt: Some(v1::Prompt { text: "Please write the report.".into(), ..Default::default() }),
        target: Some(v1::schedule::Target::NewSession(template)),
        ..Default::default()
    };
    admission.put_schedule(v1::PutScheduleRequest { schedule: Some(schedule) }).await?;
    Ok(())
}

async fn count(db: &mut PgConnection, query: &'static str) -> Result<i64> {
    Ok(sqlx::query_scalar(query).fetch_one(db).await?)
}
