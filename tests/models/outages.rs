//! A provider that is down costs time, and no turn.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::SeqCst},
};

use super::support::*;
use crate::harness::*;

/// What the model `scripted` answers: an HTTP status, or 0 for its name. Other models always give their names.
#[derive(Clone)]
struct Weather(Arc<AtomicU16>);

impl Weather {
    fn of(status: u16) -> Self {
        Self(Arc::new(status.into()))
    }

    fn set(&self, status: u16) {
        self.0.store(status, SeqCst);
    }

    fn cluster(&self) -> Builder {
        let weather = self.clone();
        Cluster::with_model(move |request| match (weather.0.load(SeqCst), request.model.as_str()) {
            (status @ 1.., "scripted") => Completion::error(status, "not now"),
            (_, "broke") => Completion::error(402, "out of credit"),
            (_, "picky") => Completion::error(404, "no such model"),
            (_, "flaky") => Completion::say("Hel").break_off(),
            _ => Completion::say(&request.model),
        })
    }
}

/// No try comes by itself.
const LONG_WAITS: &str = "providers.local.retry = { first_delay = '1h', max_delay = '1h', patience = '10h' }";
const FALLBACKS: &str = "agents.default.fallback_models = ['local/broke', 'local/spare']";

async fn outage(session: &Session) -> v1::Outage {
    let request = v1::WaitRequest { session_id: session.id.clone(), ..Default::default() };
    let end = session.client().wait(request).soon().await.unwrap().into_inner();
    assert_eq!(end.outcome(), Outcome::Outage, "{end:?}");
    end.outage.unwrap()
}

#[tokio::test]
async fn a_session_parks_through_an_outage_and_every_restart_and_keeps_its_queue() {
    for status in [503, 429] {
        let weather = Weather::of(status);
        let cluster = weather.cluster().start().await;
        let session = cluster.session("s").await;
        let (first, queued) = (session.prompt("one").await, session.queue("two").await);
        outage(&session).await;
        cluster.runner(0).signal(Signal::SIGTERM);
        cluster.runner(0).exit().await;
        assert_eq!(cluster.db.count("executions").await, 0);
        cluster.restart(&cluster.admission(0)).await;
        cluster.restart(&cluster.recovery(0)).await;

        weather.set(0);
        cluster.restart(&cluster.runner(0)).await;

        for input in [first, queued] {
            assert_eq!(session.answer(&input).await, "scripted");
        }
        assert_eq!(session.texts().await, ["one", "scripted", "two", "scripted"]);
    }
}

#[tokio::test]
async fn a_mistyped_url_is_told_at_once_with_the_times_of_the_next_try_and_the_last() {
    // Bound but not listening, so that no other test gets the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap();
    let config = format!("providers.local.base_url = 'http://{closed}/v1'\n{LONG_WAITS}");
    let cluster = Cluster::builder().config(&config).start().await;
    let session = cluster.session("s").await;
    let told = async |command: &Process| {
        let said = async || {
            ["waiting for local/scripted", "cannot reach", "next try"]
                .iter()
                .all(|it| command.log().contains(it))
        };
        eventually("the command to say why it waits", said).await;
    };

    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", "hello"]);
    told(&prompt).await;
    told(&cluster.spawn_cli(&["wait", "s"])).await;
    told(&cluster.spawn_cli(&["prompt", "--session", "s", "--queue", "more"])).await;

    let (outage, parked) = (outage(&session).await, session.get().await);
    assert_eq!((parked.status(), parked.outage.as_ref()), (SessionStatus::Parked, Some(&outage)));
    let [start, retry, give_up] =
        [outage.start_time, outage.retry_time, outage.give_up_time].map(|it| it.unwrap().seconds);
    assert!(start < retry && retry < give_up && give_up - start == 36_000, "{outage:?}");

    session.interrupt().await;
    assert_eq!(prompt.exit().await.code(), Some(3));
    assert_eq!((session.status().await, cluster.db.count("wakes").await), (SessionStatus::Idle, 0));
}

#[tokio::test]
async fn resuming_or_switching_the_model_ends_the_wait() {
    let weather = Weather::of(503);
    let cluster = weather.cluster().config(LONG_WAITS).start().await;
    let (switched, resumed) = (cluster.session("switched").await, cluster.session("resumed").await);
    for session in [&switched, &resumed] {
        session.prompt("hello").await;
        outage(session).await;
    }

    switch(&switched, "local", "spare").await;
    weather.set(0);
    resumed.resume().await;

    assert_eq!(switched.wait().await.message.unwrap().text(), "spare");
    assert_eq!(resumed.wait().await.message.unwrap().text(), "scripted");
}

