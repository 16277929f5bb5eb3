//! All of Rewake's SQL and migrations.
//!
//! [`Store::commit`] is the way to change a session that exists. The rest creates, forks and erases sessions,
//! reads, or handles leases and wakes.

/// Marks a crash point of `faults`: a commit's events, or a named write. A release build keeps nothing of it.
macro_rules! crash_point {
    ($side:ident, $write:literal $(if $wrote:expr)?) => {
        #[cfg(debug_assertions)]
        if true $(&& $wrote)? {
            $crate::faults::at_write($crate::faults::Side::$side, $write);
        }
    };
    ($side:ident, $key:expr, $events:expr) => {
        #[cfg(debug_assertions)]
        $crate::faults::at_commit($crate::faults::Side::$side, $key, $events);
    };
}

mod agents;
mod attachments;
mod batch;
mod budgets;
mod calls;
mod changes;
mod columns;
mod commit;
mod database;
mod deaths;
mod deletion;
mod deliveries;
mod encoding;
mod erasure;
mod error;
#[cfg(debug_assertions)]
pub mod faults;
mod feed;
mod fence;
mod forks;
mod inputs;
mod keys;
mod leases;
mod log;
mod losses;
mod messages;
mod migrate;
mod outlines;
mod overview;
mod page;
mod pool;
mod pooler;
mod quarantine;
mod refold;
mod requests;
mod retention;
mod runners;
mod schedules;
mod session_lists;
mod sessions;
mod settings;
mod signals;
mod snapshot;
mod state_cache;
mod status;
mod transcripts;
mod usage;
mod wakes;
mod weights;
mod workers;
mod writers;

use std::{sync::Arc, time::Duration};

pub use agents::{AgentContent, StoredAgent, no_agent};
pub use budgets::Standing;
pub use calls::LapsedClaim;
pub use commit::Committed;
pub use database::Probe;
pub use deaths::Disconnected;
pub use deliveries::Attempt;
pub use error::{Error, Result};
pub use feed::{Audience, FeedCursor, StoredNotice};
pub use fence::{Fence, Writer};
pub use keys::{ApiKey, KeyHash, KeyName};
pub use leases::{ExpiredClaim, LeaseKeeper, Moment, Renewal};
pub use log::Position;
pub use page::{Page, PageRequest, TimeCursor};
pub use quarantine::{PendingRecord, Suspect};
pub use requests::{RequestFilter, StoredRequest};
pub use retention::Idler;
use rewake_config::Config;
pub use runners::{Registration, Witness};
pub use schedules::{Advance, StoredSchedule};
pub use session_lists::SessionFilter;
pub use signals::StoredSignal;
pub use snapshot::Snapshot;
pub use status::ClusterStatus;
pub use usage::UsageFilter;
pub use wakes::{Backoff, Pull, Room, Shares};
pub use workers::{WorkerId, WorkerPool};

use crate::{batch::Batcher, commit::Write, database::Database, snapshot::Load};

/// A handle on the database. Clones share their connections.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    database: Database,
    loads: Batcher<Load>,
    writes: Batcher<Write>,
    lease: Duration,
    config: Config,
    outbox: signals::Outbox,
}

impl Store {
    /// Connects once, so that a wrong URL is reported at start.
    pub async fn connect(url: &str, config: &Config) -> Result<Self> {
        #[cfg(debug_assertions)]
        faults::check()?;
        let lease = config.recovery.lease;
        let database = Database::connect(url, config.database.max_connections, lease).await?;
        Ok(Self(Arc::new(Shared {
            loads: Batcher::start(&database, Load),
            writes: Batcher::start(&database, Write { lease }),
            config: config.clone(),
            outbox: signals::Outbox::new(),
            database,
            lease,
        })))
    }

    /// Ends the idle connections of every clone, and refuses further work.
    pub async fn close(&self) {
        self.database().close().await;
    }

    pub fn probe(&self) -> Probe {
        Probe(self.database().dedicated(Duration::from_secs(2)))
    }

    fn database(&self) -> &Database {
        &self.0.database
    }
}
