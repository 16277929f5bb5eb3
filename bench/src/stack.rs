//! What a benchmark runs on: a private Postgres, the scripted model and Rewake's processes.

use std::{env, ffi::OsStr, fs, net::SocketAddr, process::Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use rewake_private_postgres::Postgres;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::Mutex,
};
use tonic::transport::{Channel, Endpoint};

use crate::{
    measure::patiently,
    model::Model,
    process::{Cpu, Pid},
    workload::{Tool, WORKING},
};

const DATABASE: &str = "bench";

/// The scripted model's ways of answering. Each is the name of an agent, which has these further keys.
const AGENTS: [(&str, &str); 7] = [
    ("standard", ""),
    ("slow", ""),
    ("stalled", ""),
    ("flooding", ""),
    ("unsteady", ""),
    ("branching", "subagents = ['branching']"),
    ("pooled", "pools = ['box']\npermissions = { work = 'allow' }"),
];

pub struct Stack {
    pub model: Model,
    /// A connection to another database than the one that is measured.
    server: Mutex<PgConnection>,
    postmaster: Pid,
    postgres: Postgres,
    folder: TempDir,
}

/// Killed when dropped.
pub struct Service {
    pub process: Child,
    pub pid: Pid,
    pub url: String,
}

impl Stack {
    /// Every setting has its default, but for those in `extra_config`.
    pub async fn start(extra_config: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let postgres = Postgres::start(&folder.path().join("postgres")).await?;
        let (mut server, postmaster) = attach(&postgres).await?;
        server.execute("CREATE DATABASE bench").await?;
        let model = Model::start()?;
        let address = model.address;
        let mut config = format!("[tools.effect]\nurl = 'http://{address}/effect'\npermission = 'allow'\n");
        for (name, keys) in AGENTS {
            config += &format!(
                "[providers.{name}]\napi = 'openai-chat'\nbase_url = 'http://{address}/{name}'\n\
                 [agents.{name}]\nmodel = '{name}/m'\ntools = ['effect']\n{keys}\n"
            );
        }
        config += &working_agent(address);
        fs::write(folder.path().join("rewake.toml"), config + extra_config)?;
        Ok(Self { model, server: Mutex::new(server), postmaster, postgres, folder })
    }

