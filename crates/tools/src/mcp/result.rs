//! Turns a server's answer into a call's result.

use base64::{Engine, prelude::BASE64_STANDARD};
use rewake_api::{
    limits::ID_BYTES,
    truncate,
    v1::{ErrorReason, File, ToolResult},
};
use rewake_outbound::Secrets;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::call::failure;

const MAX_FILES: usize = 16;
/// The most that a file's name, type and id take of the step's results. Its content is stored apart.
const FILE_RECORD_BYTES: usize = 3 * ID_BYTES;

enum Piece {
    Text(String),
    File { name: String, mime_type: String, base64: String },
}

/// `share` bounds the whole result, and `limit` its text.
pub fn convert(answer: CallToolResult, secrets: &Secrets, share: usize, limit: usize) -> ToolResult {
    let max_files = MAX_FILES.min(share / 2 / FILE_RECORD_BYTES);
    let label = |text: String| {
        let text = secrets.hide(text);
        text[..text.floor_char_boundary(ID_BYTES)].to_owned()
    };
    // Where there is content, it is the same result as the server wants a model to read it.
    let structured = answer.structured_content.filter(|_| answer.content.is_empty());
    let mut lines: Vec<String> = structured.iter().map(ToString::to_string).collect();
    let mut files = Vec::new();
    for block in answer.content {
        match piece(block) {
            Piece::Text(text) => lines.push(text),
            Piece::File { .. } if files.len() == max_files => {
                lines.push(format!("[A file is left out: this result holds at most {max_files}.]"));
            }
            Piece::File { name, mime_type, base64 } => match BASE64_STANDARD.decode(base64) {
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
    let (text, limit) = (secrets.hide(lines.join("\n")), limit.min(share - files.len() * FILE_RECORD_BYTES));
    if answer.is_error == Some(true) {
        return ToolResult { files, ..failure(ErrorReason::ToolFailed, text, limit, false) };
    }
    ToolResult { output: truncate::fit(text, limit), files, ..ToolResult::default() }
}

fn piece(block: ContentBlock) -> Piece {
    let unnamed = |mime_type, base64| Piece::File { name: String::new(), mime_type, base64 };
    let unknown = || Piece::Text("[Content of an unknown kind is left out.]".into());
    match block {
        ContentBlock::Text(text) => Piece::Text(text.text),
        ContentBlock::Image(image) => unnamed(image.mime_type, image.data),
        ContentBlock::Audio(audio) => unnamed(audio.mime_type, audio.data),
        ContentBlock::ResourceLink(link) => Piece::Text(format!("[Resource: {}, {}]", link.name, link.uri)),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                Piece::Text(format!("[Resource: {uri}]\n{text}"))
            }
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                Piece::File { name: uri, mime_type: mime_type.unwrap_or_default(), base64: blob }
            }
            _ => unknown(),
        },
        _ => unknown(),
    }
}
