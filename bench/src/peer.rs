//! Turns on a peer: Python processes from `bench/peers`, which have their users inside.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, from_value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::{
    measure::patiently,
    process::Pid,
    stack::Stack,
    system::{Load, System, Turn, phase},
    workload::Workload,
};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

const THREAD_CHOICES: [usize; 5] = [1, 2, 4, 8, 32];

pub struct Peer {
    workers: Vec<Worker>,
    /// How many turns each process runs at once.
    pub threads: usize,
}

struct Worker {
    _process: Child,
    pid: Pid,
    commands: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

/// Installs the peers if need be, and returns their Python.
pub async fn install() -> Result<PathBuf> {
    let script = Command::new(Path::new(FOLDER).join("environment")).stdout(Stdio::piped()).spawn()?;
    let output = script.wait_with_output().await?;
    ensure!(output.status.success(), "cannot install the peers, which need Python 3.11 or newer with venv");
    Ok(Path::new(String::from_utf8(output.stdout)?.trim_end()).join("bin/python"))
}

impl Peer {
    pub async fn start(
        stack: &Stack,
        python: &Path,
        name: &str,
        processes: usize,
        workload: &Workload,
    ) -> Result<Self> {
        let mut workers =
            (0..processes).map(|_| Worker::spawn(stack, python, name)).collect::<Result<Vec<_>>>()?;
        for worker in &mut workers {
            patiently("the peer to start", worker.ask(workload.for_peer())).await?;
        }
        Ok(Self { workers, threads: 1 })
    }

    /// Tries some numbers of threads, and keeps the fastest.
    pub async fn tune(&mut self, stack: &Stack, load: Load) -> Result<()> {
        let mut best = (0.0, self.threads);
        for threads in THREAD_CHOICES {
            self.threads = threads;
            phase(stack, self, load.users, Duration::ZERO).await?;
            let rate = phase(stack, self, load.users, load.duration / 10).await?.turns_per_second();
            eprintln!("  {rate:.1} turns/s with {threads} at once in each process");
            if rate > best.0 {
                best = (rate, threads);
            }
        }
        self.threads = best.1;
        Ok(())
    }
}

impl System for Peer {
    fn processes(&self) -> Vec<(&'static str, Pid)> {
        self.workers.iter().map(|worker| ("python", worker.pid)).collect()
    }

    async fn load(&mut self, users: usize, duration: Duration) -> Result<Vec<Turn>> {
        let (processes, threads) = (self.workers.len(), self.threads);
        let runs = self.workers.iter_mut().enumerate().map(|(index, worker)| {
            let share = (users + index) / processes;
            let run = json!({ "users": share, "threads": threads, "seconds": duration.as_secs_f64() });
            worker.ask(json!({ "run": run }))
        });
        let seconds: Vec<Vec<f64>> = from_value(try_join_all(runs).await?.into())?;
        let times = seconds.into_iter().flatten().map(Duration::from_secs_f64);
        Ok(times.map(|time| Turn { time, ..Turn::default() }).collect())
    }

    async fn count_stored(&mut self) -> Result<usize> {
        let counts =
            try_join_all(self.workers.iter_mut().map(|worker| worker.ask(json!({ "count_stored": {} }))));
        let counts: Vec<usize> = from_value(patiently("the peer's count", counts).await?.into())?;
        Ok(counts.iter().sum())
    }
}

impl Worker {
    fn spawn(stack: &Stack, python: &Path, name: &str) -> Result<Self> {
        let mut command = Command::new(python);
        command.arg("-B").arg(Path::new(FOLDER).join("worker.py")).arg(name);
        // Without the caller's variables, which could switch on a peer's tracing.
        command.env_clear().env("DATABASE_URL", stack.database_url(name));
        command.env("MODEL_ADDRESS", stack.model.address.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().with_context(|| format!("cannot start {}", python.display()))?;
        Ok(Self {
            pid: Pid(process.id().context("the peer ended")?),
            commands: process.stdin.take().context("no stdin")?,
            output: BufReader::new(process.stdout.take().context("no stdout")?).lines(),
            _process: process,
        })
    }

    async fn ask(&mut self, command: Value) -> Result<Value> {
        self.commands.write_all(format!("{command}\n").as_bytes()).await?;
        let line = self.output.next_line().await?.context("the peer ended")?;
        serde_json::from_str(&line).with_context(|| format!("the peer said {line:?}"))
    }
}
