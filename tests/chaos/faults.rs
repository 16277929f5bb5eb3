//! The faults. Each says whether it took effect, and only then is it counted.

use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    os::unix::process::ExitStatusExt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::future::join_all;
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tokio::time::{sleep, timeout};

use super::{
    database_proxy::Link,
    fleet::{
        Fleet, LEASE,
        Role::{self, Admission, Recovery, Runner},
        Victim,
    },
    journal::Journal,
    poison,
    script::{self, Outages},
    trial::{PATIENCE, POLL_INTERVAL, Plan},
};
use crate::harness::{Cluster, Signal, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    /// SIGSTOP past the lease, then SIGCONT.
    Freeze,
    FreezeInTransaction,
    DropWakes,
    CloseDatabaseLink,
    SilenceDatabaseLink,
    LoseAcknowledgement,
    /// Hits every service, whatever role it is listed with.
    CrashPostgres,
    /// The model refuses every request, at least until a session has parked.
    ProviderOutage,
    /// Once in a run, since it keeps all other faults from the runners.
    Poison,
}

pub const REQUIRED: &[(Fault, Role)] = &[
    (Fault::Kill, Runner),
    (Fault::Kill, Admission),
    (Fault::Kill, Recovery),
    (Fault::Terminate, Runner),
    (Fault::Freeze, Runner),
    (Fault::FreezeInTransaction, Runner),
    (Fault::DropWakes, Runner),
    (Fault::CloseDatabaseLink, Admission),
    (Fault::SilenceDatabaseLink, Runner),
    (Fault::LoseAcknowledgement, Admission),
    (Fault::LoseAcknowledgement, Runner),
    (Fault::CrashPostgres, Runner),
    (Fault::ProviderOutage, Runner),
    (Fault::Poison, Runner),
];

pub const MENU: &[(Fault, Role, u32)] = &[
    (Fault::Kill, Runner, 6),
    (Fault::Kill, Admission, 3),
    (Fault::Kill, Recovery, 2),
    (Fault::Terminate, Runner, 3),
    (Fault::Terminate, Admission, 2),
    (Fault::Terminate, Recovery, 1),
    (Fault::Freeze, Runner, 4),
    (Fault::Freeze, Admission, 1),
    (Fault::Freeze, Recovery, 1),
    (Fault::FreezeInTransaction, Runner, 3),
    (Fault::FreezeInTransaction, Admission, 2),
    (Fault::FreezeInTransaction, Recovery, 1),
    (Fault::DropWakes, Runner, 4),
    (Fault::CloseDatabaseLink, Runner, 2),
    (Fault::CloseDatabaseLink, Admission, 1),
    (Fault::CloseDatabaseLink, Recovery, 1),
    (Fault::SilenceDatabaseLink, Runner, 2),
    (Fault::SilenceDatabaseLink, Admission, 1),
    (Fault::SilenceDatabaseLink, Recovery, 1),
    (Fault::LoseAcknowledgement, Runner, 4),
    (Fault::LoseAcknowledgement, Admission, 4),
    (Fault::LoseAcknowledgement, Recovery, 2),
    (Fault::CrashPostgres, Runner, 2),
    (Fault::ProviderOutage, Runner, 3),
];

/// How long a fault waits for its moment, or for its effect.
const AMBUSH: Duration = Duration::from_secs(4);
/// Faults in a row with no effect after which the run is given up.
const MAX_MISSES: usize = 30;

/// What came of one kind of fault.
#[derive(Default)]
pub struct Tally {
    pub hits: u64,
    pub misses: u64,
    pub time: Duration,
}

/// Deals the required faults until each has taken effect, and then from the menu.
struct Dealer<'a> {
    plan: &'a Plan,
    dice: StdRng,
    owed: VecDeque<(Fault, Role)>,
    tallies: BTreeMap<(Fault, Role), Tally>,
    misses: usize,
}

