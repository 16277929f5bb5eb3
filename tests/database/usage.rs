//! Reading usage while it is written.

use super::*;

fn record(session: &str, input_tokens: &str) -> String {
    format!(
        "INSERT INTO usage (tenant, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
                            provider_request_id, trace_id)
         VALUES ('default', '{session}', 1, '', '', '', '', '', 'step', {input_tokens}, '', '')"
    )
}

#[tokio::test]
async fn paging_skips_no_record_whose_commit_is_late() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let mut client = cluster.admission(0).admission_client();
    let mut late = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(record("a", "1"))).execute(&mut *late).await.unwrap();
    for session in ["b", "c"] {
        cluster.db.execute(&record(session, "1")).await;
    }
    // Another application's open transaction holds nothing up.
    let mut foreign = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("CREATE TABLE theirs ()").execute(&mut *foreign).await.unwrap();

    let paging = async {
        let (mut request, mut seen) =
            (v1::ListUsageRequest { page_size: 1, ..Default::default() }, Vec::new());
        loop {
            let page = client.list_usage(request.clone()).await.unwrap().into_inner();
            seen.extend(page.records.into_iter().map(|record| record.session_id));
            if page.next_page_token.is_empty() {
                return seen;
            }
            request.page_token = page.next_page_token;
        }
    };
    let commit = async {
        let has_looked = "pg_stat_activity WHERE datname = current_database() AND application_name = 'rewake'
                          AND query LIKE '%pg_locks%' AND query_start > (SELECT max(created_at) FROM usage)";
        eventually("the reader to have begun", async || cluster.db.count(has_looked).await > 0).await;
        late.commit().await.unwrap();
    };
    let (seen, ()) = async { tokio::join!(paging, commit) }.soon().await;

    assert_eq!(seen, ["a", "b", "c"]);
}

#[tokio::test]
async fn the_server_sums_what_is_known_and_counts_what_is_not() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let sum = async |session: &str, start_time| {
        let request = v1::SumUsageRequest { session_id: session.into(), start_time, ..Default::default() };
        cluster.admission(0).admission_client().sum_usage(request).soon().await.unwrap().into_inner()
    };
    let total = |sum, unknown_requests| Some(v1::TokenTotal { sum, unknown_requests });
    for tokens in ["3", "4", "NULL"] {
        cluster.db.execute(&record("a", tokens)).await;
    }

    let first = sum("", None).await;
    assert_eq!((first.requests, first.input_tokens, first.output_tokens), (3, total(7, 1), total(0, 3)));

    for _ in 0..2 {
        cluster.db.execute(&record("b", &i64::MAX.to_string())).await;
    }
    let next = sum("", first.end_time).await;
    assert_eq!((next.requests, next.input_tokens), (2, total(i64::MAX, 0)));
    assert_eq!(sum("a", None).await.input_tokens, first.input_tokens);
}
