//! Pages that are bounded in count and in bytes.

use prost_types::Timestamp;
use rewake_api::limits::PAGE_BYTES;

use crate::columns::epoch_seconds;

/// Which page to read. `C` is the position of the last item of the page before.
#[derive(Clone, Debug)]
pub struct PageRequest<C = i64> {
    pub after: Option<C>,
    pub size: usize,
}

/// A position in a list that is ordered by time: microseconds since 1970, and an ordinal.
pub type TimeCursor = (i64, i64);

pub(crate) fn time_cursor(epoch_seconds: f64, ordinal: i64) -> TimeCursor {
    ((epoch_seconds * 1e6).round() as i64, ordinal)
}

impl PageRequest<TimeCursor> {
    /// The time, in seconds since 1970, and the ordinal that the page comes after. None of it is before `start`.
    pub(crate) fn after_time(&self, start: Option<Timestamp>) -> (f64, i64) {
        let start = start.map(|start| time_cursor(epoch_seconds(start), 0));
        let (micros, ordinal) = self.after.max(start).unwrap_or_default();
        (micros as f64 / 1e6, ordinal)
    }
}

impl<C> PageRequest<C> {
    /// One row more than the page holds, which tells whether another page follows.
    pub(crate) fn row_limit(&self) -> i64 {
        self.size as i64 + 1
    }
}

#[derive(Debug)]
pub struct Page<T, C = i64> {
    pub items: Vec<T>,
    /// Where the next page starts, if there is one.
    pub next: Option<C>,
}

impl<T: prost::Message, C> Page<T, C> {
    /// As many of these items, each with its position, as fit.
    pub fn of(request: &PageRequest<C>, items: impl IntoIterator<Item = (C, T)>) -> Self {
        let mut builder = PageBuilder::new(request);
        builder.fill(items);
        builder.finish()
    }
}

pub(crate) struct PageBuilder<T, C> {
    page: Page<T, C>,
    last: Option<C>,
    size: usize,
    bytes: usize,
}

impl<T: prost::Message, C> PageBuilder<T, C> {
    pub fn new(request: &PageRequest<C>) -> Self {
        Self { page: Page { items: Vec::new(), next: None }, last: None, size: request.size, bytes: 0 }
    }

    /// Adds items until one does not fit. Returns whether there is room for more.
    pub fn fill(&mut self, items: impl IntoIterator<Item = (C, T)>) -> bool {
        for (position, item) in items {
            self.bytes += item.encoded_len();
            let count = self.page.items.len();
            if count >= self.size || (count > 0 && self.bytes > PAGE_BYTES) {
                self.more_follow();
                return false;
            }
            self.page.items.push(item);
            self.last = Some(position);
        }
        true
    }

    /// Moves past items that are left out.
    pub fn skip_to(&mut self, position: C) {
        self.last = Some(position);
    }

    pub fn more_follow(&mut self) {
        self.page.next = self.last.take().or(self.page.next.take());
    }

    pub fn finish(self) -> Page<T, C> {
        self.page
    }
}
