//! Listing requests.

use v1::ListRequestsRequest as Filter;

use super::*;

#[tokio::test]
async fn the_inbox_lists_every_session_oldest_first_by_state_kind_tool_and_age() {
    let (cluster, session) = start().await;
    let (_, [refund, screen]) = park(&session, "use refund screen").await;
    let (_, [other_refund, question]) = park(&cluster.session("other").await, "use refund question").await;
    let screen = session.reply(&screen, output("shown")).await;
    let list =
        async |filter: Filter| session.client().list_requests(filter).soon().await.map(Response::into_inner);
    let any = Filter::default;

    for (filter, expected) in [
        (any(), vec![&refund, &screen, &other_refund, &question]),
        (Filter { session_id: "other".into(), ..any() }, vec![&other_refund, &question]),
        (Filter { state: RequestState::Open.into(), ..any() }, vec![&refund, &other_refund, &question]),
        (Filter { state: RequestState::Answered.into(), ..any() }, vec![&screen]),
        (Filter { kind: RequestKind::Question.into(), ..any() }, vec![&question]),
        (Filter { tool: "refund".into(), ..any() }, vec![&refund, &other_refund]),
        (Filter { tool: "refund".into(), session_id: "s".into(), ..any() }, vec![&refund]),
        (Filter { start_time: question.create_time, ..any() }, vec![&other_refund, &question]),
        (Filter { end_time: question.create_time, ..any() }, vec![&refund, &screen]),
    ] {
        let mut page = list(Filter { page_size: 1, ..filter.clone() }).await.unwrap();
        let mut listed = page.requests;
        while !page.next_page_token.is_empty() {
            page = list(Filter { page_size: 1, page_token: page.next_page_token, ..filter.clone() })
                .await
                .unwrap();
            listed.extend(page.requests);
        }
        assert_eq!(listed.iter().collect::<Vec<_>>(), expected, "{filter:?}");
    }

    let get = v1::GetRequestRequest { session_id: "s".into(), request_id: screen.id.clone() };
    assert_eq!(session.client().get_request(get).soon().await.unwrap().into_inner(), screen);
    refused(
        list(Filter { session_id: "unknown".into(), ..any() }).await,
        Code::NotFound,
        ErrorReason::SessionNotFound,
    );
    for filter in [
        Filter { state: 99, ..any() },
        Filter { kind: -1, ..any() },
        Filter { tool: "\0".into(), ..any() },
        Filter { session_id: "\0".into(), ..any() },
        Filter { page_token: "nonsense".into(), ..any() },
    ] {
        refused(list(filter).await, Code::InvalidArgument, ErrorReason::InvalidArgument);
    }
}

#[tokio::test]
async fn a_deleted_sessions_requests_leave_the_inbox() {
    let (_cluster, session) = start().await;
    park::<1>(&session, "use refund").await;

    session
        .client()
        .delete_session(v1::DeleteSessionRequest { session_id: "s".into() })
        .soon()
        .await
        .unwrap();

    assert_eq!(
        session.client().list_requests(Filter::default()).soon().await.unwrap().get_ref().requests,
        []
    );
}

#[tokio::test]
async fn a_damaged_session_does_not_hide_the_requests_of_others() {
    let (cluster, session) = start().await;
    park::<2>(&session, "use refund screen").await;
    let (_, [sound]) = park(&cluster.session("other").await, "use refund").await;
    cluster.db.execute(r"UPDATE log SET events = '\xff' WHERE session_id = 's'").await;

    let (mut filter, mut listed) = (Filter { page_size: 1, ..Filter::default() }, Vec::new());
    loop {
        let page = session.client().list_requests(filter.clone()).soon().await.unwrap().into_inner();
        listed.extend(page.requests);
        filter.page_token = page.next_page_token;
        if filter.page_token.is_empty() {
            break;
        }
    }
    assert_eq!(listed, [sound]);
}
