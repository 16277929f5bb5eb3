//! Turns chunks into parts: the reasoning, the text, and one for each call.

use rewake_api::v1::{DeltaKind, FinishReason};
use rewake_config::Api;
use serde_json::value::RawValue;

use super::{
    calls::{ChatCalls, Stage},
    chunk::{Choice, Chunk, Content, Delta},
    mould::Mould,
    replay::{Details, ReasoningData},
};
use crate::{
    assembly::Assembly,
    classify,
    ending::Ending,
    failure::Fault,
    format::{Decoder, parse},
    prose::{Echo, Prose},
    sse::{Flow, Frame},
    text::{Text, bytes_of},
};

pub(super) struct ChatDecoder {
    text: Prose,
    reasoning: Prose,
    used_reasoning_content: bool,
    details: Details,
    calls: ChatCalls,
    /// The longest `message`, in which some servers give the whole completion so far.
    message: Option<Box<RawValue>>,
    /// Whether the last delta named its role. Most servers do that only at a message's start.
    had_role: bool,
    mould: Mould,
    refused: bool,
    ending: Ending,
    done: bool,
}

impl Default for ChatDecoder {
    fn default() -> Self {
        Self {
            text: Prose::new(DeltaKind::Text, true),
            reasoning: Prose::new(DeltaKind::Reasoning, false),
            used_reasoning_content: false,
            details: Details::default(),
            calls: ChatCalls::default(),
            message: None,
            had_role: false,
            mould: Mould::default(),
            refused: false,
            ending: Ending::default(),
            done: false,
        }
    }
}

impl Decoder for ChatDecoder {
    fn frame(&mut self, frame: Frame<'_>, completion: &mut Assembly<'_>) -> Result<Flow, Fault> {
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
        if let Some(text) = self.mould.text_of(frame.data) {
            return self.choice(Choice::of_text(text), completion).map(|()| Flow::More);
        }
        let chunk: Chunk<'_> = parse(frame.data)?;
        if let Some(text) = chunk.lone_text() {
            self.mould.take(frame.data, text);
        }
        if let Some(id) = chunk.id.filter(|_| completion.request_id().is_empty()) {
            completion.identify(&Text::of(id));
        }
        chunk.report_usage(frame.data, completion);
        if chunk.error.is_some() || (chunk.choices.is_none() && chunk.message.is_some()) {
            return Err(classify::in_stream(frame.data));
        }
        for choice in chunk.choices.into_iter().flatten() {
            self.choice(choice, completion)?;
        }
        Ok(Flow::More)
    }

    fn finish(&mut self, completion: &mut Assembly<'_>) -> Result<FinishReason, Fault> {
        self.ending.check()?;
        // Either end marker will do, but a bare `[DONE]` is no completion.
        if !self.ending.has_come() && (!self.done || completion.progress() == 0) {
            return Err(Fault::broken("the stream ended before the reply did"));
        }
        if let Some(message) = self.message.take() {
            completion.release(message.get().len());
            self.restate(parse(message.get().as_bytes())?, completion)?;
        }
        if !self.ending.has_come() {
            self.calls.check_whole()?;
        }
        self.reasoning.finish(completion)?;
        self.text.finish(completion)?;
        let reasoning_details = (!self.details.is_empty()).then_some(&self.details);
        if let Some(part) = self.reasoning.part
            && (self.used_reasoning_content || reasoning_details.is_some())
        {
            completion.attach(
                part,
                Api::OpenAiChat,
                &ReasoningData { reasoning_content: self.used_reasoning_content, reasoning_details },
            )?;
        }
        self.calls.finish(self.ending.cut_short().is_some(), &self.details, completion)?;
        self.ending.reason(!self.calls.is_empty(), self.refused)
    }
}

impl ChatDecoder {
    fn choice(&mut self, choice: Choice<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        if let Some(error) = choice.error {
            return Err(classify::in_stream(error.get().as_bytes()));
        }
        let had_ended = self.ending.has_come();
        self.ending.note(bytes_of(&choice.finish_reason));
        if self.ending.has_come() {
            self.ending.note(&choice.native_finish_reason.map(Text::of).unwrap_or_default());
        }
        let stage = match (had_ended, self.ending.has_come()) {
            (true, _) => Stage::After,
            (_, true) => Stage::With,
            _ => Stage::Before,
        };
        let delta = choice.delta;
        let role_anew = delta.as_ref().is_some_and(|delta| self.watch_for_repeat(delta, stage));
        if let Some(delta) = &delta {
            self.prose(delta, completion)?;
        }
        self.calls.add(
            delta.and_then(|it| it.tool_calls).unwrap_or_default(),
            stage,
            role_anew,
            completion,
        )?;
        if stage == Stage::With {
            // A server that ends every chunk with a finish reason has written little at its first.
            self.expect_repeat(false, Echo::Last);
        }
        if let Some(message) = choice.message.filter(|message| message.get().starts_with('{')) {
            let (before, size) = (self.message.as_ref().map_or(0, |it| it.get().len()), message.get().len());
            if size >= before {
                self.message = Some(message.to_owned());
                completion.count(size - before)?;
            }
        }
        Ok(())
    }

