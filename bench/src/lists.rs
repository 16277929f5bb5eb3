//! What clients that list without a pause cost a turn, in a large database.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use rewake_api::v1::{self, admission_client::AdmissionClient};

use crate::{client::Client, copies::Original, measure::percentile_ms, rewake::Rewake, stack::Stack};

const LISTERS: usize = 40;
const TURNS: usize = 200;

pub async fn run(sessions: i64) -> Result<()> {
    let stack = Stack::start("").await?;
    let (mut rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    Original::run(&mut rewake.client).await?.copy(&mut db, sessions).await?;
    let (admission, lists) = (AdmissionClient::new(rewake.admission.channel().await?), Cell::new(0));
    // Neither filter matches a row, so a scan would have to read them all.
    let list = async |mut admission: AdmissionClient<_>| {
        let status = v1::SessionStatus::Quarantined.into();
        let start_time = Some((std::time::SystemTime::now() + Duration::from_secs(3600)).into());
        loop {
            admission.list_sessions(v1::ListSessionsRequest { status, ..Default::default() }).await?;
            admission.list_usage(v1::ListUsageRequest { start_time, ..Default::default() }).await?;
            lists.set(lists.get() + 2);
        }
    };

    println!("{sessions} sessions: {}", time_turns(&mut rewake.client).await?);
    tokio::select! {
        times = time_turns(&mut rewake.client) => println!("beside {LISTERS} clients and {} lists: {}", lists.get(), times?),
        failed = try_join_all((0..LISTERS).map(|_| list(admission.clone()))) => return failed.map(|_: Vec<()>| ()),
    }
    Ok(())
}

async fn time_turns(client: &mut Client) -> Result<String> {
    let mut times = Vec::new();
    for _ in 0..TURNS {
        times.push(client.first_turn().await?.time);
    }
    let (p50, p99) = (percentile_ms(&mut times, 50), percentile_ms(&mut times, 99));
    Ok(format!("a standard turn takes {p50:.1} ms (p50), {p99:.1} ms (p99)"))
}
