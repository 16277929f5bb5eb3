//! Writes one streamed text into parts, in any format.
//!
//! Reasoning in leading `<think>` tags becomes a part of its own, and a text that the stream repeats is
//! written once.

use rewake_api::{limits::COMPLETION_BYTES, v1::DeltaKind};

use crate::{
    assembly::Assembly,
    failure::Fault,
    tags::{Split, Tags},
};

/// One fragment that is shorter than this may well come twice, as in "ha", "ha".
const TELLING_BYTES: usize = 8;

/// When a text that comes a second time is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Echo {
    /// Even if more follows: the message has plainly begun again.
    MayGoOn,
    /// Only if no more text follows.
    Last,
}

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
    echoed: Option<(usize, Echo)>,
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
        // A word or a number may be one token, as in "1", "2", "12".
        let is_phrase = self.said.iter().any(u8::is_ascii_alphabetic)
            && self.said.trim_ascii().iter().any(|byte| !byte.is_ascii_alphanumeric());
        self.said.len() >= TELLING_BYTES || (self.fragments > 1 && is_phrase)
    }

    /// Notes that what follows may be the same text again. If it is not, nothing is lost.
    pub fn expect_repeat(&mut self, echo: Echo) {
        if !self.said.is_empty() {
            let so_far = self.echoed.map_or(0, |(echoed, _)| echoed % self.said.len());
            self.echoed = Some((so_far, echo));
        }
    }

    pub fn write(&mut self, mut text: &[u8], completion: &mut Assembly<'_>) -> Result<(), Fault> {
        if let Some((echoed, echo)) = self.echoed {
            let awaited = &self.said[echoed..];
            if let Some(rest) = text.strip_prefix(awaited).filter(|_| echo == Echo::MayGoOn) {
                (text, self.echoed) = (rest, None);
            } else if awaited.starts_with(text) {
                self.echoed = Some((echoed + text.len(), echo));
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
        if self.tags.are_past() {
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
        let split = self.unopened_thought(completion).unwrap_or(split);
        self.replace(split, completion)
    }

    /// A server that gives reasoning apart leaves none in the text.
    fn unopened_thought(&self, completion: &Assembly<'_>) -> Option<Split> {
        let may_have = self.may_think && (self.thought.is_some() || !completion.has_reasoning());
        may_have.then(|| Split::at_lone_closing(&self.said))?
    }

    fn replace(&mut self, split: Split, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let parts = [
            (&mut self.thought, DeltaKind::Reasoning, split.thought),
            (&mut self.part, self.kind, split.text),
        ];
        for (part, kind, text) in parts {
            match *part {
                Some(part) => completion.settle(part, &text)?,
                None => completion.write(part, kind, &text)?,
            }
        }
        Ok(())
    }

    /// Writes what was held back.
    pub fn finish(&mut self, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        self.echoed.take_if(|(echoed, _)| *echoed == self.said.len());
        self.release_echo(completion)?;
        let mut split = Split::default();
        self.tags.finish(&mut split);
        self.emit(&split, completion)?;
        self.unopened_thought(completion).map_or(Ok(()), |split| self.replace(split, completion))
    }

    fn release_echo(&mut self, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let Some((echoed, _)) = self.echoed.take() else { return Ok(()) };
        let held = self.said[..echoed].to_vec();
        self.write(&held, completion)
    }

    fn emit(&mut self, split: &Split, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        completion.write(&mut self.thought, DeltaKind::Reasoning, &split.thought)?;
        completion.write(&mut self.part, self.kind, &split.text)
    }
}

/// Whether the last of a message's blocks has the same text as an earlier one.
pub(crate) fn ends_in_echo<'a>(mut texts: impl DoubleEndedIterator<Item = &'a [u8]>) -> bool {
    texts.next_back().is_some_and(|last| !last.trim_ascii().is_empty() && texts.any(|text| text == last))
}
