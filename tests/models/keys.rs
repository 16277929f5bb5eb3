//! A key goes to its provider and nowhere else.

use super::support::*;
use crate::harness::*;

const KEY: &str = "sk-made-up-0123456789";
const HEADER_SECRET: &str = "gateway-made-up-9876";

#[tokio::test]
async fn a_key_that_the_provider_echoes_reaches_no_log_and_no_event() {
    let echo = format!("Is {KEY} or {HEADER_SECRET} yours?");
    let hidden = format!("Is {} or {} yours?", "*".repeat(KEY.len()), "*".repeat(HEADER_SECRET.len()));
    let replies = [
        Completion::error(500, &echo),
        Completion::say("a").fail(&echo),
        Completion::say("fine"),
        Completion::error(401, &echo),
    ];
    let cluster = replying_in_each_format(replies)
        .config(&for_each_provider("api_key_env = 'MODEL_KEY'\nheaders.x-gateway = { env = 'GATEWAY_KEY' }"))
        .env("MODEL_KEY", KEY)
        .env("GATEWAY_KEY", HEADER_SECRET)
        .env("REWAKE_LOG", "debug,h2=info,rewake=trace")
        .start()
        .await;
    let mut written = String::new();
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(session.ask("go").await, "fine");
        compact(&session).await;
        let error = failure(&session, "go").await;
        assert!(error.message.contains(&hidden), "{error}");
        written += &format!("{:?}{:?}", session.events().await, session.inputs().await);

        let request = last_request(&cluster);
        let (name, prefix) =
            if api == "anthropic" { ("x-api-key", "") } else { ("authorization", "Bearer ") };
        assert_eq!(request.header(name), Some(format!("{prefix}{KEY}").as_str()));
        assert_eq!(request.header("x-gateway"), Some(HEADER_SECRET));
    }
    cluster.runner(0).logged(&hidden).await;
    written
        .extend([cluster.admission(0), cluster.runner(0), cluster.recovery(0)].map(|service| service.log()));
    assert!(!written.contains(KEY) && !written.contains(HEADER_SECRET));
}