#[tokio::test]
async fn going_back_to_the_agents_model_ends_the_wait_for_the_sessions_own() {
    let cluster =
        Weather::of(503).cluster().config(LONG_WAITS).config("agents.default.model = 'local/spare'");
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    switch(&session, "local", "scripted").await;
    session.prompt("hello").await;
    outage(&session).await;

    session
        .client()
        .switch_model(v1::SwitchModelRequest { session_id: "s".into(), model: None })
        .await
        .unwrap();

    assert_eq!(session.wait().await.message.unwrap().text(), "spare");
}

#[tokio::test]
async fn the_turn_fails_when_patience_or_the_operators_attempts_are_spent() {
    for (config, parks) in [("patience = '300ms'", true), ("max_attempts = 9", false)] {
        let cluster =
            Weather::of(503).cluster().config(&format!("providers.local.retry.{config}")).start().await;
        let session = cluster.session("s").await;

        assert_eq!(failure(&session, "hello").await.reason(), ErrorReason::ModelUnavailable);

        assert_eq!(!events_of!(session.events().await, StepPostponed).is_empty(), parks);
        assert!(parks || cluster.model.requests().count() == 9);
    }
}

#[tokio::test]
async fn a_completion_that_keeps_breaking_off_is_not_paid_for_all_hour() {
    let cluster = Cluster::with_completions([Completion::say("Hel").break_off()]).start().await;

    let error = failure(&cluster.session("s").await, "hello").await;

    assert_eq!((error.reason(), cluster.model.requests().count()), (ErrorReason::ModelStreamBroken, 6));
}

#[tokio::test]
async fn attempts_that_a_known_outage_spares_are_not_sent_and_leave_no_usage() {
    let cluster = Weather::of(503).cluster().config(LONG_WAITS).start().await;
    let mut attempts = Vec::new();
    while !attempts.iter().any(|attempt: &v1::AttemptEnded| attempt.skipped) {
        assert!(attempts.len() < 60, "every attempt is sent");
        let session = cluster.session(&format!("s{}", attempts.len())).await;
        session.prompt("hello").await;
        outage(&session).await;
        attempts.extend(events_of!(session.events().await, AttemptEnded));
    }

    let sent = attempts.len() - 1;
    assert_eq!((cluster.model.requests().count(), cluster.db.count("usage").await as usize), (sent, sent));
}

#[tokio::test]
async fn a_step_goes_down_the_fallbacks_and_later_steps_return_to_the_first_model() {
    for status in [503, 402, 401] {
        let weather = Weather::of(status);
        let cluster = weather.cluster().config(FALLBACKS).start().await;
        let session = cluster.session("s").await;

        assert_eq!(session.ask("one").await, "spare", "{status}");

        assert_eq!(session.messages().await[1].assistant().model.as_ref().unwrap().model, "spare");
        let asked: Vec<_> =
            cluster.model.requests().all().iter().map(|request| request.model.clone()).collect();
        let attempts = events_of!(session.events().await, AttemptEnded);
        assert_eq!(attempts.into_iter().map(|it| it.model.unwrap().model).collect::<Vec<_>>(), asked);
        assert_eq!(cluster.db.column::<String>("SELECT model FROM usage ORDER BY seq").await, asked);
        weather.set(0);
        assert_eq!(session.ask("two").await, "scripted");
    }
}

#[tokio::test]
async fn a_step_waits_for_its_first_model_whatever_goes_wrong_with_the_fallbacks() {
    let weather = Weather::of(503);
    let fallbacks = "agents.default.fallback_models = ['local/picky', 'local/flaky', 'local/broke']";
    let cluster = weather.cluster().config(fallbacks).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("hello").await;
    let outage = outage(&session).await;
    assert_eq!(outage.model.unwrap().model, "scripted");
    assert_eq!(outage.error.unwrap().reason(), ErrorReason::ModelUnavailable);

    weather.set(0);

    assert_eq!(session.answer(&input).await, "scripted");
    weather.set(401);
    assert_eq!(failure(&session, "again").await.reason(), ErrorReason::ModelQuotaExhausted);
}

#[tokio::test]
async fn an_outage_during_the_summary_of_an_overflow_does_not_cost_the_turn() {
    let weather = Weather::of(503);
    let status = weather.clone();
    let script = move |request: &ModelRequest| match (is_summary(request), status.0.load(SeqCst)) {
        (true, 0) => Completion::say("gist"),
        (true, status) => Completion::error(status, "not now"),
        _ if request.user_texts() == ["one", "two"] => Completion::error(400, "prompt is too long"),
        _ => Completion::say("ok"),
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    let input = session.prompt("two").await;
    outage(&session).await;

    weather.set(0);

    assert_eq!(session.answer(&input).await, "ok");
}
