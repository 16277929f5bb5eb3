//! The record that each model request leaves.

use rewake_scripted_model::Usage;
use v1::ListUsageRequest;

use super::support::*;
use crate::harness::*;

const USED: Usage = Usage { input: 100, output: 20, cached: 60, reasoning: 5 };

async fn list(cluster: &Cluster, request: ListUsageRequest) -> v1::ListUsageResponse {
    cluster.admission(0).admission_client().list_usage(request).soon().await.unwrap().into_inner()
}

async fn records(cluster: &Cluster, session: &Session) -> Vec<v1::UsageRecord> {
    list(cluster, ListUsageRequest { session_id: session.id.clone(), ..Default::default() }).await.records
}

async fn session_for(cluster: &Cluster, subject: &str) -> Session {
    let request = v1::CreateSessionRequest { subject: subject.into(), ..Default::default() };
    let created = cluster.admission(0).admission_client().create_session(request).soon().await.unwrap();
    Session::at(&cluster.admission(0), &created.get_ref().id)
}

#[tokio::test]
async fn each_attempt_leaves_a_record_without_content_that_sql_can_sum() {
    let replies = [
        Completion::error(500, "private").header("x-request-id", "req_1"),
        Completion::say("private").usage(USED).header("request-id", "req_2"),
        Completion::error(429, "private").header("x-request-id", "req_3"),
        Completion::say("private").usage(USED).header("x-request-id", "req_4"),
    ];
    let cluster = replying_in_each_format(replies).start().await;
    for api in APIS {
        let session = session_for(&cluster, "ada").await;
        switch(&session, api, "m").await;
        session.ask("private").await;
        compact(&session).await;
        let records = records(&cluster, &session).await;
        let kinds: Vec<_> = records.iter().map(|it| (&*it.provider_request_id, it.purpose())).collect();
        let (step, summary) = (v1::UsagePurpose::Step, v1::UsagePurpose::Summary);
        assert_eq!(kinds, [("req_1", step), ("req_2", step), ("req_3", summary), ("req_4", summary)]);
        for (record, answered) in records.iter().zip([false, true, false, true]) {
            assert_eq!((&*record.subject, &*record.agent), ("ada", "default"));
            assert_eq!(record.model.as_ref().unwrap().to_string(), format!("{api}/m"));
            let it = record.usage.unwrap();
            let counts = [it.input_tokens, it.output_tokens, it.cache_read_tokens, it.reasoning_tokens];
            assert_eq!(counts, [100, 20, 60, 5].map(|count| answered.then_some(count)), "{api}");
        }
    }
    let documented =
        include_str!("../../docs/prompts.md").split("```").find_map(|block| block.strip_prefix("sql"));
    let documented = documented.unwrap().replace(';', "");
    let sums = format!("({documented}) sums WHERE (input, cached, output, unreported) = (200, 120, 40, 2)");
    assert_eq!(cluster.db.count(&sums).await, 3);
    assert_eq!(cluster.db.count("usage WHERE usage::text LIKE '%private%'").await, 0);
}

#[tokio::test]
async fn an_unknown_count_is_not_zero() {
    let cluster =
        replying_in_each_format([Completion::say("a"), Completion::say("b").usage(Usage::default())])
            .start()
            .await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        session.ask("one").await;
        session.ask("two").await;
        let counts: Vec<_> = records(&cluster, &session).await.iter().map(|it| it.usage.unwrap()).collect();
        assert_eq!(counts[0], v1::Usage::default(), "{api}");
        assert_eq!((counts[1].input_tokens, counts[1].cache_write_tokens), (Some(0), None), "{api}");
    }
    assert_eq!(cluster.db.count("usage WHERE input_tokens IS NULL").await, 3);
}

