//! Parts a text from the reasoning that leads it in `<think>` tags.

use std::mem;

use memchr::memmem::find;

const OPENING: &[u8] = b"<think>";
const CLOSING: &[u8] = b"</think>";
/// How much white space may come before the opening tag.
const LEADING_BYTES: usize = 256;

/// Finds the tags, wherever fragments cut them.
pub(crate) struct Tags {
    place: Place,
    /// What may turn out to be the start of a tag.
    held: Vec<u8>,
    has_thought: bool,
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
pub(crate) struct Split {
    pub thought: Vec<u8>,
    pub text: Vec<u8>,
}

impl Split {
    /// Parts a whole text whose opening tag was in the model's template. A text may also speak of the closing
    /// tag or show it as code, so the tag must end its line, and begin it or directly follow a sentence.
    pub fn at_lone_closing(whole: &[u8]) -> Option<Self> {
        let at = find(whole, CLOSING)?;
        let (thought, text) = (&whole[..at], &whole[at + CLOSING.len()..]);
        let stands_apart = match thought.last() {
            None | Some(b'\n') => matches!(text, [] | [b'\n' | b'\r', ..]),
            Some(last) => {
                (last.is_ascii_alphanumeric() || b".!?".contains(last)) && text.starts_with(b"\n\n")
            }
        };
        let is_quoted = [OPENING, b"```", b"~~~"].iter().any(|mark| find(thought, mark).is_some());
        (stands_apart && !is_quoted)
            .then(|| Self { thought: thought.trim_ascii().to_vec(), text: text.trim_ascii_start().to_vec() })
    }
}

impl Tags {
    pub fn new(may_think: bool) -> Self {
        Self {
            place: if may_think { Place::Start } else { Place::Text },
            held: Vec::new(),
            has_thought: false,
        }
    }

    pub fn are_past(&self) -> bool {
        self.place == Place::Text
    }

    pub fn push(&mut self, more: &[u8]) -> Split {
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
                Place::BeforeThought => {
                    if mem::replace(&mut self.has_thought, true) {
                        split.thought.push(b'\n');
                    }
                    (Place::Thought, trimmed)
                }
                Place::BeforeText => (Place::Start, trimmed),
                Place::Thought => {
                    let may_close =
                        |at: &usize| rest[*at..].iter().zip(CLOSING).all(|(byte, tag)| byte == tag);
                    let (thought, tail) =
                        rest.split_at((0..rest.len()).find(may_close).unwrap_or(rest.len()));
                    split.thought.extend_from_slice(thought);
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

    pub fn finish(&mut self, split: &mut Split) {
        let rest = if self.place == Place::Thought { &mut split.thought } else { &mut split.text };
        rest.append(&mut self.held);
        self.place = Place::Text;
    }
}
