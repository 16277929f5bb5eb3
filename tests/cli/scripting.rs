//! What a script depends on: exit codes, JSON, and ids that it passes on.

use axum::Router;
use rewake_api::v1::ErrorReason;
use serde_json::Value;

use super::*;

#[track_caller]
fn object(output: &Output) -> Value {
    let [object] = <[Value; 1]>::try_from(json_lines(&output.stdout)).expect(&output.stderr);
    object
}

#[tokio::test]
async fn an_empty_id_is_refused_wherever_one_is_taken() {
    let (_socket, address) = dead_address();
    let lines = "wait _|wait s --id _|prompt --session _ hi|prompt --session s --id _ hi|chat --session _|\
        interrupt _|resume _|resume s --id _|cancel _ i|cancel s _|set _ --agent a|set s --agent _|\
        set s --model a/b --variant _|compact _|fork _|fork s --at _|fork s --id _|delete _|events _|\
        transcript _|context _|attachment _ a|attachment s _|usage _|requests _|approve _ r|approve s _|\
        decline s _|answer s _ a|result s _ a|quarantine retry _|quarantine discard s --tenant _|\
        regenerate _|regenerate s _|prompt --session s --replace _ hi|requests --subject _|\
        tokens create --subject _|tokens create --subject u --session _|keys list --tenant _|keys revoke _";
    for line in lines.split('|') {
        let mut command = rewake();
        command.args(line.split(' ').map(|word| word.trim_matches('_')));
        command.env("REWAKE_URL", &address).env("REWAKE_RECOVERY_URL", &address);
        command.env("DATABASE_URL", format!("postgres://{address}/none"));
        assert_exits(&Process::spawn(line, &mut command).output().await, USAGE, "a value is required");
    }
}

#[tokio::test]
async fn a_detached_prompt_prints_its_receipt_and_wait_prints_the_response() {
    let cluster =
        Cluster::with_completions([Completion::say("hello"), Completion::error(400, "no way")]).start().await;
    let send = async |flag| cluster.cli(&["prompt", "--session", "s", flag, "--json", "hi"]).await;
    let wait = async |receipt: &Value| {
        cluster.cli(&["wait", "s", "--json", "--id", receipt["inputId"].as_str().unwrap()]).await
    };

    let receipt = object(&send("--detach").await);
    assert_eq!([&receipt["admittedSeq"], &receipt["waitingOnRequestIds"]], [&json!("2"), &json!([])]);
    let answered = wait(&receipt).await;
    assert!(answered.status.success(), "{}", answered.stderr);
    assert_eq!(object(&answered)["outcome"], "OUTCOME_ANSWERED");
    assert!(object(&answered)["message"].to_string().contains("hello"));

    let failed = wait(&object(&send("--detach").await)).await;
    assert_exits(&failed, NO_ANSWER, "no way");
    assert_eq!(object(&failed)["error"]["reason"], "ERROR_REASON_MODEL_REJECTED");
    assert!(object(&send("--no-resume").await)["inputId"].is_string());
    assert_exits(&send("--queue").await, USAGE, "--detach");
}

#[tokio::test]
async fn cancel_withdraws_a_pending_input_and_resume_starts_the_rest_once() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let (dropped, kept) = (session.hold("dropped").await, session.hold("kept").await);
    for _ in 0..2 {
        assert_prints(&cluster.cli(&["cancel", "s", &dropped]).await, "");
        assert_prints(&cluster.cli(&["resume", "s", "--id", "once"]).await, "");
        assert_prints(&cluster.cli(&["wait", "s"]).await, "answered\n");
        assert_eq!(session.texts().await, ["kept", "re: kept"]);
    }
    assert_exits(&cluster.cli(&["wait", "s", "--id", &dropped]).await, NO_ANSWER, "cancelled");
    let again = cluster.cli(&["prompt", "--session", "s", "--id", &dropped, "dropped"]).await;
    assert_exits(&again, NO_ANSWER, "cancelled");
    assert_fails(&cluster.cli(&["cancel", "s", &kept]).await, "INPUT_NOT_PENDING");
    assert_fails(&cluster.cli(&["cancel", "s", "nothing"]).await, "INPUT_NOT_FOUND");

    assert_prints(&cluster.cli(&["resume", "s"]).await, "");
    session.wait().await;
    assert_eq!(cluster.model.requests().count(), 2);
}

#[tokio::test]
async fn the_context_is_one_object_however_many_pages_it_takes() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    assert_eq!(object(&cluster.cli(&["context", "s", "--json"]).await)["messages"], json!([]));
    for index in 0..100 {
        session.hold(&index.to_string()).await;
    }
    session.resume().await;
    session.wait().await;
    let context = object(&cluster.cli(&["context", "s", "--json"]).await);
    let transcript = json_lines(&cluster.cli(&["transcript", "s", "--json"]).await.stdout);
    assert_eq!(transcript.len(), 101);
    assert_eq!([&context["messages"], &context["nextPageToken"]], [&json!(transcript), &json!("")]);
}

#[tokio::test]
async fn calls_that_are_refused_for_their_rate_are_made_again() {
    let cluster = Cluster::builder().config("admission.max_requests_per_second = 1").start().await;
    let (names, mut rounds) = (["a", "b", "c"], 0);
    // On a slow machine the calls of a round may come more than a second apart.
    eventually("a call to be refused", async || {
        let prompts = names.map(|name| cluster.spawn_cli(&["prompt", "--session", name, name]));
        let mut stderr = String::new();
        for (name, prompt) in names.into_iter().zip(prompts) {
            let output = prompt.output().await;
            assert_prints(&output, &format!("re: {name}"));
            stderr += &output.stderr;
        }
        rounds += 1;
        stderr.contains("RATE_LIMITED")
    })
    .await;
    assert_eq!(cluster.model.requests().count(), 3 * rounds);
}

#[tokio::test]
async fn a_service_that_keeps_refusing_for_rate_is_given_up_with_the_id_to_repeat() {
    let refuse = async || {
        tonic::Status::from(ErrorReason::RateLimited.because("busy")).into_http::<axum::body::Body>()
    };
    let incoming = tonic::transport::server::TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    let routes = tonic::service::Routes::from(Router::new().fallback(refuse));
    tokio::spawn(tonic::transport::Server::builder().add_routes(routes).serve_with_incoming(incoming));
    let output = run(&["resume", "s", "--url", &address]).await;
    assert_exits(&output, UNREACHABLE, "busy (RATE_LIMITED)");
    assert!(output.stderr.contains("--id key_"), "{}", output.stderr);
}
