//! What the subscribers of one session cost the database.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use sqlx::{Executor, PgConnection};
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    client::{Session, USERS},
    measure::patiently,
    rewake::Rewake,
    stack::Stack,
    subscriber::Subscriber,
    system::{System, all_users},
    workload::STANDARD,
};

pub async fn run(subscribers: usize, turns: usize, pace: Duration) -> Result<()> {
    let mut stack = Stack::start("").await?;
    stack.count_statements().await?;
    let rewake = Rewake::start(&stack).await?;
    let mut meter = Meter { stack: &stack, rewake: &rewake, db: stack.connect().await? };
    let mut client = rewake.client.clone();
    client.first_turn().await?;

    for count in [1, subscribers] {
        // With one turn behind it, which each subscriber replays as it joins.
        let mut session = Session::new();
        client.turn(&STANDARD, &mut session).await?;
        let Session { id: session, seq } = session;
        let joins = stream::repeat(client.clone()).take(count).map(async |mut client| {
            let mut subscriber = client.subscribe(&session, 0).await?;
            subscriber.catch_up().await?;
            ensure!(subscriber.seq == seq, "a subscriber replayed {} of {seq} events", subscriber.seq);
            Ok(subscriber)
        });
        let joining = async || patiently("all to join", joins.buffer_unordered(USERS).try_collect()).await;
        let mut following: Vec<_> = meter.print(&format!("{count} joining, in all"), 1, joining).await?;

        // Paced, so that both runs take as long and have as much polling in them.
        let mut ticks = interval(pace);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let all_turns = async || {
            for _ in 0..turns {
                ticks.tick().await;
                let reading = patiently("a turn", all_users(following.drain(..).map(read_turn)));
                (following, ()) = tokio::try_join!(reading, client.prompt(&session))?;
            }
            Ok(())
        };
        meter.print(&format!("{count} following, each turn"), turns, all_turns).await?;
    }
    stack.model.check_turns(3 + 2 * turns)
}

async fn read_turn(mut subscriber: Subscriber) -> Result<Subscriber> {
    let received = subscriber.read_turn().await?;
    received.check(&STANDARD, 1)?;
    ensure!(!received.missed_deltas, "a subscriber missed deltas");
    Ok(subscriber)
}

struct Meter<'a> {
    stack: &'a Stack,
    rewake: &'a Rewake,
    db: PgConnection,
}

impl Meter<'_> {
    /// Prints what `work` cost, divided by `units`.
    async fn print<T>(
        &mut self,
        title: &str,
        units: usize,
        work: impl AsyncFnOnce() -> Result<T>,
    ) -> Result<T> {
        self.db.execute("SELECT pg_stat_statements_reset()").await?;
        let (before, started) = (self.stack.cpu(&self.rewake.processes())?, Instant::now());
        let output = work().await?;
        let (elapsed, units) = (started.elapsed() / units as u32, units as f64);
        let cpu = self.stack.cpu(&self.rewake.processes())?.since(&before).per(units);
        let totals = "SELECT coalesce(sum(calls), 0)::float8, coalesce(sum(rows), 0)::float8
                      FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'";
        let (statements, rows): (f64, f64) = sqlx::query_as(totals).fetch_one(&mut self.db).await?;
        let (statements, rows) = (statements / units, rows / units);
        println!(
            "{title:>26}: {statements:>6.1} statements, {rows:>7.1} rows, {elapsed:>7.1?}, CPU ms {cpu}"
        );
        Ok(output)
    }
}
