//! The built-in `question` tool.

use super::*;

async fn asked(arguments: serde_json::Value) -> (Cluster, Session, String) {
    let model = Cluster::with_model(move |request| match request.tool_results()[..] {
        [result] => Completion::say(result),
        _ => Completion::new().call("question", &arguments),
    });
    let (cluster, session) = start_with(model.config("agents.default.tools = ['question']")).await;
    let input = session.prompt("go").await;
    (cluster, session, input)
}

#[tokio::test]
async fn a_question_takes_free_text_unless_it_has_only_choices() {
    for (arguments, free_text) in [
        (json!({ "question": "Which?" }), true),
        (json!({ "question": "Which?", "choices": ["red"], "free_text": true }), true),
        (json!({ "question": "Which?", "choices": ["red"] }), false),
    ] {
        let (_cluster, session, input) = asked(arguments).await;
        let request = session.parked().await.remove(0);
        let question = request.question.clone().unwrap();
        assert_eq!(
            (request.kind(), &*question.text, question.free_text),
            (RequestKind::Question, "Which?", free_text)
        );

        let mut text = "my \0 own";
        if !free_text {
            let result = try_reply(&session, &request, answer(text)).await;
            assert!(refused(result, Code::InvalidArgument, ErrorReason::InvalidArgument).contains("red"));
            text = "red";
        }
        assert_eq!(session.reply(&request, answer(text)).await.state(), RequestState::Answered);
        assert_eq!(session.answer(&input).await, text);
    }
}

#[tokio::test]
async fn a_wrong_answer_among_many_long_choices_gets_a_clear_refusal() {
    let choices: Vec<_> = (0..50).map(|index| format!("{index}{}", "é".repeat(990))).collect();
    let (_cluster, session, _) = asked(json!({ "question": "Which?", "choices": choices })).await;

    let result = try_reply(&session, &session.parked().await[0], answer("none")).await;

    assert!(refused(result, Code::InvalidArgument, ErrorReason::InvalidArgument).contains("choices"));
}

#[tokio::test]
async fn a_malformed_question_goes_back_to_the_model_and_asks_nobody() {
    let (_cluster, session, input) = asked(json!({ "choices": [1] })).await;

    session.answer(&input).await;

    assert_eq!(session.calls().await[0].error().reason(), ErrorReason::ToolInvalidArguments);
    assert_eq!(session.requests().await, []);
}
