//! Budgets, and what happens at their limits.

use rewake_api::Scope;

use super::*;

/// A request costs 0.00045.
pub const PRICE: &str = "providers.local.models.scripted.price = { input = 3, output = 15 }";

fn budget(scope: &str, id: &str, mut limits: Value) -> Value {
    (limits["scope"], limits["id"]) = (format!("BUDGET_SCOPE_{scope}").into(), id.into());
    json!({ "budget": limits })
}

async fn set(client: &Client, scope: &str, id: &str, limits: Value) -> Value {
    client.call("SetBudget", budget(scope, id, limits)).await
}

async fn create(client: &Client, session: &str, subject: &str) {
    client.call("CreateSession", json!({ "sessionId": session, "subject": subject })).await;
}

#[track_caller]
fn assert_stopped(end: &Value) {
    assert_eq!(end["outcome"], "OUTCOME_OVER_BUDGET", "{end}");
}

#[tokio::test]
async fn a_looping_turn_parks_at_the_limit_and_goes_on_when_it_is_raised() {
    let cluster = builder(&Gate::new()).manual_recovery().start().await;
    let (client, session) = (Client::of(&cluster.admission(0)), cluster.session("s").await);
    set(&client, "SESSION", "s", json!({ "tokens": 2000 })).await;

    let end = turn(&client, "s", "loop").await;

    assert_stopped(&end);
    assert!(end["error"]["message"].as_str().unwrap().contains("2000"), "{end}");
    assert_eq!((cluster.model.requests().count(), cluster.db.count("executions").await), (19, 0));
    assert_eq!(session.get().await.outage.unwrap().error.unwrap().reason(), ErrorReason::BudgetSpent);
    assert_eq!(Client::of(&cluster.recovery(0)).call("Recovery/GetStatus", json!({})).await["overBudget"], 1);
    refused(session.client().prompt(session.request("more")).await, ErrorReason::BudgetSpent);
    session.resume().await;
    assert_stopped(&client.call("Wait", json!({ "sessionId": "s" })).await);
    assert_eq!(cluster.model.requests().count(), 19);

    set(&client, "SESSION", "s", json!({ "tokens": 2200 })).await;
    cluster.recover().await;
    cluster.model.requests().nth(19).soon().await;
    client.call("DeleteBudget", budget("SESSION", "s", json!({}))).await;
    eventually("the turn to reach its last step", async || {
        cluster.recover().await;
        session.get().await.last_error.is_some_and(|error| error.reason() == ErrorReason::StepLimit)
    })
    .await;
}

#[tokio::test]
async fn a_sessions_budget_in_money_binds_its_tree_and_shows_at_the_root() {
    let cluster = builder(&Gate::new()).config(PRICE).runners(2).start().await;
    let (client, root) = (Client::of(&cluster.admission(0)), cluster.session("s").await);
    set(&client, "SESSION", "s", json!({ "cost": "0.009" })).await;
    // The loops start together, or some could spend the budget before a slow child has started its own.
    let gate = Gate::new();
    let effect = ToolResponse::ok("effected").wait(&gate);
    cluster.tools.serve("effect", move |_| effect.clone());
    let input = root.prompt(&calls(vec![task(&nested(1, "loop")); 4])).await;
    gate.reached_by(4).soon().await;

    gate.open();

    assert_stopped(&client.call("Wait", json!({ "sessionId": "s", "inputId": input })).await);

    let parked = async || cluster.db.count("sessions WHERE status = 'parked'").await == 9;
    eventually("the tree to park", parked).await;
    let requests = cluster.model.requests().count();
    assert!((20..24).contains(&requests), "only those in flight may pass it: {requests}");
    let [child, ..] = children::<4>(&cluster, &root).await;
    let of_child = budget("SESSION", &child.id, json!({ "tokens": 1 }));
    refused(client.try_call("SetBudget", of_child).await, ErrorReason::InvalidArgument);
    set(&client, "SESSION", "s", json!({ "cost": "0.018" })).await;
    cluster.model.requests().nth(39).soon().await;
}

