//! Most chunks differ from the one before only in their text. Comparing the rest costs far less than parsing it.

use crate::text::Text;

/// What stood around the text of the last chunk that had nothing else.
#[derive(Default)]
pub(super) struct Mould {
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Mould {
    /// `text` is the part of `chunk` between a string's quotes.
    pub fn take(&mut self, chunk: &[u8], text: &[u8]) {
        let start = text.as_ptr().addr() - chunk.as_ptr().addr();
        chunk[..start - 1].clone_into(&mut self.before);
        chunk[start + text.len() + 1..].clone_into(&mut self.after);
    }

    /// The text of a chunk that has one other string in that place, and is otherwise the same.
    pub fn text_of<'a>(&self, chunk: &'a [u8]) -> Option<Text<'a>> {
        let string = chunk.strip_prefix(&self.before[..])?.strip_suffix(&self.after[..])?;
        if self.before.is_empty() { None } else { serde_json::from_slice(string).ok() }
    }
}
