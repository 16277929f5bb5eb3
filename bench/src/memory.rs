//! What waiting sessions and stuck readers cost in memory.

use anyhow::{Result, ensure};

use crate::{client::Client, measure::until, model::FLOODS, process::Memory, stack::Stack};

pub async fn parked(sessions: usize) -> Result<()> {
    let stack =
        Stack::start("[agents.asking]\nmodel = 'standard/m'\ntools = ['effect']\npermissions.effect = 'ask'")
            .await?;
    let (admission, runner) = (stack.launch("admission").await?, stack.launch("runner").await?);
    let (client, mut db) = (Client::connect(&admission).await?, stack.connect().await?);
    let mut count = async |query: &'static str| sqlx::query_scalar::<_, i64>(query).fetch_one(&mut db).await;
    let mut started = 0;
    for target in [sessions / 10, sessions / 2, sessions] {
        // In rounds, so that the runner's memory shows what stays and not how many ran at once.
        while started < target {
            let round = (target - started).min(500);
            client.start_many("asking", round).await?;
            started += round;
            let busy = "SELECT (SELECT count(*) FROM executions) + (SELECT count(*) FROM wakes)";
            until("the sessions to park", async || Ok(count(busy).await? == 0)).await?;
        }
        let parked = count("SELECT count(*) FROM sessions WHERE status = 'parked'").await?;
        ensure!(parked == target as i64, "only {parked} of {target} sessions are parked");
        let leases = count("SELECT count(*) FROM executions").await?;
        let resident = runner.pid.memory()?.resident_mib;
        println!("{parked:>7} parked sessions: {leases} leases, and the runner has {resident:.1} MiB");
    }
    Ok(())
}

pub async fn stuck_subscriber() -> Result<()> {
    let stack = Stack::start("[providers.flooding.retry]\nmax_attempts = 1000\nmax_delay = '1ms'").await?;
    let (admission, _runner) = (stack.launch("admission").await?, stack.launch("runner").await?);
    let mut client = Client::connect(&admission).await?;
    let session = client.create("flooding").await?;
    let mut reading = client.subscribe(&session, 0).await?;
    // On a connection of its own, whose window it fills.
    let mut stuck = Client::connect(&admission).await?.subscribe(&session, 0).await?;
    client.prompt(&session).await?;

    let sampling = async {
        for tenths in [1, 5, 10] {
            until("the model's completions", async || Ok(stack.model.requests() > FLOODS * tenths / 10))
                .await?;
            let Memory { resident_mib: resident, peak_mib: peak } = admission.pid.memory()?;
            println!(
                "after {:>4} MB of deltas, Admission has {resident:.1} MiB (peak {peak:.1})",
                100 * tenths
            );
        }
        Ok(())
    };
    let (read, ()) = tokio::try_join!(reading.read_turn(), sampling)?;
    let late = stuck.read_turn().await?;
    for (name, subscriber, bytes) in
        [("reading", reading, read.delta_bytes), ("stuck", stuck, late.delta_bytes)]
    {
        println!(
            "the {name} subscriber got all {} events, and {} MB of deltas",
            subscriber.seq,
            bytes / 1_000_000
        );
    }
    Ok(())
}
