//! Counts of tokens, under other names and in other places.

use super::{scripts::*, *};

/// Input, output, read from the cache, and reasoning.
fn counts(api: Api, frames: &str) -> [i64; 4] {
    let body = message(api, &[Say::Text(&["a"])]) + frames;
    let usage = read_as(api, [body.as_bytes()]).unwrap().usage.unwrap();
    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.reasoning_tokens]
        .map(Option::unwrap_or_default)
}

#[test]
fn every_format_reads_every_name() {
    for (usage, expected) in [
        (json!({"prompt_tokens": "100", "completion_tokens": 20.0, "cached_tokens": 60}), [100, 20, 60, 0]),
        (json!({"input_tokens": 40, "output_tokens": 20, "cache_read_input_tokens": 60}), [100, 20, 60, 0]),
        (json!({"prompt_tokens": 100, "output_tokens": 20, "cache_read_input_tokens": 60}), [100, 20, 60, 0]),
        (
            json!({"prompt_tokens": 40, "output_tokens": 20, "cached_tokens": 60, "total_tokens": 120}),
            [100, 20, 60, 0],
        ),
        (json!({"input_tokens": 100, "output_tokens": 20, "total_tokens": 420}), [100, 320, 0, 300]),
        (json!({"prompt_tokens": 100, "total_tokens": 120}), [100, 20, 0, 0]),
        (
            json!({"promptTokenCount": 100, "candidatesTokenCount": 20, "thoughtsTokenCount": 30}),
            [100, 50, 0, 30],
        ),
        (json!({"prompt_tokens": 0, "input_tokens": 100, "prompt_tokens_details": 7}), [100, 0, 0, 0]),
    ] {
        for api in APIS {
            assert_eq!(counts(api, &end(api, "stop", usage.clone())), expected, "{api:?} {usage}");
        }
    }
}

#[test]
fn chat_counts_are_found_in_any_place_and_outlast_a_worse_report() {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 20});
    for chunk in [
        json!({"choices": [{"usage": usage}]}),
        json!({"choices": [{"delta": {"usage": usage}}]}),
        json!({"x_groq": {"usage": usage}}),
        json!({"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20}}),
        json!({"timings": {"prompt_n": 100, "predicted_n": 20}}),
        json!({"timings": {"prompt_n": 1, "predicted_n": 19}, "usage": usage}),
        json!({"prompt_eval_count": 100, "eval_count": 20}),
    ] {
        for later in [
            Value::Null,
            json!({"prompt_tokens": 0, "completion_tokens": 0}),
            json!({"completion_tokens": 20}),
        ] {
            let frames = frame(chunk.clone()) + &end(Api::OpenAiChat, "stop", later);
            assert_eq!(counts(Api::OpenAiChat, &frames), [100, 20, 0, 0], "{frames}");
        }
    }
    let timings = frame(json!({"timings": {"cache_n": 60, "prompt_n": 40, "predicted_n": 20}}));
    assert_eq!(counts(Api::OpenAiChat, &(timings + DONE)), [100, 20, 60, 0]);
}

#[test]
fn anthropics_last_report_zeroes_only_input_that_was_cached() {
    let start = frame(json!({"type": "message_start", "message": {"usage": {"input_tokens": 100}}}));
    for cached in [0, 100] {
        let last = json!({"input_tokens": 0, "cache_read_input_tokens": cached, "output_tokens": 20});
        let frames = start.clone() + &end(Api::Anthropic, "end_turn", last);
        assert_eq!(counts(Api::Anthropic, &frames), [100, 20, cached, 0]);
    }
    let metrics = json!({"inputTokenCount": 100, "outputTokenCount": 20});
    let stop = frame(json!({"type": "message_stop", "amazon-bedrock-invocationMetrics": metrics}));
    assert_eq!(counts(Api::Anthropic, &stop), [100, 20, 0, 0]);
}
