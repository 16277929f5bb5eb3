//! Standard turns before and after many idle sessions are added.

use std::time::Instant;

use anyhow::{Result, ensure};
use sqlx::Executor;

use crate::{
    copies::Original,
    measure::patiently,
    report::print_table,
    rewake::Rewake,
    stack::Stack,
    storage::stored_bytes,
    system::{Load, measure},
};

pub async fn run(sessions: i64, load: Load) -> Result<()> {
    let stack = Stack::start("").await?;
    let (mut rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    let mut original = Original::run(&mut rewake.client).await?;
    // As after the copying, so that both runs pay for the first write of each page.
    db.execute("CHECKPOINT").await?;
    let before = measure(&stack, &mut rewake, load).await?;

    let started = Instant::now();
    let added = original.copy(&mut db, sessions).await?;
    let is_whole = added.iter().any(|(table, rows)| table == "sessions" && *rows == sessions as u64);
    ensure!(is_whole, "the copying added these rows: {added:?}");
    patiently("a copy's events", original.check_last_copy(&mut rewake.client)).await?;
    let added: Vec<_> = added.iter().map(|(table, rows)| format!("{table} {rows}")).collect();
    let stored_mb = stored_bytes(&mut db).await? / 1_000_000;
    println!("rows added in {:.0?}: {}; {stored_mb} MB are stored", started.elapsed(), added.join(", "));

    let after = measure(&stack, &mut rewake, load).await?;
    print_table(load, &[("before", &before), ("after", &after)]);
    let ratio = after.together.turns_per_second() / before.together.turns_per_second();
    println!("beside {sessions} idle sessions, throughput is {ratio:.2} of what it was");
    Ok(())
}
