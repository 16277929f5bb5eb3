//! Every RPC and route, with every kind of credential. What keys may do is in `cluster::access`.

use std::collections::BTreeSet;

use super::*;
use crate::cluster::client::PROTOCOL;

/// An end user may call these on a session of their own.
const ON_OWN_SESSION: &str = "GetSession UpdateSession ForkSession Prompt GetInput ListInputs CancelInput Resume RetryTurn \
    Interrupt Wait SwitchAgent SetClientTools GetRequest ListRequests Reply ClaimCall GetMessage ListMessages ReadAttachment \
    ListEvents Subscribe PromptAndSubscribe DeleteSession";
/// These name none that exists, and give only what is theirs.
const NARROWED: &str = "CreateSession ListSessions ListAgents ListNotices FollowFeed RenewClaims GetIdentity";
const NEVER: &str = "Compact SwitchModel SetInstructions GetContext PutAgent GetAgent ListAgentRevisions DeleteAgent SetBudget \
    DeleteBudget ListBudgets ListUsage SumUsage Work PutSchedule GetSchedule ListSchedules PauseSchedule ResumeSchedule \
    RunSchedule DeleteSchedule EraseSubject GetErasure CreateToken ListTenants GetOverview";

async fn code(client: &Client, rpc: &str, request: &Value) -> Code {
    client.try_call(rpc, request.clone()).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_rpc_is_classified_for_a_token_that_a_backend_made() {
    let (cluster, [bob]) = issuers::with_users(["bob"], "").await;
    let made = Client::tenant(&cluster, "acme").await.call("CreateToken", json!({ "subject": "ann" })).await;
    walk_rpcs(&cluster, made["token"].as_str().unwrap(), &bob).await;
}

#[tokio::test]
async fn every_rpc_is_classified_for_the_token_of_an_identity_provider() {
    let (cluster, [ann, bob]) = issuers::with_users(["ann", "bob"], "").await;
    walk_rpcs(&cluster, &ann, &bob).await;
}

/// Ann may make only an end user's calls, and no other end user reaches her session. Bob's token is a provider's.
async fn walk_rpcs(cluster: &Cluster, ann: &str, bob: &str) {
    let (backend, other_tenant) =
        (Client::tenant(cluster, "acme").await, Client::tenant(cluster, "other").await);
    let owner = client(cluster).showing(ann);
    let strangers = [
        end_user(cluster, &backend, json!({ "subject": "bob" })).await,
        end_user(cluster, &backend, json!({ "subject": "ann", "sessionId": "another" })).await,
        end_user(cluster, &other_tenant, json!({ "subject": "ann" })).await,
        client(cluster).showing(bob),
    ];
    turn(&owner, "anns-chat", "hi").await;
    let rpcs_of = |service: &str| {
        PROTOCOL.get_service_by_name(&format!("rewake.v1.{service}")).unwrap().methods().collect::<Vec<_>>()
    };
    let classified: BTreeSet<_> =
        [ON_OWN_SESSION, NARROWED, NEVER].iter().flat_map(|list| list.split(' ')).map(String::from).collect();
    assert_eq!(classified, rpcs_of("Admission").iter().map(|rpc| rpc.name().to_owned()).collect());

    for rpc in NEVER.split(' ') {
        assert_eq!(code(&owner, rpc, &json!({})).await, Code::PermissionDenied, "{rpc}");
    }
    for rpc in NARROWED.split(' ') {
        for stranger in &strangers {
            assert!(!stranger.call(rpc, json!({})).await.to_string().contains("anns-chat"), "{rpc}");
        }
    }
    for rpc in ON_OWN_SESSION.split(' ') {
        let request = match rpc {
            "PromptAndSubscribe" => json!({ "prompt": { "sessionId": "anns-chat" } }),
            "SwitchAgent" => json!({ "sessionId": "anns-chat", "agent": "default" }),
            _ => json!({ "sessionId": "anns-chat" }),
        };
        for (index, stranger) in strangers.iter().enumerate() {
            // A token for one session can fork none.
            let expected =
                if (rpc, index) == ("ForkSession", 1) { Code::PermissionDenied } else { Code::NotFound };
            assert_eq!(code(stranger, rpc, &request).await, expected, "{rpc}");
        }
        assert!(matches!(code(&owner, rpc, &request).await, Code::Ok | Code::InvalidArgument), "{rpc}");
    }
    for (service, pod, expected) in [
        ("Recovery", cluster.recovery(0), Code::PermissionDenied),
        ("Runner", cluster.runner(0), Code::Unauthenticated),
    ] {
        for rpc in rpcs_of(service) {
            let user = Client::of(&pod).showing(ann);
            assert_eq!(
                code(&user, &format!("{service}/{}", rpc.name()), &json!({})).await,
                expected,
                "{}",
                rpc.name()
            );
        }
    }
}

#[tokio::test]
async fn every_route_needs_a_credential_with_its_scope_and_an_allowed_origin_and_shows_no_others_chat() {
    let origins = "[admission]\nallowed_origins = ['https://app.example.com']";
    let (cluster, provided) = issuers::with_users(["ann", "eve"], origins).await;
    let [ann_by_provider, eve] = provided.map(|token| format!("Bearer {token}"));
    let backend = Client::tenant(&cluster, "acme").await;
    let bearer = async |subject: &str| {
        format!(
            "Bearer {}",
            backend.call("CreateToken", json!({ "subject": subject })).await["token"].as_str().unwrap()
        )
    };
    let (ann, bob) = (bearer("ann").await, bearer("bob").await);
    let worker = format!("Bearer {}", Key::new(&cluster, "acme", &[Scope::Work]).await.secret);
    let foreign = format!("Bearer {}", Key::new(&cluster, "other", &Scope::ALL).await.secret);
    turn(&client(&cluster).with("authorization", &ann), "s", "confidential").await;
    for owner in [&ann, &ann_by_provider] {
        let headers = [("authorization", owner.as_str())];
        let (_, history) = http(&cluster, "GET", "/v1/ai-sdk/chat/s/messages", &headers, Value::Null).await;
        assert!(history.contains("confidential"), "{history}");
    }
    let log = backend.call("Wait", json!({ "sessionId": "s" })).await;
    let message =
        json!({ "id": "m", "role": "user", "content": "hi", "parts": [{ "type": "text", "text": "hi" }] });
    let body = json!({ "id": "s", "threadId": "s", "runId": "r", "trigger": "submit-message", "messages": [message] });

    assert!(!rewake_frontends::ROUTES.is_empty());
    for (method, route) in rewake_frontends::ROUTES {
        let path = route.replace("{id}", "s").replace("{agent}", "default");
        let send =
            async |headers: &[(&str, &str)]| http(&cluster, method, &path, headers, body.clone()).await;
        assert_eq!(send(&[]).await.0, 401, "{route}");
        assert_eq!(send(&[("authorization", "Bearer rwk_unknown")]).await.0, 401, "{route}");
        assert_eq!(send(&[("authorization", &worker)]).await.0, 403, "{route}");
        assert_eq!(
            send(&[("authorization", &ann), ("origin", "https://evil.example.com")]).await.0,
            403,
            "{route}"
        );
        for stranger in [&bob, &eve, &foreign] {
            let (status, text) =
                send(&[("authorization", stranger), ("origin", "https://app.example.com")]).await;
            assert!(
                status < 500 && status != 401 && !text.contains("confidential"),
                "{route}: {status} {text}"
            );
        }
        assert_eq!(backend.call("Wait", json!({ "sessionId": "s" })).await, log, "{route}");
    }
}

#[tokio::test]
async fn with_no_keys_a_page_whose_name_was_rebound_reads_nothing() {
    let cluster = builder(&Gate::new()).start().await;
    turn(&client(&cluster), "s", "confidential").await;
    let read =
        async |headers| http(&cluster, "GET", "/v1/ai-sdk/chat/s/messages", headers, Value::Null).await;

    assert!(read(&[]).await.1.contains("confidential"));
    assert_eq!(read(&[("host", "evil.example.com:7400")]).await.0, 403);
}
