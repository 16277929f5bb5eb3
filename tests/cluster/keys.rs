//! What a key stands for, and what its revocation ends.

use super::*;

#[tokio::test]
async fn two_tenants_use_the_same_ids_and_see_only_their_own() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).start().await;
    let mut tenants = Vec::new();
    for name in ["acme", "globex"] {
        let client = Client::tenant(&cluster, name).await;
        client.call("CreateSession", json!({ "sessionId": "s", "subject": name })).await;
        let stream = client.open("Subscribe", json!({ "sessionId": "s", "deltas": true })).await.unwrap();
        tenants.push((name, client, stream));
    }

    for (name, client, _) in &tenants {
        client.call("Prompt", json!({ "sessionId": "s", "inputId": "i", "prompt": { "text": name } })).await;
        client.until_answered("s").await;
    }

    for ((name, _, stream), other) in tenants.iter_mut().zip(["globex", "acme"]) {
        let mut seen = String::new();
        while !seen.contains("turnEnded") {
            seen += &stream.next().await.unwrap().to_string();
        }
        assert!(seen.contains(&format!("re: {name}")) && !seen.contains(other), "{seen}");
    }
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["globex"]);
    tenants[0].1.call("DeleteSession", json!({ "sessionId": "s" })).await;
    tenants[1].1.until_answered("s").await;
}

#[tokio::test]
async fn the_actor_is_optional_percent_encoded_and_checked() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).runners(0).recoveries(0).start().await;
    let key = Key::new(&cluster, "acme", &Scope::ALL).await;
    let client = Client::of(&cluster.admission(0)).showing(&key.secret);

    client.call("CreateSession", json!({ "sessionId": "s" })).await;
    client.with("rewake-actor", "Zo%C3%AB").prompt("s", "hello").await;
    for bad in ["%FF", "a%00b", &"a".repeat(129)] {
        let refusal = client.with("rewake-actor", bad).try_call("Resume", json!({ "sessionId": "s" })).await;
        assert_refused(refusal, Code::InvalidArgument, "rewake-actor");
    }

    let authors: Vec<_> = client.events("s").await.iter().map(|event| event["author"].clone()).collect();
    assert_eq!(authors, [json!({ "keyId": key.id }), json!({ "keyId": key.id, "actor": "Zoë" })]);
}

#[tokio::test]
async fn a_key_with_no_scope_can_do_nothing_and_no_key_is_stored_or_logged() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).runners(0).recoveries(0).start().await;
    let key = Key::new(&cluster, "acme", &[]).await;
    let client = Client::of(&cluster.admission(0)).showing(&key.secret);

    assert_refused(client.try_call("ListSessions", json!({})).await, Code::PermissionDenied, "read");
    assert_refused(client.try_call("CreateSession", json!({})).await, Code::PermissionDenied, "prompt");

    let random_part = key.secret.strip_prefix("rwk_").unwrap();
    assert_eq!(tables_containing(&cluster, &key.id).await, ["api_keys"]);
    assert_eq!(tables_containing(&cluster, random_part).await, [""; 0]);
    assert!(!cluster.admission(0).log().contains(random_part));
}

#[tokio::test]
async fn revoking_a_key_ends_its_open_calls_and_spares_other_keys() {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).runners(0).recoveries(0).start().await;
    let (key, other) =
        (Key::new(&cluster, "acme", &Scope::ALL).await, Client::tenant(&cluster, "acme").await);
    let (client, session) =
        (Client::of(&cluster.admission(0)).showing(&key.secret), json!({ "sessionId": "s" }));
    client.prompt("s", "hello").await;
    let mut ending = client.open("Subscribe", session.clone()).await.unwrap();
    let mut lasting = other.open("Subscribe", session.clone()).await.unwrap();

    let (waited, ()) = tokio::join!(client.try_call("Wait", session.clone()), key.revoke(&cluster));

    assert_refused(waited, Code::Unauthenticated, "revoked");
    assert_eq!(ending.until_error().await.code(), Code::Unauthenticated);
    assert_refused(client.try_call("GetSession", session).await, Code::Unauthenticated, "revoked");
    other.prompt("s", "still here").await;
    lasting.until("still here").await;
}
