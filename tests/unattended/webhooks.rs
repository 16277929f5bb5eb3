//! Each notice reaches each webhook at least once, signed, whatever the others do.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rewake_scripted_model::ToolServer;
use standardwebhooks::Webhook;

use super::*;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=";
const OLD_SECRET: &str = "whsec_YWJjZGVmZ2hpamtsbW5vcHFyc3R1dnd4eXphYmNkZWY=";

/// `hooks` has each webhook's name, which is its path on the server, and its further keys.
fn hooked(server: &ToolServer, hooks: &[(&str, &str)]) -> Builder {
    let builder = with_metrics(builder(&Gate::new())).env("SECRET", SECRET).env("OLD_SECRET", OLD_SECRET);
    hooks.iter().fold(builder, |builder, (name, keys)| {
        builder.config(&format!(
            "[webhooks.{name}]\nurl = {:?}\nsecret_env = 'SECRET'\n{keys}",
            server.url(name)
        ))
    })
}

fn is_about(call: &ToolRequest, hook: &str, session: &str) -> bool {
    call.tool == hook && call.arguments()["data"]["sessionId"] == session
}

#[tokio::test]
async fn a_delivery_verifies_with_either_secret_and_has_only_the_wanted_kinds_and_tenants() {
    let server = ToolServer::start().await.unwrap();
    server.serve("app", |_| ToolResponse::status(204, ""));
    let keys = "old_secret_env = 'OLD_SECRET'\nkinds = ['request.opened']\ntenants = ['acme']";
    let cluster = hooked(&server, &[("app", keys)]).config(REQUIRE_KEYS).start().await;
    let (acme, other) = (Client::tenant(&cluster, "acme").await, Client::tenant(&cluster, "other").await);
    turn(&other, "foreign", json!({}), "pay").await;
    turn(&acme, "answered", json!({}), "hi").await;
    turn(&acme, "s", json!({}), "pay").await;

    let call = server.calls().find(|call| is_about(call, "app", "s")).soon().await;
    for secret in [SECRET, OLD_SECRET] {
        Webhook::new(secret).unwrap().verify(&call.body, &call.headers).unwrap();
    }
    let notice = notices(&acme, json!({})).await.0.pop().unwrap();
    assert_eq!(
        call.arguments(),
        json!({ "type": "request.opened", "timestamp": notice["createTime"], "data": notice })
    );
    assert_eq!(call.header("webhook-id"), notice["cursor"].as_str());
    eventually("the delivery to end", async || cluster.db.count("deliveries").await == 0).await;
    assert_eq!(server.calls().count(), 1);
}

