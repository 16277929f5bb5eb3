//! What many sessions cost while they all stream from a slow model.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use sqlx::PgConnection;
use tokio::{task::JoinHandle, time::sleep};

use crate::{
    client::{Client, USERS},
    measure::{patiently, until},
    rewake::Rewake,
    stack::Stack,
    subscriber::Received,
    system::System,
    workload::WORD,
};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

/// The worst that the database has shown.
#[derive(Default)]
struct Worst {
    connections: BTreeMap<String, i64>,
    lease_seconds_left: Option<f64>,
}

pub async fn run(sessions: usize, duration: Duration) -> Result<()> {
    let stack = Stack::start("").await?;
    let rewake = Rewake::start(&stack).await?;
    let (mut db, mut worst) = (stack.connect().await?, Worst::default());
    let turns = tokio::select! {
        turns = stream_all(&stack, &rewake, sessions, duration) => turns?,
        Err(error) = worst.watch(&mut db) => return Err(error),
    };
    for (name, pid) in rewake.processes() {
        let (peak, connections) = (pid.memory()?.peak_mib, worst.connections.get(name).unwrap_or(&0));
        println!("{name:<9} at most {peak:>6.1} MiB and {connections:>2} database connections");
    }
    let lost = turns.iter().filter(|turn| turn.executions != 1).count();
    let missed = turns.iter().filter(|turn| turn.missed_deltas).count();
    let received = turns.iter().map(|turn| turn.delta_bytes).sum::<usize>() / WORD.len();
    let (requests, sent) = (stack.model.requests(), stack.model.slow_deltas());
    let least_left = worst.lease_seconds_left.unwrap_or(f64::NAN);
    println!("{lost} leases were lost, and the least time seen left on one was {least_left:.1} s");
    println!("{} sessions were answered, and their subscribers got {received} of {sent} deltas", turns.len());
    ensure!(lost == 0, "{lost} sessions lost their lease");
    ensure!(requests == sessions, "the model had {requests} requests from {sessions} sessions");
    ensure!(missed == 0 && received == sent, "{missed} subscribers missed deltas");
    Ok(())
}

async fn stream_all(
    stack: &Stack,
    rewake: &Rewake,
    sessions: usize,
    duration: Duration,
) -> Result<Vec<Received>> {
    let started = Instant::now();
    let starts = stream::repeat(rewake.client.clone()).take(sessions).map(start).buffer_unordered(USERS);
    let subscribers: Vec<_> = patiently("every prompt", starts.try_collect()).await?;
    until("every session to stream", async || Ok(stack.model.requests() >= sessions)).await?;
    println!("{sessions} sessions were streaming after {:.1?}", started.elapsed());

    let cpu_before = stack.cpu(&rewake.processes())?;
    sleep(duration).await;
    let percent = stack.cpu(&rewake.processes())?.since(&cpu_before).per(duration.as_secs_f64() * 10.0);
    println!("over the next {duration:?}, CPU in percent of a core: {percent}");
    let any_ended = subscribers.iter().any(JoinHandle::is_finished);

    let released = Instant::now();
    stack.model.end_slow_completions();
    let turns = stream::iter(subscribers).then(async |subscriber| subscriber.await?).try_collect();
    let turns = patiently("every answer", turns).await?;
    ensure!(!any_ended, "a session ended before the model ended its completion");
    println!("all were answered {:.1?} after the model was told to finish", released.elapsed());
    Ok(turns)
}

async fn start(mut client: Client) -> Result<JoinHandle<Result<Received>>> {
    let session = client.create("slow").await?;
    let mut subscriber = client.subscribe(&session, 0).await?;
    client.prompt(&session).await?;
    Ok(tokio::spawn(async move { subscriber.read_turn().await }))
}

impl Worst {
    /// Returns only with an error.
    async fn watch(&mut self, db: &mut PgConnection) -> Result<()> {
        loop {
            let connections = "SELECT application_name, count(*) FROM pg_stat_activity GROUP BY 1";
            for (name, count) in sqlx::query_as::<_, (String, i64)>(connections).fetch_all(&mut *db).await? {
                let most = self.connections.entry(name).or_default();
                *most = count.max(*most);
            }
            let left =
                "SELECT extract(epoch FROM min(lease_ends_at) - clock_timestamp())::float8 FROM executions";
            let left: Option<f64> = sqlx::query_scalar(left).fetch_one(&mut *db).await?;
            self.lease_seconds_left = left.into_iter().chain(self.lease_seconds_left).reduce(f64::min);
            sleep(SAMPLE_INTERVAL).await;
        }
    }
}
