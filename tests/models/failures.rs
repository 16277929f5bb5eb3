//! Which failures of a model are retried, and what subscribers see of that.

use std::{collections::HashSet, time::Duration};

use super::support::*;
use crate::harness::*;

async fn retries(session: &Session) -> Vec<(ErrorReason, Duration)> {
    let describe = |it: v1::StepRetried| (it.error.unwrap().reason(), it.delay.unwrap().try_into().unwrap());
    events_of!(session.events().await, StepRetried).into_iter().map(describe).collect()
}

#[tokio::test]
async fn rate_limits_overload_server_errors_and_broken_streams_are_retried_visibly() {
    use ErrorReason::*;
    let replies = [
        Completion::error(429, "slow down"),
        Completion::error(529, "overloaded"),
        Completion::error(500, "oops"),
        Completion::say("a").break_off(),
        Completion::say("b").fail("overloaded"),
        Completion::say("done"),
    ];
    let cluster =
        replying_in_each_format(replies).config(&for_each_provider("retry.max_attempts = 6")).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(session.ask("go").await, "done");
        let reasons: Vec<_> = retries(&session).await.into_iter().map(|(reason, _)| reason).collect();
        let expected =
            [ModelRateLimited, ModelUnavailable, ModelUnavailable, ModelStreamBroken, ModelUnavailable];
        assert_eq!(reasons, expected, "{api}");
        assert_eq!(session.texts().await, ["go", "done"]);
    }
    assert_eq!(cluster.model.requests().count(), 18);
}

#[tokio::test]
async fn backoff_doubles_with_jitter_up_to_its_cap_and_then_gives_up() {
    let cluster = replying_in_each_format([Completion::error(503, "down for repairs")]).start().await;
    let mut delays = HashSet::new();
    for api in APIS {
        let session = session_on(&cluster, api).await;
        let error = failure(&session, "go").await;
        assert_eq!(error.reason(), ErrorReason::ModelUnavailable);
        assert!(error.message.contains("down for repairs"), "{error}");
        let retries = retries(&session).await;
        assert_eq!(retries.len(), MAX_ATTEMPTS - 1);
        for ((_, delay), ceiling_ms) in retries.into_iter().zip([20, 40, 50]) {
            assert!((ceiling_ms / 2..=ceiling_ms).contains(&delay.as_millis()), "{delay:?}");
            delays.insert(delay);
        }
    }
    assert!(delays.len() > MAX_ATTEMPTS, "sessions wait in step: {delays:?}");
    assert_eq!(cluster.model.requests().count(), APIS.len() * MAX_ATTEMPTS);
}

#[tokio::test]
async fn a_retry_waits_as_long_as_the_provider_asks_and_can_be_interrupted() {
    let cluster =
        replying_in_each_format([Completion::error(429, "later").header("retry-after", "100")]).start().await;
    for (index, api) in APIS.into_iter().enumerate() {
        let session = session_on(&cluster, api).await;
        let mut subscription = session.subscribe().await;
        session.prompt("go").await;
        subscription.until(|kind| matches!(kind, Kind::StepRetried(_))).await;
        assert!((100..=110).contains(&retries(&session).await[0].1.as_secs()));
        session.interrupt().await;
        assert_eq!(session.wait().await.outcome(), Outcome::Interrupted);
        assert_eq!(cluster.model.requests().count(), index + 1);
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_after_hel_is_retracted_before_hello_streams() {
    let gates = APIS.map(|_| [Gate::new(), Gate::new()]);
    let replies = gates.iter().flat_map(|[first, second]| {
        [Completion::say("Hel").wait(first).break_off(), Completion::say("Hel").text("lo").wait(second)]
    });
    let cluster = with_formats(Cluster::with_completions(replies.collect::<Vec<_>>())).start().await;
    for (api, [first, second]) in APIS.into_iter().zip(gates) {
        let session = session_on(&cluster, api).await;
        let mut subscription = session.subscribe().await;
        session.prompt("go").await;
        subscription.until_text("Hel").await;
        first.open();
        subscription.until(|kind| matches!(kind, Kind::AttemptEnded(_))).await;
        assert!(subscription.deltas.drain(..).all(|delta| delta.attempt == 1));
        subscription.until_text("Hello").await;

        let mut late = session.subscribe().await;
        late.until_text("Hello").await;
        second.open();
        for subscriber in [&mut subscription, &mut late] {
            subscriber.until_turn_ends().await;
            assert_eq!(subscriber.streamed(v1::DeltaKind::Text), "Hello", "{api}");
            let parts = events_of!(subscriber.events, PartFinished);
            assert_eq!(parts.iter().map(|part| part.attempt).collect::<Vec<_>>(), [2]);
        }
        assert_eq!(session.texts().await, ["go", "Hello"]);
        assert!(last_request(&cluster).assistant_turns().is_empty());
    }
}

#[tokio::test]
async fn bad_keys_spent_quota_and_other_refusals_fail_at_once_in_the_providers_words() {
    let cases = [
        (401, "Incorrect key", ErrorReason::ModelUnauthorized),
        (402, "Out of credit", ErrorReason::ModelQuotaExhausted),
        (429, "insufficient_quota: see your plan", ErrorReason::ModelQuotaExhausted),
        (400, "Unknown parameter", ErrorReason::ModelRejected),
        (404, "No such model", ErrorReason::ModelRejected),
    ];
    let cluster = replying_in_each_format(cases.map(|(status, words, _)| Completion::error(status, words)))
        .start()
        .await;
    for api in APIS {
        for (status, words, reason) in cases {
            let session = cluster.session(&format!("{api}-{status}")).await;
            switch(&session, api, "m").await;
            let error = failure(&session, "go").await;
            assert!(error.reason() == reason && error.message.contains(words), "{api}: {error:?}");
            assert_eq!(retries(&session).await, []);
        }
    }
    assert_eq!(cluster.model.requests().count(), APIS.len() * cases.len());
}

#[tokio::test]
async fn a_stream_of_nothing_but_keep_alive_comments_times_out() {
    let config = for_each_provider("idle_timeout = '300ms'\nretry.max_attempts = 2");
    let cluster = replying_in_each_format([Completion::new().keep_alive()]).config(&config).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(failure(&session, "go").await.reason(), ErrorReason::ModelTimeout, "{api}");
        assert_eq!(retries(&session).await.len(), 1);
    }
    cluster.model.requests().nth(0).soon().await.hangup.wait().soon().await;
}

#[tokio::test]
async fn after_a_failure_the_next_armed_input_runs() {
    let cluster = replying_in_each_format([Completion::error(400, "no"), Completion::say("yes")])
        .runners(0)
        .start()
        .await;
    let mut inputs = Vec::new();
    for api in APIS {
        let session = session_on(&cluster, api).await;
        inputs.push((session.queue("first").await, session.queue("second").await, session));
    }
    cluster.add("runner").await;
    for (first, second, session) in inputs {
        assert_eq!(session.answer(&second).await, "yes");
        assert_eq!(session.input(&first).await.state(), InputState::Failed);
    }
}
