//! All that a run leaves behind.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use prost::Message;
use rewake_api::v1::{Budget, Event, ExecutionEnd, Notice, NoticeKind, RequestState, event::Kind};
use rewake_scripted_model::{ModelRequest, ToolRequest};

use super::{budgets, schedules};
use crate::{
    chaos::{
        journal::{Account, Journal, Limit, Post},
        schedules::{INTO_GIVEN, INTO_NEW},
        script,
    },
    harness::Cluster,
};

const LEFTOVERS: &str = "
    SELECT session_id || ' is claimed' FROM executions
    UNION ALL SELECT session_id || ' has a wake' FROM wakes
    UNION ALL SELECT session_id || ' has a pending recovery' FROM recoveries WHERE wake_pending
    UNION ALL SELECT id || ' is ' || state FROM inputs WHERE wake_pending OR state = 'promoted'
    UNION ALL SELECT request_id || ' is offered or claimed' FROM open_calls
    UNION ALL SELECT target_id || ' has a signal' FROM signals
    UNION ALL SELECT id || ' is open' FROM requests WHERE state = 'open'
    UNION ALL SELECT id || ' is ' || status FROM sessions WHERE status <> 'idle'";

const CHARGES: &str = "
    SELECT session_id, seq, subject, coalesce(input_tokens, 0) + coalesce(output_tokens, 0) + coalesce(estimated_tokens, 0),
           input_tokens IS NOT NULL, date_part('epoch', created_at)
    FROM usage ORDER BY seq";

/// A usage record.
#[derive(Clone, Debug)]
pub struct Charge {
    pub seq: i64,
    pub subject: String,
    /// With the estimate.
    pub tokens: i64,
    /// The model gave counts, so it was asked. A crash may leave a record of a request that was never sent.
    pub is_reported: bool,
    pub time: SystemTime,
}

#[derive(Clone)]
pub struct Evidence {
    pub accounts: Vec<Account>,
    pub surprises: Vec<String>,
    /// By session, straight from the table.
    pub logs: HashMap<String, Vec<Event>>,
    pub leftovers: Vec<String>,
    /// By session.
    pub requests: HashMap<String, Vec<Arc<ModelRequest>>>,
    pub refused_requests: Vec<String>,
    /// By idempotency key.
    pub deliveries: HashMap<String, Vec<Arc<ToolRequest>>>,
    /// By call: the places in the workers' ledger at which it ran.
    pub runs: HashMap<String, Vec<usize>>,
    /// As the feed's reader got them.
    pub notices: Vec<Notice>,
    /// By `webhook-id`.
    pub posts: HashMap<String, Vec<Post>>,
    /// By session, in the order of its log.
    pub charges: HashMap<String, Vec<Charge>>,
    /// By subject, oldest first.
    pub limits: HashMap<String, Vec<Limit>>,
    /// As they were listed at the end.
    pub budgets: Vec<Budget>,
    /// When the last fault was over.
    pub mended: SystemTime,
}

impl Evidence {
    pub async fn gather(
        cluster: &Cluster,
        journal: &Journal,
        budgets: Vec<Budget>,
        mended: SystemTime,
    ) -> Self {
        let commits = sqlx::query_as("SELECT session_id, events FROM log ORDER BY session_id, last_seq");
        let commits: Vec<(String, Vec<u8>)> = commits.fetch_all(&cluster.db.pool).await.unwrap();
        let mut logs = HashMap::<_, Vec<_>>::new();
        for (session, bytes) in commits {
            let bytes = match bytes.as_slice() {
                [0, block @ ..] => lz4_flex::block::decompress(block, 2048).unwrap(),
                _ => bytes,
            };
            let (log, mut rest) = (logs.entry(session).or_default(), bytes.as_slice());
            while !rest.is_empty() {
                log.push(Event::decode_length_delimited(&mut rest).unwrap());
            }
        }
        logs.values_mut().for_each(Vec::shrink_to_fit);
        let records: Vec<(String, i64, String, i64, bool, f64)> =
            sqlx::query_as(CHARGES).fetch_all(&cluster.db.pool).await.unwrap();
        let mut charges = HashMap::<_, Vec<_>>::new();
        for (session, seq, subject, tokens, is_reported, seconds) in records {
            let time = UNIX_EPOCH + Duration::from_secs_f64(seconds);
            charges.entry(session).or_default().push(Charge { seq, subject, tokens, is_reported, time });
        }
        let mut runs = HashMap::<_, Vec<_>>::new();
        journal
            .runs()
            .into_iter()
            .zip(0..)
            .for_each(|(call, place)| runs.entry(call).or_default().push(place));
        Self {
            runs,
            notices: journal.take_notices(),
            posts: journal.take_posts(),
            charges,
            limits: journal.limits(),
            budgets,
            mended,
            accounts: journal.take_accounts(),
            surprises: journal.surprises(),
            logs,
            leftovers: cluster.db.column(LEFTOVERS).await,
            requests: group(cluster.model.requests().all(), script::session_of),
            refused_requests: cluster.model.violations(),
            deliveries: group(cluster.tools.calls().all(), |call| call.header("idempotency-key")),
        }
    }

