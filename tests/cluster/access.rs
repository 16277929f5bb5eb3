//! Every RPC of the protocol, with every kind of wrong key and then the right one.

use std::collections::BTreeSet;

use super::{client::PROTOCOL, *};

/// Everything that belongs to the owner's session has this in it.
const MARK: &str = "confidential";

fn rpcs_of(service: &str) -> BTreeSet<String> {
    let service = PROTOCOL.get_service_by_name(&format!("rewake.v1.{service}")).unwrap();
    service.methods().map(|method| method.name().into()).collect()
}

async fn code(client: &Client, rpc: &str, request: &Value) -> Code {
    client.try_call(rpc, request.clone()).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// Keys of the owner's tenant.
struct Keyring {
    only: Vec<Key>,
    all_but: Vec<Key>,
    revoked: Key,
}

impl Keyring {
    async fn new(cluster: &Cluster) -> Self {
        let (mut only, mut all_but) = (Vec::new(), Vec::new());
        for scope in Scope::ALL {
            let others: Vec<_> = Scope::ALL.into_iter().filter(|other| *other != scope).collect();
            only.push(Key::new(cluster, "owner", &[scope]).await);
            all_but.push(Key::new(cluster, "owner", &others).await);
        }
        let revoked = Key::new(cluster, "owner", &Scope::ALL).await;
        revoked.revoke(cluster).await;
        Self { only, all_but, revoked }
    }

    async fn assert_guarded(&self, anyone: &Client, rpc: &str, scope: Scope, request: &Value) {
        for client in [anyone.clone(), anyone.showing("rwk_unknown"), anyone.showing(&self.revoked.secret)] {
            assert_eq!(code(&client, rpc, request).await, Code::Unauthenticated, "{rpc}");
        }
        let lacking = anyone.showing(&self.all_but[scope as usize].secret);
        assert_eq!(code(&lacking, rpc, request).await, Code::PermissionDenied, "{rpc}");
    }
}

/// Parks the session "s", and returns a call of each RPC. In this order, each change has an effect.
async fn admission_calls(owner: &Client) -> Vec<(&'static str, Scope, Value)> {
    let on_s = |mut fields: Value| {
        fields["sessionId"] = "s".into();
        fields
    };
    owner.call("CreateSession", on_s(json!({ "subject": MARK, "clientTools": [{ "name": MARK }] }))).await;
    let prompt = json!({ "text": MARK, "files": [{ "name": "a.txt", "data": "aGk=" }] });
    owner.call("Prompt", on_s(json!({ "inputId": "first", "prompt": prompt }))).await;
    let parked = owner.call("Wait", on_s(json!({}))).await;
    let (request, message) = (&parked["requests"][0]["id"], &parked["requests"][0]["messageId"]);
    let input = owner.call("GetInput", on_s(json!({ "inputId": "first" }))).await;
    let attachment = &input["prompt"]["files"][0]["attachmentId"];
    let held = json!({ "inputId": "held", "prompt": { "text": "later" }, "resume": false });
    let model = json!({ "model": { "provider": "local", "model": "other" } });
    let agent =
        json!({ "name": "own", "definition": format!("model = 'local/scripted'\ndescription = '{MARK}'") });
    owner.call("PutAgent", agent).await;
    let budget =
        |id: &str| json!({ "budget": { "scope": "BUDGET_SCOPE_SUBJECT", "id": id, "tokens": 1_000_000 } });
    owner.call("SetBudget", budget(MARK)).await;
    // A cron time comes round, and its firing would make a session.
    let schedule = json!({ "name": "own", "time": "2999-01-01T00:00:00Z", "prompt": { "text": MARK } });
    owner.call("PutSchedule", json!({ "schedule": schedule })).await;
    vec![
        ("GetSchedule", Scope::Read, json!({ "name": "own" })),
        ("ListSchedules", Scope::Read, json!({})),
        ("PauseSchedule", Scope::Manage, json!({ "name": "own" })),
        ("ResumeSchedule", Scope::Manage, json!({ "name": "own" })),
        ("DeleteSchedule", Scope::Manage, json!({ "name": "own" })),
        ("ListNotices", Scope::Read, json!({})),
        ("FollowFeed", Scope::Read, json!({})),
        ("CreateToken", Scope::Manage, json!({ "subject": "other" })),
        ("GetOverview", Scope::Read, json!({})),
        ("ListTenants", Scope::AnyTenant, json!({})),
        ("GetErasure", Scope::Manage, json!({ "subject": MARK })),
        ("EraseSubject", Scope::Manage, json!({ "subject": "other" })),
        ("ListBudgets", Scope::Manage, json!({})),
        ("SetBudget", Scope::Manage, budget("other")),
        ("DeleteBudget", Scope::Manage, budget("other")),
        ("PutAgent", Scope::Manage, json!({ "name": "own", "definition": "model = 'local/scripted'" })),
        ("GetAgent", Scope::Read, json!({ "name": "own", "revision": 1 })),
        ("ListAgentRevisions", Scope::Read, json!({ "name": "own" })),
        ("DeleteAgent", Scope::Manage, json!({ "name": "own" })),
        ("ListSessions", Scope::Read, json!({})),
        ("ListRequests", Scope::Read, json!({})),
        ("ListUsage", Scope::Manage, json!({})),
        ("SumUsage", Scope::Manage, json!({})),
        ("ListAgents", Scope::Read, json!({})),
        ("CreateSession", Scope::Prompt, json!({ "sessionId": "new" })),
        ("GetSession", Scope::Read, on_s(json!({}))),
        ("GetInput", Scope::Read, on_s(json!({ "inputId": "first" }))),
        ("ListInputs", Scope::Read, on_s(json!({}))),
        ("GetRequest", Scope::Read, on_s(json!({ "requestId": request }))),
        ("GetMessage", Scope::Read, on_s(json!({ "messageId": message }))),
        ("ListMessages", Scope::Read, on_s(json!({}))),
        ("GetContext", Scope::Read, on_s(json!({}))),
        ("ReadAttachment", Scope::Read, on_s(json!({ "attachmentId": attachment }))),
        ("ListEvents", Scope::Read, on_s(json!({}))),
        ("Subscribe", Scope::Read, on_s(json!({}))),
        ("Prompt", Scope::Prompt, on_s(held)),
        ("CancelInput", Scope::Prompt, on_s(json!({ "inputId": "held" }))),
        (
            "Reply",
            Scope::Approve,
            on_s(json!({ "requestId": request, "reply": { "decline": { "feedback": "no" } } })),
        ),
        ("Interrupt", Scope::Prompt, on_s(json!({}))),
        ("Wait", Scope::Read, on_s(json!({}))),
        ("ForkSession", Scope::Prompt, on_s(json!({ "forkSessionId": "fork" }))),
        ("UpdateSession", Scope::Prompt, on_s(json!({ "title": "New" }))),
        ("SwitchAgent", Scope::Prompt, on_s(json!({ "agent": "default" }))),
        ("SwitchModel", Scope::Prompt, on_s(model)),
        ("SetInstructions", Scope::Prompt, on_s(json!({ "instructions": "Be brief." }))),
        ("SetClientTools", Scope::Prompt, on_s(json!({}))),
        ("RetryTurn", Scope::Prompt, on_s(json!({}))),
        ("Resume", Scope::Prompt, on_s(json!({}))),
        ("Compact", Scope::Prompt, on_s(json!({}))),
        ("DeleteSession", Scope::Manage, on_s(json!({}))),
    ]
}

#[tokio::test]
async fn every_admission_rpc_needs_its_scope_and_its_tenant_and_every_change_names_its_author() {
    let cluster =
        Cluster::with_completions([Completion::new().call(MARK, "{}"), Completion::new().wait(&Gate::new())]);
    let cluster = cluster.config(REQUIRE_KEYS).start().await;
    let (anyone, keys) = (Client::of(&cluster.admission(0)), Keyring::new(&cluster).await);
    let (owner, stranger) =
        (Client::tenant(&cluster, "owner").await, Client::tenant(&cluster, "other").await);
    let calls = admission_calls(&owner).await;
    // No one scope decides these, so they have tests of their own.
    let covered = calls.iter().map(|call| call.0).chain([
        "PromptAndSubscribe",
        "Work",
        "ClaimCall",
        "RenewClaims",
        "PutSchedule",
        "RunSchedule",
        "GetIdentity",
    ]);
    assert_eq!(covered.map(String::from).collect::<BTreeSet<_>>(), rpcs_of("Admission"));

    let log = owner.events("s").await;
    for (rpc, scope, request) in &calls {
        keys.assert_guarded(&anyone, rpc, *scope, request).await;
        if request["sessionId"] == "s" {
            let refusal = stranger.try_call(rpc, request.clone()).await.expect_err(rpc);
            assert_eq!(reason_of(&refusal), Some(ErrorReason::SessionNotFound), "{rpc}");
        } else {
            match stranger.try_call(rpc, request.clone()).await {
                Ok(response) => assert!(!response.to_string().contains(MARK), "{rpc}"),
                Err(refusal) => assert_eq!(reason_of(&refusal), Some(ErrorReason::ScheduleNotFound), "{rpc}"),
            }
        }
    }
    assert_eq!(owner.events("s").await, log);
    assert_eq!(cluster.db.count("sessions WHERE tenant = 'owner'").await, 1);

    for (rpc, scope, request) in calls {
        let key = &keys.only[scope as usize];
        let response = anyone.showing(&key.secret).with("rewake-actor", rpc).call(rpc, request).await;
        match rpc {
            "ListSessions" | "ListRequests" | "ListUsage" | "ListBudgets" | "GetAgent" | "GetSchedule"
            | "ListSchedules" | "ListNotices" | "FollowFeed" => {
                assert!(response.to_string().contains(MARK));
            }
            "PutAgent" | "DeleteAgent" => {
                assert_eq!(response["author"], json!({ "keyId": key.id, "actor": rpc }))
            }
            "SetBudget" | "DeleteBudget" => assert_eq!(
                cluster.db.count("budgets WHERE tenant = 'owner'").await,
                1 + i64::from(rpc == "SetBudget")
            ),
            "PauseSchedule" | "ResumeSchedule" => {
                assert_eq!(response["paused"] == true, rpc == "PauseSchedule")
            }
            "DeleteSchedule" => assert_eq!(cluster.db.count("schedules").await, 0),
            "CreateToken" => assert!(response["token"].is_string()),
            "ListTenants" => assert_eq!(response["tenants"], json!(["other", "owner"])),
            "GetErasure" => assert_eq!(response["state"], "ERASURE_STATE_NOT_ORDERED"),
            "EraseSubject" => assert_eq!(response["state"], "ERASURE_STATE_UNDER_WAY"),
            "SumUsage" => assert_eq!(response["requests"], "1"),
            // No turn of this session has failed.
            "RetryTurn" => assert_ne!(response["retried"], true),
            "DeleteSession" => {
                let by = cluster.db.column::<Value>("SELECT deleted_by FROM sessions WHERE id = 's'").await;
                assert_eq!(by, [json!({ "key_id": key.id, "actor": rpc })]);
            }
            _ if scope == Scope::Read => {}
            _ => {
                let makes_session = matches!(rpc, "CreateSession" | "ForkSession");
                let log =
                    owner.events(if makes_session { response["id"].as_str().unwrap() } else { "s" }).await;
                let author = json!({ "keyId": key.id, "actor": rpc });
                assert!(log.iter().any(|event| event["author"] == author), "{rpc}");
            }
        }
    }
}

#[tokio::test]
async fn every_recovery_rpc_needs_the_operator_scope() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).runners(0).start().await;
    let (anyone, keys) = (Client::of(&cluster.recovery(0)), Keyring::new(&cluster).await);
    Client::tenant(&cluster, "other").await.prompt("s", "hello").await;
    let operator = anyone.showing(&keys.only[Scope::Operator as usize].secret);

    for name in rpcs_of("Recovery") {
        let (request, expected) = match name.as_str() {
            "RetryQuarantined" | "DiscardQuarantined" => {
                (json!({ "session": { "tenant": "other", "sessionId": "s" } }), Code::FailedPrecondition)
            }
            "ListDeliveries" | "RetryDeliveries" => (json!({ "webhook": "unknown" }), Code::InvalidArgument),
            _ => (json!({}), Code::Ok),
        };
        let rpc = format!("Recovery/{name}");
        keys.assert_guarded(&anyone, &rpc, Scope::Operator, &request).await;
        assert_eq!(code(&operator, &rpc, &request).await, expected, "{rpc}");
    }
}

