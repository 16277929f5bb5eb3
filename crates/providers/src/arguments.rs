//! Reads a call's arguments from its fragments.
//!
//! Fragments that join into JSON are never changed. Only when they do not are other readings tried: that the
//! server began again, sent the arguments twice, or let fragments overlap.

use std::ops::Range;

use rewake_api::limits::COMPLETION_BYTES;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use crate::{failure::Fault, text};

/// How many of the last fragments that open an object are tried as a new beginning.
const BEGINNINGS: usize = 16;
const LONGEST_OVERLAP: usize = 256;
/// Shorter overlaps are common by chance.
const TELLING_OVERLAP: usize = 3;
/// An overlap this long at every seam casts doubt even on fragments that join into JSON.
const SUSPECT_OVERLAP: usize = 6;

#[derive(Default)]
pub(crate) struct Arguments {
    bytes: Vec<u8>,
    /// Snapshots that each extend the last share their bytes, which would else grow with the square.
    fragments: Vec<Range<usize>>,
    nesting: Nesting,
    irregular: bool,
}

impl Arguments {
    /// Returns how many bytes more are kept.
    pub fn push(&mut self, fragment: &[u8]) -> usize {
        if fragment.is_empty() {
            return 0;
        }
        if opens_object(fragment)
            && self.is_closed()
            && is_placeholder(&self.bytes)
            && self.fragments.len() == 1
        {
            *self = Self::default();
        }
        let extends =
            self.fragments.last().is_some_and(|last| last.start == 0) && self.is_restated_by(fragment);
        self.irregular |= extends || self.is_closed();
        let (start, new) =
            if extends { (0, &fragment[self.bytes.len()..]) } else { (self.bytes.len(), fragment) };
        self.nesting.follow(new);
        self.bytes.extend_from_slice(new);
        self.fragments.push(start..self.bytes.len());
        new.len().max(1)
    }

    /// Takes the provider's last word, unless it says no more than the fragments do.
    pub fn settle(&mut self, whole: &[u8]) -> usize {
        if (is_placeholder(whole) && !self.is_blank()) || self.joined().is_some_and(|joined| joined == whole)
        {
            return 0;
        }
        let before = self.bytes.len();
        *self = Self::default();
        self.push(whole);
        self.irregular = true;
        whole.len().saturating_sub(before)
    }

    /// Whether the fragments so far can be shown as they come.
    pub fn is_plain(&self) -> bool {
        !self.irregular && (self.fragments.len() > 1 || !self.is_closed() || !is_placeholder(&self.bytes))
    }

    pub fn is_blank(&self) -> bool {
        self.nesting.last.is_none()
    }

    pub fn is_closed(&self) -> bool {
        self.nesting.is_closed()
    }

    pub fn is_placeholder(&self) -> bool {
        is_placeholder(&self.bytes)
    }

    pub fn is_fragmented(&self) -> bool {
        self.fragments.len() > 1
    }

    /// Whether the fragment starts with all that has come so far.
    pub fn is_restated_by(&self, fragment: &[u8]) -> bool {
        opens_object(&self.bytes) && fragment.starts_with(&self.bytes)
    }

    /// What came, with no repair.
    pub fn as_sent(&self) -> Vec<u8> {
        self.joined().unwrap_or_else(|| self.bytes.clone())
    }

    /// The arguments that the model wrote, which may be invalid. Fails if they can be read in several ways.
    pub fn read(&self) -> Result<Vec<u8>, Fault> {
        let sent = self.as_sent();
        if self.is_blank() || is_json(&sent) {
            return if self.overlaps_throughout() { Err(ambiguous()) } else { Ok(sent) };
        }
        let repairs = [Self::said_again, Self::begun_again, Self::overlapping];
        repairs.into_iter().find_map(|repair| repair(self, &sent)).unwrap_or(Ok(sent))
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.fragments.iter().map(|range| &self.bytes[range.clone()])
    }

    fn joined(&self) -> Option<Vec<u8>> {
        let length: usize = self.fragments.iter().map(Range::len).sum();
        (length <= COMPLETION_BYTES).then(|| self.pieces().collect::<Vec<_>>().concat())
    }

    /// Whether each fragment begins with the end of the text before it, and they are JSON without that too.
    /// In text that keeps repeating itself, any cut looks so, and asking again would not help.
    fn overlaps_throughout(&self) -> bool {
        let mut pieces = self.pieces();
        let Some(first) = pieces.next().filter(|_| self.is_fragmented()) else { return false };
        let mut merged = first.to_vec();
        for piece in pieces {
            let mut lengths = (SUSPECT_OVERLAP..=piece.len().min(LONGEST_OVERLAP)).rev();
            let Some(length) = lengths.find(|&length| merged.ends_with(&piece[..length])) else {
                return false;
            };
            let (overlap, rest) = piece.split_at(length);
            let is_pattern = (1..=length / 2).any(|period| overlap.starts_with(&overlap[period..]));
            if is_pattern || rest.starts_with(overlap) || merged[..merged.len() - length].ends_with(overlap) {
                return false;
            }
            merged.extend_from_slice(rest);
        }
        is_json(&merged)
    }

