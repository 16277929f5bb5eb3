//! The agents and budgets that bind a tenant, with no read of the database for those that it has none of.
//!
//! A process remembers tenants' agents, and follows a list of the tenants that have changed. It trusts what it remembers
//! only if its last look at that list is recent, and a change returns to its caller only after that much time.

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rewake_access::validate;
use rewake_api::{
    unpinned,
    v1::{self, ErrorReason},
};
use rewake_config::{Agent, Config};
use rewake_session::{NewInput, TenantId};
use rewake_store::{Error, Result, Standing, Store, StoredAgent};

/// How old the last look may be.
const TRUST: Duration = Duration::from_millis(400);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// The looks go on for this long after the last use, so that a step need not wait for one.
const INTEREST: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 128 * 1024 * 1024;
/// What each thing remembered counts as, besides its content.
const ENTRY_BYTES: usize = 4096;

/// An agent, or why a session cannot use it.
pub type Found = Result<Arc<Agent>, v1::Error>;

pub struct Catalog {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Store,
    memory: Mutex<Memory>,
    /// Lets callers share one look.
    looking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Memory {
    tenants: HashMap<TenantId, Remembered>,
    bytes: usize,
    /// The newest change that has been taken into account.
    seen: i64,
    /// When the last look began.
    looked: Option<Instant>,
    used: Option<Instant>,
}

#[derive(Default)]
struct Remembered {
    /// By the name that sessions give, with any pin.
    agents: HashMap<String, Found>,
    has_budgets: Option<bool>,
}

impl Catalog {
    pub fn start(config: Arc<Config>, store: Store) -> Arc<Self> {
        let catalog = Arc::new(Self { config, store, memory: Mutex::default(), looking: Default::default() });
        tokio::spawn(Self::keep_looking(Arc::downgrade(&catalog)));
        catalog
    }

    /// The operator's agent with this name, or else the tenant's.
    pub async fn agent(&self, tenant: &TenantId, name: &str) -> Result<Found> {
        let unknown = match self.config.agent(name) {
            Ok(agent) => return Ok(Ok(agent.clone())),
            Err(unknown) => unknown,
        };
        let (known, seen) = self.recall(tenant, |it| it.agents.get(name).cloned()).await?;
        if let Some(found) = known {
            return Ok(found);
        }
        let (found, bytes) = match self.read_agent(tenant, name).await? {
            Some(stored) => self.build(tenant, stored),
            None => (Err(unknown.reason().because(format!("{unknown}, or one of the tenant's own"))), 0),
        };
        self.remember(tenant, seen, bytes, |it| drop(it.agents.insert(name.into(), found.clone())));
        Ok(found)
    }

    /// The budgets that bind a session in the tree of `root`, with what has been spent by now.
    pub async fn standings(&self, tenant: &TenantId, root: &str, subject: &str) -> Result<Vec<Standing>> {
        let has_budgets = match self.recall(tenant, |it| it.has_budgets).await? {
            (Some(known), _) => known,
            (None, seen) => {
                let found = self.store.has_budgets(tenant).await?;
                self.remember(tenant, seen, 0, |it| it.has_budgets = Some(found));
                found
            }
        };
        if has_budgets { self.store.standings(tenant, root, subject).await } else { Ok(Vec::new()) }
    }

