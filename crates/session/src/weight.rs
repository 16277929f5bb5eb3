//! About how much content a session's next request has, kept without the content.

use prost::Message;
use rewake_api::v1::{self, event::Kind};
use serde::{Deserialize, Serialize};

use crate::Seq;

/// Less text than this is not remembered by its place in the log.
const NOTABLE_TEXT_BYTES: u64 = 16 * 1024;
const MAX_NOTABLE: usize = 16;
/// The most that a summary keeps of the recent messages.
const KEPT_TEXT_BYTES: u64 = 64 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    pub text: u64,
    pub files: u64,
}

impl Weight {
    pub(crate) fn of(content: &impl Message, files: &[v1::File]) -> Self {
        let files = files.iter().map(|file| file.size_bytes.unsigned_abs()).fold(0, u64::saturating_add);
        Self { text: content.encoded_len() as u64, files }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { text: self.text.saturating_add(other.text), files: self.files.saturating_add(other.files) }
    }

    fn max(self, other: Self) -> Self {
        Self { text: self.text.max(other.text), files: self.files.max(other.files) }
    }
}

/// The weight of the messages that the model sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContextWeight {
    small_text: u64,
    /// Files and long texts, oldest first. A summary drops some and keeps others.
    notable: Vec<(Seq, Weight)>,
    /// Before this place, `notable` has been joined or summarised, and no longer tells what the context weighed.
    exact_from: Seq,
    /// The most that it weighed there. An edit or a fork that goes back so far assumes this.
    heaviest: Weight,
}

impl ContextWeight {
    pub fn total(&self) -> Weight {
        let small = Weight { text: self.small_text, files: 0 };
        self.notable.iter().map(|(_, weight)| *weight).fold(small, Weight::plus)
    }

    /// No less than the context weighed once event `seq` was in it.
    pub fn at_most_through(&self, seq: Seq) -> Weight {
        if seq < self.exact_from { self.heaviest } else { self.total() }
    }

    fn blur_before(&mut self, seq: Seq) {
        (self.exact_from, self.heaviest) = (self.exact_from.max(seq), self.heaviest.max(self.total()));
    }

    /// Takes in what an event adds, unless that is a prompt, which counts from its promotion.
    pub(crate) fn follow(&mut self, seq: Seq, kind: &Kind) {
        match kind {
            Kind::ToolCallFinished(v1::ToolCallFinished { result: Some(result), .. }) => {
                self.add(seq, Weight::of(result, &result.files));
            }
            Kind::PartFinished(finished) => self.add(seq, Weight::of(finished, &[])),
            Kind::StepStarted(started) => self.add(seq, Weight::of(started, &[])),
            Kind::EpochStarted(started) => self.add(seq, Weight::of(started, &[])),
            Kind::SystemChanged(changed) => self.add(seq, Weight::of(changed, &[])),
            Kind::Forked(forked) => {
                let (text, files) = (forked.text_bytes.unsigned_abs(), forked.file_bytes.unsigned_abs());
                self.add(seq, Weight { text, files });
                self.blur_before(seq);
            }
            Kind::Rewound(rewound) if rewound.from_seq <= self.exact_from.0 => {
                (self.small_text, self.notable) =
                    (0, vec![(Seq(rewound.from_seq).previous(), self.heaviest)]);
            }
            Kind::Rewound(rewound) => self.notable.retain(|(seq, _)| seq.0 < rewound.from_seq),
            Kind::CompactionEnded(ended) if let Some(summary) = &ended.summary => {
                self.blur_before(seq);
                self.notable.retain(|(seq, _)| {
                    seq.0 >= summary.first_kept_seq || summary.kept_prompt_seqs.contains(&seq.0)
                });
                self.small_text = self.small_text.min(KEPT_TEXT_BYTES);
                self.add(seq, Weight::of(ended, &[]));
            }
            _ => {}
        }
    }

    pub(crate) fn add(&mut self, seq: Seq, weight: Weight) {
        if weight.files == 0 && weight.text < NOTABLE_TEXT_BYTES {
            self.small_text += weight.text;
            return;
        }
        self.notable.push((seq, weight));
        if self.notable.len() > MAX_NOTABLE {
            self.blur_before(self.notable[1].0);
            // Under the later place, so that it is not dropped too soon.
            let (_, oldest) = self.notable.remove(0);
            self.notable[0].1 = self.notable[0].1.plus(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_files(places: std::ops::RangeInclusive<i64>) -> ContextWeight {
        let mut weight = ContextWeight::default();
        places.for_each(|seq| weight.add(Seq(seq), Weight { text: 0, files: 1000 }));
        weight
    }

    #[test]
    fn a_summary_leaves_the_files_of_the_messages_and_requests_that_it_keeps() {
        let mut weight = with_files(1..=10);
        let summary =
            v1::SummaryMessage { first_kept_seq: 9, kept_prompt_seqs: vec![2], ..Default::default() };
        let ended = v1::CompactionEnded { summary: Some(summary), ..Default::default() };

        weight.follow(Seq(11), &Kind::CompactionEnded(ended));

        assert_eq!(weight.total().files, 3000);
    }

    fn files_after_an_edit(mut weight: ContextWeight, from_seq: i64) -> u64 {
        weight.follow(Seq(1000), &Kind::Rewound(v1::Rewound { from_seq, ..Default::default() }));
        weight.total().files
    }

    #[test]
    fn an_edit_drops_the_files_that_it_replaces() {
        assert_eq!(files_after_an_edit(with_files(1..=10), 4), 3000);
        assert_eq!(files_after_an_edit(with_files(1..=100), 91), 90_000);
    }

    #[test]
    fn going_back_past_a_summary_a_fork_or_joined_entries_counts_the_files_that_return() {
        let (mut summarised, mut forked) = (with_files(1..=10), ContextWeight::default());
        let summary = Some(v1::SummaryMessage { first_kept_seq: 11, ..Default::default() });
        summarised
            .follow(Seq(11), &Kind::CompactionEnded(v1::CompactionEnded { summary, ..Default::default() }));
        forked.follow(Seq(11), &Kind::Forked(v1::Forked { file_bytes: 10_000, ..Default::default() }));

        assert_eq!([10, 11].map(|seq| summarised.at_most_through(Seq(seq)).files), [10_000, 0]);
        assert_eq!(files_after_an_edit(summarised, 10), 10_000);
        assert_eq!(files_after_an_edit(forked, 10), 10_000);
        assert_eq!(files_after_an_edit(with_files(1..=100), 80), 100_000);
    }

    #[test]
    fn any_number_of_files_is_weighed_in_bounded_space() {
        let weight = with_files(1..=500);
        assert_eq!((weight.total().files, weight.notable.len()), (500_000, MAX_NOTABLE));
    }
}