    /// Whole values in a row, of which all that say anything must say the same.
    fn said_again(&self, sent: &[u8]) -> Option<Result<Vec<u8>, Fault>> {
        let mut stream = Deserializer::from_slice(sent).into_iter::<IgnoredAny>();
        let (mut start, mut meant) = (0, None);
        while let Some(value) = stream.next() {
            value.ok()?;
            let value = sent[start..stream.byte_offset()].trim_ascii();
            start = stream.byte_offset();
            // Some gateways encode the repeat twice.
            let inner = serde_json::from_slice::<String>(value).ok().filter(|_| meant.is_some());
            match meant {
                _ if is_placeholder(value) => {}
                None if opens_object(value) => meant = Some(value),
                Some(meant) if are_alike(meant, inner.as_ref().map_or(value, String::as_bytes)) => {}
                Some(_) if self.irregular && opens_object(value) => return Some(Err(ambiguous())),
                _ => return None,
            }
        }
        Some(Ok(meant.unwrap_or(b"{}").to_vec()))
    }

    /// The last fragments are a whole object, and those before them are starts of it.
    fn begun_again(&self, _: &[u8]) -> Option<Result<Vec<u8>, Fault>> {
        let starts = self.fragments.iter().enumerate().skip(1).rev();
        let (count, whole) = starts
            .map(|(count, range)| (count, &self.bytes[range.start..]))
            .filter(|(_, rest)| opens_object(rest))
            .take(BEGINNINGS)
            .find(|(_, rest)| is_json(rest) && !is_placeholder(rest))?;
        let (compact, mut matched) = (without_space(whole), 0);
        // Snapshots are starts of the last of them, which stands for them all.
        let last_snapshot = self.fragments[..count].iter().rposition(|range| range.start == 0)?;
        for piece in self.pieces().take(count).skip(last_snapshot).map(without_space) {
            if compact[matched..].starts_with(&piece) {
                matched += piece.len();
            } else if compact.starts_with(&piece) {
                matched = piece.len();
            } else {
                return Some(Err(ambiguous()));
            }
        }
        Some(Ok(whole.to_vec()))
    }

    /// Fragments that begin with the end of what came before. Inside a string, an overlap looks like a
    /// repeated word, so it is taken out only if it is the one overlap there is, or if every seam has one.
    fn overlapping(&self, _: &[u8]) -> Option<Result<Vec<u8>, Fault>> {
        self.joined()?;
        [1, 2, TELLING_OVERLAP].into_iter().find_map(|least| {
            let (mut merged, mut seams) = (Vec::new(), Vec::new());
            for piece in self.pieces() {
                let lengths = 1..=piece.len().min(LONGEST_OVERLAP);
                let lengths: Vec<_> = lengths.filter(|&length| merged.ends_with(&piece[..length])).collect();
                let longest = lengths.last().copied().filter(|&length| length >= least).unwrap_or(0);
                let telling = lengths.iter().filter(|&&length| length >= TELLING_OVERLAP).count();
                seams.push((lengths.len(), telling));
                merged.extend_from_slice(&piece[longest..]);
            }
            let only_one = seams.iter().map(|(all, _)| all).sum::<usize>() == 1;
            let everywhere = seams.iter().skip(1).all(|(_, telling)| *telling == 1);
            is_json(&merged).then(|| if only_one || everywhere { Ok(merged) } else { Err(ambiguous()) })
        })
    }
}

/// Follows JSON text just far enough to see where its outer object ends.
#[derive(Default)]
struct Nesting {
    depth: i64,
    in_string: bool,
    escaped: bool,
    /// The last byte that is not white space.
    last: Option<u8>,
}

impl Nesting {
    fn follow(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' if !self.in_string => self.depth += 1,
                b'}' if !self.in_string => self.depth -= 1,
                _ => {}
            }
        }
        self.last = bytes.trim_ascii_end().last().copied().or(self.last);
    }

    fn is_closed(&self) -> bool {
        self.depth <= 0 && !self.in_string && self.last == Some(b'}')
    }
}

pub(crate) fn ambiguous() -> Fault {
    Fault::broken("a tool call in the stream can be read in more than one way")
}

pub(crate) fn opens_object(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b"{")
}

pub(crate) fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

/// What servers send while they have no arguments yet.
pub(crate) fn is_placeholder(text: &[u8]) -> bool {
    match text.trim_ascii() {
        b"" | b"null" | b"\"\"" => true,
        [b'{', inside @ .., b'}'] => inside.trim_ascii().is_empty(),
        _ => false,
    }
}

/// The same text, or the same value written in another way.
pub(crate) fn are_alike(one: &[u8], other: &[u8]) -> bool {
    one.trim_ascii() == other.trim_ascii() || value(one).is_some_and(|one| Some(one) == value(other))
}

/// Whether `start` is `whole` before it was finished.
pub(crate) fn is_start_of(start: &[u8], whole: &[u8]) -> bool {
    !is_json(start) && without_space(whole).starts_with(&without_space(start))
}

/// Whether `early` could be a snapshot of `late` whose open strings and brackets the server closed.
pub(crate) fn could_grow_into(early: &[u8], late: &[u8]) -> bool {
    let mut open = without_space(early);
    while open.pop_if(|byte| matches!(byte, b'}' | b']' | b'"')).is_some() {}
    without_space(late).starts_with(&open)
}

fn value(text: &[u8]) -> Option<Value> {
    serde_json::from_str(&text::decode(text)).ok()
}

fn without_space(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect()
}
