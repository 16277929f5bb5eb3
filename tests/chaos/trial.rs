//! One run, from its plan to its report.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::{sync::Mutex, task::JoinSet, time::sleep};

use super::{
    budgets,
    checker::{self, Evidence, Figures, Rule, Violation},
    client::Client,
    faults::{self, Fault, Tally},
    feed,
    fleet::{Fleet, Role},
    journal::Journal,
    schedules::Schedules,
    script,
    settings::{self, Waits},
    webhook::Endpoint,
    worker, workload,
};
use crate::harness::{Soon, eventually};

/// The run is given up when no subscriber has had an event for this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
const WORKERS: u64 = 3;
const VIOLATIONS_SHOWN: usize = 20;

pub struct Plan {
    pub seed: u64,
    /// Clients and faults both go on until this many turns have ended and this many faults took effect.
    pub turns: u64,
    pub faults: u64,
    pub clients: usize,
    pub faults_at_once: usize,
    /// Each of these must take effect.
    pub required: Vec<(Fault, Role)>,
    /// The further faults, with their weights.
    pub menu: Vec<(Fault, Role, u32)>,
    /// The longest pause of the model, and of a client between its calls.
    pub pace: Duration,
    /// After the last fault, the clients are given up when no subscriber has had an event for this long.
    pub final_patience: Duration,
    pub waits: Waits,
    /// Laid over the usual configuration.
    pub config: &'static str,
    /// SQL that breaks the product before the first client starts.
    pub sabotage: Option<&'static str>,
}

impl Plan {
    pub fn short() -> Self {
        Self {
            seed: 1,
            turns: 100,
            faults: faults::REQUIRED.len() as u64,
            clients: 24,
            faults_at_once: 3,
            required: faults::REQUIRED.into(),
            menu: faults::MENU.into(),
            pace: Duration::from_millis(100),
            final_patience: PATIENCE,
            waits: Waits::Short,
            config: "",
            sabotage: None,
        }
    }
}

pub struct Report {
    seed: u64,
    time: Duration,
    checking_time: Duration,
    faults: BTreeMap<(Fault, Role), Tally>,
    figures: Figures,
    pub violations: Vec<Violation>,
    pub evidence: Evidence,
}

pub async fn run(plan: &Plan) -> Report {
    // Each run takes all the CPU that it can get, and several at once would starve the other tests.
    static RUNNING: Mutex<()> = Mutex::const_new(());
    let _alone = RUNNING.lock().await;
    let outages = script::Outages::default();
    let journal = Arc::new(Journal::new());
    let endpoint = Endpoint::start(plan.seed, journal.clone()).await;
    let cluster = script::cluster(plan.seed, plan.pace, outages.clone())
        .config(&endpoint.config())
        .config(plan.config)
        .private_postgres();
    // The fleet starts the services itself, behind its proxies.
    let cluster = cluster.admissions(0).runners(0).recoveries(0).start().await;
    cluster.model.save_memory();
    settings::write(&cluster, plan.waits);
    let fleet = Fleet::start(&cluster, &journal).await;
    if let Some(sql) = plan.sabotage {
        cluster.db.execute(sql).await;
    }

    let mut workers = JoinSet::new();
    for number in 1..=WORKERS {
        workers.spawn(worker::work(
            script::dice(plan.seed, u64::MAX - number),
            fleet.admissions(),
            journal.clone(),
        ));
    }
    workers.spawn(feed::read(
        script::dice(plan.seed, u64::MAX - WORKERS - 1),
        fleet.admissions(),
        journal.clone(),
    ));
    eventually("the webhook to start", async || cluster.db.count("webhooks").await > 0).await;
    eventually("the pool to have its tools", async || cluster.db.count("toolsets").await > 0).await;
    let schedules = Schedules::put(fleet.admissions(), journal.clone()).soon().await;
    let operator = Client::named("the operator", fleet.admissions(), journal.clone());
    budgets::set_for_tenant(&operator).soon().await;

    let started = Instant::now();
    journal.note_progress();
    let mut clients = JoinSet::new();
    for _ in 0..plan.clients {
        clients.spawn(workload::work(plan.seed, plan.pace, fleet.admissions(), journal.clone()));
    }
    while journal.turns() < plan.clients as u64 && !journal.has_stalled(PATIENCE) {
        sleep(POLL_INTERVAL).await;
    }
    let faults = faults::inject(plan, &cluster, &fleet, &journal, &outages).await;
    let mended = SystemTime::now();
    journal.wind_down();
    let patience = plan.final_patience;
    tokio::join!(schedules.pause_after(mended, patience), finish(clients, &journal, patience));
    // No client waits for a scheduled run, or for a child whose caller was interrupted.
    let busy = "(SELECT FROM signals UNION ALL SELECT FROM sessions WHERE status <> 'idle') AS it";
    while cluster.db.count(busy).await > 0 && !journal.has_stalled(patience) {
        sleep(POLL_INTERVAL).await;
    }
    catch_up(cluster.db.count("notices").await as usize, &journal, patience).await;
    if let Some(ended) = workers.try_join_next() {
        journal.note_surprise(format!("a worker or the feed's reader ended: {ended:?}"));
    }
    workers.shutdown().await;
    let time = started.elapsed();

    let budgets = budgets::list(&operator).soon().await;
    fleet.stop().await;
    let evidence = Evidence::gather(&cluster, &journal, budgets, mended).await;
    let report = Report {
        seed: plan.seed,
        time,
        faults,
        figures: evidence.figures(),
        violations: checker::check(&evidence),
        checking_time: started.elapsed() - time,
        evidence,
    };
    eprintln!("{report}");
    report
}

