//! Claims, on a session's own tools.

use futures::future::join_all;
use rewake_session::MAX_CLAIMS;

use super::*;

/// Parks a new session on calls to its own tool. Returns it with its input and the requests' ids.
async fn park<const N: usize>(cluster: &Cluster, id: &str) -> (Session, String, [String; N]) {
    let session = Session::at(&cluster.admission(0), id);
    let create = v1::CreateSessionRequest {
        session_id: id.into(),
        subject: "customer-7".into(),
        context: [("region".into(), "eu".into())].into(),
        client_tools: tools(&["screen"]),
        ..Default::default()
    };
    session.client().create_session(create).soon().await.unwrap();
    let input = session.prompt(&format!("use{}", " screen".repeat(N))).await;
    let requests: Vec<_> = session.parked().await.into_iter().map(|request| request.id).collect();
    (session, input, requests.try_into().unwrap())
}

#[tokio::test]
async fn of_many_who_claim_a_call_one_gets_it_and_only_that_one_can_reply() {
    let cluster = builder().admissions(2).start().await;
    let (session, input, [request]) = park(&cluster, "s").await;

    let claims = join_all((0..20).map(async |n| {
        session.through(&cluster.admission(n % 2)).claim(&request, &format!("c{n}"), false).await
    }))
    .await;

    let (won, lost): (Vec<_>, Vec<_>) = claims.into_iter().zip(0..).partition(|(claim, _)| claim.is_ok());
    let [(Ok(claim), winner)] = &won[..] else { panic!("{won:?}") };
    lost.into_iter().for_each(|(claim, _)| _ = assert_reason(claim, ErrorReason::CallClaimed));
    assert_eq!((&*claim.subject, &*claim.context["region"]), ("customer-7", "eu"));
    assert_eq!(claim.trace_parent, session.events().await[2].trace_parent);
    assert_eq!(claim.request.as_slice(), session.requests().await);
    for reply in [output("forged"), decline("no")] {
        assert_reason(session.finish(&request, "", reply).await, ErrorReason::CallClaimed);
    }
    assert_reason(session.finish(&request, "other", output("forged")).await, ErrorReason::ClaimLost);
    // The second is a retry.
    for _ in 0..2 {
        let closed = session.finish(&request, &format!("c{winner}"), output("shown")).await.unwrap();
        assert_eq!((closed.state(), closed.claimed), (RequestState::Answered, false));
    }
    assert_eq!(session.answer(&input).await, "shown");
    assert_reason(session.claim(&request, "late", false).await, ErrorReason::RequestClosed);
    assert_eq!(cluster.db.count("open_calls").await, 0);
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_claim_whose_acknowledgement_was_lost_is_found_again_and_renewed() {
    let cluster = builder().manual_recovery().start().await;
    let (session, input, [request]) = park(&cluster, "s").await;
    let dying = cluster.add_with_env("admission", &[("REWAKE_FAULTS", "after:CallClaimed=kill")]).await;

    session.through(&dying).claim(&request, "mine", false).await.unwrap_err();
    cluster.db.expire_claims().await;
    session.claim(&request, "mine", false).await.unwrap();

    assert_eq!(cluster.recover().await.lapsed_calls, 0);
    session.finish(&request, "mine", output("shown")).await.unwrap();
    assert_eq!(session.answer(&input).await, "shown");
    assert_eq!(events_of!(session.events().await, CallClaimed).len(), 1);
}

#[tokio::test]
async fn a_claim_that_is_not_renewed_lapses_by_itself_and_the_model_is_told_that_the_outcome_is_unknown() {
    let cluster = builder().config(r#"recovery.claim_lease = "500ms""#).start().await;
    let (session, input, [request]) = park(&cluster, "s").await;

    session.claim(&request, "mine", false).await.unwrap();

    assert!(session.answer(&input).await.contains("unknown"));
    assert!(session.calls().await[0].outcome().outcome_unknown);
    assert_eq!(session.requests().await[0].state(), RequestState::Lapsed);
    assert_reason(session.finish(&request, "mine", output("late")).await, ErrorReason::RequestClosed);
    assert_reason(session.claim(&request, "other", true).await, ErrorReason::RequestClosed);
    assert_eq!(renew(&session, &[(&request, "mine")]).await, [request]);
}

#[tokio::test]
async fn one_heartbeat_renews_claims_across_sessions_and_only_those_that_it_names() {
    let cluster = builder().manual_recovery().start().await;
    let (one, _, [first, forgotten]) = park(&cluster, "one").await;
    let (other, _, [second]) = park(&cluster, "other").await;
    for (session, request) in [(&one, &first), (&one, &forgotten), (&other, &second)] {
        session.claim(request, "c", false).await.unwrap();
    }
    cluster.db.expire_claims().await;

    assert_eq!(renew(&one, &[(&first, "c"), (&second, "c"), (&forgotten, "wrong")]).await, [&*forgotten]);

    assert_eq!(cluster.recover().await.lapsed_calls, 1);
    let claimed: Vec<_> =
        one.requests().await.iter().map(|request| (request.state(), request.claimed)).collect();
    assert_eq!(claimed, [(RequestState::Open, true), (RequestState::Lapsed, false)]);
}

#[tokio::test]
async fn an_idempotent_call_is_offered_again_a_bounded_number_of_times_and_earlier_claims_are_fenced_out() {
    let cluster = builder().start().await;
    let (session, input, [request]) = park(&cluster, "s").await;

    for claim in 0..MAX_CLAIMS {
        assert_eq!(session.parked().await[0].id, request);
        session.claim(&request, &format!("c{claim}"), true).await.unwrap();
        let earlier = format!("c{}", claim.wrapping_sub(1));
        assert_reason(session.finish(&request, &earlier, output("stale")).await, ErrorReason::ClaimLost);
        lapse(&cluster).await;
    }

    session.answer(&input).await;
    assert!(session.calls().await[0].outcome().outcome_unknown);
}

#[tokio::test]
async fn a_failure_after_a_lapse_does_not_pass_for_a_call_that_had_no_effect() {
    let cluster = builder().start().await;
    let (session, _, [again, once]) = park(&cluster, "s").await;
    session.claim(&again, "first", true).await.unwrap();
    lapse(&cluster).await;

    for request in [again, once] {
        session.claim(&request, "last", true).await.unwrap();
        session.finish(&request, "last", failure("no display")).await.unwrap();
    }

    let unknown: Vec<_> = session.calls().await.iter().map(|call| call.outcome().outcome_unknown).collect();
    assert_eq!(unknown, [true, false]);
}

#[tokio::test]
async fn interrupt_deletion_and_timeout_end_a_claim() {
    let cluster = builder().start().await;
    let (interrupted, _, [first]) = park(&cluster, "interrupted").await;
    let (deleted, _, [second]) = park(&cluster, "deleted").await;
    interrupted.claim(&first, "c", false).await.unwrap();
    deleted.claim(&second, "c", false).await.unwrap();

    interrupted.interrupt().await;
    deleted
        .client()
        .delete_session(v1::DeleteSessionRequest { session_id: deleted.id.clone() })
        .await
        .unwrap();

    assert_eq!(renew(&interrupted, &[(&first, "c"), (&second, "c")]).await.len(), 2);
    assert!(interrupted.calls().await[0].outcome().outcome_unknown);

    cluster.configure(r#"agents.default.request_timeout = "10s""#);
    cluster.restart(&cluster.runner(0)).await;
    let (slow, input, [third]) = park(&cluster, "slow").await;
    slow.claim(&third, "c", true).await.unwrap();
    assert!(slow.answer(&input).await.contains("did not finish in time"));
    assert_eq!(renew(&slow, &[(&third, "c")]).await, [third]);
    assert_eq!(cluster.db.count("open_calls").await, 0);
}

#[tokio::test]
async fn wait_names_only_the_requests_that_nobody_has_claimed() {
    let cluster = builder().start().await;
    let (session, _, [claimed, free]) = park(&cluster, "s").await;

    session.claim(&claimed, "c", false).await.unwrap();

    assert_eq!(session.parked().await.iter().map(|request| &request.id).collect::<Vec<_>>(), [&free]);
    assert_eq!(session.send(session.request("next")).await.waiting_on_request_ids, [free]);
}

#[tokio::test]
async fn a_timeout_ends_a_claim_while_another_call_keeps_the_session_running() {
    let cluster = builder().fixed_tool("slow", ToolResponse::ok("late").wait(&Gate::new()));
    let cluster = cluster.config(r#"agents.default.request_timeout = "10s""#).start().await;
    let mut worker = Worker::join(&cluster.admission(0), &["run"], 1).await;
    let session = cluster.session("s").await;
    session.prompt("use run slow").await;

    let id = worker.claim(&session, false).await;

    eventually("the claim to end", async || !renew(&session, &[(&id, &id)]).await.is_empty()).await;
    assert_eq!(session.status().await, SessionStatus::Running);
}

#[tokio::test]
async fn a_flood_of_other_calls_does_not_keep_a_claim_from_being_renewed() {
    let cluster = builder().config("admission.max_requests_per_second = 1").start().await;
    let session = cluster.session("s").await;
    let read = async || session.client().get_session(v1::GetSessionRequest { session_id: "s".into() }).await;
    eventually("the limit to be reached", async || read().await.is_err()).await;

    assert_eq!(renew(&session, &[("request", "claim")]).await, ["request"]);
}
