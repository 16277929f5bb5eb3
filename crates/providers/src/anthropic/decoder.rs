//! Turns events into parts: one for each content block.

use rewake_api::{
    limits::REPLY_PARTS,
    v1::{DeltaKind, FinishReason},
};
use rewake_config::Api;

use super::{
    ThinkingData,
    event::{Content, Event, Usage},
};
use crate::{
    assembly::Assembly,
    classify,
    failure::Fault,
    format::{Decoder, Flow, event_type, parse},
    sse::Frame,
    text::{self, Text, bytes_of},
};

#[derive(Default)]
pub(super) struct MessagesDecoder {
    blocks: Vec<Block>,
    usage: Usage,
    finish: Option<FinishReason>,
    done: bool,
}

struct Block {
    index: Option<i64>,
    kind: BlockKind,
}

enum BlockKind {
    /// The part opens with the first text, so that an empty block leaves none.
    Text {
        part: Option<usize>,
    },
    Thinking {
        part: usize,
        signature: Vec<u8>,
        redacted: bool,
    },
    /// Some gateways give the whole `input` at the start, and no delta.
    Call {
        part: usize,
        input: Vec<u8>,
    },
    /// Such as the provider's own tools, whose deltas are not for us.
    Unknown,
}

impl Decoder for MessagesDecoder {
    fn frame(&mut self, frame: Frame<'_>, reply: &mut Assembly<'_>) -> Result<Flow, Fault> {
        let event = || parse::<Event<'_>>(frame.data);
        match &*event_type(frame)? {
            b"error" => return Err(classify::in_stream(frame.data)),
            b"message_start" => {
                if let Some(message) = event()?.message {
                    reply.identify(&message.id.map(Text::of).unwrap_or_default());
                    reply.usage = message.usage.and_then(|usage| self.usage.update(usage)).or(reply.usage);
                }
            }
            b"content_block_start" => {
                let event = event()?;
                self.start(event.index, &event.content_block.unwrap_or_default(), reply)?;
            }
            b"content_block_delta" => {
                let event = event()?;
                self.delta(event.index, &event.delta.unwrap_or_default(), reply)?;
            }
            b"message_delta" => {
                let event = event()?;
                reply.usage = event.usage.and_then(|usage| self.usage.update(usage)).or(reply.usage);
                self.finish = match bytes_of(&event.delta.unwrap_or_default().stop_reason) {
                    b"" => self.finish,
                    b"max_tokens" | b"model_context_window_exceeded" => Some(FinishReason::Length),
                    b"refusal" => Some(FinishReason::ContentFilter),
                    _ => Some(FinishReason::Stop),
                };
            }
            b"message_stop" => {
                self.done = true;
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn finish(&mut self, reply: &mut Assembly<'_>) -> Result<FinishReason, Fault> {
        if !self.done || (self.finish.is_none() && reply.progress() == 0) {
            return Err(Fault::broken("the stream ended before the reply did"));
        }
        let cut_short = self.finish.filter(|finish| *finish != FinishReason::Stop);
        let mut finish = FinishReason::Stop;
        for (position, block) in self.blocks.iter().enumerate() {
            match &block.kind {
                BlockKind::Thinking { part, signature, redacted } if !signature.is_empty() => {
                    let data = ThinkingData { signature: text::decode(signature), redacted: *redacted };
                    reply.attach(*part, Api::Anthropic, &data)?;
                }
                BlockKind::Call { part, input } => {
                    finish = FinishReason::ToolCalls;
                    // A call that was cut short may have lost its arguments, and must not run without.
                    let whole = cut_short.is_none() || position + 1 < self.blocks.len();
                    if whole && reply.text(*part).trim().is_empty() {
                        reply.append(*part, if input.is_empty() { b"{}" } else { input })?;
                    }
                }
                _ => {}
            }
        }
        Ok(cut_short.unwrap_or(finish))
    }
}

impl MessagesDecoder {
    fn start(
        &mut self,
        index: Option<i64>,
        start: &Content<'_>,
        reply: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        if self.blocks.len() == REPLY_PARTS {
            return Err(Fault::too_large(REPLY_PARTS, "parts"));
        }
        let kind = match bytes_of(&start.r#type) {
            b"text" | b"text_delta" => BlockKind::Text { part: None },
            name @ (b"thinking" | b"thinking_delta" | b"redacted_thinking") => {
                let signature = start.data.map(Text::of).unwrap_or_default().to_vec();
                reply.count(signature.len())?;
                let part = reply.open(DeltaKind::Reasoning, b"", b"")?;
                BlockKind::Thinking { part, signature, redacted: name == b"redacted_thinking" }
            }
            b"tool_use" => {
                let input = start.input.map(Text::of).unwrap_or_default().to_vec();
                reply.count(input.len())?;
                BlockKind::Call { part: reply.open(DeltaKind::ToolInput, bytes_of(&start.name), b"")?, input }
            }
            _ => BlockKind::Unknown,
        };
        self.blocks.push_mut(Block { index, kind }).kind.grow(start, reply)
    }

    fn delta(
        &mut self,
        index: Option<i64>,
        delta: &Content<'_>,
        reply: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        match self.blocks.iter_mut().rfind(|block| index.is_none() || block.index == index) {
            Some(block) => block.kind.grow(delta, reply),
            None => self.start(index, delta, reply),
        }
    }
}

impl BlockKind {
    fn grow(&mut self, more: &Content<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        match self {
            Self::Text { part } => reply.write(part, DeltaKind::Text, bytes_of(&more.text)),
            Self::Thinking { part, signature, .. } => {
                reply.count(bytes_of(&more.signature).len())?;
                signature.extend_from_slice(bytes_of(&more.signature));
                reply.append(*part, bytes_of(&more.thinking))
            }
            Self::Call { part, .. } => reply.append(*part, bytes_of(&more.partial_json)),
            Self::Unknown => Ok(()),
        }
    }
}