impl Dealer<'_> {
    fn deal(&mut self, journal: &Journal) -> Option<(Fault, Role, StdRng)> {
        let plan = self.plan;
        let is_enough = self.hits() >= plan.faults && journal.turns() >= plan.turns;
        if (is_enough && self.owed.is_empty()) || self.misses >= MAX_MISSES || journal.has_stalled(PATIENCE) {
            return None;
        }
        let (fault, role) = self.owed.pop_front().unwrap_or_else(|| {
            let (fault, role, _) = plan.menu.choose_weighted(&mut self.dice, |entry| entry.2).unwrap();
            (*fault, *role)
        });
        Some((fault, role, script::dice(plan.seed, self.dice.random())))
    }

    /// Faults are spread over the turns. By the clock alone, a slow machine would get faults and no turns.
    fn is_ahead(&self, journal: &Journal) -> bool {
        let due_at = self.hits() * self.plan.turns / self.plan.faults.max(1);
        journal.turns() < due_at.min(self.plan.turns) && !journal.has_stalled(PATIENCE)
    }

    fn hits(&self) -> u64 {
        self.tallies.values().map(|tally| tally.hits).sum()
    }

    fn record(&mut self, dealt: (Fault, Role), took_effect: bool, time: Duration) {
        eprintln!("[chaos] {dealt:?} is over; it took effect: {took_effect}");
        self.misses = if took_effect { 0 } else { self.misses + 1 };
        let tally = self.tallies.entry(dealt).or_default();
        tally.hits += u64::from(took_effect);
        tally.misses += u64::from(!took_effect);
        tally.time += time;
        if tally.hits == 0 && self.plan.required.contains(&dealt) {
            self.owed.push_back(dealt);
        }
    }
}

/// Returns how often each fault took effect. By then all is mended.
pub async fn inject(
    plan: &Plan,
    cluster: &Cluster,
    fleet: &Fleet<'_>,
    journal: &Arc<Journal>,
    outages: &Outages,
) -> BTreeMap<(Fault, Role), Tally> {
    let mut dice = script::dice(plan.seed, u64::MAX);
    let mut owed = plan.required.clone();
    owed.shuffle(&mut dice);
    let dealer = RefCell::new(Dealer { plan, dice, owed: owed.into(), tallies: BTreeMap::new(), misses: 0 });
    let deal = || dealer.borrow_mut().deal(journal);
    let saboteur = Saboteur { cluster, fleet, journal, outages };
    let lanes = (0..plan.faults_at_once).map(async |_| {
        while let Some((fault, role, mut dice)) = deal() {
            // Or faults that waited for the same turn would always strike together.
            sleep(Duration::from_millis(dice.random_range(0..300))).await;
            let struck = Instant::now();
            let took_effect = saboteur.strike(fault, role, &mut dice).await;
            dealer.borrow_mut().record((fault, role), took_effect, struck.elapsed());
            while dealer.borrow().is_ahead(journal) {
                sleep(POLL_INTERVAL).await;
            }
        }
    });
    join_all(lanes).await;
    dealer.into_inner().tallies
}

struct Saboteur<'a> {
    cluster: &'a Cluster,
    fleet: &'a Fleet<'a>,
    journal: &'a Arc<Journal>,
    outages: &'a Outages,
}