    /// A message may come again after its finish reason, in the chunk that has it, or after naming its role anew.
    /// Returns whether this delta names it anew.
    fn watch_for_repeat(&mut self, delta: &Delta<'_>, stage: Stage) -> bool {
        let has_role = delta.role.is_some();
        let begins = has_role && !self.had_role;
        self.had_role = has_role;
        let text: &[u8] = if let Some(Content::Plain(text)) = &delta.content { text } else { b"" };
        let has_calls = delta.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty());
        let echoes = !text.trim_ascii().is_empty() && self.text.said().starts_with(text);
        let is_all = echoes && text == self.text.said();
        if echoes || (begins && !has_calls) {
            self.calls.renew();
        }
        if begins && (text.is_empty() || stage == Stage::After) {
            self.expect_repeat(stage == Stage::After, Echo::MayGoOn);
        } else if begins || (stage != Stage::Before && is_all) {
            self.expect_repeat(is_all && has_calls, Echo::Last);
        }
        begins
    }

    fn expect_repeat(&mut self, surely: bool, echo: Echo) {
        for prose in [&mut self.reasoning, &mut self.text] {
            if surely || prose.is_telling() {
                prose.expect_repeat(echo);
            }
        }
    }

    /// Takes from a whole message what the deltas lacked.
    fn restate(&mut self, message: Delta<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        self.text.finish(completion)?;
        if self.reasoning.part.is_none() {
            self.reason(&message, completion)?;
        }
        match &message.content {
            Some(Content::Plain(text)) if text.starts_with(self.text.said()) => {
                self.text.settle(text, completion)?
            }
            Some(content) if self.text.said().is_empty() => {
                self.content(DeltaKind::Text, content, completion)?
            }
            _ => {}
        }
        self.calls.restate(message.tool_calls.unwrap_or_default(), completion)
    }

    fn prose(&mut self, delta: &Delta<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        self.reason(delta, completion)?;
        if let Some(content) = &delta.content {
            self.content(DeltaKind::Text, content, completion)?;
        }
        let refusal = bytes_of(&delta.refusal);
        self.refused |= !refusal.is_empty();
        self.text.write(refusal, completion)
    }

    fn reason(&mut self, delta: &Delta<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        // A server that fills both fields puts the same text in each.
        let mut reasoning = bytes_of(&delta.reasoning_content);
        if reasoning.is_empty() {
            reasoning = bytes_of(&delta.reasoning);
        } else {
            self.used_reasoning_content = true;
        }
        self.reasoning.write(reasoning, completion)?;

        for detail in delta.reasoning_details.iter().flatten() {
            self.details.merge(detail, completion)?;
            if reasoning.is_empty() {
                self.reasoning.write(bytes_of(&detail.text), completion)?;
                self.reasoning.write(bytes_of(&detail.summary), completion)?;
            }
            // Hidden reasoning still needs a part, to carry its signature.
            if self.reasoning.part.is_none() {
                self.reasoning.part = Some(completion.open(DeltaKind::Reasoning, b"", b"")?);
            }
        }
        Ok(())
    }

    /// The depth is bounded by the JSON parser's own limit.
    fn content(
        &mut self,
        kind: DeltaKind,
        content: &Content<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        match content {
            Content::Plain(text) => self.write(kind, text, completion),
            Content::Blocks(blocks) => blocks.iter().try_for_each(|block| match &block.thinking {
                Some(thinking) => self.content(DeltaKind::Reasoning, thinking, completion),
                None => self.write(kind, bytes_of(&block.text), completion),
            }),
        }
    }

    fn write(&mut self, kind: DeltaKind, text: &[u8], completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let prose = if kind == DeltaKind::Reasoning { &mut self.reasoning } else { &mut self.text };
        prose.write(text, completion)
    }
}
