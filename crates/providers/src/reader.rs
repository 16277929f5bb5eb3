//! Reads the body of a successful response, piece by piece, with no I/O of its own.

use rewake_api::v1::ErrorReason;

use crate::{
    assembly::Assembly,
    classify,
    completion::Completion,
    failure::{Blame, Fault},
    format::Decoder,
    sse::{Flow, Splitter},
};

/// How much of an error body is read.
pub(crate) const ERROR_BODY_BYTES: usize = 64 * 1024;

pub(crate) struct Reader<'a> {
    splitter: Splitter,
    decoder: Box<dyn Decoder>,
    flow: Flow,
    /// The start of the body, kept until a frame shows that it is an event stream.
    unframed: Option<Vec<u8>>,
    pub completion: Assembly<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(decoder: Box<dyn Decoder>, completion: Assembly<'a>) -> Self {
        Self {
            splitter: Splitter::default(),
            decoder,
            flow: Flow::More,
            unframed: Some(Vec::new()),
            completion,
        }
    }

    /// Takes the next piece of the body. Call `finish` after `Flow::Done` or the last piece.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Flow, Fault> {
        self.flow = self.splitter.feed(bytes, &mut |frame| {
            self.unframed = None;
            self.decoder.frame(frame, &mut self.completion)
        })?;
        if let Some(body) = &mut self.unframed {
            body.extend(bytes.iter().take(ERROR_BODY_BYTES - body.len()));
        }
        Ok(self.flow)
    }

    pub fn finish(&mut self) -> Result<Completion, Fault> {
        if self.flow == Flow::More {
            self.splitter.finish(&mut |frame| {
                self.unframed = None;
                self.decoder.frame(frame, &mut self.completion)
            })?;
        }
        if let Some(fault) = self.unframed.as_deref().and_then(not_a_stream) {
            return Err(fault);
        }
        Ok(Completion {
            finish_reason: self.decoder.finish(&mut self.completion)?,
            parts: self.completion.take_parts()?,
            usage: self.completion.usage,
            request_id: self.completion.request_id().into(),
        })
    }
}

/// Explains a body of plain JSON or HTML.
fn not_a_stream(body: &[u8]) -> Option<Fault> {
    if !matches!(body.trim_ascii_start().first()?, b'{' | b'[' | b'<') {
        return None;
    }
    let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let outer = json.get(0).unwrap_or(&json);
    if !outer["error"].is_null() || outer["object"] == "error" {
        return Some(classify::in_stream(body));
    }
    let detail = "the answer is not an event stream (check base_url, and that the server can stream)";
    Some(Fault { blame: Blame::Setting, ..Fault::new(ErrorReason::ModelRejected, detail) })
}
