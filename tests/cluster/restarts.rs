//! A rolling restart under load.

use std::{cell::Cell, collections::HashSet, time::Duration};

use futures::future::join_all;

use super::*;

const USERS: usize = 6;

/// Tries each pod in turn while one is leaving or gone, as a client behind a load balancer would.
async fn call_any(pods: &[Client], rpc: &str, request: Value) -> Value {
    let (mut pods, mut response) = (pods.iter().cycle(), None);
    eventually(rpc, async || {
        match pods.next().unwrap().try_call(rpc, request.clone()).await {
            Ok(answer) => response = Some(answer),
            // An error with no reason is the connection's.
            Err(status) => {
                assert!(matches!(reason_of(&status), None | Some(ErrorReason::ShuttingDown)), "{status}")
            }
        }
        response.is_some()
    })
    .await;
    response.unwrap()
}

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_turn_interrupts_no_tool_and_adds_no_continue() {
    let work = Duration::from_millis(100);
    let cluster = Cluster::with_model(move |request| match request.follows_tool() {
        true => Completion::say("do").pause(work).text("ne"),
        false => Completion::new().call("effect", json!({ "for": request.last_user_text() })),
    });
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("paid").pause(work)).config(REQUIRE_KEYS);
    let cluster =
        cluster.config("recovery.lease = '1h'").admissions(2).runners(2).recoveries(2).start().await;
    let key = Key::new(&cluster, "acme", &Scope::ALL).await;
    let pods = [0, 1].map(|index| Client::of(&cluster.admission(index)).showing(&key.secret));
    let (turns, rolled) = (Cell::new(0), Cell::new(false));
    let user = async |user: usize| {
        let session = format!("s{user}");
        call_any(&pods, "CreateSession", json!({ "sessionId": session })).await;
        for input in (0..).map(|turn| format!("{session}-{turn}")).take_while(|_| !rolled.get()) {
            let prompt = json!({ "sessionId": session, "inputId": input, "prompt": { "text": input } });
            call_any(&pods, "Prompt", prompt).await;
            let end = call_any(&pods, "Wait", json!({ "sessionId": session, "inputId": input })).await;
            assert_eq!(end["outcome"], "OUTCOME_ANSWERED", "{end}");
            turns.set(turns.get() + 1);
        }
    };
    let roll = async {
        for pod in [0, 1].map(|i| [cluster.runner(i), cluster.admission(i), cluster.recovery(i)]).concat() {
            let busy = cluster.tools.calls().count() + USERS;
            cluster.tools.calls().nth(busy).soon().await;
            pod.signal(Signal::SIGTERM);
            assert!(pod.exit().await.success());
            cluster.restart(&pod).await;
        }
        rolled.set(true);
    };

    tokio::join!(join_all((0..USERS).map(user)), roll);

    let (calls, requests) = (cluster.tools.calls().all(), cluster.model.requests().all());
    let distinct: HashSet<_> = calls.iter().map(|call| &call.body).collect();
    assert_eq!((calls.len(), distinct.len(), requests.len()), (turns.get(), turns.get(), 2 * turns.get()));
    for request in requests {
        assert!(!request.user_texts().contains(&"continue"));
        assert!(request.tool_results().iter().all(|result| *result == "paid"));
    }
}
