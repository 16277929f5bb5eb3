//! Splits a byte stream into server-sent events, in bounded memory.

use std::mem;

use rewake_api::limits::COMPLETION_BYTES;

use crate::failure::Fault;

/// Room for a whole completion in one frame, with its JSON escapes.
pub(crate) const FRAME_BYTES: usize = 4 * COMPLETION_BYTES;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    More,
    /// The terminal marker has arrived.
    Done,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    /// The event's name, or empty.
    pub event: &'a [u8],
    /// Never blank, unless the event is an error.
    pub data: &'a [u8],
}

type OnFrame<'a> = dyn FnMut(Frame<'_>) -> Result<Flow, Fault> + 'a;

#[derive(Default)]
pub(crate) struct Splitter {
    /// The start of a line that a read cut short.
    partial_line: Vec<u8>,
    /// A line feed that comes next belongs to the line that has just ended.
    after_carriage_return: bool,
    event: Vec<u8>,
    data: Vec<u8>,
}

impl Splitter {
    /// Hands on each frame that `bytes` completes, up to the terminal one.
    pub fn feed(&mut self, mut bytes: &[u8], on_frame: &mut OnFrame<'_>) -> Result<Flow, Fault> {
        while let Some(&first) = bytes.first() {
            if mem::take(&mut self.after_carriage_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            if self.data.len() + self.partial_line.len() + end.unwrap_or(bytes.len()) > FRAME_BYTES {
                return Err(Fault::too_large(FRAME_BYTES, "bytes in one event"));
            }
            let Some(end) = end else {
                self.partial_line.extend_from_slice(bytes);
                break;
            };
            self.after_carriage_return = bytes[end] == b'\r';
            if self.end_line(&bytes[..end], on_frame)? == Flow::Done {
                return Ok(Flow::Done);
            }
            bytes = &bytes[end + 1..];
        }
        Ok(Flow::More)
    }

    /// Hands on a last frame that lacks its blank line.
    pub fn finish(&mut self, on_frame: &mut OnFrame<'_>) -> Result<Flow, Fault> {
        match self.end_line(&[], on_frame)? {
            Flow::Done => Ok(Flow::Done),
            Flow::More => self.dispatch(on_frame),
        }
    }

    fn end_line(&mut self, tail: &[u8], on_frame: &mut OnFrame<'_>) -> Result<Flow, Fault> {
        if self.partial_line.is_empty() {
            return self.line(tail, on_frame);
        }
        let mut line = mem::take(&mut self.partial_line);
        line.extend_from_slice(tail);
        self.line(&line, on_frame)
    }

    fn line(&mut self, line: &[u8], on_frame: &mut OnFrame<'_>) -> Result<Flow, Fault> {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        if line.is_empty() {
            return self.dispatch(on_frame);
        }
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(event) = line.strip_prefix(b"event:") {
            event.trim_ascii().clone_into(&mut self.event);
        } else if let Some(error) = line.strip_prefix(b"error:") {
            // Not in the standard: older llama.cpp reports errors this way.
            return on_frame(Frame { event: b"error", data: error.trim_ascii() });
        }
        Ok(Flow::More)
    }

    fn dispatch(&mut self, on_frame: &mut OnFrame<'_>) -> Result<Flow, Fault> {
        let frame = Frame { event: &self.event, data: self.data.trim_ascii() };
        let flow =
            if frame.data.is_empty() && frame.event != b"error" { Ok(Flow::More) } else { on_frame(frame) };
        self.event.clear();
        self.data.clear();
        flow
    }
}
