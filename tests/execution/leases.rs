//! A runner keeps its sessions while it lives, and can do no harm once it has lost them.

use crate::harness::*;

/// The first reply stalls at `stale` and then calls a tool. The second stalls at `fresh`.
fn two_owners(stale: &Gate, fresh: &Gate) -> Builder {
    let first = Completion::say("early ").wait(stale).text("stale").call("effect", "{}");
    Cluster::with_completions([first, Completion::say("fresh").wait(fresh)])
        .fixed_tool("effect", ToolResponse::ok("ok"))
}

async fn assert_only_the_new_owner_wrote(
    cluster: &Cluster,
    session: &Session,
    mut subscription: Subscription,
) {
    assert_eq!(subscription.until_turn_ends().await.outcome(), Outcome::Answered);
    assert_eq!(subscription.streamed(v1::DeltaKind::Text), "early fresh");
    assert_eq!(session.texts().await, ["go", "", "continue", "fresh"]);
    assert_eq!(session.calls().await, []);
    assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (2, 0));
}

#[tokio::test]
async fn an_owner_that_was_paused_through_a_takeover_commits_and_streams_nothing() {
    let (stale, fresh) = (Gate::new(), Gate::new());
    let cluster = two_owners(&stale, &fresh).start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    session.prompt("go").await;
    subscription.until_text("early ").await;

    cluster.runner(0).freeze().await;
    cluster.add("runner").await;
    subscription.until_text("fresh").await;
    let last_seq = session.get().await.last_seq;
    stale.open();
    cluster.runner(0).signal(Signal::SIGCONT);
    cluster.runner(0).until_idle().await;

    assert_eq!(session.get().await.last_seq, last_seq);
    fresh.open();
    assert_only_the_new_owner_wrote(&cluster, &session, subscription).await;
}

#[tokio::test]
async fn an_old_run_commits_nothing_when_its_own_process_is_the_new_owner() {
    let (stale, fresh) = (Gate::new(), Gate::new());
    let cluster = two_owners(&stale, &fresh).manual_recovery().start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    session.prompt("go").await;
    subscription.until_text("early ").await;

    cluster.db.expire_leases().await;
    assert_eq!(cluster.recover().await.continued, 1);
    subscription.until_text("fresh").await;
    cluster.model.requests().all()[0].hangup.wait().soon().await;
    stale.open();
    fresh.open();

    assert_only_the_new_owner_wrote(&cluster, &session, subscription).await;
    let starts = events_of!(session.events().await, ExecutionStarted);
    assert_eq!(starts[0].runner_id, starts[1].runner_id);
}

#[tokio::test]
async fn the_fence_alone_stops_an_owner_that_believes_in_its_lease() {
    let stale = Gate::new();
    let cluster = two_owners(&stale, &Gate::new()).manual_recovery().start().await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    stale.reached().soon().await;
    let last_seq = session.get().await.last_seq;

    // The first half of a takeover, which leaves the log where it is.
    cluster.db.execute("UPDATE executions SET fence = nextval('fences')").await;
    stale.open();
    cluster.runner(0).until_idle().await;

    assert_eq!(session.get().await.last_seq, last_seq);
    assert_eq!(cluster.tools.calls().count(), 0);
    assert_eq!(cluster.db.count("executions WHERE lease_ends_at > now()").await, 1);
}

#[tokio::test]
async fn a_runner_that_cannot_renew_starts_nothing_until_it_can() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([
        Completion::new().call("effect", "{}").wait(&gate),
        Completion::say("done"),
    ]);
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("ok")).config(r#"recovery.lease = "2s""#);
    let cluster = cluster.recoveries(0).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    let refuse_renewals = "
        CREATE SEQUENCE refusals;
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM nextval('refusals'); RETURN NULL; END $$;
        CREATE TRIGGER refuse BEFORE UPDATE OF lease_ends_at ON executions FOR EACH ROW EXECUTE FUNCTION refuse()";
    cluster.db.execute(refuse_renewals).await;
    let refusals = async || cluster.db.column::<i64>("SELECT last_value FROM refusals").await[0];
    let expired = async || cluster.db.count("executions WHERE lease_ends_at < now()").await == 1;
    eventually("the lease to run out", expired).await;

    gate.open();
    let before = refusals().await;
    eventually("more renewals to fail", async || refusals().await > before + 5).await;
    assert_eq!(cluster.tools.calls().count(), 0);

    cluster.db.execute("DROP TRIGGER refuse ON executions").await;
    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(cluster.tools.calls().count(), 1);
}

#[tokio::test]
async fn a_silent_model_and_a_silent_tool_outlast_many_leases() {
    let gate = Gate::new();
    let silent = Completion::new().wait(&gate).text("done");
    let cluster = Cluster::with_model(move |request| match request.last_user_text() {
        "tool" if !request.follows_tool() => Completion::new().call("slow", "{}"),
        _ => silent.clone(),
    });
    // A runner that stalls for two thirds of a lease loses it, and a busy machine stalls for two seconds.
    let cluster =
        cluster.fixed_tool("slow", ToolResponse::ok("ok").wait(&gate)).config(r#"recovery.lease = "6s""#);
    let cluster = cluster.runners(2).start().await;
    let sessions = [cluster.session("model").await, cluster.session("tool").await];
    for session in &sessions {
        session.prompt(&session.id).await;
    }
    gate.reached_by(2).soon().await;

    let old = "executions WHERE created_at < now() - interval '18 seconds'";
    eventually("both executions to outlast three leases", async || cluster.db.count(old).await == 2).await;
    gate.open();

    for session in &sessions {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered);
        assert_eq!(events_of!(session.events().await, ExecutionStarted).len(), 1);
    }
    assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (3, 1));
}
