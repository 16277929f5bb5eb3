//! Whether a lost turn goes on, and with what.

use super::{support::*, *};

#[tokio::test]
async fn a_claim_behind_a_newer_assistant_message_is_cleared_with_no_continuation() {
    let cluster = stalling_on_go().start().await;
    let session = crashed(&cluster, &["s"]).await.remove(0);
    let newer =
        "INSERT INTO messages SELECT tenant, session_id, last_seq + 1, 'newer', 'assistant' FROM executions";
    cluster.db.execute(newer).await;

    assert_eq!(cluster.recover().await, v1::RecoverResponse { cleared: 1, ..Default::default() });

    assert_eq!((cluster.db.count("executions").await, cluster.db.count("recoveries").await), (0, 0));
    let states: Vec<_> = session.inputs().await.iter().map(v1::Input::state).collect();
    assert_eq!(states, [InputState::Failed]);
    assert_eq!(session.status().await, SessionStatus::Idle);
}

#[tokio::test]
async fn a_recovered_run_starts_with_its_continuation_alone_on_the_model_selected_now() {
    let replies = [
        Completion::new().wait(&Gate::new()),
        Completion::new().call("quick", "{}"),
        Completion::say("done"),
    ];
    let cluster = Cluster::with_completions(replies).fixed_tool("quick", ToolResponse::ok("ok"));
    let cluster = cluster.manual_recovery().start().await;
    let session = cluster.session("s").await;
    crash_in_first_reply(&cluster, &session).await;
    let held = session.hold("held").await;
    session.prompt("steer").await;
    session.queue("queued").await;
    assert_eq!(settle(&cluster).await, (1, 0));
    let model = v1::ModelRef { provider: "local".into(), model: "other".into(), ..Default::default() };
    let switch = v1::SwitchModelRequest { session_id: session.id.clone(), model: Some(model) };
    session.client().switch_model(switch).await.unwrap();

    replace_runner(&cluster).await;
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);

    let requests = cluster.model.requests().all();
    let texts: Vec<_> = requests.iter().map(|request| request.user_texts().join(" ")).collect();
    assert_eq!(texts, ["go", "go continue", "go continue steer", "go continue steer queued"]);
    assert_eq!([&requests[0].model, &requests[1].model], ["scripted", "other"]);
    assert_eq!(session.input(&held).await.state(), InputState::Held);
}
