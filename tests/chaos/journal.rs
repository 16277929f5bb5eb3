//! What the clients were told, written down as they hear it, so that a client that hangs leaves a record too.

use std::{
    collections::HashMap,
    mem::take,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use rewake_api::v1;

/// One client's view of one session.
#[derive(Clone, Default)]
pub struct Account {
    pub session: String,
    /// Only those with a budget have one.
    pub subject: String,
    pub prompts: Vec<SentPrompt>,
    pub interrupts: Vec<SentInterrupt>,
    pub replies: Vec<SentReply>,
    /// How often a prompt was refused because a budget was spent.
    pub refusals: usize,
    /// What each connection of the subscriber received. It is kept encoded, which takes far less memory.
    pub connections: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub struct SentPrompt {
    pub request: v1::PromptRequest,
    /// One for each acknowledgement.
    pub receipts: Vec<v1::PromptResponse>,
    pub end: Option<v1::WaitResponse>,
}

#[derive(Clone)]
pub struct SentInterrupt {
    /// How many of the session's prompts had been acknowledged before.
    pub after_prompts: usize,
    /// The log's end according to the acknowledgement.
    pub last_seq: i64,
}

#[derive(Clone)]
pub struct SentReply {
    pub request_id: String,
    pub reply: v1::Reply,
    /// False if the client was told that the request had been closed, or was told nothing.
    pub accepted: bool,
}

/// One try at a delivery, as the webhook's endpoint saw it.
#[derive(Clone)]
pub struct Post {
    pub body: Vec<u8>,
    pub is_signed: bool,
    /// Whether it was answered with 2xx.
    pub is_accepted: bool,
}

/// A change to a subject's budget.
#[derive(Clone)]
pub struct Limit {
    /// `None` for its removal.
    pub tokens: Option<i64>,
    /// Before the first try at the call.
    pub sent: SystemTime,
}

pub struct Journal {
    accounts: Mutex<Vec<Arc<Mutex<Account>>>>,
    surprises: Mutex<Vec<String>>,
    /// The id of the call each time that a worker ran one.
    runs: Mutex<Vec<String>>,
    /// In the order in which the feed's reader got them.
    notices: Mutex<Vec<v1::Notice>>,
    /// By `webhook-id`.
    posts: Mutex<HashMap<String, Vec<Post>>>,
    accepted_notices: AtomicU64,
    /// By subject.
    limits: Mutex<HashMap<String, Vec<Limit>>>,
    turns: AtomicU64,
    progressed: Mutex<Instant>,
    winding_down: AtomicBool,
}

impl Journal {
    pub fn new() -> Self {
        let (accounts, surprises, runs, notices, posts, accepted_notices, limits, turns, winding_down) =
            Default::default();
        Self {
            accounts,
            surprises,
            runs,
            notices,
            posts,
            accepted_notices,
            limits,
            turns,
            winding_down,
            progressed: Mutex::new(Instant::now()),
        }
    }

    /// Starts the next session's account, and returns it with its number. `None` once the run winds down.
    pub fn open_account(&self) -> Option<(u64, Arc<Mutex<Account>>)> {
        if self.is_winding_down() {
            return None;
        }
        let mut accounts = self.accounts.lock().unwrap();
        let number = accounts.len() as u64;
        let account = Arc::new(Mutex::new(Account { session: format!("s{number}"), ..Account::default() }));
        accounts.push(account.clone());
        Some((number, account))
    }

    pub fn take_accounts(&self) -> Vec<Account> {
        self.accounts.lock().unwrap().iter().map(|account| take(&mut *account.lock().unwrap())).collect()
    }

    /// Notes something that no fault excuses, such as a panic or a refused call.
    pub fn note_surprise(&self, what: String) {
        self.surprises.lock().unwrap().push(what);
    }

    pub fn surprises(&self) -> Vec<String> {
        self.surprises.lock().unwrap().clone()
    }

    /// Returns the call's output, which names its place in the ledger.
    pub fn note_run(&self, call_id: String) -> String {
        let mut runs = self.runs.lock().unwrap();
        runs.push(call_id);
        super::script::tool_output(runs.len() - 1)
    }

    pub fn runs(&self) -> Vec<String> {
        self.runs.lock().unwrap().clone()
    }

    pub fn note_notices(&self, notices: Vec<v1::Notice>) {
        self.notices.lock().unwrap().extend(notices);
    }

    pub fn take_notices(&self) -> Vec<v1::Notice> {
        take(&mut self.notices.lock().unwrap())
    }

    pub fn note_post(&self, id: &str, post: Post) {
        let mut posts = self.posts.lock().unwrap();
        let tries = posts.entry(id.into()).or_default();
        if post.is_accepted && tries.iter().all(|earlier| !earlier.is_accepted) {
            self.accepted_notices.fetch_add(1, Relaxed);
        }
        tries.push(post);
    }

    pub fn take_posts(&self) -> HashMap<String, Vec<Post>> {
        take(&mut self.posts.lock().unwrap())
    }

    /// How many notices the reader has got, and how many the webhook has accepted.
    pub fn notices_taken(&self) -> [usize; 2] {
        [self.notices.lock().unwrap().len(), self.accepted_notices.load(Relaxed) as usize]
    }

    pub fn note_limit(&self, subject: &str, tokens: Option<i64>) {
        let limit = Limit { tokens, sent: SystemTime::now() };
        self.limits.lock().unwrap().entry(subject.into()).or_default().push(limit);
    }

    pub fn limits(&self) -> HashMap<String, Vec<Limit>> {
        self.limits.lock().unwrap().clone()
    }

    pub fn note_turn(&self) {
        self.turns.fetch_add(1, Relaxed);
    }

    pub fn turns(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    pub fn note_progress(&self) {
        *self.progressed.lock().unwrap() = Instant::now();
    }

    pub fn has_stalled(&self, patience: Duration) -> bool {
        self.progressed.lock().unwrap().elapsed() > patience
    }

    pub fn is_winding_down(&self) -> bool {
        self.winding_down.load(Relaxed)
    }

    pub fn wind_down(&self) {
        self.winding_down.store(true, Relaxed);
    }
}
