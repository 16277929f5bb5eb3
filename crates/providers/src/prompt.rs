//! Turns a prompt into the text and the media that a model is sent.

use std::{borrow::Cow, collections::HashMap, fmt};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use bytes::Bytes;
use rewake_api::v1;
use rewake_config::Media;
use serde::{Serialize, Serializer};

const EMPTY_PROMPT: &str = "(empty message)";
const SCHEMA_PREFACE: &str = "Give your final answer as JSON only, with no other text and no code fence. It must match this JSON Schema:";
/// The image types that all three formats take, with the bytes that each starts with.
const IMAGES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];
const PDF: &str = "application/pdf";
/// Subtypes and suffixes that are text, though not under `text/`.
const TEXT_SUBTYPES: &[&str] = &[
    "csv",
    "ecmascript",
    "graphql",
    "javascript",
    "json",
    "jsonl",
    "ndjson",
    "sh",
    "sql",
    "toml",
    "typescript",
    "xml",
    "yaml",
];

/// What the user says. The text is never blank.
pub(crate) struct Said<'a> {
    pub text: Cow<'a, str>,
    pub media: Vec<Attached<'a>>,
}

impl<'a> Said<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), media: Vec::new() }
    }

    fn add(&mut self, separator: &str, more: &str) {
        let separator = if self.text.is_empty() { "" } else { separator };
        self.text.to_mut().extend([separator, more]);
    }
}

/// An image or a PDF.
#[derive(Clone, Copy)]
pub(crate) struct Attached<'a> {
    pub kind: Media,
    pub mime_type: &'static str,
    name: &'a str,
    content: &'a [u8],
}

impl<'a> Attached<'a> {
    /// OpenAI refuses a PDF with no name.
    pub fn pdf_name(&self) -> &'a str {
        if self.name.is_empty() { "document.pdf" } else { self.name }
    }

    pub fn base64(&self) -> Encoded<'a> {
        Encoded { uri_type: None, content: self.content }
    }

    pub fn data_uri(&self) -> Encoded<'a> {
        Encoded { uri_type: Some(self.mime_type), content: self.content }
    }
}

/// Content that is encoded straight into the request.
pub(crate) struct Encoded<'a> {
    uri_type: Option<&'static str>,
    content: &'a [u8],
}

impl fmt::Display for Encoded<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(mime_type) = self.uri_type {
            write!(formatter, "data:{mime_type};base64,")?;
        }
        Base64Display::new(self.content, &BASE64_STANDARD).fmt(formatter)
    }
}

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(crate) fn said<'a>(
    prompt: Option<&'a v1::Prompt>,
    attachments: &'a HashMap<String, Bytes>,
    accepts: &[Media],
) -> Said<'a> {
    let Some(prompt) = prompt else { return Said::text(EMPTY_PROMPT) };
    let mut said = Said::text(&prompt.text);
    add_files(&mut said, &prompt.files, attachments, accepts);
    if !prompt.output_schema.is_empty() {
        said.add("\n\n", SCHEMA_PREFACE);
        said.add("\n", &prompt.output_schema);
    }
    if said.text.trim_start().is_empty() {
        said.text = EMPTY_PROMPT.into();
    }
    said
}

/// Names each file in the text, and adds its content where the model can take it.
pub(crate) fn add_files<'a>(
    said: &mut Said<'a>,
    files: &'a [v1::File],
    attachments: &'a HashMap<String, Bytes>,
    accepts: &[Media],
) {
    for file in files {
        let Some(content) = attachments.get(&file.attachment_id) else {
            let inline = file.uri.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"));
            let remark = if inline || file.uri.is_empty() { "content not included" } else { &file.uri };
            said.add("\n", &note(file, remark));
            continue;
        };
        let essence = file.essence();
        if content.is_empty() {
            said.add("\n", &note(file, "empty"));
        } else if let Some((kind, mime_type)) = media(&essence, content).filter(|it| accepts.contains(&it.0))
        {
            said.add("\n", &note(file, "attached"));
            said.media.push(Attached { kind, mime_type, name: &file.name, content });
        } else if let Some(text) = text(&essence, content) {
            said.add("\n", &note(file, ""));
            said.add("\n", &text);
            said.add("\n", "[End of file]");
        } else {
            said.add("\n", &note(file, "content not included: the model cannot take this type"));
        }
    }
}

fn note(file: &v1::File, remark: &str) -> String {
    let facts: Vec<&str> =
        [&file.name, &file.mime_type, remark].into_iter().filter(|f| !f.is_empty()).collect();
    format!("[File: {}]", facts.join(", "))
}

fn media(essence: &str, content: &[u8]) -> Option<(Media, &'static str)> {
    if essence == PDF {
        return Some((Media::Pdf, PDF));
    }
    // Anthropic refuses an image whose declared type is wrong, as that of a renamed file is.
    let found = IMAGES.iter().find(|(_, start)| essence.starts_with("image/") && content.starts_with(start));
    found.or_else(|| IMAGES.iter().find(|(name, _)| *name == essence)).map(|(name, _)| (Media::Image, *name))
}

fn text<'a>(essence: &str, content: &'a [u8]) -> Option<Cow<'a, str>> {
    let subtype = essence.rsplit(['/', '+', '-']).next().unwrap_or_default();
    if essence.starts_with("text/") || TEXT_SUBTYPES.contains(&subtype) {
        return Some(String::from_utf8_lossy(content));
    }
    // No type is known for a Makefile, and that of `.ts` is a video's.
    let doubtful =
        matches!(essence, "" | "application/octet-stream" | "video/vnd.dlna.mpeg-tts" | "video/mp2t");
    str::from_utf8(content).ok().filter(|text| doubtful && !text.contains('\0')).map(Cow::from)
}
