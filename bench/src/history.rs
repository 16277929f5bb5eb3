//! How the CPU of a step grows with the size of its request.

use anyhow::Result;
use futures::future::try_join_all;

use crate::{
    client::Session,
    measure::patiently,
    rewake::Rewake,
    stack::Stack,
    system::{Phase, System, Turn},
    workload::{CALLS_PER_TURN, WORKING},
};

/// Few enough that the runner remembers them all.
const SESSIONS: usize = 32;
const PHASES: usize = 9;
const TURNS_PER_PHASE: usize = 5;

pub async fn run() -> Result<()> {
    let stack = Stack::start("").await?;
    let rewake = Rewake::start(&stack).await?;
    let mut sessions: Vec<_> = (0..SESSIONS).map(|_| Session::new()).collect();
    let steps = (CALLS_PER_TURN + 1) as f64;
    for _ in 0..PHASES {
        let users = try_join_all(sessions.iter_mut().map(|session| some_turns(&rewake, session)));
        let turns = async { Ok(users.await?.into_iter().flatten().collect()) };
        let phase = Phase::of(&stack, &rewake.processes(), turns).await?;
        let request_kb = phase.request_kb_per_turn() / steps;
        println!("requests of {request_kb:>4.0} KB: CPU ms a step {}", phase.cpu.per(steps));
    }
    stack.model.check_turns(SESSIONS * PHASES * TURNS_PER_PHASE)
}

async fn some_turns(rewake: &Rewake, session: &mut Session) -> Result<Vec<Turn>> {
    let (mut client, mut turns) = (rewake.client.clone(), Vec::new());
    for _ in 0..TURNS_PER_PHASE {
        turns.push(patiently("a turn", client.turn(&WORKING, session)).await?);
    }
    Ok(turns)
}
