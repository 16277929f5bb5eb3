//! Turns events into parts: one for each output item.

use rewake_api::v1::{DeltaKind, FinishReason};

use super::{
    event::{Event, Response},
    outputs::Outputs,
};
use crate::{
    assembly::Assembly,
    classify,
    ending::Ending,
    failure::Fault,
    format::{Decoder, event_type, parse},
    sse::{Flow, Frame},
    text::bytes_of,
};

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    outputs: Outputs,
    /// A `response.created` has come after output.
    started_again: bool,
    refused: bool,
    ending: Ending,
}

impl Decoder for ResponsesDecoder {
    fn frame(&mut self, frame: Frame<'_>, completion: &mut Assembly<'_>) -> Result<Flow, Fault> {
        let event = || parse::<Event<'_>>(frame.data);
        let name = event_type(frame)?;
        match name.strip_prefix(b"response.").unwrap_or(&name) {
            b"error" => return Err(classify::in_stream(frame.data)),
            b"[DONE]" => return Ok(Flow::Done),
            b"created" => {
                completion.identify(bytes_of(&event()?.response.unwrap_or_default().id));
                self.started_again = !self.outputs.is_empty();
                self.outputs.renew();
            }
            stage @ (b"output_item.added" | b"output_item.done") => {
                let Event { output_index, item: Some(item), .. } = event()? else { return Ok(Flow::More) };
                let is_done = stage == b"output_item.done";
                if self.started_again && self.outputs.has_passed(output_index, is_done) {
                    completion.restart()?;
                    *self = Self::default();
                }
                if is_done {
                    self.refused |= item.is_refusal();
                    self.outputs.done(output_index, &item, completion)?;
                } else {
                    self.outputs.added(output_index, &item, completion)?;
                }
            }
            b"output_text.delta" => self.outputs.delta(DeltaKind::Text, &event()?, completion)?,
            b"refusal.delta" => {
                self.refused = true;
                self.outputs.delta(DeltaKind::Text, &event()?, completion)?;
            }
            b"reasoning_summary_text.delta" | b"reasoning_text.delta" => {
                self.outputs.delta(DeltaKind::Reasoning, &event()?, completion)?;
            }
            b"function_call_arguments.delta" => {
                self.outputs.delta(DeltaKind::ToolInput, &event()?, completion)?
            }
            b"function_call_arguments.done" => self.outputs.arguments_done(&event()?, completion)?,
            ending @ (b"completed" | b"done" | b"incomplete" | b"failed" | b"cancelled") => {
                let event = event()?;
                let response = event.response.unwrap_or_default();
                completion.identify(bytes_of(&response.id));
                completion.report_usage([event.usage, response.usage]);
                if let Some(error) = response.error {
                    return Err(classify::in_stream(error.get().as_bytes()));
                }
                self.end(ending, &response, completion)?;
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn finish(&mut self, completion: &mut Assembly<'_>) -> Result<FinishReason, Fault> {
        if !self.ending.has_come() {
            return Err(Fault::broken("the stream ended before the reply did"));
        }
        self.outputs.finish(self.ending.cut_short().is_some(), completion)?;
        self.ending.reason(self.outputs.has_calls(), self.refused)
    }
}

impl ResponsesDecoder {
    /// The event's name, the status and the details may disagree. The details say most, so they come first.
    fn end(
        &mut self,
        name: &[u8],
        response: &Response<'_>,
        completion: &mut Assembly<'_>,
    ) -> Result<(), Fault> {
        let details = response.incomplete_details.as_ref().map(|it| bytes_of(&it.reason));
        for word in [details.unwrap_or_default(), bytes_of(&response.status), name] {
            self.ending.note(word);
        }
        let output = response.output.as_deref().unwrap_or_default();
        self.refused |= output.iter().any(|item| item.is_refusal());
        self.outputs.restate(output, completion)?;
        self.ending.note(self.outputs.last_status());
        self.ending.check()
    }
}
