//! Checks an answer against the turn's output schema.

use rewake_api::{
    limits::OUTPUT_BYTES,
    v1::{ErrorReason, Part, part},
};
use rewake_config::Schema;
use rewake_session::Output;

/// `None` for a completion with calls, which is not the answer yet. `so_far` is the text that the completion goes on from.
pub fn judge(schema: &str, so_far: String, completion: &[Part], max_retries: u32) -> Option<Output> {
    if completion.iter().any(|part| matches!(part.kind, Some(part::Kind::ToolCall(_)))) {
        return None;
    }
    let answer = so_far + &rewake_api::completion_text(completion);
    let json = unfenced(&answer);
    Some(match check(schema, json) {
        Ok(()) => Output::Valid { json: json.into() },
        Err(problem) => Output::Invalid {
            error: ErrorReason::InvalidOutput.because(format!("The answer {problem}")),
            feedback: format!(
                "Your answer {problem}\nAnswer again, with nothing but JSON that matches this JSON Schema:\n{schema}"
            ),
            max_retries,
        },
    })
}

fn check(schema: &str, json: &str) -> Result<(), String> {
    if json.len() > OUTPUT_BYTES {
        return Err(format!("has {} bytes, and the limit is {OUTPUT_BYTES}", json.len()));
    }
    let value = serde_json::from_str(json).map_err(|error| format!("is not JSON: {error}"))?;
    let schema =
        Schema::parse(schema).map_err(|problem| format!("cannot be checked: the schema {problem}"))?;
    schema.check(&value).map_err(|problems| format!("does not match the schema: {problems}"))
}

/// Models like to put JSON in a Markdown code block.
fn unfenced(answer: &str) -> &str {
    let answer = answer.trim();
    let block = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    block.map_or(answer, |block| {
        let tagged = block.split_at_checked("json".len()).filter(|(tag, _)| tag.eq_ignore_ascii_case("json"));
        tagged.map_or(block, |(_, rest)| rest).trim()
    })
}
