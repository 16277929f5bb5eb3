//! Turns events into parts: one for each content block.

use rewake_api::{
    limits::COMPLETION_PARTS,
    v1::{DeltaKind, FinishReason},
};
use rewake_config::Api;

use super::{
    event::{Content, Event},
    replay::ThinkingData,
};
use crate::{
    assembly::Assembly,
    calls::{Calls, Link},
    classify,
    ending::Ending,
    failure::Fault,
    format::{Decoder, event_type, parse},
    prose::{Echo, Prose, ends_in_echo},
    sse::{Flow, Frame},
    text::{self, Text, bytes_of},
};

#[derive(Default)]
pub(super) struct MessagesDecoder {
    blocks: Vec<Block>,
    calls: Calls,
    /// A `message_start` has come after content.
    started_again: bool,
    ending: Ending,
    done: bool,
}

struct Block {
    index: Option<i64>,
    kind: BlockKind,
}

enum BlockKind {
    Text(Prose),
    Thinking {
        part: usize,
        signature: Vec<u8>,
        redacted: bool,
    },
    /// With its number among the calls.
    Call(usize),
    /// Such as the provider's own tools, whose deltas are not for us.
    Unknown,
}

impl Decoder for MessagesDecoder {
    fn frame(&mut self, frame: Frame<'_>, completion: &mut Assembly<'_>) -> Result<Flow, Fault> {
        let event = || parse::<Event<'_>>(frame.data);
        match &*event_type(frame)? {
            b"error" => return Err(classify::in_stream(frame.data)),
            b"message_start" => {
                let event = event()?;
                event.report_usage(completion);
                completion.identify(
                    &event.message.and_then(|message| message.id).map(Text::of).unwrap_or_default(),
                );
                self.started_again = !self.blocks.is_empty();
                self.calls.renew();
            }
            b"content_block_start" => {
                let event = event()?;
                if self.started_again && self.blocks.iter().any(|block| block.index == event.index) {
                    self.ending.check()?;
                    completion.restart()?;
                    *self = Self::default();
                }
                self.start(event.index, &event.content_block.unwrap_or_default(), completion)?;
            }
            b"content_block_delta" => {
                let event = event()?;
                self.delta(event.index, &event.delta.unwrap_or_default(), completion)?;
            }
            b"message_delta" => {
                let event = event()?;
                event.report_usage(completion);
                self.ending.note(bytes_of(&event.delta.unwrap_or_default().stop_reason));
                if self.ending.has_come() {
                    self.calls.renew();
                }
            }
            b"message_stop" => {
                if let Ok(event) = event() {
                    event.report_usage(completion);
                }
                self.done = true;
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn finish(&mut self, completion: &mut Assembly<'_>) -> Result<FinishReason, Fault> {
        self.ending.check()?;
        if !self.done || (!self.ending.has_come() && completion.progress() == 0) {
            return Err(Fault::broken("the stream ended before the reply did"));
        }
        if !self.ending.has_come() {
            self.calls.check_whole()?;
        }
        for block in &mut self.blocks {
            match &mut block.kind {
                BlockKind::Text(prose) => prose.finish(completion)?,
                BlockKind::Thinking { part, signature, redacted } if !signature.is_empty() => {
                    let data = ThinkingData { signature: text::decode(signature), redacted: *redacted };
                    completion.attach(*part, Api::Anthropic, &data)?;
                }
                _ => {}
            }
        }
        let ends_in_call = matches!(self.blocks.last(), Some(Block { kind: BlockKind::Call(_), .. }));
        self.calls.finish(ends_in_call && self.ending.cut_short().is_some(), completion)?;
        self.ending.reason(!self.calls.is_empty(), false)
    }
}

impl MessagesDecoder {
    fn start(
        &mut self,
        index: Option<i64>,
        start: &Content<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        if self.blocks.len() == COMPLETION_PARTS {
            return Err(Fault::too_large(COMPLETION_PARTS, "parts"));
        }
        let is_text = matches!(bytes_of(&start.r#type), b"text" | b"text_delta");
        let texts = self.blocks.iter().map(|block| match &block.kind {
            BlockKind::Text(prose) => prose.said(),
            _ => b"",
        });
        if ends_in_echo(texts) || self.blocks.iter().any(|block| index.is_some() && block.index == index) {
            self.calls.renew();
        }
        let in_its_place = self.blocks.iter_mut().rfind(|block| index.is_some() && block.index == index);
        let link = match in_its_place.map(|block| &mut block.kind) {
            Some(BlockKind::Text(prose)) if is_text => {
                prose.expect_repeat(Echo::MayGoOn);
                return prose.write(bytes_of(&start.text), completion);
            }
            Some(BlockKind::Call(number)) if start.id.is_none() => Link::Unsure(*number),
            _ => Link::None,
        };
        if let Some(Block { kind: BlockKind::Text(prose), .. }) = self.blocks.last_mut()
            && !prose.said().is_empty()
        {
            prose.finish(completion)?;
        }
        let kind = match bytes_of(&start.r#type) {
            _ if is_text => BlockKind::Text(Prose::new(DeltaKind::Text, !completion.has_text())),
            name @ (b"thinking" | b"thinking_delta" | b"redacted_thinking") => {
                let signature = start.data.map(Text::of).unwrap_or_default().to_vec();
                completion.count(signature.len())?;
                let part = completion.open(DeltaKind::Reasoning, b"", b"")?;
                BlockKind::Thinking { part, signature, redacted: name == b"redacted_thinking" }
            }
            b"tool_use" => {
                let id = start.id.map(Text::of).unwrap_or_default();
                let number = self.calls.open(&id, bytes_of(&start.name), link, completion)?;
                // Some gateways give the whole `input` at the start, and no delta.
                self.calls.offer(number, &start.input.map(Text::of).unwrap_or_default(), completion)?;
                BlockKind::Call(number)
            }
            _ => BlockKind::Unknown,
        };
        self.blocks.push_mut(Block { index, kind }).kind.grow(start, &mut self.calls, completion)
    }

    fn delta(
        &mut self,
        index: Option<i64>,
        delta: &Content<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        match self.blocks.iter_mut().rfind(|block| index.is_none() || block.index == index) {
            Some(block) => block.kind.grow(delta, &mut self.calls, completion),
            // Without them, some call would run with no arguments.
            None if !bytes_of(&delta.partial_json).is_empty() => {
                Err(Fault::broken("the stream has arguments for a tool call that it did not start"))
            }
            None => self.start(index, delta, completion),
        }
    }
}

impl BlockKind {
    fn grow(
        &mut self,
        more: &Content<'_>,
        calls: &mut Calls,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        match self {
            Self::Text(prose) => prose.write(bytes_of(&more.text), completion),
            Self::Thinking { part, signature, .. } => {
                completion.count(bytes_of(&more.signature).len())?;
                signature.extend_from_slice(bytes_of(&more.signature));
                completion.append(*part, bytes_of(&more.thinking))
            }
            Self::Call(number) => calls.append(*number, bytes_of(&more.partial_json), completion),
            Self::Unknown => Ok(()),
        }
    }
}
