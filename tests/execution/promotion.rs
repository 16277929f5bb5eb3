//! When steers and queued inputs reach the model, and how many steps they get.

use crate::harness::*;

/// Calls `work` for as long as it may.
fn eager(request: &ModelRequest) -> Completion {
    if request.tools_off { Completion::say("done") } else { Completion::new().call("work", "{}") }
}

fn tools_off(cluster: &Cluster) -> Vec<bool> {
    cluster.model.requests().all().iter().map(|request| request.tools_off).collect()
}

#[tokio::test]
async fn steers_join_the_turn_at_the_next_step_boundary_in_admission_order() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("working").call("work", "{}"), Completion::say("done")]);
    let cluster = cluster.fixed_tool("work", ToolResponse::ok("ok").wait(&gate)).start().await;
    let session = cluster.session("s").await;
    let mut inputs = vec![session.prompt("first").await];
    gate.reached().soon().await;

    // The ids sort against the order of admission.
    for id in ["c", "b", "a"] {
        inputs.push(
            session.send(v1::PromptRequest { input_id: id.into(), ..session.request(id) }).await.input_id,
        );
    }
    assert_eq!(session.texts().await, ["first", "working"]);
    gate.open();
    session.wait().await;

    assert_eq!(session.texts().await, ["first", "working", "c", "b", "a", "done"]);
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["first", "c", "b", "a"]);
    let turns = events_of!(session.events().await, TurnEnded);
    assert_eq!(turns.into_iter().map(|turn| turn.input_ids).collect::<Vec<_>>(), [inputs]);
}

#[tokio::test]
async fn steers_that_arrive_during_the_final_reply_make_one_new_turn() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("one").wait(&gate), Completion::say("two")]).start().await;
    let session = cluster.session("s").await;
    let first = session.prompt("first").await;
    gate.reached().soon().await;

    let steers = vec![session.prompt("a").await, session.prompt("b").await];
    gate.open();
    session.wait().await;

    assert_eq!(session.texts().await, ["first", "one", "a", "b", "two"]);
    let turns = events_of!(session.events().await, TurnEnded);
    assert_eq!(turns.into_iter().map(|turn| turn.input_ids).collect::<Vec<_>>(), [vec![first], steers]);
}

#[tokio::test]
async fn queued_inputs_wait_until_the_session_would_go_idle_and_go_one_at_a_time() {
    let gate = Gate::new();
    let cluster = Cluster::with_model(|request| match request.index {
        0 => Completion::say("working").call("work", "{}"),
        _ => Completion::say(format!("re: {}", request.last_user_text())),
    });
    let cluster = cluster.fixed_tool("work", ToolResponse::ok("ok").wait(&gate)).start().await;
    let session = cluster.session("s").await;
    session.prompt("first").await;
    gate.reached().soon().await;

    session.queue("older").await;
    session.queue("newer").await;
    gate.open();
    session.wait().await;

    let expected = ["first", "working", "re: first", "older", "re: older", "newer", "re: newer"];
    assert_eq!(session.texts().await, expected);
}

#[tokio::test]
async fn a_steer_goes_ahead_of_an_older_queued_input() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("ok").wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    session.prompt("first").await;
    gate.reached().soon().await;

    session.queue("queued").await;
    session.prompt("steer").await;
    gate.open();
    session.wait().await;

    assert_eq!(session.texts().await, ["first", "ok", "steer", "ok", "queued", "ok"]);
}

#[tokio::test]
async fn a_held_steer_causes_no_step_and_joins_the_next_that_runs() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("ok").wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    session.prompt("first").await;
    gate.reached().soon().await;

    let held = session.hold("held").await;
    gate.open();
    session.wait().await;
    assert_eq!(session.input(&held).await.state(), InputState::Held);

    session.ask("second").await;
    assert_eq!(session.texts().await, ["first", "ok", "held", "second", "ok"]);
}

#[tokio::test]
async fn the_last_allowed_step_of_each_turn_has_tool_use_switched_off() {
    let cluster = Cluster::with_model(eager).fixed_tool("work", ToolResponse::ok("ok"));
    let cluster = cluster.config("agents.default.max_steps = 3").start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("first").await, "done");
    assert_eq!(session.ask("second").await, "done");

    assert_eq!(tools_off(&cluster), [false, false, true, false, false, true]);
}

#[tokio::test]
async fn a_steer_resets_the_step_allowance() {
    let gate = Gate::new();
    let second = ToolResponse::ok("ok").wait(&gate);
    let work =
        move |call: &ToolRequest| if call.index == 1 { second.clone() } else { ToolResponse::ok("ok") };
    let cluster = Cluster::with_model(eager).tool("work", work);
    let cluster = cluster.config("agents.default.max_steps = 3").start().await;
    let session = cluster.session("s").await;
    session.prompt("first").await;
    gate.reached().soon().await;

    let steer = session.prompt("more").await;
    gate.open();

    assert_eq!(session.answer(&steer).await, "done");
    assert_eq!(tools_off(&cluster), [false, false, false, false, true]);
}

#[tokio::test]
async fn calls_made_in_the_last_allowed_step_fail_without_running() {
    let cluster = Cluster::with_completions([Completion::new().call("work", "{}"), Completion::say("fine")]);
    let cluster = cluster.fixed_tool("work", ToolResponse::ok("ok")).config("agents.default.max_steps = 1");
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;

    let end = session.wait_for(&session.prompt("go").await).await;

    assert_eq!(end.outcome(), Outcome::Failed);
    assert_eq!(end.error.unwrap().reason(), ErrorReason::StepLimit);
    assert_eq!(session.calls().await[0].error().reason(), ErrorReason::StepLimit);
    assert_eq!(cluster.tools.calls().count(), 0);
    assert_eq!(session.ask("again").await, "fine");
}

#[tokio::test]
async fn on_a_full_runner_a_session_with_a_queue_gives_way_after_each_turn() {
    // A pull skips a wake that Recovery is sending again, which would change the order.
    let cluster = Cluster::builder().runners(0).recoveries(0).config("runner.max_sessions = 1").start().await;
    let (busy, other) = (cluster.session("busy").await, cluster.session("other").await);
    for text in ["one", "two", "three"] {
        busy.send(v1::PromptRequest { delivery: v1::Delivery::Queue.into(), ..busy.request(text) }).await;
    }
    other.prompt("other").await;

    cluster.add("runner").await;
    busy.wait().await;

    let order: Vec<_> =
        cluster.model.requests().all().iter().map(|it| it.last_user_text().to_owned()).collect();
    assert!(order[..2].contains(&"other".to_owned()), "{order:?}");
}
