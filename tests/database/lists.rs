//! What lists cost, counted in the rows that Postgres reads for them.

use super::*;

const ROWS: i64 = 20_000;
/// Copies of the session "s", with usage and requests. Only the oldest or newest few match each filter.
const FILL: &str = "
    INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state, waits_for, stop_outcome,
                          stop_reason, stopped_at)
    SELECT tenant, n, 'user' || n, labels, context, seq,
           coalesce((ARRAY['due', 'running', 'parked', 'quarantined'])[n], 'idle'), cached_state,
           CASE WHEN n = 3 THEN 'reply' END, CASE WHEN n = 5 THEN 'failed' END, CASE WHEN n = 5 THEN 100 END,
           CASE WHEN n = 5 THEN now() END
    FROM sessions, generate_series(1, $ROWS) AS n;
    INSERT INTO wakes (tenant, session_id, kind) VALUES ('default', '1', 'ordinary');
    INSERT INTO executions (tenant, session_id, id, owner, lease_ends_at, phase, last_seq, quarantine_reason)
    VALUES ('default', '2', 'e2', 'r', now() + '1 day', 'ready', 1, NULL),
           ('default', '4', 'e4', 'r', now() + '1 day', 'ready', 1, 'broken');
    INSERT INTO usage (tenant, session_id, seq, subject, agent, provider, model, variant, purpose,
                       provider_request_id, trace_id, created_at)
    SELECT 'default', n, 1, 'user' || n, '', '', '', '', 'step', '', '', '2020-01-01Z'::timestamptz + n * interval '1 s'
    FROM generate_series(1, $ROWS) AS n;
    INSERT INTO requests (tenant, id, session_id, seq, call_seq, kind, tool, state, reply_digest, created_at)
    SELECT 'default', n, n, 1, 1, 'approval', 'common', 'approved', '', '2020-01-01Z'::timestamptz + n * interval '1 s'
    FROM generate_series(1, $ROWS) AS n;
    ANALYZE";

/// A connection reports its counts as it closes.
async fn flush_counts(cluster: &Cluster) {
    let close = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
                 WHERE datname = current_database() AND pid <> pg_backend_pid()";
    cluster.db.execute(close).await;
}

#[tokio::test]
async fn no_list_reads_a_whole_table() {
    let cluster = Cluster::builder().runners(0).manual_recovery().start().await;
    cluster.session("s").await;
    cluster.db.execute(&FILL.replace("$ROWS", &ROWS.to_string())).await;
    let late = "2020-01-01T05:33:15Z";
    let lists: [(&[&str], usize); 21] = [
        (&["sessions", "--status", "due"], 1),
        (&["sessions", "--status", "running"], 1),
        (&["sessions", "--status", "parked"], 1),
        (&["sessions", "--status", "quarantined"], 1),
        (&["sessions", "--subject", "user7"], 1),
        (&["sessions", "--label", "a=b"], 0),
        (&["sessions", "--outcome", "failed"], 0),
        (&["sessions", "--status", "idle", "--reason", "model-unavailable"], 0),
        (&["sessions", "--since", late], 0),
        (&["usage", "--since", late], 6),
        (&["usage", "--until", "2020-01-01T00:00:03Z"], 2),
        (&["usage", "--total", "--since", late], 1),
        (&["usage", "--subject", "user19999"], 1),
        (&["usage", "19999"], 1),
        (&["budgets", "set", "--subject", "user19999", "--tokens", "5"], 1),
        (&["budgets", "list"], 1),
        (&["requests"], 0),
        (&["requests", "--state", "declined"], 0),
        (&["requests", "--all", "--kind", "question"], 0),
        (&["requests", "--all", "--tool", "rare"], 0),
        (&["requests", "--all", "--since", "2021-01-01"], 0),
    ];

    for (list, lines) in lists {
        let output = cluster.cli(&[list, &["--json"]].concat()).await;
        assert!(output.status.success() && output.stdout.lines().count() == lines, "{list:?}: {output:?}");
    }
    let status = cluster.recovery(0).recovery_client().get_status(v1::GetStatusRequest {}).await;
    assert_eq!(status.unwrap().into_inner().parked, 1);
    for by_activity in [false, true] {
        let request = v1::ListSessionsRequest { by_activity, ..Default::default() };
        let page = cluster.admission(0).admission_client().list_sessions(request).await.unwrap();
        assert_eq!(page.into_inner().sessions.len(), 100);
    }

    flush_counts(&cluster).await;
    let read = "SELECT relname || ' ' || rows
                FROM (SELECT relname, seq_tup_read AS rows FROM pg_stat_user_tables UNION ALL
                      SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes) AS reads WHERE rows >= 100";
    let read: Vec<String> = cluster.db.column(read).await;
    assert!(
        read.iter().any(|line| line.starts_with("sessions_without_caller")),
        "nothing was counted: {read:?}"
    );
    assert!(
        read.iter().all(|line| line.split_once(' ').unwrap().1.parse::<i64>().unwrap() < ROWS / 20),
        "{read:?}"
    );
}

#[tokio::test]
async fn answered_turns_update_their_session_in_the_heap_alone_but_for_the_time_of_each_prompt() {
    let cluster = Cluster::builder().recoveries(0).start().await;
    let session = cluster.session("s").await;
    for text in ["one", "two"] {
        session.ask(text).await;
    }

    flush_counts(&cluster).await;

    let updates =
        "SELECT unnest(ARRAY[n_tup_upd, n_tup_hot_upd]) FROM pg_stat_user_tables WHERE relname = 'sessions'";
    let commits = cluster.db.count("log").await;
    assert_eq!(cluster.db.column::<i64>(updates).await, [commits + 2, commits]);
}
