//! Turns chunks into parts: at most one of reasoning, one of text, and one for each call.

use rewake_api::v1::{DeltaKind, ErrorReason, FinishReason};
use rewake_config::Api;

use super::{
    calls::Calls,
    chunk::{self, Choice, Chunk, Content, Delta},
    replay::{Details, ReasoningData},
};
use crate::{
    assembly::Assembly,
    classify,
    failure::Fault,
    format::{Decoder, Flow, parse},
    sse::Frame,
    text::{Text, bytes_of},
};

#[derive(Default)]
pub(super) struct ChatDecoder {
    text_part: Option<usize>,
    reasoning_part: Option<usize>,
    used_reasoning_content: bool,
    details: Details,
    calls: Calls,
    refused: bool,
    finish: Option<FinishReason>,
    done: bool,
}

impl Decoder for ChatDecoder {
    fn frame(&mut self, frame: Frame<'_>, reply: &mut Assembly<'_>) -> Result<Flow, Fault> {
        if frame.event == b"error" {
            return Err(classify::in_stream(frame.data));
        }
        if frame.data == b"[DONE]" {
            self.done = true;
            return Ok(Flow::Done);
        }
        if !matches!(frame.event, b"" | b"message" | b"chunk" | b"chat.completion.chunk") {
            return Ok(Flow::More);
        }
        // Google wraps errors in an array.
        if frame.data.starts_with(b"[") {
            return Err(classify::in_stream(frame.data));
        }
        let chunk: Chunk<'_> = parse(frame.data)?;
        if let Some(id) = chunk.id.filter(|_| reply.request_id().is_empty()) {
            reply.identify(&Text::of(id));
        }
        reply.usage = chunk.usage.and_then(chunk::usage).or(reply.usage);
        if chunk.error.is_some() || (chunk.choices.is_none() && chunk.message.is_some()) {
            return Err(classify::in_stream(frame.data));
        }
        for choice in chunk.choices.into_iter().flatten() {
            self.choice(choice, reply)?;
        }
        Ok(Flow::More)
    }

    fn finish(&mut self, reply: &mut Assembly<'_>) -> Result<FinishReason, Fault> {
        // Either end marker will do, but a bare `[DONE]` is no reply.
        if self.finish.is_none() && (!self.done || reply.progress() == 0) {
            return Err(Fault::broken("the stream ended before the reply did"));
        }
        let reasoning_details = (!self.details.is_empty()).then_some(&self.details);
        if let Some(part) = self.reasoning_part
            && (self.used_reasoning_content || reasoning_details.is_some())
        {
            reply.attach(
                part,
                Api::OpenAiChat,
                &ReasoningData { reasoning_content: self.used_reasoning_content, reasoning_details },
            )?;
        }
        self.calls.attach(&self.details, reply)?;
        let cut_short = self.finish.filter(|finish| *finish != FinishReason::Stop);
        self.calls.fill_empty_arguments(cut_short.is_some(), reply)?;
        Ok(match cut_short {
            Some(reason) => reason,
            None if !self.calls.is_empty() => FinishReason::ToolCalls,
            None if self.refused => FinishReason::ContentFilter,
            None => FinishReason::Stop,
        })
    }
}

impl ChatDecoder {
    fn choice(&mut self, choice: Choice<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        if let Some(error) = choice.error {
            return Err(classify::in_stream(error.get().as_bytes()));
        }
        if let Some(delta) = choice.delta {
            self.delta(delta, reply)?;
        }
        match bytes_of(&choice.finish_reason) {
            b"" => {}
            b"length" | b"model_length" => self.finish = Some(FinishReason::Length),
            b"content_filter" => self.finish = Some(FinishReason::ContentFilter),
            reason @ (b"insufficient_system_resource" | b"error") => {
                let detail = format!("the reply ended with \"{}\"", reason.escape_ascii());
                return Err(Fault::new(ErrorReason::ModelUnavailable, detail));
            }
            // Whether the model wants tools is read from the calls: Gemini says `stop` either way.
            _ => self.finish = self.finish.or(Some(FinishReason::Stop)),
        }
        Ok(())
    }

    fn delta(&mut self, delta: Delta<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        // A server that fills both fields puts the same text in each.
        let mut reasoning = bytes_of(&delta.reasoning_content);
        if reasoning.is_empty() {
            reasoning = bytes_of(&delta.reasoning);
        } else {
            self.used_reasoning_content = true;
        }
        self.write(DeltaKind::Reasoning, reasoning, reply)?;

        for detail in delta.reasoning_details.iter().flatten() {
            self.details.merge(detail, reply)?;
            if reasoning.is_empty() {
                self.write(DeltaKind::Reasoning, bytes_of(&detail.text), reply)?;
                self.write(DeltaKind::Reasoning, bytes_of(&detail.summary), reply)?;
            }
            // Hidden reasoning still needs a part, to carry its signature.
            if self.reasoning_part.is_none() {
                self.reasoning_part = Some(reply.open(DeltaKind::Reasoning, b"", b"")?);
            }
        }
        if let Some(content) = &delta.content {
            self.content(DeltaKind::Text, content, reply)?;
        }
        let refusal = bytes_of(&delta.refusal);
        self.refused |= !refusal.is_empty();
        self.write(DeltaKind::Text, refusal, reply)?;
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.calls.add(call, reply))
    }

    /// The depth is bounded by the JSON parser's own limit.
    fn content(
        &mut self,
        kind: DeltaKind,
        content: &Content<'_>,
        reply: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        match content {
            Content::Plain(text) => self.write(kind, text, reply),
            Content::Blocks(blocks) => blocks.iter().try_for_each(|block| match &block.thinking {
                Some(thinking) => self.content(DeltaKind::Reasoning, thinking, reply),
                None => self.write(kind, bytes_of(&block.text), reply),
            }),
        }
    }

    fn write(&mut self, kind: DeltaKind, text: &[u8], reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let part = if kind == DeltaKind::Reasoning { &mut self.reasoning_part } else { &mut self.text_part };
        reply.write(part, kind, text)
    }
}
