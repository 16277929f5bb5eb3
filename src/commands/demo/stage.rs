//! The demo's processes. None of them outlives it.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rewake_api::v1::{ListActiveRequest, ListActiveResponse, runner_client::RunnerClient};
use rewake_cli::{client::Connection, output::StdoutClosed};
use rewake_private_postgres::Postgres;
use tempfile::TempDir;
use tokio::process::{Child, ChildStdin, Command};

use crate::server::ANY_PORT;

const CONFIG_FILE: &str = "rewake.toml";
const READY: &str = "listening on http://";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const LOG_TAIL_LINES: usize = 10;

/// The fields are in the order in which they must end.
pub struct Stage {
    pub admission: Service,
    pub runners: [Service; 2],
    pub recovery: Service,
    ground: Ground,
}

/// What every service is started with.
struct Ground {
    postgres: Postgres,
    folder: TempDir,
    secrets: Secrets,
}

/// The variables that the configuration names, with their values.
type Secrets = &'static [(&'static str, &'static str)];

pub struct Service {
    pub name: &'static str,
    pub url: String,
    process: Child,
    log: PathBuf,
    /// The process exits when this closes, which covers even a SIGKILL of the demo.
    _lifeline: Option<ChildStdin>,
}

pub struct Killed {
    pub name: &'static str,
    pub pid: u32,
    /// One of those that it held.
    pub session_id: String,
}

impl Stage {
    pub async fn set(config: &str, secrets: Secrets) -> Result<Self> {
        let folder = TempDir::with_prefix("rewake-demo-").context("cannot create a temporary folder")?;
        let postgres = Postgres::start(folder.path()).await?;
        let ground = Ground { postgres, folder, secrets };
        fs::write(ground.folder.path().join(CONFIG_FILE), config)
            .context("cannot write the configuration")?;
        let start = |role, name| Service::start(role, name, &ground);
        let (admission, recovery, first, second) = tokio::try_join!(
            start("admission", "admission"),
            start("recovery", "recovery"),
            start("runner", "runner A"),
            start("runner", "runner B"),
        )?;
        Ok(Self { admission, runners: [first, second], recovery, ground })
    }

    /// Kills a runner that holds a session, and starts another under its name. `None` if none holds any.
    pub async fn kill_busy_runner(&mut self) -> Result<Option<Killed>> {
        for runner in &mut self.runners {
            if let Some(session) = runner.active().await?.sessions.pop() {
                let killed =
                    Killed { name: runner.name, pid: runner.kill().await?, session_id: session.session_id };
                *runner = Service::start("runner", runner.name, &self.ground).await?;
                return Ok(Some(killed));
            }
        }
        Ok(None)
    }

    /// Adds the end of each log, since the logs go with the stage.
    pub fn explain(&self, error: Error) -> Error {
        if error.is::<StdoutClosed>() {
            return error;
        }
        let services = [&self.admission, &self.recovery].into_iter().chain(&self.runners);
        anyhow!("{error:#}{}", services.map(Service::log_tail).collect::<String>())
    }
}

impl Service {
    /// A runner's id and sessions.
    pub async fn active(&self) -> Result<ListActiveResponse> {
        let connection = Connection::to(&self.url)?;
        let list =
            async || RunnerClient::new(connection.channel()).list_active(ListActiveRequest::default()).await;
        connection.call(list).await
    }

    /// Returns the id that its process had.
    pub async fn kill(&mut self) -> Result<u32> {
        let pid = self.process.id().with_context(|| format!("{} is gone already", self.name))?;
        self.process.kill().await.with_context(|| format!("cannot kill {}", self.name))?;
        Ok(pid)
    }

    async fn start(role: &str, name: &'static str, ground: &Ground) -> Result<Self> {
        let folder = ground.folder.path();
        let log = folder.join(format!("{name}.log"));
        let mut process = Command::new(env::current_exe()?)
            .args([role, "--listen", ANY_PORT, "--exit-with-stdin", "--config"])
            .arg(folder.join(CONFIG_FILE))
            // The user's proxies, log filters and Postgres settings are not meant for these processes.
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SSL_CERT_")))
            .envs(ground.secrets.iter().copied())
            .env("DATABASE_URL", ground.postgres.url("postgres"))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let mut service = Self { name, url: String::new(), _lifeline: process.stdin.take(), process, log };
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            if let Some(url) = service.logged_url() {
                return Ok(Self { url, ..service });
            }
            let may_start = service.process.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(may_start, "{name} did not start{}", service.log_tail());
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn logged_url(&self) -> Option<String> {
        let log = fs::read_to_string(&self.log).ok()?;
        let is_past_address = |character: char| !matches!(character, '0'..='9' | '.' | ':');
        Some(format!("http://{}", log.split_once(READY)?.1.split_once(is_past_address)?.0))
    }

    fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let skipped = log.lines().count().saturating_sub(LOG_TAIL_LINES);
        log.lines().skip(skipped).map(|line| format!("\n  {}: {line}", self.name)).collect()
    }
}
