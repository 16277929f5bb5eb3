//! Standard turns without a pause, and what grows meanwhile.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep_until};

use crate::{
    process::Pid,
    rewake::Rewake,
    stack::Stack,
    storage::{bloat, stored_bytes, wal_bytes},
    system::{System, phase},
    workload::CALLS_PER_TURN,
};

/// Their rows come and go with every turn.
const CHURNING_TABLES: [&str; 2] = ["executions", "wakes"];

pub async fn run(users: usize, periods: u32, period: Duration) -> Result<()> {
    let stack = Stack::start("").await?;
    let mut rewake = Rewake::start(&stack).await?;
    let processes = rewake.processes();
    let (whole, ()) = tokio::try_join!(
        phase(&stack, &mut rewake, users, period * periods),
        print_periods(&stack, &processes, periods, period),
    )?;
    let (turns, stored, missed) =
        (whole.turns.len(), rewake.count_stored().await?, whole.turns_missing_deltas());
    println!(
        "{turns} turns: {:.1} a second, p50 {:.1} ms, p99 {:.1} ms, CPU ms {}",
        whole.turns_per_second(),
        whole.time_ms(50),
        whole.time_ms(99),
        whole.cpu
    );
    ensure!(stored == turns, "only {stored} turns are stored whole");
    ensure!(missed == 0, "{missed} turns missed deltas");
    Ok(())
}

async fn print_periods(
    stack: &Stack,
    processes: &[(&str, Pid)],
    periods: u32,
    period: Duration,
) -> Result<()> {
    let (started, mut db) = (Instant::now(), stack.connect().await?);
    let memories: String = processes.iter().map(|(name, _)| format!(" {name:>9} MiB")).collect();
    let tables: String = CHURNING_TABLES.iter().map(|name| format!(" {name:>10} KiB   dead")).collect();
    println!("second  turns/s{memories}{tables}  bytes/turn  WAL/turn");
    let (mut last_time, mut last_turns, mut last_bytes) = (started, 0, stored_bytes(&mut db).await?);
    let mut last_wal = wal_bytes(&mut db).await?;
    for elapsed in (1..=periods).map(|count| period * count) {
        sleep_until(started + elapsed).await;
        let (time, turns) = (Instant::now(), stack.model.calls() / CALLS_PER_TURN);
        let (new_turns, bytes) = ((turns - last_turns) as f64, stored_bytes(&mut db).await?);
        let mut line =
            format!("{:>6} {:>8.1}", elapsed.as_secs(), new_turns / (time - last_time).as_secs_f64());
        for (_, pid) in processes {
            line += &format!(" {:>13.1}", pid.memory()?.resident_mib);
        }
        for table in CHURNING_TABLES {
            let (bytes, dead_rows) = bloat(&mut db, table).await?;
            line += &format!(" {:>14} {dead_rows:>6}", bytes / 1024);
        }
        let wal = wal_bytes(&mut db).await?;
        let (stored, logged) = ((bytes - last_bytes) as f64 / new_turns, (wal - last_wal) as f64 / new_turns);
        println!("{line} {stored:>11.0} {logged:>9.0}");
        (last_time, last_turns, last_bytes, last_wal) = (time, turns, bytes, wal);
    }
    Ok(())
}
