//! The built-in tool that loads a skill, or a file beside one.

use rewake_api::{
    SKILL_TOOL, truncate,
    v1::{ErrorReason, ToolResult},
};
use rewake_config::{Schema, Skills};
use serde_json::{Value, json};

use crate::{
    Call, Checked,
    call::failure,
    kit::{Entry, Source},
};

/// A longer file keeps its start and its end.
const FILE_OUTPUT_BYTES: usize = 256 * 1024;

pub(crate) fn entry() -> Entry {
    let input_schema = json!({
        "type": "object",
        "properties": {
            "name": { "type": "string", "description": "One of the skills that the system prompt lists." },
            "path": { "type": "string", "description": "A file of the skill to read instead, relative to its folder." },
        },
        "required": ["name"],
    });
    let schema = Schema::trusted(&input_schema).expect("the built-in schema is valid");
    let description = "Loads a skill's instructions, or one of the files that they refer to.";
    let checked = Checked { idempotent: true, ..Checked::default() };
    Entry::new(SKILL_TOOL, description, input_schema, Some(schema), checked).of(Source::Skills)
}

pub(crate) fn run(skills: &Skills, call: Call<'_>) -> ToolResult {
    let arguments: Value = serde_json::from_str(call.arguments).unwrap_or_default();
    let [name, path] = ["name", "path"].map(|key| arguments[key].as_str().unwrap_or_default());
    let limit = call.max_output_bytes;
    let result = if path.is_empty() || path.trim_start_matches("./").eq_ignore_ascii_case("SKILL.md") {
        skills.load(name).and_then(|skill| match skill.text.len() <= limit {
            true => Ok(ToolResult { output: skill.text, loaded_skill: skill.name, ..Default::default() }),
            // Half of its instructions could do harm.
            false => Err("it is too large to load beside this many calls; load it by itself".into()),
        })
    } else {
        let fit = |text: &str| truncate::fit(text.into(), limit.min(FILE_OUTPUT_BYTES));
        skills.file(name, path).map(|text| ToolResult {
            output: fit(text),
            skill_file: true,
            ..Default::default()
        })
    };
    result.unwrap_or_else(|why| {
        failure(ErrorReason::ToolFailed, format!("Nothing was loaded: {why}."), limit, false)
    })
}
