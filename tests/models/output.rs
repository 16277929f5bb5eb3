//! Answers that must match a JSON Schema.

use tonic::Code;

use super::support::*;
use crate::{
    admission::support::{admission_only, refused},
    harness::*,
};

const SCHEMA: &str = r#"{"type":"object","properties":{"age":{"type":"integer"}},"required":["age"]}"#;
const VALID: &str = r#"{"age":7}"#;

fn with_schema(session: &Session, schema: &str) -> v1::PromptRequest {
    let prompt = v1::Prompt { text: "How old?".into(), output_schema: schema.into(), ..Default::default() };
    v1::PromptRequest { prompt: Some(prompt), ..session.request("") }
}

async fn ask(session: &Session) -> v1::WaitResponse {
    run(session, with_schema(session, SCHEMA)).await
}

#[tokio::test]
async fn the_model_sees_the_schema_and_wait_returns_the_value() {
    let cluster =
        replying_in_each_format([Completion::say(VALID), Completion::say("plain words")]).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        let input = session.send(with_schema(&session, SCHEMA)).await.input_id;
        let end = session.wait_for(&input).await;
        assert_eq!((end.outcome(), &*end.structured_output), (Outcome::Answered, VALID));
        assert!(last_request(&cluster).user_texts().concat().contains(SCHEMA), "{api}");
        assert_eq!(session.wait().await, end);

        assert_eq!(session.ask("and in words?").await, "plain words");
        assert_eq!(session.wait().await.structured_output, "");
        assert_eq!(session.wait_for(&input).await, end);
    }
}

#[tokio::test]
async fn a_code_fence_is_taken_off() {
    let answers = [
        format!("```json\n{VALID}\n```"),
        format!("\n```\n{VALID}```\n"),
        format!("```JSON\r\n{VALID}\r\n```"),
    ];
    let cluster = Cluster::with_completions(answers.each_ref().map(Completion::say)).start().await;
    let session = cluster.session("s").await;
    for answer in answers {
        let end = ask(&session).await;
        assert_eq!((&*end.structured_output, end.message.unwrap().text()), (VALID, answer));
    }
}

#[tokio::test]
async fn the_model_is_told_what_is_wrong_and_mends_it() {
    let cluster =
        replying_in_each_format(["Seven.", r#"{"age":"seven"}"#, VALID].map(Completion::say)).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(ask(&session).await.structured_output, VALID);
        let messages = session.messages().await;
        for (index, problem) in [(2, "is not JSON"), (4, "/age")] {
            assert_eq!(messages[index].user().source(), v1::Source::Validation);
            assert!(messages[index].text().contains(problem), "{}", messages[index].text());
        }
        assert_eq!(last_request(&cluster).last_user_text(), messages[4].text());
        assert_eq!(events_of!(session.events().await, TurnEnded).len(), 1);
    }
}

#[tokio::test]
async fn an_answer_that_is_never_mended_fails_after_the_tries_that_the_agent_allows() {
    for (config, tries) in [("", 3), ("max_output_retries = 0", 1), ("max_steps = 2", 2)] {
        let cluster = Cluster::with_completions([Completion::say("{}")])
            .config(&format!("[agents.default]\n{config}"))
            .start()
            .await;
        let session = cluster.session("s").await;
        for turn in 1..=2 {
            let end = ask(&session).await;
            assert_eq!((end.outcome(), &*end.structured_output), (Outcome::Failed, ""));
            let error = end.error.unwrap();
            assert!(error.reason() == ErrorReason::InvalidOutput && error.message.contains("age"), "{error}");
            assert_eq!(cluster.model.requests().count(), turn * tries, "{config}");
        }
        assert_eq!(session.ask("anything").await, "{}");
    }
}

#[tokio::test]
async fn tools_run_first_and_only_the_answer_is_checked() {
    let replies = [
        Completion::say("Let me look.").call("look", "{}"),
        Completion::say("7"),
        Completion::new().call("look", "{}"),
        Completion::say(VALID),
    ];
    let cluster = replying_in_each_format(replies).fixed_tool("look", ToolResponse::ok("7")).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(ask(&session).await.structured_output, VALID);
        assert_eq!(last_request(&cluster).tool_results(), ["7", "7"]);
        assert_eq!(events_of!(session.events().await, AnswerRejected).len(), 1);
    }
}

#[tokio::test]
async fn the_last_schema_of_a_turn_counts() {
    let cluster = Cluster::with_completions([Completion::say(VALID)]).start().await;
    let session = cluster.session("s").await;
    for schema in [r#"{"type":"string"}"#, SCHEMA] {
        session.send(v1::PromptRequest { resume: Some(false), ..with_schema(&session, schema) }).await;
    }
    assert_eq!(run(&session, session.request("go")).await.structured_output, VALID);
}

#[tokio::test]
async fn the_schema_holds_after_a_crash() {
    let gate = Gate::new();
    let replies = [
        Completion::say("no"),
        Completion::new().wait(&gate),
        Completion::say("still no"),
        Completion::say(VALID),
    ];
    let cluster = Cluster::with_completions(replies).manual_recovery().start().await;
    let session = cluster.session("s").await;
    let input = session.send(with_schema(&session, SCHEMA)).await.input_id;
    gate.reached().soon().await;
    cluster.restart(&cluster.runner(0)).await;
    cluster.db.expire_leases().await;
    cluster.recover().await;
    assert_eq!(session.wait_for(&input).await.structured_output, VALID);
}

#[tokio::test]
async fn a_bad_schema_is_refused() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    // A schema that would be valid if it were read.
    let local = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&local, SCHEMA).unwrap();
    let outside = json!({ "$ref": format!("file://{}", local.path().display()) }).to_string();
    let large = json!({ "description": "x".repeat(64 * 1024) }).to_string();
    let endless = r##"{"allOf":[{"$ref":"#"}],"required":["name"]}"##;
    let malformed =
        ["{", "7", r#"{"type":"age"}"#, r#"{"pattern":"("}"#, r##"{"$ref":"#/nowhere"}"##, endless, &outside];
    let cases = malformed.map(|schema| (schema, ErrorReason::InvalidArgument));
    for (schema, reason) in cases.into_iter().chain([(&*large, ErrorReason::TooLarge)]) {
        let result = session.client().prompt(with_schema(&session, schema)).soon().await;
        let message = refused(result, Code::InvalidArgument, reason);
        assert!(message.contains("output_schema"), "{message}");
    }
    assert_eq!(session.inputs().await, []);
}
