//! The start and the end of a body of any length, in bounded memory.

use std::collections::VecDeque;

pub struct Ends {
    /// How many bytes each end keeps.
    keep: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    pub total_bytes: u64,
}

impl Ends {
    pub fn new(keep: usize) -> Self {
        Self { keep, start: Vec::new(), end: VecDeque::new(), total_bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;
        let (start, rest) = bytes.split_at(bytes.len().min(self.keep - self.start.len()));
        self.start.extend_from_slice(start);
        let rest = &rest[rest.len().saturating_sub(self.keep)..];
        self.end.drain(..(self.end.len() + rest.len()).saturating_sub(self.keep));
        self.end.extend(rest);
    }

    /// Both ends, with nothing to mark what is missing between them.
    pub fn into_text(mut self) -> String {
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_ends_are_held_however_the_bytes_arrive() {
        for (text, kept) in
            [("abc", "abc"), ("abcdéfg", "abcdéfg"), ("abcé-fg", "abcé-fg"), ("abcd-------wxyz", "abcdwxyz")]
        {
            for size in 1..=text.len() {
                let mut ends = super::Ends::new(4);
                text.as_bytes().chunks(size).for_each(|chunk| ends.push(chunk));
                assert_eq!((ends.total_bytes, &*ends.into_text()), (text.len() as u64, kept));
            }
        }
    }
}