#[tokio::test]
async fn every_runner_rpc_needs_that_runners_own_token() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).runners(2).start().await;
    eventually("the runners to register", async || cluster.db.count("runners").await == 2).await;
    let own_first = format!("SELECT token FROM runners ORDER BY url <> '{}'", cluster.runner(0).url());
    let tokens = cluster.db.column::<String>(&own_first).await;
    let (anyone, key) = (Client::of(&cluster.runner(0)), Key::new(&cluster, "owner", &Scope::ALL).await);

    for rpc in rpcs_of("Runner").iter().map(|name| format!("Runner/{name}")) {
        for client in [anyone.clone(), anyone.showing(&key.secret), anyone.showing(&tokens[1])] {
            assert_eq!(code(&client, &rpc, &json!({})).await, Code::Unauthenticated, "{rpc}");
        }
        assert_eq!(code(&anyone.showing(&tokens[0]), &rpc, &json!({})).await, Code::Ok, "{rpc}");
    }
}

#[test]
fn the_protocol_has_no_service_beside_the_three_that_are_walked() {
    let services: BTreeSet<_> = PROTOCOL.services().map(|service| service.name().to_owned()).collect();
    assert_eq!(services, ["Admission", "Recovery", "Runner"].map(String::from).into());
}

#[tokio::test]
async fn the_prompt_scope_gives_a_client_side_result_and_approves_nothing() {
    let cluster =
        Cluster::with_completions([Completion::new().call(MARK, "{}")]).config(REQUIRE_KEYS).start().await;
    let calls = admission_calls(&Client::tenant(&cluster, "owner").await).await;
    let (.., mut request) = calls.into_iter().find(|call| call.0 == "Reply").unwrap();
    let key = Key::new(&cluster, "owner", &[Scope::Prompt]).await;
    let application = Client::of(&cluster.admission(0)).showing(&key.secret);

    for (reply, expected) in
        [(json!({ "approve": {} }), Code::PermissionDenied), (json!({ "output": "ok" }), Code::Ok)]
    {
        request["reply"] = reply;
        assert_eq!(code(&application, "Reply", &request).await, expected);
    }
}

