//! How a runner's slots are shared among tenants.

use super::*;

/// Makes 9,999 more of the due session "s".
const COPIES: &str = "
    CREATE TEMP TABLE copies AS SELECT 'copy' || n AS copy FROM generate_series(1, 9999) n;
    INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state)
        SELECT tenant, copy, subject, labels, context, seq, status, cached_state FROM sessions, copies;
    INSERT INTO log SELECT tenant, copy, last_seq, commit_id, events FROM log, copies;
    INSERT INTO wakes (tenant, session_id, kind) SELECT tenant, copy, kind FROM wakes, copies";

#[tokio::test]
async fn a_tenants_prompt_takes_the_next_free_slot_from_ten_thousand_older_ones() {
    let (first, rest) = (Gate::new(), Gate::new());
    let cluster = Cluster::with_completions([
        Completion::say("done").wait(&first),
        Completion::say("done").wait(&rest),
    ]);
    let cluster = cluster.config(REQUIRE_KEYS).config("runner.max_sessions = 4");
    let cluster = cluster.runners(0).recoveries(0).start().await;
    let (busy, quiet) = (Client::tenant(&cluster, "busy").await, Client::tenant(&cluster, "quiet").await);
    busy.prompt("s", "backlog").await;
    cluster.db.execute(COPIES).await;
    assert_eq!(cluster.db.count("wakes").await, 10_000);
    cluster.add("runner").await;
    cluster.model.requests().nth(3).soon().await;
    // Had its wakes filled the slots, the runner's first pull could still be under way, and take the next one.
    cluster.add("recovery").await;
    eventually("wakes to be sent again", async || cluster.db.count("wakes WHERE attempts > 0").await > 0)
        .await;

    quiet.prompt("s", "my turn").await;
    // A pull skips a wake while Recovery stamps it.
    cluster.db.execute("UPDATE wakes SET retry_at = now() + interval '1 hour' WHERE tenant = 'quiet'").await;
    first.open();

    assert_eq!(cluster.model.requests().nth(4).soon().await.last_user_text(), "my turn");
    rest.open();
    quiet.until_answered("s").await;
}

#[tokio::test]
async fn a_tenant_at_its_most_sessions_waits_while_others_run_and_loses_nothing() {
    let gate = Gate::new();
    let held = Completion::say("done").wait(&gate);
    let cluster =
        Cluster::with_completions([held.clone(), held, Completion::say("done")]).config(REQUIRE_KEYS);
    let cluster = cluster.config("runner.max_sessions_per_tenant = 2").start().await;
    let (busy, quiet) = (Client::tenant(&cluster, "busy").await, Client::tenant(&cluster, "quiet").await);
    let sessions = ["a", "b", "c", "d", "e"];
    for session in sessions {
        busy.prompt(session, "many").await;
    }
    gate.reached_by(2).soon().await;

    quiet.prompt("s", "one").await;
    quiet.until_answered("s").await;

    assert_eq!((cluster.model.requests().count(), cluster.db.count("wakes").await), (3, 3));
    gate.open();
    for session in sessions {
        busy.until_answered(session).await;
    }
    assert_eq!(cluster.model.requests().count(), 6);
}
