//! What a benchmark runs on: a private Postgres, the scripted model and Rewake's processes.

use std::{env, fs, process::Stdio};

use anyhow::{Context, Result};
use rewake_postgres::Postgres;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tonic::transport::{Channel, Endpoint};

use crate::model::Model;

/// The scripted model's ways of replying. Each is the name of an agent.
const AGENTS: [&str; 3] = ["standard", "stalled", "flooding"];

pub struct Stack {
    pub model: Model,
    postgres: Postgres,
    folder: TempDir,
}

/// Killed when dropped.
pub struct Service {
    pub process: Child,
    url: String,
}

impl Stack {
    /// Every setting has its default, but for those in `extra_config`.
    pub async fn start(extra_config: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let postgres = Postgres::start(&folder.path().join("postgres")).await?;
        let model = Model::start()?;
        let address = model.address;
        let mut config = format!("[tools.effect]\nurl = 'http://{address}/effect'\npermission = 'allow'\n");
        for name in AGENTS {
            config += &format!(
                "[providers.{name}]\napi = 'openai-chat'\nbase_url = 'http://{address}/{name}'\n\
                 [agents.{name}]\nmodel = '{name}/m'\ntools = ['effect']\n"
            );
        }
        fs::write(folder.path().join("rewake.toml"), config + extra_config)?;
        Ok(Self { model, postgres, folder })
    }

    pub fn database_url(&self) -> String {
        self.postgres.url("postgres")
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.database_url()).await?)
    }

    /// Starts an "admission", a "runner" or a "recovery", and waits until it listens.
    pub async fn launch(&self, role: &str) -> Result<Service> {
        let mut command = Command::new(env::current_exe()?.with_file_name("../rewake"));
        command
            .args([role, "--listen", "127.0.0.1:0", "--config"])
            .arg(self.folder.path().join("rewake.toml"));
        command
            .env("DATABASE_URL", self.database_url())
            .env("NO_PROXY", "127.0.0.1")
            .env_remove("REWAKE_LOG");
        let mut process =
            command.stderr(Stdio::piped()).kill_on_drop(true).spawn().context("cannot start rewake")?;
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
                if !line.contains(" INFO ") {
                    eprintln!("{line}");
                }
            }
        });
        Ok(Service { process, url })
    }
}

impl Service {
    /// Its resident memory now, and at its peak, in MiB. This needs Linux.
    pub fn memory_mib(&self) -> Result<(f64, f64)> {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.id().context("it has exited")?))?;
        let mib = |name: &str| {
            let kib = status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
            kib.map(|kib| kib / 1024.0).with_context(|| format!("no {name} in the process's status"))
        };
        Ok((mib("VmRSS:")?, mib("VmHWM:")?))
    }

    pub async fn channel(&self) -> Result<Channel> {
        Ok(Endpoint::from_shared(self.url.clone())?.connect().await?)
    }
}
