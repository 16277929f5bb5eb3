//! A stock client that knows the protocol by reflection alone.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

fn call(admission: &Service, method: &str, request: Value) -> Process {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-d", &request.to_string(), &admission.address]);
    Process::spawn("grpcurl", command.arg(format!("rewake.v1.Admission/{method}")))
}

async fn response(call: Process) -> Value {
    let output = call.output().await;
    assert!(output.status.success(), "{}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs grpcurl on PATH"]
async fn grpcurl_creates_a_session_prompts_and_subscribes_by_reflection() {
    let cluster = Cluster::builder().start().await;
    let admission = cluster.admission(0);
    assert_eq!(response(call(&admission, "CreateSession", json!({"session_id": "s"}))).await["id"], "s");
    let subscription = call(&admission, "Subscribe", json!({"session_id": "s", "deltas": true}));
    subscription.printed("caughtUp").await;

    let prompt = json!({"session_id": "s", "input_id": "first", "prompt": {"text": "hello"}});
    assert_eq!(response(call(&admission, "Prompt", prompt)).await["inputId"], "first");
    subscription.printed("re: hello").await;
    subscription.printed("OUTCOME_ANSWERED").await;
}

#[tokio::test]
#[ignore = "needs grpcurl on PATH"]
async fn one_grpcurl_command_prompts_prints_the_answer_and_exits() {
    let cluster = Cluster::builder().start().await;
    let prompt = json!({"session_id": "s", "input_id": "first", "prompt": {"text": "hello"}});
    let request = json!({"create": {}, "prompt": prompt, "until_outcome": true});
    // The second time it re-attaches.
    for _ in 0..2 {
        let output = call(&cluster.admission(0), "PromptAndSubscribe", request.clone()).output().await;
        assert!(output.status.success(), "{}", output.stderr);
        let messages = serde_json::Deserializer::from_str(&output.stdout).into_iter::<Value>();
        let end = &messages.last().unwrap().unwrap()["outcome"];
        assert_eq!(end["outcome"], "OUTCOME_ANSWERED");
        assert_eq!(end["message"]["assistant"]["parts"][0]["text"], "re: hello");
    }
    assert_eq!(cluster.model.requests().count(), 1);
}
