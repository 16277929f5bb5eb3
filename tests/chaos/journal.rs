//! What the clients were told, written down as they hear it, so that a client that hangs leaves a record too.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rewake_api::v1;

/// One client's view of one session.
#[derive(Clone, Default)]
pub struct Account {
    pub session: String,
    pub prompts: Vec<SentPrompt>,
    pub interrupts: Vec<SentInterrupt>,
    pub replies: Vec<SentReply>,
    /// What each connection of the subscriber received.
    pub connections: Vec<Vec<v1::subscribe_response::Kind>>,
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

pub struct Journal {
    accounts: Mutex<Vec<Arc<Mutex<Account>>>>,
    surprises: Mutex<Vec<String>>,
    /// The id of the call each time that a worker ran one.
    runs: Mutex<Vec<String>>,
    turns: AtomicU64,
    progressed: Mutex<Instant>,
    winding_down: AtomicBool,
}

impl Journal {
    pub fn new() -> Self {
        let (accounts, surprises, runs, turns, winding_down) = Default::default();
        Self { accounts, surprises, runs, turns, winding_down, progressed: Mutex::new(Instant::now()) }
    }

    /// Starts the next session's account, and returns it with its number. `None` once the run winds down.
    pub fn open_account(&self) -> Option<(u64, Arc<Mutex<Account>>)> {
        if self.winding_down.load(Relaxed) {
            return None;
        }
        let mut accounts = self.accounts.lock().unwrap();
        let number = accounts.len() as u64;
        let account = Arc::new(Mutex::new(Account { session: format!("s{number}"), ..Account::default() }));
        accounts.push(account.clone());
        Some((number, account))
    }

    pub fn accounts(&self) -> Vec<Account> {
        self.accounts.lock().unwrap().iter().map(|account| account.lock().unwrap().clone()).collect()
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

    pub fn wind_down(&self) {
        self.winding_down.store(true, Relaxed);
    }
}
