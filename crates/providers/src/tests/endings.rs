//! The words with which completions end.

use rewake_api::v1::{
    ErrorReason::{self, ModelMalformedCall, ModelStreamBroken, ModelUnavailable},
    FinishReason::{self, *},
};

use super::{scripts::*, *};

fn outcome(api: Api, end: &str) -> Result<FinishReason, ErrorReason> {
    let body = message(api, &[Say::Call("x", &["{}"])]) + end;
    read_as(api, [body.as_bytes()]).map(|completion| completion.finish_reason).map_err(|fault| fault.reason)
}

#[test]
fn each_word_has_its_outcome_in_every_format() {
    for (words, expected) in [
        ("stop eos eos_token end_turn STOP COMPLETE stop_sequence tool_use function_call", Ok(ToolCalls)),
        (
            "length MAX_TOKENS model_length max_output_tokens model_context_window_exceeded incomplete",
            Ok(Length),
        ),
        (
            "content_filter SAFETY RECITATION sensitive refusal PROHIBITED_CONTENT guardrail_intervened",
            Ok(ContentFilter),
        ),
        ("novel FINISH_REASON_UNSPECIFIED", Err(ModelStreamBroken)),
        ("pause_turn", Ok(Paused)),
        (
            "error network_error abort cancelled failed timeout server_shutdown terminated insufficient_system_resource",
            Err(ModelUnavailable),
        ),
        ("MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL malformed_tool_use", Err(ModelMalformedCall)),
    ] {
        for (api, word) in APIS.into_iter().flat_map(|api| words.split(' ').map(move |word| (api, word))) {
            assert_eq!(outcome(api, &end(api, word, Value::Null)), expected, "{api:?} {word}");
        }
    }
}

#[test]
fn the_word_of_the_provider_behind_a_gateway_counts() {
    for (reason, native, expected) in [
        ("error", "MALFORMED_FUNCTION_CALL", Err(ModelMalformedCall)),
        ("error", "SAFETY", Ok(ContentFilter)),
        ("stop", "network_error", Err(ModelUnavailable)),
        ("tool_calls", "max_output_tokens", Ok(Length)),
        ("tool_calls", "completed", Ok(ToolCalls)),
    ] {
        let end = frame(json!({"choices": [{"finish_reason": reason, "native_finish_reason": native}]}));
        assert_eq!(outcome(Api::OpenAiChat, &end), expected, "{native}");
    }
}

#[test]
fn a_completed_response_may_say_that_its_last_item_was_cut() {
    let item = json!({"type": "function_call", "call_id": "x", "status": "incomplete"});
    let end = frame(json!({"type": "response.completed", "response": {"output": [item]}}));
    assert_eq!(outcome(Api::OpenAiResponses, &end), Ok(Length));
}

#[test]
fn a_text_may_end_with_an_unknown_word_but_not_with_one_for_calls() {
    for api in APIS {
        for (word, expected) in [
            ("novel", Ok(Stop)),
            ("tool_calls", Err(ModelMalformedCall)),
            ("tool_use", Err(ModelMalformedCall)),
        ] {
            let body = message(api, &[Say::Text(&["Let me look."])]) + &end(api, word, Value::Null);
            let outcome = read_as(api, [body.as_bytes()]);
            assert_eq!(
                outcome.map(|it| it.finish_reason).map_err(|it| it.reason),
                expected,
                "{api:?} {word}"
            );
        }
    }
}

#[test]
fn without_a_finish_reason_only_whole_calls_count() {
    for (api, end) in
        [(Api::OpenAiChat, DONE.into()), (Api::Anthropic, frame(json!({"type": "message_stop"})))]
    {
        for (arguments, expected) in
            [("", Err(ModelStreamBroken)), ("{\"a", Err(ModelStreamBroken)), ("{}", Ok(()))]
        {
            let body = message(api, &[Say::Call("x", &[arguments])]) + &end;
            assert_eq!(
                read_as(api, [body.as_bytes()]).map(drop).map_err(|it| it.reason),
                expected,
                "{api:?}"
            );
        }
    }
}

#[test]
fn an_unfinished_item_before_the_last_breaks_the_stream() {
    let call = json!({"type": "function_call", "call_id": "x", "status": "incomplete"});
    let output = json!([call, {"type": "message", "content": [{"text": "Hi"}]}]);
    let end = frame(json!({"type": "response.completed", "response": {"output": output}}));
    assert_eq!(outcome(Api::OpenAiResponses, &end), Err(ModelStreamBroken));
}
