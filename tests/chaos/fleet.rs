//! The processes under test. Each reaches Postgres through its own proxy, and each runner is reached through one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    sync::{Mutex as AsyncMutex, MutexGuard},
    time::sleep,
};
use tonic::transport::{Channel, Endpoint};

use super::{database_proxy::DatabaseProxy, journal::Journal, runner_proxy::RunnerProxy, script, webhook};
use crate::harness::{Cluster, Process, Soon, rewake};

pub const LEASE: Duration = Duration::from_secs(2);
const SIZES: [(Role, usize); 3] = [(Role::Admission, 2), (Role::Runner, 3), (Role::Recovery, 2)];
const READY: &str = "listening on http://";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Admission,
    Runner,
    Recovery,
}

/// Where a pod listens at the moment, if it does.
#[derive(Clone, Default)]
pub struct Address(Arc<Mutex<Option<Channel>>>);

impl Address {
    pub fn channel(&self) -> Option<Channel> {
        self.0.lock().unwrap().clone()
    }

    fn set(&self, channel: Option<Channel>) {
        *self.0.lock().unwrap() = channel;
    }
}

/// The place of one process, which outlives it.
pub struct Pod<'a> {
    /// Also its `application_name` in Postgres.
    pub name: String,
    pub role: Role,
    pub database: DatabaseProxy,
    /// Only runners have one.
    pub front: Option<RunnerProxy>,
    address: Address,
    /// A fault holds the lock for as long as it lasts.
    process: AsyncMutex<Option<Process>>,
    cluster: &'a Cluster,
    journal: &'a Journal,
}

/// A pod that no other fault disturbs.
pub struct Victim<'a> {
    pub pod: &'a Pod<'a>,
    process: MutexGuard<'a, Option<Process>>,
}

pub struct Fleet<'a>(Vec<Pod<'a>>);

impl<'a> Fleet<'a> {
    pub async fn start(cluster: &'a Cluster, journal: &'a Journal) -> Self {
        let each = SIZES.into_iter().flat_map(|(role, count)| (0..count).map(move |index| (role, index)));
        Self(join_all(each.map(|(role, index)| Pod::start(role, index, cluster, journal))).await)
    }

    pub fn admissions(&self) -> Vec<Address> {
        self.pods(Role::Admission).map(|pod| pod.address.clone()).collect()
    }

    pub fn pods(&self, role: Role) -> impl Iterator<Item = &Pod<'a>> {
        self.0.iter().filter(move |pod| pod.role == role)
    }

    pub async fn stop(self) {
        for pod in &self.0 {
            let process = pod.process.lock().await.take().unwrap();
            if !process.is_running() {
                pod.journal.note_surprise(format!("{} ended by itself", pod.name));
            }
            process.kill().await;
            pod.retire(&process);
        }
    }
}

impl<'a> Pod<'a> {
    async fn start(role: Role, index: usize, cluster: &'a Cluster, journal: &'a Journal) -> Self {
        let name = format!("{role:?}-{index}").to_lowercase();
        let address = Address::default();
        let database = DatabaseProxy::start(&cluster.db.url, &name).await;
        let front = (role == Role::Runner).then(|| RunnerProxy::start(address.clone()));
        let pod = Self { name, role, database, front, address, process: None.into(), cluster, journal };
        *pod.process.lock().await = Some(pod.launch().soon().await);
        pod
    }

    /// A service exits if Postgres is away when it starts, so this tries again, as a supervisor would.
    async fn launch(&self) -> Process {
        loop {
            let mut command = rewake();
            command.arg(format!("{:?}", self.role).to_lowercase());
            command.args(["--database-url", &self.database.url, "--listen", "127.0.0.1:0"]);
            command.arg("--config").arg(self.cluster.config_path());
            command.args(self.front.iter().flat_map(|front| ["--advertise", &front.url]));
            command.env("REWAKE_FAULTS", format!("after:StepStarted/{}=kill", script::POISON));
            command.env(webhook::SECRET_VARIABLE, webhook::SECRET);
            let process = Process::spawn(&self.name, &mut command);
            if let Some(line) = process.try_logged(READY).await {
                let is_address = |c: &char| c.is_ascii_digit() || matches!(c, '.' | ':');
                let address: String =
                    line.split_once(READY).unwrap().1.chars().take_while(is_address).collect();
                self.address
                    .set(Some(Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy()));
                return process;
            }
            self.retire(&process);
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn retire(&self, process: &Process) {
        // Its port may soon be another's.
        self.address.set(None);
        if let Some(line) = process.log().lines().find(|line| line.contains("panicked at")) {
            self.journal.note_surprise(format!("{}: {line}", self.name));
        }
    }
}

impl<'a> Victim<'a> {
    /// Takes the first pod that is free, or else waits for the first.
    pub async fn among(pods: &[&'a Pod<'a>]) -> Self {
        let pod = *pods.iter().find(|pod| pod.process.try_lock().is_ok()).unwrap_or(&pods[0]);
        Self { pod, process: pod.process.lock().await }
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// Puts a new process in the place of one that has exited.
    pub async fn replace(&mut self, downtime: Duration) {
        self.pod.retire(self.process());
        sleep(downtime).await;
        *self.process = Some(self.pod.launch().soon().await);
    }
}
