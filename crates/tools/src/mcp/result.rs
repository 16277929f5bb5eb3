//! Turns a server's answer into a call's result.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use rewake_api::{
    limits::{ERROR_MESSAGE_BYTES, ID_BYTES},
    truncate,
    v1::{ErrorReason, File, ToolResult},
};
use rewake_outbound::Secrets;
use serde_json::Value;

use super::structured;
use crate::call::failure;

const MAX_FILES: usize = 16;
/// The most that a file's name, type and id take of the step's results. Its content is stored apart.
const FILE_RECORD_BYTES: usize = 3 * ID_BYTES;

struct Answer {
    blocks: Vec<Value>,
    structured: Option<Value>,
    is_error: bool,
}

impl Answer {
    fn read(answer: Value) -> Option<Self> {
        let Value::Object(mut fields) = answer else {
            return Some(Self { blocks: vec![answer], structured: None, is_error: false });
        };
        fields.retain(|key, value| !value.is_null() && key != "_meta");
        // Any other kind asks for input or names a task, and Rewake offers neither.
        if fields.shift_remove("resultType").is_some_and(|kind| kind != "complete") {
            return None;
        }
        let flags = ["isError", "is_error"].map(|key| fields.shift_remove(key).unwrap_or_default());
        let is_error = flags.iter().any(|flag| *flag == true || *flag == "true" || *flag == 1);
        let blocks = match fields.shift_remove("content") {
            None => Vec::new(),
            Some(Value::Array(blocks)) => blocks,
            Some(block @ (Value::String(_) | Value::Object(_))) => vec![block],
            Some(_) => return None,
        };
        let structured =
            ["structuredContent", "structured_content"].iter().find_map(|key| fields.remove(*key));
        // A handler that returns its data bare has it beside the content that the SDK adds.
        let bare = (blocks.is_empty() && !fields.is_empty()).then(|| fields.into());
        Some(Self { blocks, structured: structured.or(bare), is_error })
    }
}

enum Piece {
    Text(String),
    File { name: String, mime_type: String, base64: String },
}

/// `share` bounds the whole result, and `limit` its text. `None` if the answer is no result.
pub fn convert(answer: Value, secrets: &Secrets, share: usize, limit: usize) -> Option<ToolResult> {
    let Answer { blocks, structured, is_error } = Answer::read(answer)?;
    let max_files = MAX_FILES.min(share / 2 / FILE_RECORD_BYTES);
    let label = |text: String| {
        let text = secrets.hide(text);
        text[..text.floor_char_boundary(ID_BYTES)].to_owned()
    };
    let (mut lines, mut files) = (Vec::new(), Vec::new());
    for piece in blocks.iter().filter_map(piece) {
        match piece {
            Piece::Text(text) => lines.push(text),
            Piece::File { .. } if files.len() == max_files => {
                lines.push(format!("[A file is left out: this result holds at most {max_files}.]"));
            }
            Piece::File { name, mime_type, base64 } => match decode(&base64) {
                Ok(data) => {
                    let data = String::from_utf8(data)
                        .map_or_else(|binary| binary.into_bytes(), |text| secrets.hide(text).into_bytes());
                    let (name, mime_type) = (label(name), label(mime_type));
                    files.push(File { name, mime_type, data: data.into(), ..File::default() });
                }
                Err(_) => lines.push("[A file is left out: its content is not base64.]".into()),
            },
        }
    }
    let data = structured.filter(|data| !structured::is_repeated(data, &blocks));
    let limit = limit.min(share - files.len() * FILE_RECORD_BYTES);
    let limit = if is_error { limit.min(ERROR_MESSAGE_BYTES) } else { limit };
    let text = secrets.hide(lines.join("\n"));
    let text = match data.map(|data| secrets.hide(data.to_string())) {
        Some(data) if lines.is_empty() => data,
        Some(data) => fit_both(text, data, limit),
        None => text,
    };
    if is_error {
        return Some(ToolResult { files, ..failure(ErrorReason::ToolFailed, text, limit, false) });
    }
    Some(ToolResult { output: truncate::fit(text, limit), files, ..ToolResult::default() })
}

/// Each keeps its own start and end, in half of the room or in what the other leaves.
fn fit_both(text: String, data: String, limit: usize) -> String {
    let room = limit.saturating_sub(1);
    let text = truncate::fit(text, room - data.len().min(room / 2));
    let data = truncate::fit(data, room - text.len());
    format!("{text}\n{data}")
}

/// `None` for a block that says nothing.
fn piece(block: &Value) -> Option<Piece> {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let file = |holder: &Value, content: &str| Piece::File {
        name: text(&holder["uri"]),
        mime_type: holder["mimeType"].as_str().or(holder["mime_type"].as_str()).unwrap_or_default().into(),
        base64: text(&holder[content]),
    };
    let resource = &block["resource"];
    Some(match block["type"].as_str() {
        Some("image" | "audio") if block["data"].is_string() => file(block, "data"),
        Some("resource") if resource["blob"].is_string() => file(resource, "blob"),
        Some("resource") if !resource["text"].is_null() => {
            Piece::Text(format!("[Resource: {}]\n{}", text(&resource["uri"]), text(&resource["text"])))
        }
        Some("resource_link") => {
            Piece::Text(format!("[Resource: {}, {}]", text(&block["name"]), text(&block["uri"])))
        }
        Some("text") | None if !block["text"].is_null() => Piece::Text(text(&block["text"])),
        Some("text") => return None,
        _ if block.is_null() => return None,
        // A model can make more of an unknown kind's JSON than of its absence.
        _ => Piece::Text(text(block)),
    })
}

/// Also takes a `data:` URI, line breaks, the alphabet for URLs and missing padding.
fn decode(base64: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let base64 = base64.split_once(";base64,").map_or(base64, |(_, data)| data);
    let letters = base64.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
    let standard = letters.map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    BASE64_STANDARD_NO_PAD.decode(standard.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_text_and_long_data_each_keep_their_end() {
        let long = "x".repeat(100_000);
        for is_error in [false, true] {
            let (text, data) = (format!("start{long}end"), json!({ "first": long, "last": 1 }));
            let answer = json!({ "content": text, "structuredContent": data, "isError": is_error });
            let result = convert(answer, &Secrets::default(), 50_000, 50_000).unwrap();
            let said = result.error.map_or(result.output, |error| error.message);
            assert!(said.len() <= 50_000 && said.starts_with("start"));
            assert!(said.contains("end\n{\"first\"") && said.ends_with("\"last\":1}"));
        }
    }
}
