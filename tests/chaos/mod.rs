//! Clients work while processes, links and Postgres fail. A checker then compares what each party saw.
//!
//! To cover a new feature, use it in `workload` and `script`, and give it a rule in `checker`. A seed fixes the
//! choices of clients and faults, but not their timing.

mod budgets;
mod checker;
mod client;
pub mod database_proxy;
mod faults;
mod feed;
mod fleet;
mod journal;
mod poison;
mod runner_proxy;
mod schedules;
mod script;
mod settings;
mod tampering;
mod trial;
mod webhook;
mod worker;
mod workload;

use std::{env, time::Duration};

use checker::Rule;
use faults::Fault;
use fleet::Role;
use settings::Waits;
use trial::Plan;

/// Gives all of a session's claims the same fence, so that a former owner passes for the present one.
const FENCE_OFF: &str = "
    CREATE FUNCTION repeat_fence() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.fence := (SELECT ordinal FROM sessions WHERE tenant = NEW.tenant AND id = NEW.session_id);
        RETURN NEW;
    END $$;
    CREATE TRIGGER repeat_fence BEFORE INSERT OR UPDATE ON executions FOR EACH ROW EXECUTE FUNCTION repeat_fence()";

/// Leaves the call to a runner as the only wake.
const DURABLE_WAKE_OFF: &str = "
    CREATE FUNCTION forget_wake() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
    CREATE TRIGGER forget_wake BEFORE INSERT ON wakes FOR EACH ROW EXECUTE FUNCTION forget_wake()";

#[tokio::test(flavor = "multi_thread")]
async fn a_short_run_breaks_no_promise() {
    let plan = Plan::short();
    let report = trial::run(&plan).await;
    report.assert_passed(&plan);
    tampering::assert_each_is_found(&report.evidence);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes long; run it with tests/chaos/run"]
async fn a_long_run_breaks_no_promise() {
    let plan = Plan {
        seed: setting("CHAOS_SEED", 1),
        turns: setting("CHAOS_TURNS", 100_000),
        faults: setting("CHAOS_FAULTS", 1500),
        clients: setting("CHAOS_CLIENTS", 250) as usize,
        waits: Waits::Default,
        ..Plan::short()
    };
    trial::run(&plan).await.assert_passed(&plan);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_objects_when_the_fence_is_off() {
    // A slow model has most sessions in mid-reply, both when their runner freezes and when it thaws.
    let plan = |seed| Plan { seed, pace: Duration::from_millis(1500), ..sabotaged(FENCE_OFF, Fault::Freeze) };
    let mut report = trial::run(&plan(1)).await;
    // A missing fence does harm only if a former owner commits while the new one is in the same phase, which is chance.
    for seed in 2..=4 {
        if report.violations.iter().all(|violation| violation.rule != Rule::ReplyBelongsToItsStep) {
            report = trial::run(&plan(seed)).await;
        }
    }
    report.assert_broke(Rule::ReplyBelongsToItsStep, "answers another step");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_objects_when_the_durable_wake_is_off() {
    let report = trial::run(&Plan { faults: 1, ..sabotaged(DURABLE_WAKE_OFF, Fault::DropWakes) }).await;
    report.assert_broke(Rule::OneOutcome, "has 0 outcomes");
    report.assert_broke(Rule::NothingLeft, "is due");
}

fn sabotaged(sql: &'static str, fault: Fault) -> Plan {
    Plan {
        sabotage: Some(sql),
        // A session that waits for a child or a worker is on no runner, where these faults would miss it.
        config: "agents.default = { subagents = [], pools = [] }",
        required: vec![(fault, Role::Runner)],
        menu: vec![(fault, Role::Runner, 1)],
        turns: 0,
        faults: 2,
        faults_at_once: 1,
        clients: 40,
        final_patience: Duration::from_secs(8),
        ..Plan::short()
    }
}

fn setting(name: &str, default: u64) -> u64 {
    let parse =
        |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number: {text:?}"));
    env::var(name).map_or(default, parse)
}
