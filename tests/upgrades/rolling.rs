//! Two builds side by side. The next one has a newer format, and uses it when a turn ends and for instructions.

use futures::future::join_all;
use tonic::{Code, Status};

use super::*;

const SESSIONS: usize = 12;
const TURNS: usize = 8;

async fn add_next(cluster: &Cluster, role: &'static str) -> Service {
    cluster.add_other(&needed("REWAKE_TEST_NEXT"), role).await
}

fn assert_sent_on(status: &Status) {
    assert_eq!(
        (status.code(), reason_of(status)),
        (Code::Unavailable, Some(ErrorReason::UpgradeUnderWay)),
        "{status}"
    );
}

/// As a client behind a load balancer: it tries the old pod first.
async fn converse(old: Session, new: Session) {
    for turn in 0..TURNS {
        let request = v1::PromptRequest { input_id: format!("{}-{turn}", old.id), ..old.request("use work") };
        if let Err(status) = old.client().prompt(request.clone()).soon().await {
            assert_sent_on(&status);
        }
        assert_eq!(new.answer(&new.send(request).await.input_id).await, "re: use work");
    }
}

/// Follows the session through the old pod until that sends it on, and then through the new one.
async fn follow(old: Session, new: Session) -> Vec<v1::Event> {
    let (mut events, request) =
        (Vec::new(), v1::SubscribeRequest { session_id: old.id.clone(), ..Default::default() });
    let has_all = |events: &[v1::Event]| events_of!(events, TurnEnded).len() == TURNS;
    let through_old = async {
        let mut stream = old.client().subscribe(request).await?.into_inner();
        while !has_all(&events) {
            if let Some(v1::subscribe_response::Kind::Event(event)) = stream.message().await?.unwrap().kind {
                assert!(event.kind.is_some(), "an old pod sent an emptied event");
                events.push(event);
            }
        }
        Ok::<_, Status>(())
    };
    if let Err(status) = through_old.soon().await {
        assert_sent_on(&status);
    }
    let mut subscription = new.subscribe_after(events.len() as i64, false).await;
    while !has_all(&events) {
        if let v1::subscribe_response::Kind::Event(event) = subscription.next().await {
            events.push(event);
        }
    }
    events
}

#[tokio::test]
#[ignore = "needs REWAKE_TEST_NEXT"]
async fn two_builds_serve_side_by_side_under_load() {
    let cluster = Cluster::with_model(echoing).fixed_tool("work", ToolResponse::ok("done")).start().await;
    let old = join_all((0..SESSIONS).map(async |number| cluster.session(&format!("s{number}")).await)).await;
    let admission = add_next(&cluster, "admission").await;
    add_next(&cluster, "runner").await;
    add_next(&cluster, "recovery").await;
    // Old pods can start on the new schema.
    cluster.restart(&cluster.recovery(0)).await;
    cluster.add("runner").await;
    let pairs = || old.iter().map(|session| (session.clone(), session.through(&admission)));

    let (followed, _) = tokio::join!(
        join_all(pairs().map(|(old, new)| follow(old, new))),
        join_all(pairs().map(|(old, new)| converse(old, new))),
    );

    for ((_, new), followed) in pairs().zip(followed) {
        let log = new.events().await;
        assert_eq!(followed, log[..followed.len()]);
        assert_eq!((events_of!(log, Quarantined), events_of!(log, Recovered)), (vec![], vec![]));
    }
    assert_eq!(cluster.tools.calls().count(), SESSIONS * TURNS);
}

#[tokio::test]
#[ignore = "needs REWAKE_TEST_NEXT"]
async fn old_pods_leave_a_newer_session_and_its_cached_state_alone() {
    let gate = Gate::new();
    let cluster = Cluster::with_model(echoing).fixed_tool("work", ToolResponse::ok("done").wait(&gate));
    let cluster = cluster.manual_recovery().runners(0).start().await;
    let (old, plain) = (cluster.session("s").await, cluster.session("plain").await);
    let (admission, runner) = (add_next(&cluster, "admission").await, add_next(&cluster, "runner").await);
    let new = old.through(&admission);
    new.ask("hello").await;
    let input = new.prompt("use work").await;
    gate.reached().soon().await;
    runner.kill().await;
    cluster.db.expire_leases().await;
    let row = async || {
        cluster.db.column::<String>("SELECT (xmin, cached_state)::text FROM sessions WHERE id = 's'").await
    };
    let before = row().await;

    let old_runner = cluster.add("runner").await;
    old_runner.wake(&old).await;
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    assert_sent_on(
        &old.client().get_session(v1::GetSessionRequest { session_id: "s".into() }).await.unwrap_err(),
    );
    assert_sent_on(
        &old.client().delete_session(v1::DeleteSessionRequest { session_id: "s".into() }).await.unwrap_err(),
    );
    let listed = old.client().list_sessions(v1::ListSessionsRequest::default()).await.unwrap().into_inner();
    let listed: Vec<_> =
        listed.sessions.iter().map(|session| (session.id.as_str(), session.status())).collect();
    assert_eq!(listed, [("plain", v1::SessionStatus::Idle), ("s", v1::SessionStatus::Unreadable)]);
    old_runner.until_idle().await;

    assert_eq!(row().await, before);
    assert_eq!(
        plain.through(&admission).ask("hello").await,
        "re: hello",
        "an old runner still serves the rest"
    );
    add_next(&cluster, "recovery").await.recovery_client().recover(v1::RecoverRequest {}).await.unwrap();
    let due = row().await;
    old_runner.wake(&old).await;
    cluster.recover().await;
    old_runner.until_idle().await;
    assert_eq!(row().await, due, "old pods leave it alone when it is due, too");
    add_next(&cluster, "runner").await;
    assert_eq!(new.answer(&input).await, "re: continue");
}

#[tokio::test]
#[ignore = "needs REWAKE_TEST_NEXT"]
async fn a_new_pod_does_not_write_what_the_sessions_runner_could_not_read() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_model(echoing).fixed_tool("work", ToolResponse::ok("done").wait(&gate)).start().await;
    let session = cluster.session("s").await.through(&add_next(&cluster, "admission").await);
    let input = session.prompt("use work").await;
    gate.reached().soon().await;
    let instruct = async || {
        let request = v1::SetInstructionsRequest { session_id: "s".into(), instructions: "Be brief.".into() };
        session.client().set_instructions(request).soon().await
    };

    assert_sent_on(&instruct().await.unwrap_err());
    gate.open();

    assert_eq!(session.answer(&input).await, "re: use work");
    session.wait().await;
    instruct().await.unwrap();
}
