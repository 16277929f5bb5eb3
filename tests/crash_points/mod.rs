//! A process dies just before and just after each kind of write, and the session still ends as promised.

mod rules;
mod scenes;
mod table;

use std::{
    collections::{HashMap, HashSet},
    os::unix::process::ExitStatusExt,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::future::join_all;
use rewake_store::faults::{WRITES, event_kinds};
use scenes::Trial;
use table::{Ending, ROWS};

use crate::harness::*;

/// Clusters that work through the table side by side.
const LANES: usize = 4;
const FAULTS: &str = "REWAKE_FAULTS";
const OUTCOMES: [InputState; 3] = [InputState::Answered, InputState::Interrupted, InputState::Failed];

/// The model calls the tool unless its history has a call, and then says "done". A prompt's first word can make
/// the first request fail or hang, the first four fail, the tool hang, the answer miss its schema, or the call
/// ask, go to a client or go to a child that asks. A summary repeats the prompt.
async fn start_cluster() -> Cluster {
    let seen = Mutex::new(HashMap::<String, usize>::new());
    let model = Cluster::with_model(move |request| {
        let prompt = prompt_of(request);
        let nth = *seen.lock().unwrap().entry(prompt.to_owned()).and_modify(|nth| *nth += 1).or_insert(1);
        let is_first = nth == 1;
        match prompt.split(' ').next() {
            _ if request.system.starts_with("You summarise") => Completion::say(prompt),
            Some("plain") => Completion::say("earlier"),
            Some("fail") if is_first => Completion::error(503, "overloaded"),
            Some("outage") if nth <= 4 => Completion::error(503, "overloaded"),
            Some("hang") if is_first => Completion::say("lost").wait(&Gate::new()),
            Some("ask") if request.tool_results().is_empty() => {
                Completion::new().call("gated", json!({ "for": prompt }))
            }
            Some("delegate") if request.tool_results().is_empty() => Completion::new()
                .call("task", json!({ "agent": "helper", "prompt": format!("ask to {prompt}") })),
            Some("show") if request.tool_results().is_empty() => Completion::new().call("screen", "{}"),
            _ if request.tool_results().is_empty() => {
                Completion::new().call("effect", json!({ "for": prompt }))
            }
            Some("mismatch") => Completion::say("not a number"),
            _ => Completion::say("done"),
        }
    });
    let builder = model.tool("effect", |call| match call.arguments()["for"].as_str() {
        Some(prompt) if prompt.starts_with("stick") => ToolResponse::ok("lost").wait(&Gate::new()),
        _ => ToolResponse::ok("effected"),
    });
    let builder = builder.fixed_tool("gated", ToolResponse::ok("effected")).config(
        r#"
        tools.gated.permission = "ask"
        agents.default.subagents = ["helper"]
        agents.helper = { model = "local/scripted", tools = ["gated"] }
        agents.hasty = { model = "local/scripted", tools = ["gated"], request_timeout = "1ms" }
        "#,
    );
    builder.manual_recovery().config(r#"runner.poll_interval = "50ms""#).runners(0).start().await
}

/// The trial's prompt, also where a summary or the request for one quotes it.
fn prompt_of(request: &ModelRequest) -> &str {
    let is_prompt =
        |line: &&str| line.contains(" for s") && line.ends_with(|last: char| last.is_ascii_digit());
    let first = request.user_texts()[0];
    first
        .lines()
        .find(is_prompt)
        .unwrap_or_else(|| panic!("no prompt in {first:?}"))
        .trim_start_matches("User: ")
}

#[tokio::test]
async fn a_death_at_any_write_ends_as_promised() {
    let mut cases = Vec::new();
    for row in ROWS {
        for point in row.points {
            cases.push((row, format!("before:{point}=kill"), row.before));
            cases.push((row, format!("after:{point}=kill"), row.after));
        }
    }
    let next = AtomicUsize::new(0);
    join_all((0..LANES).map(async |_| {
        let cluster = start_cluster().await;
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some((row, rule, expected)) = cases.get(index) else { return };
            let trial = Trial::new(&cluster, index, row.scene, rule);
            eprintln!("[case] {trial}");
            trial.play().await;
            trial.check_death().await;
            trial.heal().await;
            assert_eq!(trial.ending().await, *expected, "{trial}");
            trial.check_nothing_is_left().await;
        }
    }))
    .await;
}

#[test]
fn every_kind_of_event_and_every_write_has_a_row() {
    let points = ROWS.iter().flat_map(|row| row.points);
    let covered: HashSet<&str> = points.filter_map(|point| point.split('@').next()).collect();
    let mut missing = event_kinds();
    assert!(missing.contains(&"ToolCallStarted".to_owned()), "{missing:?}");
    missing.extend(WRITES.iter().map(ToString::to_string));
    missing.retain(|name| !covered.contains(name.as_str()));
    assert!(missing.is_empty(), "add rows to tests/crash_points/table.rs for {missing:?}");
}

impl Trial<'_> {
    /// The victim died at its point, and the log holds the point's event only if it died after the commit.
    async fn check_death(&self) {
        let (victim, earlier) = self.victim.get().expect("every scene starts a victim");
        let fired = victim.try_logged(&format!("crash point fired: {}", self.rule)).await;
        assert!(fired.is_some(), "{self}: the point never fired");
        assert_eq!(victim.exit().await.signal(), Some(Signal::SIGKILL as i32), "{self}");
        let (name, nth) = self.point();
        if !WRITES.contains(&name) {
            let expected = nth - usize::from(self.rule.starts_with("before:"));
            assert_eq!(self.events_of_point().await - earlier, expected, "{self}: events at its death");
        }
    }

    /// Healthy processes take over. The client only replies to what is open, so the rest is the cluster's own doing.
    async fn heal(&self) {
        self.forget_runners().await;
        let session = self.cluster.session(&self.session.id).await;
        self.cluster.db.expire_leases().await;
        self.cluster.db.expire_claims().await;
        assert_eq!(self.cluster.recover().await.failed, 0, "{self}");
        self.deliver_signals().await;
        if matches!(session.status().await, SessionStatus::Due | SessionStatus::Parked) {
            let runner = self.spawn("runner", "");
            eventually("the turn to end", async || {
                let end = session.wait().await;
                for request in end.requests.iter().filter(|request| request.expire_time.is_none()) {
                    let is_tool = request.kind().runs_in_client();
                    session
                        .reply(request, if is_tool { replies::output("shown") } else { replies::approve() })
                        .await;
                }
                !matches!(end.outcome(), Outcome::NeedsReply | Outcome::Outage)
            })
            .await;
            runner.kill().await;
            self.deliver_signals().await;
            assert!(!runner.log().contains("panicked at"), "{self}");
            self.forget_runners().await;
        }
    }

    async fn ending(&self) -> Ending {
        let (inputs, events) = (self.session.inputs().await, self.session.events().await);
        let input = inputs.iter().find(|input| input.id == self.input_id()).map(v1::Input::state);
        let turns = events_of!(events, TurnEnded);
        let outcomes = turns.iter().flat_map(|turn| &turn.input_ids).filter(|id| **id == self.input_id());
        let has_outcome = input.is_some_and(|state| OUTCOMES.contains(&state));
        assert_eq!(outcomes.count(), usize::from(has_outcome), "{self}: outcomes");

        let texts = self.session.texts().await;
        let count = |wanted: &str| texts.iter().filter(|text| *text == wanted).count();
        let was_promoted = has_outcome || input == Some(InputState::Promoted);
        assert_eq!(count(&self.prompt()), usize::from(was_promoted), "{self}: {texts:?}");
        assert_eq!(count("done"), usize::from(input == Some(InputState::Answered)), "{self}: {texts:?}");
        assert!(self.session.calls().await.iter().all(|call| call.result.is_some()), "{self}: an open call");

        let sent = self.cluster.tools.calls().all();
        Ending {
            input,
            continues: count("continue"),
            calls_sent: sent
                .iter()
                .filter(|call| {
                    call.arguments()["for"].as_str().is_some_and(|it| it.ends_with(&self.prompt()))
                })
                .count(),
            quarantined: self.session.status().await == SessionStatus::Quarantined,
        }
    }

    async fn check_nothing_is_left(&self) {
        if self.session.status().await == SessionStatus::Quarantined {
            self.session.interrupt().await;
        }
        assert_eq!(self.session.status().await, SessionStatus::Idle, "{self}");
        let children =
            self.cluster.db.count(&format!("sessions WHERE caller_id = '{}'", self.session.id)).await;
        let events = self.session.events().await;
        let tasks = [events_of!(events, TaskStarted).len(), events_of!(events, TaskEnded).len()];
        assert_eq!(tasks, [children as usize; 2], "{self}: one child and one result for each task");
        for rows in [
            "executions",
            "wakes",
            "open_calls",
            "signals",
            "sessions WHERE status <> 'idle'",
            "inputs WHERE wake_pending",
            "recoveries WHERE wake_pending",
            "requests WHERE state = 'open'",
        ] {
            assert_eq!(self.cluster.db.count(rows).await, 0, "{self}: {rows}");
        }
    }
}