#[tokio::test]
async fn each_subject_has_the_default_unless_it_has_its_own() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    set(&client, "EACH_SUBJECT", "", json!({ "tokens": 200 })).await;
    set(&client, "SUBJECT", "vip", json!({ "tokens": 500 })).await;

    for (subject, requests) in [("u1", 2), ("u2", 4), ("vip", 9)] {
        create(&client, subject, subject).await;
        assert_stopped(&turn(&client, subject, "loop").await);
        assert_eq!(cluster.model.requests().count(), requests, "{subject}");
    }

    let fresh = json!({ "prompt": { "sessionId": "new", "prompt": { "text": "hi" } }, "create": { "subject": "u1" } });
    refused(client.try_call("PromptAndSubscribe", fresh).await, ErrorReason::BudgetSpent);
    for session in ["u1", "u2"] {
        client.call("DeleteSession", json!({ "sessionId": session })).await;
    }
    assert_eq!(
        client.call("ListBudgets", json!({ "subject": "u1" })).await["budgets"][0]["spentTokens"],
        "220"
    );
}

#[tokio::test]
async fn a_turn_goes_on_by_itself_when_the_period_ends() {
    let cluster = start().await;
    let (client, session) = (Client::of(&cluster.admission(0)), cluster.session("s").await);
    let monthly = set(&client, "TENANT", "", json!({ "tokens": 100, "period": "BUDGET_PERIOD_MONTH" })).await;

    let end = turn(&client, "s", &calls([json!(["effect", {}])])).await;

    assert_stopped(&end);
    assert_eq!(end["outage"]["retryTime"], monthly["resetTime"]);
    let at_reset = "wakes WHERE retry_at = date_trunc('month', now() AT TIME ZONE 'UTC' + interval '1 month') AT TIME ZONE 'UTC'";
    assert_eq!(cluster.db.count(at_reset).await, 1);
    // The clock cannot be moved, so the usage is, and Resume stands in for the wake.
    cluster.db.execute("UPDATE usage SET created_at = created_at - interval '32 days'").await;
    session.resume().await;
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
}

#[tokio::test]
async fn only_the_operator_changes_a_tenants_budget() {
    let cluster = builder(&Gate::new()).config(REQUIRE_KEYS).start().await;
    let anyone = Client::of(&cluster.admission(0));
    let own = anyone
        .showing(&Key::new(&cluster, "acme", &[Scope::Manage, Scope::Prompt, Scope::Read]).await.secret);
    let operator = anyone.showing(&Key::new(&cluster, "ops", &[Scope::Operator]).await.secret);
    let mut request = budget("TENANT", "", json!({ "tokens": 100 }));
    request["tenant"] = "acme".into();

    operator.call("SetBudget", request.clone()).await;

    for rpc in ["SetBudget", "DeleteBudget"] {
        assert_eq!(
            own.try_call(rpc, request.clone()).await.unwrap_err().code(),
            tonic::Code::PermissionDenied
        );
    }
    let mut of_subject = budget("SUBJECT", "u1", json!({ "tokens": 1 }));
    assert_eq!(
        operator.try_call("SetBudget", of_subject.clone()).await.unwrap_err().code(),
        tonic::Code::PermissionDenied
    );
    of_subject["tenant"] = "ops".into();
    assert!(own.try_call("SetBudget", of_subject).await.is_err());
    create(&own, "s", "").await;
    assert_stopped(&turn(&own, "s", "loop").await);
    assert_eq!(own.call("ListBudgets", json!({})).await["budgets"][0]["spentTokens"], "110");
}

#[tokio::test]
async fn retries_and_summaries_are_checked_and_a_request_with_no_usage_counts_by_an_estimate() {
    let cluster = Cluster::with_model(|request| match request.index {
        0 => Completion::say("word ".repeat(200)),
        _ => Completion::say("so far").break_off(),
    });
    let cluster = cluster.start().await;
    let client = Client::of(&cluster.admission(0));
    let (summarised, _) = (cluster.session("summarised").await, cluster.session("retried").await);
    summarised.ask(&"word ".repeat(200)).await;
    for id in ["summarised", "retried"] {
        set(&client, "SESSION", id, json!({ "tokens": 10 })).await;
    }

    client.call("Compact", json!({ "sessionId": "summarised" })).await;
    summarised.wait().await;
    assert_eq!(cluster.model.requests().count(), 1);

    assert_stopped(&turn(&client, "retried", &"word ".repeat(200)).await);
    assert_eq!(cluster.model.requests().count(), 2);
    let spent = client.call("ListBudgets", json!({ "sessionId": "retried" })).await;
    assert!(spent["budgets"][0]["spentTokens"].as_str().unwrap().parse::<i64>().unwrap() >= 200, "{spent}");
}

