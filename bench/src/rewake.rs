//! The standard turn on Rewake's three processes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sqlx::PgConnection;

use crate::{
    client::Client,
    process::Pid,
    stack::{Service, Stack},
    system::{System, Turn, all_users},
};

/// How many of the latest sessions have their events read back. All have them counted.
const READ_BACK: usize = 200;

pub struct Rewake {
    pub admission: Service,
    pub runner: Service,
    pub recovery: Service,
    pub client: Client,
    db: PgConnection,
    /// The sessions that are yet to be checked, each with the number of events that its stream implied.
    unchecked: Vec<(String, i64)>,
    checked: usize,
}

impl Rewake {
    pub async fn start(stack: &Stack) -> Result<Self> {
        let (runner, recovery) = (stack.launch("runner").await?, stack.launch("recovery").await?);
        let admission = stack.launch("admission").await?;
        let (client, db) = (Client::connect(&admission).await?, stack.connect().await?);
        Ok(Self { admission, runner, recovery, client, db, unchecked: Vec::new(), checked: 0 })
    }
}

impl System for Rewake {
    fn processes(&self) -> Vec<(&'static str, Pid)> {
        vec![("admission", self.admission.pid), ("runner", self.runner.pid), ("recovery", self.recovery.pid)]
    }

    async fn load(&mut self, users: usize, duration: Duration) -> Result<Vec<Turn>> {
        let end = Instant::now() + duration;
        let users = all_users((0..users).map(|_| user(self.client.clone(), end))).await?;
        let (turns, sessions): (_, Vec<_>) = users.into_iter().flatten().unzip();
        self.unchecked.extend(sessions);
        Ok(turns)
    }

    async fn count_stored(&mut self) -> Result<usize> {
        let (sessions, events): (Vec<_>, Vec<_>) = self.unchecked.drain(..).unzip();
        for session in sessions.iter().rev().take(READ_BACK) {
            self.client.read_back(session).await?.check_standard()?;
        }
        let matching = "SELECT count(*) FROM unnest($1::text[], $2::bigint[]) AS received (id, seq)
                        JOIN sessions USING (id, seq) WHERE tenant = 'default'";
        let matching: i64 =
            sqlx::query_scalar(matching).bind(&sessions).bind(&events).fetch_one(&mut self.db).await?;
        let others = sessions.len() - matching as usize;
        ensure!(others == 0, "{others} sessions have other events than their subscribers got");
        self.checked += sessions.len();
        Ok(self.checked)
    }
}

async fn user(mut client: Client, end: Instant) -> Result<Vec<(Turn, (String, i64))>> {
    let mut turns = Vec::new();
    while Instant::now() < end {
        turns.push(client.first_turn().await?);
    }
    Ok(turns)
}