    pub fn database_url(&self, application: &str) -> String {
        format!("{}?application_name={application}", self.postgres.url(DATABASE))
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.database_url("bench")).await?)
    }

    /// Empties the database, so that no system pays for the vacuum or the checkpoint of the one before.
    pub async fn renew_database(&self) -> Result<()> {
        let mut server = self.server.lock().await;
        server.execute("DROP DATABASE bench WITH (FORCE)").await?;
        server.execute("CREATE DATABASE bench").await?;
        server.execute("CHECKPOINT").await?;
        Ok(())
    }

    /// The transactions that have written so far, since only those take an id, and the bytes of WAL.
    pub async fn writes(&self) -> Result<(i64, i64)> {
        let next = sqlx::query_as(
            "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, (pg_current_wal_insert_lsn() - '0/0')::bigint",
        );
        Ok(next.fetch_one(&mut *self.server.lock().await).await?)
    }

    /// So far, by Postgres, by these processes and by this one. Neighbours with the same name are added up.
    pub fn cpu(&self, processes: &[(&'static str, Pid)]) -> Result<Cpu> {
        let mut used = vec![("postgres", self.postmaster.family_cpu_ms()?)];
        for group in processes.chunk_by(|(one, _), (other, _)| one == other) {
            used.push((group[0].0, group.iter().map(|(_, pid)| pid.cpu_ms()).sum::<Result<f64>>()?));
        }
        used.push(("generator", Pid::own().cpu_ms()?));
        Ok(Cpu(used))
    }

    /// Restarts Postgres with `pg_stat_statements`.
    pub async fn count_statements(&mut self) -> Result<()> {
        let create = self.connect().await?.execute("CREATE EXTENSION pg_stat_statements").await;
        create.context("this needs the extension pg_stat_statements, from Postgres's contrib")?;
        self.server
            .get_mut()
            .execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
            .await?;
        self.postgres.crash_and_restart().await?;
        (*self.server.get_mut(), self.postmaster) = attach(&self.postgres).await?;
        Ok(())
    }

    /// Starts an "admission", a "runner" or a "recovery", and waits until it listens.
    pub async fn launch(&self, role: &str) -> Result<Service> {
        let config = self.folder.path().join("rewake.toml");
        self.launch_with(role, &["--config".as_ref(), config.as_os_str()]).await
    }

    pub async fn launch_with(&self, role: &str, flags: &[&OsStr]) -> Result<Service> {
        let beside = env::current_exe()?.with_file_name("../rewake");
        let program = env::var_os("REWAKE_BIN").filter(|path| !path.is_empty()).map_or(beside, Into::into);
        let mut command = Command::new(&program);
        command.args([role, "--listen", "127.0.0.1:0"]).args(flags);
        command
            .env("DATABASE_URL", self.database_url(role))
            .env("NO_PROXY", "127.0.0.1")
            .env_remove("REWAKE_LOG")
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut process = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        let mut log = BufReader::new(process.stderr.take().context("no stderr")?).lines();
        let url = loop {
            let line = log.next_line().await?.with_context(|| format!("{role} ended before it listened"))?;
            match line.split_once("listening on ") {
                Some((_, url)) => break url.to_owned(),
                None => eprintln!("{line}"),
            }
        };
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                // The completions of two models are meant to fail, and killed workers' claims to lapse.
                if ![" INFO ", "flooding", "unsteady", "lapse"].iter().any(|mark| line.contains(mark)) {
                    eprintln!("{line}");
                }
            }
        });
        Ok(Service { pid: Pid(process.id().context("it has exited")?), process, url })
    }
}

/// TOML reads the strings and lists of JSON, and its tables once they have `=`.
fn working_agent(model: SocketAddr) -> String {
    let (system, names) =
        (json!(WORKING.system), WORKING.tools.iter().map(|tool| tool.name.as_str()).collect::<Value>());
    let tool = |Tool { name, description, schema }: &Tool| {
        let (description, schema) = (json!(description), schema.to_string().replace("\":", "\"="));
        format!(
            "[tools.{name}]\nurl = 'http://{model}/{name}'\npermission = 'allow'\ndescription = {description}\ninput_schema = {schema}\n"
        )
    };
    format!(
        "{}[providers.working]\napi = 'openai-chat'\nbase_url = 'http://{model}/working'\n\
         [agents.working]\nmodel = 'working/m'\nsystem = {system}\ntools = {names}\n",
        WORKING.tools.iter().map(tool).collect::<String>()
    )
}

/// Checks that the server is durable, and finds its first process.
async fn attach(postgres: &Postgres) -> Result<(PgConnection, Pid)> {
    let mut server = PgConnection::connect(&postgres.url("postgres")).await?;
    for name in ["fsync", "synchronous_commit", "full_page_writes"] {
        let value: String =
            sqlx::query_scalar("SELECT current_setting($1)").bind(name).fetch_one(&mut server).await?;
        ensure!(value == "on", "Postgres has {name} = {value}");
    }
    let backend: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut server).await?;
    Ok((server, Pid(backend.try_into()?).parent()?))
}

impl Service {
    pub async fn stop(&mut self) -> Result<()> {
        kill(nix::unistd::Pid::from_raw(self.pid.0.try_into()?), Signal::SIGTERM)?;
        let status = patiently("a service to stop", async { Ok(self.process.wait().await?) }).await?;
        ensure!(status.success(), "a service ended with {status}");
        Ok(())
    }

    pub async fn channel(&self) -> Result<Channel> {
        Ok(Endpoint::from_shared(self.url.clone())?.connect().await?)
    }
}
