//! Writes one streamed text into parts, in any format.
//!
//! Reasoning in leading `<think>` tags becomes a part of its own, and a text that the stream repeats is
//! written once.

use std::mem;

use rewake_api::{limits::COMPLETION_BYTES, v1::DeltaKind};

use crate::{assembly::Assembly, failure::Fault};

const OPENING: &[u8] = b"<think>";
const CLOSING: &[u8] = b"</think>";
/// How much white space may come before the opening tag.
const LEADING_BYTES: usize = 256;
/// One fragment that is shorter than this may well come twice, as in "ha", "ha".
const TELLING_BYTES: usize = 8;

pub(crate) struct Prose {
    kind: DeltaKind,
    /// Opens with the first text, so that an empty text leaves no part.
    pub part: Option<usize>,
    thought: Option<usize>,
    tags: Tags,
    may_think: bool,
    /// All that was written, with its tags.
    said: Vec<u8>,
    fragments: usize,
    /// How much of `said` has come a second time. It is held back until it turns out to be all or not.
    echoed: Option<usize>,
}

impl Prose {
    /// Only a text that `leads` the completion can start with reasoning.
    pub fn new(kind: DeltaKind, leads: bool) -> Self {
        let may_think = leads && kind == DeltaKind::Text;
        let tags = Tags::new(may_think);
        Self {
            kind,
            part: None,
            thought: None,
            tags,
            may_think,
            said: Vec::new(),
            fragments: 0,
            echoed: None,
        }
    }

    pub fn said(&self) -> &[u8] {
        &self.said
    }

    /// Whether a fragment that has all the text so far is that text again, and not more of it.
    pub fn is_telling(&self) -> bool {
        self.said.len() >= TELLING_BYTES || self.fragments > 1
    }

    /// Notes that what follows may be the same text again. If it is not, nothing is lost.
    pub fn expect_repeat(&mut self) {
        if !self.said.is_empty() {
            self.echoed.get_or_insert(0);
        }
    }

    pub fn write(&mut self, mut text: &[u8], completion: &mut Assembly<'_>) -> Result<(), Fault> {
        if let Some(echoed) = self.echoed {
            let awaited = &self.said[echoed..];
            if let Some(rest) = text.strip_prefix(awaited) {
                (text, self.echoed) = (rest, None);
            } else if awaited.starts_with(text) {
                self.echoed = Some(echoed + text.len());
                return Ok(());
            } else {
                self.release_echo(completion)?;
            }
        }
        if text.is_empty() {
            return Ok(());
        }
        if self.said.len() + text.len() > COMPLETION_BYTES {
            return Err(Fault::too_large(COMPLETION_BYTES, "bytes"));
        }
        self.said.extend_from_slice(text);
        self.fragments += 1;
        if self.tags.place == Place::Text {
            return completion.write(&mut self.part, self.kind, text);
        }
        let split = self.tags.push(text);
        self.emit(&split, completion)
    }

    /// Takes the provider's last word on the whole text.
    pub fn settle(&mut self, whole: &[u8], completion: &mut Assembly<'_>) -> Result<(), Fault> {
        if whole.is_empty() {
            return self.finish(completion);
        }
        self.tags = Tags::new(self.may_think);
        let mut split = self.tags.push(whole);
        self.tags.finish(&mut split);
        (self.said, self.echoed) = (whole.to_vec(), None);
        let parts = [
            (&mut self.thought, DeltaKind::Reasoning, split.thought),
            (&mut self.part, self.kind, split.text),
        ];
        for (part, kind, text) in parts {
            match *part {
                Some(part) if !text.is_empty() => completion.settle(part, &text)?,
                _ => completion.write(part, kind, &text)?,
            }
        }
        Ok(())
    }

    /// Writes what was held back.
    pub fn finish(&mut self, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        self.release_echo(completion)?;
        let mut split = Split::default();
        self.tags.finish(&mut split);
        self.emit(&split, completion)
    }

    fn release_echo(&mut self, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let Some(echoed) = self.echoed.take() else { return Ok(()) };
        let held = self.said[..echoed].to_vec();
        self.write(&held, completion)
    }

    fn emit(&mut self, split: &Split, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        completion.write(&mut self.thought, DeltaKind::Reasoning, &split.thought)?;
        completion.write(&mut self.part, self.kind, &split.text)
    }
}

/// Finds the tags, wherever fragments cut them.
struct Tags {
    place: Place,
    /// What may turn out to be the start of a tag.
    held: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    BeforeThought,
    Thought,
    BeforeText,
    Text,
}

#[derive(Default)]
struct Split {
    thought: Vec<u8>,
    text: Vec<u8>,
}

impl Tags {
    fn new(may_think: bool) -> Self {
        Self { place: if may_think { Place::Start } else { Place::Text }, held: Vec::new() }
    }

    fn push(&mut self, more: &[u8]) -> Split {
        let all = [&mem::take(&mut self.held), more].concat();
        let (mut rest, mut split) = (&all[..], Split::default());
        loop {
            let trimmed = rest.trim_ascii_start();
            (self.place, rest) = match self.place {
                Place::Start if rest.len() - trimmed.len() > LEADING_BYTES => (Place::Text, rest),
                Place::Start => match trimmed.strip_prefix(OPENING) {
                    Some(thought) => (Place::BeforeThought, thought),
                    None if OPENING.starts_with(trimmed) => break self.held = rest.to_vec(),
                    None => (Place::Text, rest),
                },
                Place::BeforeThought | Place::BeforeText if trimmed.is_empty() => break,
                Place::BeforeThought => (Place::Thought, trimmed),
                Place::BeforeText => (Place::Text, trimmed),
                Place::Thought => {
                    let may_close =
                        |at: &usize| rest[*at..].iter().zip(CLOSING).all(|(byte, tag)| byte == tag);
                    let (thought, tail) =
                        rest.split_at((0..rest.len()).find(may_close).unwrap_or(rest.len()));
                    split.thought = thought.to_vec();
                    match tail.strip_prefix(CLOSING) {
                        Some(text) => (Place::BeforeText, text),
                        None => break self.held = tail.to_vec(),
                    }
                }
                Place::Text => break split.text = rest.to_vec(),
            };
        }
        split
    }

    fn finish(&mut self, split: &mut Split) {
        let rest = if self.place == Place::Thought { &mut split.thought } else { &mut split.text };
        rest.append(&mut self.held);
        self.place = Place::Text;
    }
}