#[tokio::test]
async fn prompt_and_subscribe_needs_both_scopes_and_its_tenant_and_names_its_author() {
    const RPC: &str = "PromptAndSubscribe";
    let cluster = Cluster::builder().config(REQUIRE_KEYS).start().await;
    let (anyone, keys) = (Client::of(&cluster.admission(0)), Keyring::new(&cluster).await);
    let prompt = json!({ "sessionId": "s", "prompt": { "text": MARK } });
    let creating = json!({ "prompt": prompt, "create": {} });

    for scope in [Scope::Prompt, Scope::Read] {
        keys.assert_guarded(&anyone, RPC, scope, &creating).await;
    }
    assert_eq!(cluster.db.count("sessions").await, 0);

    let key = Key::new(&cluster, "owner", &[Scope::Prompt, Scope::Read]).await;
    let owner = anyone.showing(&key.secret);
    owner.call(RPC, creating).await;
    let authors: Vec<_> =
        owner.events("s").await[..2].iter().map(|event| event["author"]["keyId"].clone()).collect();
    assert_eq!(authors, [key.id.as_str(); 2]);
    let stranger = Client::tenant(&cluster, "other").await;
    assert_eq!(code(&stranger, RPC, &json!({ "prompt": prompt })).await, Code::NotFound);
}