impl Saboteur<'_> {
    async fn strike(&self, fault: Fault, role: Role, dice: &mut StdRng) -> bool {
        // Some are over before a lease runs out, and some after.
        let duration = LEASE.mul_f64(dice.random_range(0.25..1.5));
        let victim = self.victim(role, dice);
        match fault {
            Fault::Kill => self.end(victim.await, Signal::SIGKILL, duration / 4).await,
            Fault::Terminate => self.end(victim.await, Signal::SIGTERM, duration / 4).await,
            Fault::Freeze => self.freeze(&victim.await).await,
            Fault::FreezeInTransaction => self.freeze_in_transaction(&victim.await).await,
            Fault::CloseDatabaseLink => victim.await.pod.database.cut(Link::Closed, duration).await,
            Fault::SilenceDatabaseLink => victim.await.pod.database.cut(Link::Silent, duration).await,
            Fault::LoseAcknowledgement => {
                timeout(AMBUSH, victim.await.pod.database.swallow_acknowledgement()).await.is_ok()
            }
            Fault::DropWakes => {
                let fronts = self.fleet.pods(Runner).flat_map(|pod| &pod.front);
                join_all(fronts.map(|front| front.drop_wakes(sleep(duration)))).await.iter().any(|n| *n > 0)
            }
            Fault::CrashPostgres => {
                self.cluster.db.postgres().crash_and_restart().await.unwrap();
                true
            }
            Fault::ProviderOutage => {
                self.outages.fetch_add(1, Relaxed);
                let parked =
                    "SELECT session_id FROM wakes JOIN sessions ON id = session_id WHERE waits_for = $1";
                let has_parked =
                    async || self.ask(parked, "provider").await.is_some_and(|ids| !ids.is_empty());
                // A step has about three seconds of quick retries before it parks.
                let took_effect =
                    timeout(AMBUSH * 2, eventually("a session to park", has_parked)).await.is_ok();
                sleep(duration).await;
                self.outages.fetch_sub(1, Relaxed);
                took_effect
            }
            Fault::Poison => poison::strike(self.fleet, self.journal).await,
        }
    }

    /// Of the runners, the busiest comes first: sessions stay where they are, so one may have next to none.
    async fn victim(&self, role: Role, dice: &mut StdRng) -> Victim<'_> {
        let mut pods = Vec::new();
        for pod in self.fleet.pods(role) {
            let claims = match &pod.front {
                Some(front) => self.claims_of(&front.url).await.len(),
                None => 0,
            };
            pods.push((claims, pod));
        }
        pods.shuffle(dice);
        pods.sort_by_key(|(claims, _)| Reverse(*claims));
        Victim::among(&pods.into_iter().map(|(_, pod)| pod).collect::<Vec<_>>()).await
    }

    async fn end(&self, mut victim: Victim<'_>, signal: Signal, downtime: Duration) -> bool {
        let was_running = victim.process().is_running();
        victim.process().signal(signal);
        // A runner may use all of its grace period, which is as long as the harness waits.
        let _ = tokio::time::timeout(PATIENCE / 2, victim.process().exit()).await;
        let status = victim.process().exit().await;
        let obeyed = was_running
            && if signal == Signal::SIGKILL {
                status.signal() == Some(signal as i32)
            } else {
                status.success()
            };
        if !obeyed {
            self.journal.note_surprise(format!("{} answered {signal} with {status}", victim.pod.name));
        }
        victim.replace(downtime).await;
        obeyed
    }

    /// A runner's freeze counts only if it held sessions and lost them all before it thawed.
    async fn freeze(&self, victim: &Victim<'_>) -> bool {
        if let Some(front) = &victim.pod.front
            && !within_ambush(async || !self.claims_of(&front.url).await.is_empty()).await
        {
            return false;
        }
        victim.process().freeze().await;
        let claims = match &victim.pod.front {
            Some(front) => Some(self.claims_of(&front.url).await),
            None => None,
        };
        sleep(LEASE.mul_f64(1.1)).await;
        let took_effect = match claims {
            Some(claims) => !claims.is_empty() && self.are_taken(&claims).await,
            None => true,
        };
        victim.process().signal(Signal::SIGCONT);
        took_effect
    }

    /// Counts only if Postgres shows the frozen process inside a transaction that has locked a row.
    async fn freeze_in_transaction(&self, victim: &Victim<'_>) -> bool {
        let database = &victim.pod.database;
        // Services open a transaction when they are in doubt about a commit.
        let (doubt, held) = (database.swallow_acknowledgement(), database.hold_transaction());
        let Ok(Ok(hold)) = timeout(AMBUSH, held).await else { return false };
        victim.process().freeze().await;
        drop((doubt, hold));
        let inside = "SELECT pid::text FROM pg_stat_activity
                      WHERE application_name = $1 AND state = 'idle in transaction' AND backend_xid IS NOT NULL";
        let took_effect = self.ask(inside, &victim.pod.name).await.is_some_and(|found| !found.is_empty());
        sleep(LEASE.mul_f64(1.5)).await;
        victim.process().signal(Signal::SIGCONT);
        took_effect
    }

    async fn claims_of(&self, runner_url: &str) -> Vec<String> {
        let sql = "SELECT e.id FROM executions e JOIN runners r ON r.id = e.owner WHERE r.url = $1";
        self.ask(sql, runner_url).await.unwrap_or_default()
    }

    async fn are_taken(&self, claims: &[String]) -> bool {
        let (sql, claims) =
            ("SELECT id FROM executions WHERE id = ANY (string_to_array($1, ','))", claims.join(","));
        let taken =
            within_ambush(async || self.ask(sql, &claims).await.is_some_and(|left| left.is_empty())).await;
        // Their successors get time to start, so that the old owner wakes up beside them.
        sleep(LEASE / 10).await;
        taken
    }

    /// `None` if Postgres is away.
    async fn ask(&self, sql: &'static str, argument: &str) -> Option<Vec<String>> {
        let query = sqlx::query_scalar(sql).bind(argument).fetch_all(&self.cluster.db.pool);
        timeout(LEASE / 2, query).await.ok()?.ok()
    }
}

async fn within_ambush(condition: impl AsyncFnMut() -> bool) -> bool {
    timeout(AMBUSH, eventually("a fault's moment", condition)).await.is_ok()
}