    pub fn figures(&self) -> Figures {
        let kinds = || self.logs.values().flatten().flat_map(|event| &event.kind);
        let count = |counts: &dyn Fn(&Kind) -> bool| kinds().filter(|kind| counts(kind)).count() as u64;
        let ended = |reason| count(&|kind| matches!(kind, Kind::ExecutionEnded(it) if it.reason() == reason));
        let accounts = |size: fn(&Account) -> usize| self.accounts.iter().map(size).sum::<usize>() as u64;
        let tool_calls = self.deliveries.values().map(Vec::len).sum::<usize>() as u64;
        let unknown = |kind: &Kind| matches!(kind, Kind::ToolCallFinished(it) if it.result.iter().any(|it| it.outcome_unknown));
        let closed = |state| count(&|kind| matches!(kind, Kind::RequestClosed(it) if it.state() == state));
        let stops = count(&|kind| matches!(kind, Kind::InterruptRequested(it) if it.declined));
        let scheduled = || self.logs.values().flat_map(|log| schedules::runs(log));
        let runs_of = |schedule: &str| scheduled().filter(|(name, _)| *name == schedule).count() as u64;
        let skipped = self.notices.iter().filter(|notice| notice.kind() == NoticeKind::ScheduleSkipped);
        let posts = self.posts.values().map(Vec::len).sum::<usize>();
        let changes = || self.limits.values().flat_map(|limits| &limits[1..]);
        Figures {
            features: vec![
                ("approvals", closed(RequestState::Approved)),
                ("declines with feedback", closed(RequestState::Declined).saturating_sub(stops)),
                ("declines without feedback", stops),
                ("results from clients and workers", closed(RequestState::Answered)),
                ("calls that workers ran", self.runs.len() as u64),
                ("tasks", count(&|kind| matches!(kind, Kind::TaskStarted(_)))),
                ("lapsed claims", count(&|kind| matches!(kind, Kind::ClaimLapsed(_)))),
                (
                    "summaries",
                    count(&|kind| matches!(kind, Kind::CompactionEnded(it) if it.summary.is_some())),
                ),
                ("parks on a budget", count(&budgets::is_park)),
                ("prompts that a budget refused", accounts(|account| account.refusals)),
                ("budgets raised", changes().filter(|limit| limit.tokens.is_some()).count() as u64),
                ("budgets removed", changes().filter(|limit| limit.tokens.is_none()).count() as u64),
                ("notices", self.notices.len() as u64),
                ("notices sent to the webhook again", (posts - self.posts.len()) as u64),
                ("scheduled runs in a given session", runs_of(INTO_GIVEN)),
                ("scheduled runs in new sessions", runs_of(INTO_NEW)),
            ],
            turns: count(&|kind| matches!(kind, Kind::TurnEnded(_))),
            takeovers: ended(ExecutionEnd::Lost),
            tool_calls,
            others: vec![
                ("idempotent calls sent again", tool_calls - self.deliveries.len() as u64),
                ("calls with an unknown outcome", count(&unknown)),
                ("waits for the provider", count(&|kind| matches!(kind, Kind::StepPostponed(_)))),
                ("skipped firings", skipped.count() as u64),
                ("handovers", ended(ExecutionEnd::HandedOver)),
                ("sessions", self.accounts.len() as u64),
                ("prompts", accounts(|account| account.prompts.len())),
                ("interrupts", accounts(|account| account.interrupts.len())),
                ("subscriber connections", accounts(|account| account.connections.len())),
                ("model requests", self.requests.values().map(Vec::len).sum::<usize>() as u64),
                ("events", count(&|_| true)),
            ],
        }
    }
}

fn group<T>(entries: Vec<Arc<T>>, key: impl Fn(&T) -> Option<&str>) -> HashMap<String, Vec<Arc<T>>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for entry in entries {
        groups.entry(key(&entry).unwrap_or_default().to_owned()).or_default().push(entry);
    }
    groups
}

/// How much happened.
pub struct Figures {
    pub turns: u64,
    pub takeovers: u64,
    pub tool_calls: u64,
    /// A run must use each of these.
    pub features: Vec<(&'static str, u64)>,
    others: Vec<(&'static str, u64)>,
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let main = [("turns", self.turns), ("takeovers", self.takeovers), ("tool calls", self.tool_calls)];
        main.iter()
            .chain(&self.features)
            .chain(&self.others)
            .try_for_each(|(name, count)| writeln!(f, "{name}: {count}"))
    }
}
