//! Turns deltas and events into text for an output that cannot take anything back.

use std::{collections::VecDeque, mem};

use rewake_api::v1::{Delta, DeltaKind, PartFinished, event::Kind, part};

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    /// What follows is another message, or replaces withdrawn text.
    Break,
    /// This many bytes at the end of the text are not part of the completion after all.
    Withdrawn(usize),
    /// The new attempt began with the withdrawn text, which is therefore not given again.
    Reinstated,
}

/// Text parts stream one after another. If one turns out longer once the next has begun, both are withdrawn.
#[derive(Default)]
pub struct CompletionText {
    /// The message and attempt whose deltas count.
    open: Option<(String, i32)>,
    /// The parts before this index are finished.
    next_index: i32,
    /// The unfinished parts that `text` is made of. Only the last can grow.
    streamed: VecDeque<Streamed>,
    /// It is held back for as long as it only repeats `withdrawn`.
    text: String,
    withdrawn: String,
    break_is_owed: bool,
    pieces: Vec<Piece>,
}

struct Streamed {
    index: i32,
    bytes: usize,
}

impl CompletionText {
    pub fn delta(&mut self, delta: &Delta) -> Vec<Piece> {
        let is_open =
            self.open.as_ref().is_some_and(|open| (&open.0, open.1) == (&delta.message_id, delta.attempt));
        if !is_open || delta.kind() != DeltaKind::Text || delta.index < self.next_index {
            return Vec::new();
        }
        if delta.offset == 0 && self.streamed.back().is_none_or(|last| last.index < delta.index) {
            self.streamed.push_back(Streamed { index: delta.index, bytes: 0 });
        }
        if let Some(last) = self.streamed.back_mut().filter(|last| last.index == delta.index)
            && let Ok(offset) = usize::try_from(delta.offset)
            && let Some(new) = last.bytes.checked_sub(offset).and_then(|known| delta.text.get(known..))
        {
            last.bytes += new.len();
            self.extend(new, false);
        }
        mem::take(&mut self.pieces)
    }

    pub fn event(&mut self, event: &Kind) -> Vec<Piece> {
        if let Kind::StepStarted(step) = event {
            self.turn_to(Some((step.message_id.clone(), 1)));
            self.break_is_owed = true;
        } else if let Kind::StepRetried(retry) = event {
            self.turn_to(Some((retry.message_id.clone(), retry.attempt)));
        } else if let Kind::AttemptEnded(_) | Kind::StepEnded(_) = event {
            self.turn_to(None);
        } else if let Kind::PartFinished(finished) = event {
            self.finish(finished);
        }
        mem::take(&mut self.pieces)
    }

    fn turn_to(&mut self, attempt: Option<(String, i32)>) {
        self.withdraw();
        (self.open, self.next_index) = (attempt, 0);
    }

    fn finish(&mut self, finished: &PartFinished) {
        self.next_index = finished.index.saturating_add(1);
        let Some(part::Kind::Text(whole)) = finished.part.as_ref().and_then(|part| part.kind.as_ref()) else {
            return;
        };
        let first = self.streamed.pop_front_if(|first| first.index == finished.index);
        let shown = &self.text[..first.map_or(0, |first| first.bytes)];
        if !self.streamed.is_empty() && shown == whole {
            self.extend("", true);
            self.text.drain(..whole.len());
            return;
        }
        if !self.streamed.is_empty() || !whole.starts_with(&self.text) {
            self.withdraw();
        }
        self.extend(&whole[self.text.len()..], true);
        self.text.clear();
    }

    fn withdraw(&mut self) {
        self.streamed.clear();
        let text = mem::take(&mut self.text);
        if self.withdrawn.is_empty() && !text.is_empty() {
            self.pieces.push(Piece::Withdrawn(text.len()));
            (self.withdrawn, self.break_is_owed) = (text, true);
        }
    }

