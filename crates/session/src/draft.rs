//! The text of a completion that is still streaming. It lives in memory only.

use rewake_api::{
    limits::{COMPLETION_BYTES, COMPLETION_PARTS},
    v1::{self, Delta, DeltaKind, part},
};

/// What one attempt has produced so far.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    message_id: String,
    attempt: i32,
    /// How many parts the message has from earlier attempts.
    first_index: usize,
    parts: Vec<DraftPart>,
    bytes: usize,
}

#[derive(Clone, Debug)]
struct DraftPart {
    kind: DeltaKind,
    text: String,
    tool: String,
}

/// How much of each part of a draft a reader has.
#[derive(Clone, Debug, Default)]
pub struct DraftCursor(Vec<usize>);

impl DraftCursor {
    pub fn is_at_start(&self) -> bool {
        self.0.is_empty()
    }
}

impl Draft {
    pub fn new(message_id: impl Into<String>, attempt: i32, first_index: usize) -> Self {
        Self { message_id: message_id.into(), attempt, first_index, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds text to a part of this attempt, which must be open or the next one.
    pub fn append(&mut self, index: usize, kind: DeltaKind, text: &str, tool: &str) {
        if index == self.parts.len() && index < COMPLETION_PARTS {
            self.parts.push(DraftPart { kind, text: String::new(), tool: String::new() });
        }
        let Some(part) = self.parts.get_mut(index).filter(|_| self.bytes + text.len() <= COMPLETION_BYTES)
        else {
            return;
        };
        part.text.push_str(text);
        self.bytes += text.len();
        if part.tool.is_empty() {
            part.tool.push_str(tool);
        }
    }

    /// Takes what is new in a delta. One that repeats text is harmless, and one that leaves a gap is dropped.
    pub fn absorb(&mut self, delta: &Delta) {
        let (Ok(index), Ok(offset)) = (usize::try_from(delta.index), usize::try_from(delta.offset)) else {
            return;
        };
        let Some(index) = index.checked_sub(self.first_index) else { return };
        let known = self.parts.get(index).map_or(0, |part| part.text.len());
        if let Some(new) = known.checked_sub(offset).and_then(|repeated| delta.text.get(repeated..)) {
            self.append(index, delta.kind(), new, &delta.tool);
        }
    }

    /// The text that a reader lacks, as one delta for each part.
    pub fn read(&self, cursor: &mut DraftCursor) -> Vec<Delta> {
        let mut deltas = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let opens = index == cursor.0.len();
            if opens {
                cursor.0.push(0);
            }
            let offset = cursor.0[index];
            if opens || offset < part.text.len() {
                cursor.0[index] = part.text.len();
                deltas.push(Delta {
                    message_id: self.message_id.clone(),
                    attempt: self.attempt,
                    index: (self.first_index + index) as i32,
                    kind: part.kind.into(),
                    offset: offset as i64,
                    text: part.text.get(offset..).unwrap_or_default().into(),
                    tool: part.tool.clone(),
                });
            }
        }
        deltas
    }

    /// What an interrupt keeps. A part that is empty or an unfinished call only holds its place.
    pub fn partial_completion(&self) -> Vec<v1::Part> {
        let kind = |part: &DraftPart| match part.kind {
            _ if part.text.is_empty() => None,
            DeltaKind::Text => Some(part::Kind::Text(part.text.clone())),
            DeltaKind::Reasoning => Some(part::Kind::Reasoning(part.text.clone())),
            DeltaKind::ToolInput | DeltaKind::Unspecified => None,
        };
        self.parts.iter().map(|part| v1::Part { kind: kind(part), ..Default::default() }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_at(offset: i64, text: &str) -> Delta {
        Delta { kind: DeltaKind::Text.into(), offset, text: text.into(), ..Default::default() }
    }

    #[test]
    fn repeated_text_is_kept_once_and_text_after_a_gap_is_dropped() {
        let mut draft = Draft::default();
        for delta in
            [text_at(0, "Hé"), text_at(0, "Héllo"), text_at(0, "H"), text_at(9, "!"), text_at(-1, "?")]
        {
            draft.absorb(&delta);
        }
        assert_eq!(draft.read(&mut DraftCursor::default()), [text_at(0, "Héllo")]);
    }

    #[test]
    fn a_reader_gets_each_byte_once() {
        let (mut draft, mut cursor) = (Draft::default(), DraftCursor::default());
        draft.absorb(&text_at(0, "Hé"));
        assert_eq!(draft.read(&mut cursor), [text_at(0, "Hé")]);
        assert_eq!(draft.read(&mut cursor), []);
        draft.absorb(&text_at(3, "l"));
        draft.absorb(&text_at(4, "lo"));
        assert_eq!(draft.read(&mut cursor), [text_at(3, "llo")]);
    }
}