async fn finish(mut clients: JoinSet<()>, journal: &Journal, patience: Duration) {
    while !clients.is_empty() && !journal.has_stalled(patience) {
        while let Some(ended) = clients.try_join_next() {
            ended.unwrap_or_else(|error| journal.note_surprise(format!("a client failed: {error}")));
        }
        sleep(POLL_INTERVAL).await;
    }
    clients.shutdown().await;
}

/// Waits until the reader and the webhook have this many notices, or neither gets any further.
async fn catch_up(notices: usize, journal: &Journal, patience: Duration) {
    let (mut taken, mut moved) = (journal.notices_taken(), Instant::now());
    while taken.iter().any(|count| *count < notices) && moved.elapsed() < patience {
        sleep(POLL_INTERVAL).await;
        if std::mem::replace(&mut taken, journal.notices_taken()) != taken {
            moved = Instant::now();
        }
    }
}

impl Report {
    /// Fails unless a fault took effect and the checker then objected with these words.
    pub fn assert_broke(&self, rule: Rule, words: &str) {
        let objected = self.violations.iter().any(|it| it.rule == rule && it.detail.contains(words));
        assert!(objected && self.fault_count() > 0, "expected {rule:?} to be broken:\n{self}");
    }

    /// A run that did less than its plan proves nothing, so it fails too.
    pub fn assert_passed(&self, plan: &Plan) {
        assert!(self.violations.is_empty(), "{self}");
        assert!(self.figures.turns >= plan.turns && self.fault_count() >= plan.faults, "too short:\n{self}");
        for required in &plan.required {
            let took_effect = self.faults.get(required).is_some_and(|tally| tally.hits > 0);
            assert!(took_effect, "{required:?} never took effect:\n{self}");
        }
        assert!(self.figures.takeovers > 0 && self.figures.tool_calls > 0, "too quiet:\n{self}");
        assert!(self.figures.features.iter().all(|(_, count)| *count > 0), "a feature went unused:\n{self}");
    }

    fn fault_count(&self) -> u64 {
        self.faults.values().map(|tally| tally.hits).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "seed: {}\ntime: {:.0?}, and {:.0?} to check\n{}faults: {}",
            self.seed,
            self.time,
            self.checking_time,
            self.figures,
            self.fault_count()
        )?;
        for ((fault, role), Tally { hits, misses, time }) in &self.faults {
            writeln!(f, "  {fault:?} ({role:?}): {hits}, and {misses} with no effect, in {time:.0?}")?;
        }
        writeln!(f, "violations: {}", self.violations.len())?;
        for same_rule in self.violations.chunk_by(|one, other| one.rule == other.rule) {
            writeln!(f, "  {:?}: {}", same_rule[0].rule, same_rule.len())?;
            for violation in same_rule.iter().take(VIOLATIONS_SHOWN) {
                writeln!(f, "    {}", violation.detail)?;
            }
        }
        Ok(())
    }
}