#[tokio::test]
async fn putting_and_running_a_schedule_need_the_right_to_prompt_too() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).start().await;
    let (anyone, keys) = (Client::of(&cluster.admission(0)), Keyring::new(&cluster).await);
    let owner = anyone.showing(&Key::new(&cluster, "owner", &[Scope::Manage, Scope::Prompt]).await.secret);
    let schedule = json!({ "schedule": { "name": "own", "cron": "0 0 1 1 *", "prompt": { "text": "hi" } } });

    for (rpc, request) in [("PutSchedule", schedule), ("RunSchedule", json!({ "name": "own" }))] {
        for scope in [Scope::Manage, Scope::Prompt] {
            keys.assert_guarded(&anyone, rpc, scope, &request).await;
        }
        assert_eq!(code(&owner, rpc, &request).await, Code::Ok);
    }
    assert_eq!(
        code(&Client::tenant(&cluster, "other").await, "RunSchedule", &json!({ "name": "own" })).await,
        Code::NotFound
    );
}

#[tokio::test]
async fn the_work_scope_reaches_its_tenants_pools_and_nothing_else_and_no_other_scope_serves_them() {
    let cluster = Cluster::with_completions([Completion::new().call("pooled", "{}").call("own", "{}")]);
    let agent = r#"agents.default = { pools = ["box"], permissions = { pooled = "allow" } }"#;
    let cluster = cluster.config(REQUIRE_KEYS).config(agent).start().await;
    let (anyone, keys) = (Client::of(&cluster.admission(0)), Keyring::new(&cluster).await);
    let [worker, application] =
        [Scope::Work, Scope::Prompt].map(|it| anyone.showing(&keys.only[it as usize].secret));
    let (owner, stranger) =
        (Client::tenant(&cluster, "owner").await, Client::tenant(&cluster, "other").await);
    let join = |tool: &str| json!({ "worker": { "pool": "box", "tools": [{ "name": tool }] }, "credit": 1 });
    keys.assert_guarded(&anyone, "Work", Scope::Work, &join("pooled")).await;
    stranger.call("Work", join("foreign")).await;
    let mut offers = worker.open_slowly("Work", join("pooled"), std::future::pending()).await.unwrap();
    owner.call("CreateSession", json!({ "sessionId": "s", "clientTools": [{ "name": "own" }] })).await;
    owner.prompt("s", "go").await;
    offers.until("offer").await;
    assert_eq!(cluster.model.requests().nth(0).await.tool_names(), ["pooled", "own"]);
    let requests = owner.call("ListRequests", json!({})).await;
    let [own, pooled] = [0, 1]
        .map(|n| json!({ "sessionId": "s", "requestId": requests["requests"][n]["id"], "claimId": "c" }));
    let replying = |claim: &Value, claim_id: &str| {
        let mut request = claim.clone();
        (request["reply"], request["claimId"]) = (json!({ "output": "ok" }), claim_id.into());
        request
    };

    keys.assert_guarded(&anyone, "ClaimCall", Scope::Work, &pooled).await;
    assert_eq!(code(&worker, "ClaimCall", &own).await, Code::PermissionDenied);
    assert_eq!(code(&stranger, "ClaimCall", &pooled).await, Code::NotFound);
    assert_eq!(code(&application, "Reply", &replying(&pooled, "")).await, Code::PermissionDenied);
    for (client, other, claim) in [(&worker, &application, &pooled), (&application, &worker, &own)] {
        client.call("ClaimCall", claim.clone()).await;
        let held = json!({ "claims": [{ "requestId": claim["requestId"], "claimId": "c" }] });
        assert_eq!(client.call("RenewClaims", held.clone()).await, json!({}));
        assert_eq!(stranger.call("RenewClaims", held.clone()).await["ended"], held["claims"]);
        let reader = anyone.showing(&keys.only[Scope::Read as usize].secret);
        assert_eq!(code(&reader, "RenewClaims", &held).await, Code::PermissionDenied);
        assert_eq!(code(other, "Reply", &replying(claim, "c")).await, Code::PermissionDenied);
        client.call("Reply", replying(claim, "c")).await;
    }

    keys.only[Scope::Work as usize].revoke(&cluster).await;
    assert_eq!(offers.until_error().await.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn only_a_key_with_its_scope_names_another_tenant_and_it_gains_no_other_right_there() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).start().await;
    let (anyone, keys) = (Client::of(&cluster.admission(0)), Keyring::new(&cluster).await);
    Client::tenant(&cluster, "customer").await.prompt("s", "hello").await;
    let naming = |key: &Key| anyone.showing(&key.secret).with("rewake-tenant", "customer");
    let (support, on_s) =
        (Key::new(&cluster, "owner", &[Scope::Read, Scope::AnyTenant]).await, json!({ "sessionId": "s" }));

    let operator = naming(&keys.all_but[Scope::AnyTenant as usize]);
    assert_refused(operator.try_call("GetSession", on_s.clone()).await, Code::PermissionDenied, "any-tenant");
    assert_eq!(naming(&support).call("GetSession", on_s.clone()).await["id"], "s");
    assert_refused(naming(&support).try_call("Interrupt", on_s).await, Code::PermissionDenied, "prompt");
    let identity = json!({ "keysRequired": true, "tenant": "customer", "keyId": support.id, "keyName": "test", "scopes": ["read", "any-tenant"] });
    assert_eq!(naming(&support).call("GetIdentity", json!({})).await, identity);
    assert_eq!(code(&anyone, "GetIdentity", &json!({})).await, Code::Unauthenticated);

    let (owner, subject) = (Client::tenant(&cluster, "owner").await, json!({ "subject": "ann" }));
    assert_eq!(
        code(&owner.with("rewake-tenant", "customer"), "CreateToken", &subject).await,
        Code::PermissionDenied
    );
    let user = anyone.showing(owner.call("CreateToken", subject).await["token"].as_str().unwrap());
    assert_eq!(
        code(&user.with("rewake-tenant", "customer"), "ListSessions", &json!({})).await,
        Code::PermissionDenied
    );
}
