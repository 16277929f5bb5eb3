//! Turns events into parts: one for each output item.

use rewake_api::{
    limits::{ID_BYTES, REPLY_PARTS},
    v1::{DeltaKind, FinishReason},
};
use rewake_config::Api;

use super::event::{self, Event, Item, Response};
use crate::{
    assembly::Assembly,
    classify,
    failure::Fault,
    format::{Decoder, Flow, event_type, parse},
    sse::Frame,
    text::bytes_of,
};

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    outputs: Vec<Output>,
    refused: bool,
    finish: Option<FinishReason>,
}

struct Output {
    kind: DeltaKind,
    index: Option<i64>,
    /// The item's id and a call's, for llama.cpp, which sends no index. Copilot changes ids between events.
    ids: Vec<Vec<u8>>,
    /// A message's part opens with its first text, so that an empty one leaves none.
    part: Option<usize>,
    summary_index: Option<i64>,
    done: bool,
}

impl Decoder for ResponsesDecoder {
    fn frame(&mut self, frame: Frame<'_>, reply: &mut Assembly<'_>) -> Result<Flow, Fault> {
        let event = || parse::<Event<'_>>(frame.data);
        let name = event_type(frame)?;
        match name.strip_prefix(b"response.").unwrap_or(&name) {
            b"error" => return Err(classify::in_stream(frame.data)),
            b"[DONE]" => return Ok(Flow::Done),
            b"created" => reply.identify(bytes_of(&event()?.response.unwrap_or_default().id)),
            stage @ (b"output_item.added" | b"output_item.done") => {
                let event = event()?;
                match &event.item {
                    Some(item) if stage == b"output_item.done" => {
                        self.done(event.output_index, item, reply)?
                    }
                    Some(item) => self.added(event.output_index, item, reply)?,
                    None => {}
                }
            }
            b"output_text.delta" => self.delta(DeltaKind::Text, &event()?, reply)?,
            b"refusal.delta" => {
                self.refused = true;
                self.delta(DeltaKind::Text, &event()?, reply)?;
            }
            b"reasoning_summary_text.delta" | b"reasoning_text.delta" => {
                self.delta(DeltaKind::Reasoning, &event()?, reply)?;
            }
            b"function_call_arguments.delta" => self.delta(DeltaKind::ToolInput, &event()?, reply)?,
            ending @ (b"completed" | b"incomplete" | b"failed") => {
                let response = event()?.response.unwrap_or_default();
                reply.identify(bytes_of(&response.id));
                reply.usage = response.usage.and_then(event::usage).or(reply.usage);
                if ending == b"failed" || response.error.is_some() {
                    let error = response.error.map_or("the response failed", |error| error.get());
                    return Err(classify::in_stream(error.as_bytes()));
                }
                self.end(&response, ending == b"incomplete", reply)?;
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn finish(&mut self, reply: &mut Assembly<'_>) -> Result<FinishReason, Fault> {
        let finish = self.finish.ok_or_else(|| Fault::broken("the stream ended before the reply did"))?;
        let cut_short = finish != FinishReason::Stop;
        let is_call = |output: &&Output| output.kind == DeltaKind::ToolInput;
        // A call that was cut short may have lost its arguments, and must not run without.
        let whole = &self.outputs[..self.outputs.len().saturating_sub(cut_short.into())];
        for part in whole.iter().filter(is_call).filter_map(|output| output.part) {
            if reply.text(part).trim().is_empty() {
                reply.append(part, b"{}")?;
            }
        }
        Ok(match self.outputs.iter().find(is_call) {
            _ if cut_short => finish,
            Some(_) => FinishReason::ToolCalls,
            None if self.refused => FinishReason::ContentFilter,
            None => FinishReason::Stop,
        })
    }
}

impl ResponsesDecoder {
    fn added(&mut self, index: Option<i64>, item: &Item<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let Some(kind) = item.kind() else { return Ok(()) };
        let known = index.and_then(|_| self.find(kind, index, &[]));
        if known.is_none_or(|position| self.outputs[position].done) {
            self.open(kind, index, &ids(item), bytes_of(&item.name), reply)?;
        }
        Ok(())
    }

    fn delta(&mut self, kind: DeltaKind, event: &Event<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let (index, ids, text) = (event.output_index, [bytes_of(&event.item_id)], bytes_of(&event.delta));
        if text.is_empty() {
            return Ok(());
        }
        let position =
            self.find(kind, index, &ids).map_or_else(|| self.open(kind, index, &ids, b"", reply), Ok)?;
        let output = &mut self.outputs[position];
        if output.done {
            return Ok(());
        }
        if output.summary_index.is_some() && output.summary_index != event.summary_index {
            reply.write(&mut output.part, kind, b"\n\n")?;
        }
        output.summary_index = event.summary_index;
        reply.write(&mut output.part, kind, text)
    }

    fn done(&mut self, index: Option<i64>, item: &Item<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let Some(kind) = item.kind() else { return Ok(()) };
        let (ids, name) = (ids(item), bytes_of(&item.name));
        let position =
            self.find(kind, index, &ids).map_or_else(|| self.open(kind, index, &ids, name, reply), Ok)?;
        let output = &mut self.outputs[position];
        if output.done {
            return Ok(());
        }
        output.done = true;
        self.refused |= item.is_refusal();
        let text = item.text();
        match output.part {
            Some(part) if !text.is_empty() => reply.settle(part, &text)?,
            _ => reply.write(&mut output.part, kind, &text)?,
        }
        let Some(part) = output.part else { return Ok(()) };
        reply.name(part, name)?;
        let attached = reply.attach(part, Api::OpenAiResponses, &item.data())?;
        reply.count(attached)
    }

    /// The last event repeats the whole output, which makes up for items that were not finished in the stream.
    fn end(
        &mut self,
        response: &Response<'_>,
        incomplete: bool,
        reply: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let nothing_streamed = self.outputs.is_empty();
        for (index, item) in (0..).zip(response.output.iter().flatten()) {
            if nothing_streamed || item.kind().is_some_and(|kind| self.find(kind, Some(index), &[]).is_some())
            {
                self.done(Some(index), item, reply)?;
            }
        }
        self.finish = Some(match response.incomplete_details.as_ref().map(|it| bytes_of(&it.reason)) {
            Some(b"content_filter") => FinishReason::ContentFilter,
            Some(b"max_output_tokens") => FinishReason::Length,
            _ if incomplete => FinishReason::Length,
            _ => FinishReason::Stop,
        });
        Ok(())
    }

    fn find(&self, kind: DeltaKind, index: Option<i64>, ids: &[&[u8]]) -> Option<usize> {
        let latest = |matches: &dyn Fn(&Output) -> bool| {
            self.outputs.iter().rposition(|output| output.kind == kind && matches(output))
        };
        if index.is_some() {
            return latest(&|output| output.index == index);
        }
        latest(&|output| output.ids.iter().any(|id| ids.contains(&id.as_slice())))
            .or_else(|| latest(&|output| !output.done))
    }

    fn open(
        &mut self,
        kind: DeltaKind,
        index: Option<i64>,
        ids: &[&[u8]],
        name: &[u8],
        reply: &mut Assembly<'_>,
    ) -> Result<usize, Fault> {
        if self.outputs.len() == REPLY_PARTS {
            return Err(Fault::too_large(REPLY_PARTS, "parts"));
        }
        let ids = ids.iter().filter(|id| (1..=ID_BYTES).contains(&id.len())).map(|id| id.to_vec()).collect();
        let part = (kind != DeltaKind::Text).then(|| reply.open(kind, name, b"")).transpose()?;
        self.outputs.push(Output { kind, index, ids, part, summary_index: None, done: false });
        Ok(self.outputs.len() - 1)
    }
}

fn ids<'a>(item: &'a Item<'_>) -> [&'a [u8]; 2] {
    [bytes_of(&item.id), bytes_of(&item.call_id)]
}