    fn extend(&mut self, new: &str, is_last: bool) {
        self.text.push_str(new);
        let due = if self.withdrawn.is_empty() {
            new
        } else if let Some(rest) = self.text.strip_prefix(&self.withdrawn) {
            self.pieces.push(Piece::Reinstated);
            self.break_is_owed = false;
            rest
        } else if is_last || !self.withdrawn.starts_with(&self.text) {
            &self.text
        } else {
            return;
        };
        self.withdrawn.clear();
        if !due.is_empty() {
            if mem::take(&mut self.break_is_owed) {
                self.pieces.push(Piece::Break);
            }
            self.pieces.push(Piece::Text(due.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use rewake_api::v1::{Part, StepRetried, StepStarted};

    use super::*;

    #[expect(clippy::large_enum_variant)]
    enum Seen {
        Delta { attempt: i32, index: i32, offset: i64, text: &'static str },
        Event(Kind),
    }

    fn delta(attempt: i32, offset: i64, text: &'static str) -> Seen {
        Seen::Delta { attempt, index: 0, offset, text }
    }

    fn retry(attempt: i32) -> Seen {
        Seen::Event(Kind::StepRetried(StepRetried { attempt, ..Default::default() }))
    }

    fn finished(index: i32, text: &str) -> Seen {
        let part = Part { kind: Some(part::Kind::Text(text.into())), ..Default::default() };
        Seen::Event(Kind::PartFinished(PartFinished { index, part: Some(part), ..Default::default() }))
    }

    fn shown(all: impl IntoIterator<Item = Seen>) -> String {
        let mut completion = CompletionText::default();
        completion.event(&Kind::StepStarted(StepStarted::default()));
        let pieces = all.into_iter().flat_map(|seen| match seen {
            Seen::Event(event) => completion.event(&event),
            Seen::Delta { attempt, index, offset, text } => {
                let (kind, text) = (DeltaKind::Text.into(), text.into());
                completion.delta(&Delta { attempt, index, offset, text, kind, ..Default::default() })
            }
        });
        pieces
            .map(|piece| if let Piece::Text(text) = piece { text } else { format!("<{piece:?}>") })
            .collect()
    }

    #[test]
    fn repeated_missing_and_late_deltas_leave_the_text_once() {
        let seen = [delta(1, 0, "é1"), delta(1, 0, "é"), delta(1, 0, "é12"), delta(1, 5, "4")];
        let end = [finished(0, "é1234"), delta(1, 0, "é1234")];
        assert_eq!(shown(seen.into_iter().chain(end)), "<Break>é1234");
    }

    fn later(offset: i64, text: &'static str) -> Seen {
        Seen::Delta { attempt: 1, index: 2, offset, text }
    }

    #[test]
    fn a_later_part_streams_before_the_earlier_one_is_finished() {
        let streamed = || [delta(1, 0, "a"), later(0, "b"), delta(1, 0, "a"), later(0, "bc")];
        assert_eq!(shown(streamed()), "<Break>abc");
        assert_eq!(
            shown(streamed().into_iter().chain([finished(0, "a"), finished(2, "bcd")])),
            "<Break>abcd"
        );
        assert_eq!(shown(streamed().into_iter().chain([retry(2)])), "<Break>abc<Withdrawn(3)>");
    }

    #[test]
    fn parts_that_streamed_with_a_gap_between_them_are_shown_again_whole() {
        let end = || [later(0, "c"), finished(0, "ab"), finished(2, "c")];
        assert_eq!(shown([delta(1, 0, "a")].into_iter().chain(end())), "<Break>ac<Withdrawn(2)><Break>abc");
        assert_eq!(shown(end()), "<Break>c<Withdrawn(1)><Break>abc");
    }

    #[test]
    fn a_retry_that_repeats_withdrawn_text_does_not_show_it_twice() {
        let seen = [delta(1, 0, "abc"), retry(2), delta(2, 0, "a"), retry(3), delta(3, 0, "abcd")];
        assert_eq!(shown(seen), "<Break>abc<Withdrawn(3)><Reinstated>d");
    }

    #[test]
    fn a_retry_that_differs_is_shown_whole() {
        let seen = [delta(1, 0, "abc"), retry(2), delta(1, 0, "old"), delta(2, 0, "a"), delta(2, 1, "x")];
        assert_eq!(shown(seen), "<Break>abc<Withdrawn(3)><Break>ax");
        assert_eq!(
            shown([delta(1, 0, "abc"), retry(2), finished(0, "ab")]),
            "<Break>abc<Withdrawn(3)><Break>ab"
        );
    }
}