    /// Refuses an input that a budget forbids, and adds the skills that it names, as the agent has them now.
    pub async fn prepare<'a>(
        &self,
        tenant: &TenantId,
        root: &str,
        subject: &str,
        agent: &str,
        input: &'a NewInput,
    ) -> Result<Cow<'a, NewInput>> {
        if let Some((_, error)) = spent(&self.standings(tenant, root, subject).await?) {
            return Err(error.into());
        }
        if input.prompt.skills.is_empty() {
            return Ok(Cow::Borrowed(input));
        }
        let skills = validate::skills(&*self.agent(tenant, agent).await??, &input.prompt.skills)?;
        Ok(Cow::Owned(NewInput { skills, ..input.clone() }))
    }

    /// Returns once no process can still go by what the tenant had before its last change.
    pub async fn await_all_pods(&self, tenant: &TenantId) -> Result<()> {
        // With room for the time that the change took to commit.
        if self.store.has_just_changed(tenant, 2.0 * TRUST.as_secs_f64()).await? {
            tokio::time::sleep(TRUST).await;
        }
        Ok(())
    }

    /// A deletion ends the earlier revisions too.
    async fn read_agent(&self, tenant: &TenantId, pinned: &str) -> Result<Option<StoredAgent>> {
        let (name, pin) = unpinned(pinned);
        let newest = self.store.find_agent(tenant, name, None).await?.filter(|it| it.content.is_some());
        match pin.map(str::parse) {
            Some(Ok(revision)) if newest.is_some() => {
                self.store.find_agent(tenant, name, Some(revision)).await
            }
            Some(_) => Ok(None),
            None => Ok(newest),
        }
    }

    /// Also returns about how much memory it takes.
    fn build(&self, tenant: &TenantId, StoredAgent { revision, content }: StoredAgent) -> (Found, usize) {
        let (v1::AgentRevision { name, number, .. }, content) = (revision, content.unwrap_or_default());
        let bytes =
            content.definition.len() + content.skill_files.iter().map(|it| it.data.len()).sum::<usize>();
        let built = match self.config.parse_agent(
            tenant.as_str(),
            &name,
            &content.definition,
            &content.skill_files,
        ) {
            Ok(mut agent) => {
                agent.revision = number.to_string();
                Ok(Arc::new(agent))
            }
            Err(why) => Err(ErrorReason::UnknownAgent
                .because(format!("revision {number} of the agent cannot run: {why}"))),
        };
        (built, 2 * bytes)
    }

    /// Also returns the newest change that had been seen, for [`Self::remember`].
    async fn recall<T>(
        &self,
        tenant: &TenantId,
        read: impl FnOnce(&Remembered) -> Option<T>,
    ) -> Result<(Option<T>, i64)> {
        let now = Instant::now();
        self.look_unless_since(now.checked_sub(TRUST).unwrap_or(now)).await?;
        let mut memory = self.memory.lock();
        memory.used = Some(now);
        Ok((memory.tenants.get(tenant).and_then(read), memory.seen))
    }

    /// Does nothing if a change has been seen since `seen`, for what was read may be from before it.
    fn remember(&self, tenant: &TenantId, seen: i64, bytes: usize, write: impl FnOnce(&mut Remembered)) {
        let mut memory = self.memory.lock();
        if memory.bytes > MAX_BYTES {
            (memory.tenants, memory.bytes) = Default::default();
        }
        if memory.seen == seen {
            memory.bytes += ENTRY_BYTES + bytes;
            write(memory.tenants.entry(tenant.clone()).or_default());
        }
    }

    async fn look_unless_since(&self, time: Instant) -> Result<()> {
        let has_looked = || self.memory.lock().looked.is_some_and(|looked| looked >= time);
        if has_looked() {
            return Ok(());
        }
        let busy = |_| Error::Unavailable("the list of changes cannot be read in time".into());
        let _turn = tokio::time::timeout(PATIENCE, self.looking.lock()).await.map_err(busy)?;
        if has_looked() {
            return Ok(());
        }
        let (began, seen) = (Instant::now(), self.memory.lock().seen);
        let changes = self.store.changes_after(seen).await?;
        let mut memory = self.memory.lock();
        for (tenant, number) in changes {
            memory.tenants.remove(&tenant);
            memory.seen = memory.seen.max(number);
        }
        memory.looked = Some(began);
        Ok(())
    }

    async fn keep_looking(catalog: Weak<Self>) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let Some(catalog) = catalog.upgrade() else { return };
            if catalog.memory.lock().used.is_some_and(|used| used.elapsed() < INTEREST) {
                // Whoever needs a look next makes one, and gets the error.
                let _ = catalog.look_unless_since(Instant::now()).await;
            }
        }
    }
}

/// The first of these budgets that is spent, with the error that names it.
pub fn spent(standings: &[Standing]) -> Option<(&v1::Budget, v1::Error)> {
    let budget = &standings.iter().find(|standing| standing.is_spent)?.budget;
    let holder = match budget.scope() {
        v1::BudgetScope::Session => format!("session {:?}", budget.id),
        v1::BudgetScope::Tenant => "the tenant".into(),
        _ => format!("subject {:?}", budget.id),
    };
    let used = match budget.tokens.filter(|limit| budget.spent_tokens >= *limit) {
        Some(limit) => format!("{} of {limit} tokens", budget.spent_tokens),
        None => format!("{} of {}", budget.spent_cost, budget.cost),
    };
    let until = budget.reset_time.map(|time| format!(", until {time}")).unwrap_or_default();
    Some((
        budget,
        ErrorReason::BudgetSpent.because(format!("the budget of {holder} is spent ({used}){until}")),
    ))
}
