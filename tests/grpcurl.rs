//! A stock client that knows the protocol by reflection alone.
//! Runs when grpcurl is on PATH. With `REWAKE_TEST_REQUIRE_TOOLS` set, its absence is a failure.

use std::{env, process::Command};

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
async fn grpcurl_creates_a_session_prompts_and_subscribes_by_reflection() {
    if Command::new("grpcurl").arg("-version").output().is_err() {
        assert!(env::var_os("REWAKE_TEST_REQUIRE_TOOLS").is_none(), "grpcurl is not on PATH");
        return eprintln!("skipped: grpcurl is not on PATH");
    }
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
