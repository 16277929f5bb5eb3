//! Turns on Rewake's processes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sqlx::PgConnection;

use crate::{
    client::{Client, Session},
    process::Pid,
    stack::{Service, Stack},
    system::{System, Turn, all_users},
    workload::{STANDARD, Workload},
};

/// How many of the latest sessions have their events read back. All have them counted.
const READ_BACK: usize = 200;

pub struct Rewake {
    pub admission: Service,
    pub runner: Service,
    pub recovery: Service,
    pub client: Client,
    pub workload: &'static Workload,
    /// Further Admissions, each with its client, and further runners.
    more_pods: Vec<(Service, Client, Service)>,
    db: PgConnection,
    unchecked: Vec<Session>,
    checked: usize,
}

impl Rewake {
    pub async fn start(stack: &Stack) -> Result<Self> {
        let (runner, recovery) = (stack.launch("runner").await?, stack.launch("recovery").await?);
        let admission = stack.launch("admission").await?;
        let (client, db) = (Client::connect(&admission).await?, stack.connect().await?);
        Ok(Self {
            admission,
            runner,
            recovery,
            client,
            workload: &STANDARD,
            more_pods: Vec::new(),
            db,
            unchecked: Vec::new(),
            checked: 0,
        })
    }

    /// Adds an Admission, which gets its share of the users, and a runner.
    pub async fn add_pods(&mut self, stack: &Stack) -> Result<()> {
        let (runner, admission) = (stack.launch("runner").await?, stack.launch("admission").await?);
        let client = Client::connect(&admission).await?;
        self.more_pods.push((admission, client, runner));
        Ok(())
    }
}

impl System for Rewake {
    fn processes(&self) -> Vec<(&'static str, Pid)> {
        let admissions = self.more_pods.iter().map(|(admission, ..)| admission).chain([&self.admission]);
        let runners = self.more_pods.iter().map(|(.., runner)| runner).chain([&self.runner]);
        let named = admissions.map(|it| ("admission", it.pid)).chain(runners.map(|it| ("runner", it.pid)));
        named.chain([("recovery", self.recovery.pid)]).collect()
    }

    async fn load(&mut self, users: usize, duration: Duration) -> Result<Vec<Turn>> {
        let end = Instant::now() + duration;
        let clients = [&self.client].into_iter().chain(self.more_pods.iter().map(|(_, client, _)| client));
        let users =
            all_users(clients.cycle().take(users).map(|client| user(client.clone(), self.workload, end)))
                .await?;
        let (turns, sessions): (Vec<_>, Vec<_>) = users.into_iter().flatten().unzip();
        self.unchecked.extend(sessions);
        Ok(turns.into_iter().flatten().collect())
    }

    async fn count_stored(&mut self) -> Result<usize> {
        let (sessions, events): (Vec<_>, Vec<_>) = self.unchecked.drain(..).map(|it| (it.id, it.seq)).unzip();
        for session in sessions.iter().rev().take(READ_BACK) {
            self.client.read_back(session).await?.check(self.workload, self.workload.turns_per_session)?;
        }
        let matching = "SELECT count(*) FROM unnest($1::text[], $2::bigint[]) AS received (id, seq)
                        JOIN sessions USING (id, seq) WHERE tenant = 'default'";
        let matching: i64 =
            sqlx::query_scalar(matching).bind(&sessions).bind(&events).fetch_one(&mut self.db).await?;
        let others = sessions.len() - matching as usize;
        ensure!(others == 0, "{others} sessions have other events than their subscribers got");
        self.checked += sessions.len() * self.workload.turns_per_session;
        Ok(self.checked)
    }
}

async fn user(mut client: Client, workload: &Workload, end: Instant) -> Result<Vec<(Vec<Turn>, Session)>> {
    let mut sessions = Vec::new();
    while Instant::now() < end {
        sessions.push(client.session(workload).await?);
    }
    Ok(sessions)
}
