//! Calls to a pool whose workers keep being killed.

use std::{
    collections::HashSet,
    env, future,
    process::Stdio,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rewake_api::v1::{ClaimCallResponse, ClientTool};
use rewake_cli::client::{PoolWorker, Target, WorkerTool};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    client::{Client, USERS},
    measure::{percentile_ms, until},
    rewake::Rewake,
    stack::{Service, Stack},
};

const WORKERS: usize = 4;
const CALLS_AT_ONCE: usize = 16;
/// So that a kill finds calls under way.
const CALL_TIME: Duration = Duration::from_millis(5);
const KILL_INTERVAL: Duration = Duration::from_millis(500);
const CALLS_ALONE: usize = 300;
/// A user whose call was with a killed worker moves on, since its answer waits for the claim to lapse.
const USER_PATIENCE: Duration = Duration::from_secs(1);

/// A function's start: its call's id, and the time since the model made the call.
type Start = (String, Duration);

/// A worker's process. Its function prints its start before anything else.
pub async fn serve(target: Target) -> Result<()> {
    let definition = ClientTool { name: "work".into(), ..Default::default() };
    let tools = vec![WorkerTool { definition, idempotent: false }];
    let function = |call: ClaimCallResponse| async move {
        let (now, request) = (UNIX_EPOCH.elapsed().unwrap_or_default(), call.request.unwrap_or_default());
        let arguments: serde_json::Value = serde_json::from_str(&request.arguments).unwrap_or_default();
        let made = Duration::from_micros(arguments["made"].as_u64().ok_or("the call has no time")?);
        println!("{} {}", request.call_id, now.saturating_sub(made).as_micros());
        sleep(CALL_TIME).await;
        Ok("done".into())
    };
    let worker = PoolWorker { pool: "box".into(), tools, max_calls: CALLS_AT_ONCE };
    worker.serve(&target.connection()?, function, future::pending()).await
}

pub async fn run(calls: usize) -> Result<()> {
    let stack = Stack::start("").await?;
    let (rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    let mut count = async |query: &'static str| sqlx::query_scalar::<_, i64>(query).fetch_one(&mut db).await;
    let (report, mut starts) = mpsc::unbounded_channel();
    let mut workers = (0..WORKERS).map(|_| launch(&rewake.admission, &report)).collect::<Result<Vec<_>>>()?;
    until("the workers", async || Ok(count("SELECT count(*) FROM workers").await? == WORKERS as i64)).await?;

    load(&rewake.client, 1, CALLS_ALONE).await?;
    let mut alone = Vec::new();
    while alone.len() < CALLS_ALONE {
        starts.recv_many(&mut alone, CALLS_ALONE).await;
    }
    print_latency("one call at a time", &alone);

    let (began, mut kills) = (Instant::now(), 0);
    let killing = async {
        loop {
            sleep(KILL_INTERVAL).await;
            workers[kills % WORKERS].kill().await?;
            workers[kills % WORKERS] = launch(&rewake.admission, &report)?;
            kills += 1;
        }
    };
    tokio::select! {
        loaded = load(&rewake.client, USERS, calls) => loaded?,
        failed = killing => return failed,
    }
    let (time, answered) = (began.elapsed(), "SELECT count(*) FROM inputs WHERE state = 'answered'");
    let in_time = count(answered).await? as usize - CALLS_ALONE;
    until("every turn", async || Ok(count(answered).await? as usize == CALLS_ALONE + calls)).await?;
    let lapsed = count("SELECT count(*) FROM requests WHERE state = 'lapsed'").await? as usize;

    drop((workers, report));
    let ran: Vec<Start> = stream::poll_fn(|context| starts.poll_recv(context)).collect().await;
    let distinct = ran.iter().map(|(call, _)| call).collect::<HashSet<_>>().len();
    print_latency(&format!("{USERS} users"), &ran);
    println!(
        "{calls} calls over {WORKERS} workers and {kills} kills: {:.0} a second",
        in_time as f64 / time.as_secs_f64()
    );
    println!("{distinct} ran, {} ran twice, and {lapsed} ended as unknown", ran.len() - distinct);
    ensure!(distinct == ran.len(), "a call ran twice");
    ensure!(distinct + lapsed >= calls, "a call that never ran has a result");
    Ok(())
}

fn launch(admission: &Service, report: &mpsc::UnboundedSender<Start>) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["worker", "--url", &admission.url]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut worker = command.kill_on_drop(true).spawn()?;
    let (mut lines, report) =
        (BufReader::new(worker.stdout.take().context("no stdout")?).lines(), report.clone());
    tokio::spawn(async move {
        while let Some(line) = lines.next_line().await? {
            let (call, micros) = line.split_once(' ').context("a line with no time")?;
            report.send((call.into(), Duration::from_micros(micros.parse()?)))?;
        }
        anyhow::Ok(())
    });
    Ok(worker)
}

/// Each call has a session and a turn of its own.
async fn load(client: &Client, users: usize, calls: usize) -> Result<()> {
    let turns = stream::repeat(client.clone()).take(calls).map(Ok);
    let running = turns.try_for_each_concurrent(users, async |mut client| {
        let mut subscriber = client.begin("pooled").await?;
        timeout(USER_PATIENCE, subscriber.until_turn_ends()).await.unwrap_or(Ok(()))
    });
    running.await
}

fn print_latency(load: &str, starts: &[Start]) {
    let mut times: Vec<_> = starts.iter().map(|(_, time)| *time).collect();
    let (p50, p99) = (percentile_ms(&mut times, 50), percentile_ms(&mut times, 99));
    println!("{load}: from the model's call to the function's start, {p50:.1} ms (p50), {p99:.1} ms (p99)");
}