#[tokio::test]
async fn a_silent_endpoint_and_a_refused_notice_hold_up_nothing_and_a_failed_delivery_can_be_sent_again() {
    let (server, is_mended) = (ToolServer::start().await.unwrap(), Arc::new(AtomicBool::new(false)));
    server.serve("silent", |_| ToolResponse::ok("").wait(&Gate::new()));
    let takes_all = is_mended.clone();
    server.serve("picky", move |call| {
        ToolResponse::status(
            if is_about(call, "picky", "bad") && !takes_all.load(Relaxed) { 500 } else { 200 },
            "",
        )
    });
    let hooks = [("silent", "timeout = '1h'"), ("picky", "first_delay = '10ms'\ngive_up_after = '1h'")];
    let cluster = hooked(&server, &hooks).start().await;
    let (client, operator) = (client(&cluster), Client::of(&cluster.recovery(0)));
    turn(&client, "bad", json!({}), "hi").await;
    eventually("a third try", async || server.calls_to("picky").len() > 2).await;
    let age = "UPDATE deliveries SET since = since - interval '1 hour' WHERE webhook = 'picky'";
    cluster.db.execute(age).await;
    for index in 0..40 {
        turn(&client, &format!("s{index}"), json!({}), "hi").await;
    }

    let status = async || operator.call("Recovery/GetStatus", json!({})).await["webhooks"].clone();
    let given_up = json!({ "name": "picky", "failed": 1, "error": "it answered 500 Internal Server Error" });
    eventually("the rest to be delivered", async || {
        status().await[0] == given_up && server.calls_to("picky").len() > 41
    })
    .await;
    eventually("the backlog", async || status().await[1]["waiting"] == 41).await;
    eventually("the silent one's requests", async || server.calls_to("silent").len() >= 32).await;
    assert_eq!(server.calls_to("silent").len(), 32);
    for (series, value) in [
        ("rewake_failed_deliveries", 1.0),
        ("rewake_waiting_deliveries", 41.0),
        (r#"rewake_webhook_attempts_total{webhook="picky",result="delivered"}"#, 40.0),
    ] {
        eventually(series, async || metric(&cluster.recovery(0), series).await == Some(value)).await;
    }
    // A pass ends although the silent endpoint holds all of its requests.
    cluster.recover().await;
    let failed =
        operator.call("Recovery/ListDeliveries", json!({ "webhook": "picky", "failed": true })).await;
    let id = &failed["deliveries"][0]["notice"]["cursor"];

    is_mended.store(true, Relaxed);
    assert_eq!(
        operator.call("Recovery/RetryDeliveries", json!({ "webhook": "picky" })).await["retried"],
        "1"
    );
    eventually("the last delivery", async || status().await[0] == json!({ "name": "picky" })).await;
    let tries: Vec<_> =
        server.calls().all().into_iter().filter(|call| is_about(call, "picky", "bad")).collect();
    assert!(tries.len() > 2 && tries.iter().all(|call| call.header("webhook-id") == id.as_str()));
    assert_refused(
        operator.try_call("Recovery/RetryDeliveries", json!({ "webhook": "x" })).await,
        Code::InvalidArgument,
        "picky",
    );
}

#[tokio::test]
async fn by_default_the_pauses_double_up_to_an_hour_and_the_tries_go_on_for_three_days() {
    let server = ToolServer::start().await.unwrap();
    server.serve("app", |_| ToolResponse::status(500, ""));
    let cluster = hooked(&server, &[("app", "")]).start().await;
    turn(&client(&cluster), "s", json!({}), "hi").await;
    let age = async |attempts: i32, hours: i32| {
        let set = format!(
            "attempts = {attempts}, since = now() - interval '{hours} hours', retry_at = now(), error = ''"
        );
        // A try that is under way holds its delivery for the timeout, and its end would overwrite this.
        let is_free = "retry_at - now() NOT BETWEEN '10 seconds' AND '1 minute'";
        let update = format!("UPDATE deliveries SET {set} WHERE {is_free} RETURNING webhook");
        eventually("no try to be under way", async || cluster.db.column::<String>(&update).await == ["app"])
            .await;
    };
    let is_so = async |condition: &str| cluster.db.count(&format!("deliveries WHERE {condition}")).await == 1;
    eventually("a first failure", async || is_so("error <> ''").await).await;

    for (attempts, hours, seconds) in [(10, 1, 1024), (11, 2, 2048), (12, 3, 3600), (80, 71, 3600)] {
        age(attempts, hours).await;
        // Each pause is shortened at random, by up to a fifth.
        let pause = format!("date_part('epoch', retry_at - now()) BETWEEN {seconds} * 0.7 AND {seconds}");
        eventually("the pause", async || is_so(&format!("error <> '' AND NOT failed AND {pause}")).await)
            .await;
    }
    assert!(metric(&cluster.recovery(0), "rewake_oldest_delivery_seconds").await >= Some(71.0 * 3600.0));
    age(81, 72).await;
    eventually("the end", async || is_so("failed").await).await;
}

#[tokio::test]
async fn a_delivery_outlives_its_sender_and_notices_wait_for_one_beyond_their_period() {
    let server = ToolServer::start().await.unwrap();
    server.serve("app", |call| {
        if call.index == 0 { ToolResponse::ok("").wait(&Gate::new()) } else { ToolResponse::ok("") }
    });
    let cluster = hooked(&server, &[("app", "timeout = '2s'")]).start().await;
    let client = client(&cluster);
    turn(&client, "under-way", json!({}), "hi").await;
    let first = server.calls().nth(0).soon().await;
    cluster.recovery(0).kill().await;
    turn(&client, "meanwhile", json!({}), "hi").await;
    cluster.db.execute("UPDATE notices SET created_at = created_at - interval '30 days'").await;
    cluster.restart(&cluster.recovery(0)).await;

    server.calls().find(|call| is_about(call, "app", "meanwhile")).soon().await;
    let again = server.calls().find(|call| call.index > 0 && is_about(call, "app", "under-way")).soon().await;
    assert_eq!((again.header("webhook-id"), &again.body), (first.header("webhook-id"), &first.body));
}

#[tokio::test]
async fn recovery_does_not_start_with_a_secret_that_is_missing_or_weak() {
    let cluster =
        hooked(&ToolServer::start().await.unwrap(), &[("app", "")]).recoveries(0).runners(0).start().await;
    for secret in ["", "whsec_c2hvcnQ=", "whsec_not base64, though long enough for it"] {
        let mut command = rewake();
        command.args(["recovery", "--database-url", &cluster.db.url, "--listen", "127.0.0.1:0", "--config"]);
        let output = Process::spawn("recovery", command.arg(cluster.config_path()).env("SECRET", secret))
            .output()
            .await;
        assert!(!output.status.success() && output.stderr.contains("variable SECRET"), "{}", output.stderr);
    }
}