#[tokio::test]
async fn an_interrupted_or_lost_attempt_leaves_a_record_too() {
    let gate = Gate::new();
    let stalled = Completion::say("a").wait(&gate);
    let replies = [stalled.clone(), stalled, Completion::say("done").usage(USED)];
    let cluster = Cluster::with_completions(replies).manual_recovery().start().await;
    let session = cluster.session("s").await;
    session.prompt("one").await;
    gate.reached().soon().await;
    session.interrupt().await;
    session.wait().await;
    let input = session.prompt("two").await;
    gate.reached_by(2).soon().await;
    cluster.restart(&cluster.runner(0)).await;
    cluster.db.expire_leases().await;
    cluster.recover().await;
    session.answer(&input).await;

    let records = records(&cluster, &session).await;
    let counts: Vec<_> = records.iter().map(|it| it.usage.unwrap().input_tokens).collect();
    assert_eq!(counts, [None, None, Some(100)]);
    assert!(records[0].trace_id != records[1].trace_id && records[1].trace_id == records[2].trace_id);
}

#[tokio::test]
async fn a_record_has_the_trace_of_the_prompt_that_caused_it() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    let given = ["a".repeat(32), "b".repeat(32), "0".repeat(32), "malformed".into()];
    for trace in &given {
        let queued = v1::PromptRequest { delivery: v1::Delivery::Queue.into(), ..session.request("go") };
        let mut request = tonic::Request::new(queued);
        request
            .metadata_mut()
            .insert("traceparent", format!("00-{trace}-00f067aa0ba902b7-01").parse().unwrap());
        session.client().prompt(request).soon().await.unwrap();
    }
    cluster.add("runner").await;
    session.wait().await;
    let traces: Vec<_> = records(&cluster, &session).await.into_iter().map(|it| it.trace_id).collect();
    assert_eq!((traces.len(), &traces[..2]), (4, &given[..2]));
    assert!(traces[2..].iter().all(|new| new.len() == 32 && !given.contains(new)), "{traces:?}");
}

#[tokio::test]
async fn records_are_paged_and_filtered() {
    let cluster = Cluster::builder().start().await;
    let sessions = [session_for(&cluster, "ada").await, session_for(&cluster, "").await];
    for turn in 0..5 {
        sessions[turn % 2].ask("go").await;
    }
    let all = list(&cluster, ListUsageRequest::default()).await.records;
    let mut request = ListUsageRequest { page_size: 2, ..Default::default() };
    for expected in all.chunks(2) {
        let page = list(&cluster, request.clone()).await;
        assert_eq!((&*page.records, page.next_page_token.is_empty()), (expected, expected.len() == 1));
        request.page_token = page.next_page_token;
    }
    let filters = [
        (ListUsageRequest { subject: Some("ada".into()), ..Default::default() }, &[0, 2, 4][..]),
        (ListUsageRequest { subject: Some(String::new()), ..Default::default() }, &[1, 3]),
        (
            ListUsageRequest {
                start_time: all[1].create_time,
                end_time: all[3].create_time,
                ..Default::default()
            },
            &[1, 2],
        ),
    ];
    for (filter, indexes) in filters {
        let expected: Vec<_> = indexes.iter().map(|index| all[*index].clone()).collect();
        assert_eq!(list(&cluster, filter).await.records, expected);
    }
}

#[tokio::test]
async fn a_fork_copies_no_record() {
    let cluster = Cluster::with_completions([Completion::say("a").usage(USED)]).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    let fork = fork(&session).await;
    assert_eq!(records(&cluster, &fork).await, []);
    fork.ask("two").await;
    assert_eq!((records(&cluster, &fork).await.len(), cluster.db.count("usage").await), (1, 2));
}

#[tokio::test]
async fn a_request_id_and_counts_that_postgres_cannot_hold_do_not_fail_the_turn() {
    let odd = Completion::new().raw("data: {\"id\":\"a\\u0000b\",\"choices\":[]}\n\n").text("fine");
    let cluster = Cluster::with_completions([odd.usage(Usage { input: u64::MAX, ..USED })]).start().await;
    let session = cluster.session("s").await;
    assert_eq!(session.ask("go").await, "fine");
    assert_eq!(records(&cluster, &session).await.len(), 1);
}
