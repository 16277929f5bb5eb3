//! Random histories of one session, which may have children and may be one, checked after every commit.
//!
//! `actions` lists what can happen, `world` plays the store and the three services, and `audit` judges the log
//! by its own reading of it. A new feature adds a variant to `Action`, an arm to `World::act`, and its
//! invariants to `Audit`. If it makes a session wait for someone, it also adds a move to `World::next_move`.

mod actions;
mod audit;
mod context_audit;
mod model;
mod request_audit;
mod task_audit;
mod world;

use std::{cell::RefCell, collections::BTreeSet};

use proptest::{
    bool::weighted,
    collection::vec,
    test_runner::{Config, RngSeed, TestRunner},
};
use world::World;

const SEED: u64 = 0x5eed;
const MAX_ACTIONS: usize = 170;

/// What the histories must reach between them, or the invariants would hold for want of a challenge.
const MUST_REACH: &[&str] = &[
    "a commit decided again",
    "a fenced writer",
    "a call sent again",
    "a continuation",
    "a claim lost while a continuation is pending",
    "a claim lost while ready",
    "a handover",
    "a quarantine retried",
    "a quarantine discarded",
    "an answered turn",
    "a failed turn",
    "an interrupted turn",
    "COMPACTION_CAUSE_REQUESTED",
    "COMPACTION_CAUSE_WINDOW",
    "COMPACTION_CAUSE_OVERFLOW",
    "a failed summary",
    "a summary asked for again",
    "a summary cut short",
    "a system message",
    "something withheld",
    "a correction",
    "an outage",
    "a fallback",
    "the end of a wait",
    "a request kept past a summary",
    "a valid output",
    "a rejected answer",
    "a parked session",
    "a reply beside a running call",
    "a claim lost beside an open request",
    "a claim lost beside an approved call",
    "a call covered by an earlier approval",
    "a turn stopped by a decline",
    "an approved call with a pool",
    "a call parked behind a pool's",
    "a call claimed again",
    "a task cancelled",
    "a result for a call",
    "a result from the background",
    "a claim lost beside a task",
    "a child's outcome",
    "a child's request",
    "a spent budget",
    "REQUEST_STATE_LAPSED",
    "REQUEST_STATE_APPROVED",
    "REQUEST_STATE_DECLINED",
    "REQUEST_STATE_ANSWERED",
    "REQUEST_STATE_TIMED_OUT",
    "REQUEST_STATE_CANCELLED",
];

/// `PROPTEST_CASES` makes the run longer.
#[test]
fn no_history_breaks_an_invariant() {
    let defaults = Config::default();
    let cases = defaults.cases.max(2000);
    let config = Config { cases, rng_seed: RngSeed::Fixed(SEED), failure_persistence: None, ..defaults };
    let reached = RefCell::new(BTreeSet::new());
    let histories = (weighted(0.25), vec(actions::any_action(), 0..MAX_ACTIONS));
    let outcome = TestRunner::new(config).run(&histories, |(is_child, actions)| {
        let mut world = World::new(is_child);
        actions.iter().for_each(|action| world.act(action));
        world.drive_to_quiescence();
        reached.borrow_mut().extend(world.finish());
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let missed: Vec<_> = MUST_REACH.iter().filter(|case| !reached.borrow().contains(*case)).collect();
    assert!(missed.is_empty(), "no history reached {missed:?}");
}
