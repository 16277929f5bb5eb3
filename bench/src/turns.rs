//! The standard turn: a new session, one prompt, three streamed replies and two tool calls, with a subscriber.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::{
    client::{Client, USERS},
    measure::percentile_ms,
    model::{CALLS_PER_TURN, DELTAS_PER_REPLY, WORD},
    stack::Stack,
};

const WARM_UP: Duration = Duration::from_secs(2);
const TEXT_BYTES: usize = (CALLS_PER_TURN + 1) * DELTAS_PER_REPLY * WORD.len();

struct Turn {
    time: Duration,
    /// From the prompt being sent.
    first_token: Option<Duration>,
    had_every_delta: bool,
}

pub async fn run(duration: Duration) -> Result<()> {
    let stack = Stack::start("").await?;
    let (_runner, _recovery) = (stack.launch("runner").await?, stack.launch("recovery").await?);
    let admission = stack.launch("admission").await?;
    let client = Client::connect(&admission).await?;
    load(&stack, &client, USERS, WARM_UP).await?;
    for (users, duration) in [(USERS, duration), (1, duration / 4)] {
        let started = Instant::now();
        let turns = load(&stack, &client, users, duration).await?;
        let rate = turns.len() as f64 / started.elapsed().as_secs_f64();
        let mut times: Vec<_> = turns.iter().map(|turn| turn.time).collect();
        let mut first_tokens: Vec<_> = turns.iter().filter_map(|turn| turn.first_token).collect();
        println!(
            "{users:>2} users: {rate:.0} turns/s, p50 {:.1} ms, p99 {:.1} ms, first token {:.1} ms; {} of {} turns had every delta",
            percentile_ms(&mut times, 50),
            percentile_ms(&mut times, 99),
            percentile_ms(&mut first_tokens, 50),
            turns.iter().filter(|turn| turn.had_every_delta).count(),
            turns.len(),
        );
    }
    Ok(())
}

/// Checks that the model and the tool saw exactly what these turns should have sent.
async fn load(stack: &Stack, client: &Client, users: usize, duration: Duration) -> Result<Vec<Turn>> {
    let (end, requests, calls) = (Instant::now() + duration, stack.model.requests(), stack.model.calls());
    let user = async |mut client: Client| {
        let mut turns = Vec::new();
        while Instant::now() < end {
            turns.push(turn(&mut client).await?);
        }
        anyhow::Ok(turns)
    };
    let turns: Vec<Turn> =
        try_join_all((0..users).map(|_| user(client.clone()))).await?.into_iter().flatten().collect();
    let seen = (stack.model.requests() - requests, stack.model.calls() - calls);
    let expected = (turns.len() * (CALLS_PER_TURN + 1), turns.len() * CALLS_PER_TURN);
    ensure!(seen == expected, "expected {expected:?} model requests and tool calls, and saw {seen:?}");
    Ok(turns)
}

async fn turn(client: &mut Client) -> Result<Turn> {
    let started = Instant::now();
    let session = client.create("standard").await?;
    let mut subscriber = client.subscribe(&session).await?;
    let prompted = Instant::now();
    client.prompt(&session).await?;
    let received = subscriber.read_turn().await?;
    Ok(Turn {
        time: started.elapsed(),
        first_token: received.first_delta.map(|at| at - prompted),
        had_every_delta: received.delta_bytes == TEXT_BYTES,
    })
}