#[tokio::test]
async fn a_budget_in_money_is_not_dodged_through_a_model_with_no_price() {
    let cluster = builder(&Gate::new()).config(PRICE).start().await;
    let client = Client::of(&cluster.admission(0));
    set(&client, "TENANT", "", json!({ "cost": "5" })).await;
    client
        .call("CreateSession", json!({ "sessionId": "s", "model": { "provider": "local", "model": "free" } }))
        .await;

    let end = turn(&client, "s", "hi").await;

    assert_eq!(
        (&end["error"]["reason"], cluster.model.requests().count()),
        (&json!("ERROR_REASON_MODEL_UNPRICED"), 0)
    );
}

#[tokio::test]
async fn a_tenants_budget_makes_no_commit_wait_and_adds_up_a_long_history() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    cluster.session("old").await.ask("hi").await;
    let copies = "INSERT INTO usage (tenant, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
                                     output_tokens, provider_request_id, trace_id, created_at)
                  SELECT tenant, session_id, 100 + n, subject, agent, provider, model, variant, purpose, 1, 0, '', '',
                         now() - n * interval '1 second' - interval '1 hour'
                  FROM usage, generate_series(1, 100000) AS n";
    cluster.db.execute(copies).await;
    assert_eq!(set(&client, "TENANT", "", json!({ "tokens": 200_000 })).await["spentTokens"], "100110");

    let mut holder = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM budgets FOR UPDATE; SELECT FROM subtotals FOR UPDATE")
        .execute(&mut *holder)
        .await
        .unwrap();
    assert_eq!(cluster.session("s").await.ask("hi").await, "re: hi");
    holder.rollback().await.unwrap();

    assert_eq!(client.call("ListBudgets", json!({})).await["budgets"][0]["spentTokens"], "100220");
}

#[tokio::test]
async fn a_malformed_budget_is_refused() {
    let cluster = builder(&Gate::new()).runners(0).start().await;
    let client = Client::of(&cluster.admission(0));
    let costs = ["-1", "1e9", "NaN", "1,5", " 1", ".", &"9".repeat(200)]
        .map(|cost| budget("SUBJECT", "u", json!({ "cost": cost })));
    let others = [
        json!({}),
        budget("SUBJECT", "u", json!({})),
        budget("SUBJECT", "", json!({ "tokens": 1 })),
        budget("TENANT", "u", json!({ "tokens": 1 })),
        budget("UNSPECIFIED", "", json!({ "tokens": 1 })),
        budget("SUBJECT", "u", json!({ "tokens": -1 })),
        budget("SUBJECT", "u", json!({ "tokens": 1, "period": 9 })),
    ];
    for request in costs.into_iter().chain(others) {
        refused(client.try_call("SetBudget", request).await, ErrorReason::InvalidArgument);
    }
}

#[tokio::test]
async fn output_that_breaks_off_and_the_tools_count_in_the_estimate() {
    let cluster = Cluster::with_completions([Completion::say("word ".repeat(30_000)).break_off()]);
    let cluster = cluster.fixed_tool("big", ToolResponse::ok(""));
    let cluster = cluster.config(&format!("tools.big.description = '{}'", "x".repeat(30_000))).start().await;
    let client = Client::of(&cluster.admission(0));
    create(&client, "s", "").await;
    set(&client, "SESSION", "s", json!({ "tokens": 60_000 })).await;

    assert_stopped(&turn(&client, "s", "hi").await);

    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn a_budget_that_stops_the_background_shows_at_an_idle_root_and_others_are_not_disturbed() {
    let cluster = builder(&Gate::new()).manual_recovery().start().await;
    let (client, root) = (Client::of(&cluster.admission(0)), cluster.session("s").await);
    root.ask(&calls([task_with(&pay(), "background", true)])).await;
    eventually("the request to show", async || root.wait().await.outcome() == Outcome::NeedsReply).await;
    set(&client, "SESSION", "s", json!({ "tokens": 1 })).await;

    root.reply(&root.parked().await[0], approve()).await;

    eventually("the budget to show", async || root.get().await.outage.is_some()).await;
    assert_stopped(&client.call("Wait", json!({ "sessionId": "s" })).await);
    eventually("the signals to be delivered", async || cluster.db.count("signals").await == 0).await;
    set(&client, "SESSION", "other", json!({ "tokens": 1 })).await;
    assert_eq!(cluster.db.count("signals").await, 0);
}
