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
    pub fn of_prompt(admitted: &v1::InputAdmitted) -> Self {
        admitted.prompt.as_ref().map(|prompt| Self::of(admitted, &prompt.files)).unwrap_or_default()
    }

    fn of(content: &impl Message, files: &[v1::File]) -> Self {
        let files = files.iter().map(|file| file.size_bytes.unsigned_abs()).fold(0, u64::saturating_add);
        Self { text: content.encoded_len() as u64, files }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { text: self.text.saturating_add(other.text), files: self.files.saturating_add(other.files) }
    }
}

/// The weight of the messages that the model sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContextWeight {
    small_text: u64,
    /// Files and long texts, oldest first. A summary drops some and keeps others.
    notable: Vec<(Seq, Weight)>,
}

impl ContextWeight {
    pub fn total(&self) -> Weight {
        let small = Weight { text: self.small_text, files: 0 };
        self.notable.iter().map(|(_, weight)| *weight).fold(small, Weight::plus)
    }

    /// Takes in what an event adds, unless that is a prompt, which counts from its promotion.
    pub fn follow(&mut self, seq: Seq, kind: &Kind) {
        match kind {
            Kind::ToolCallFinished(v1::ToolCallFinished { result: Some(result), .. }) => {
                self.add(seq, Weight::of(result, &result.files));
            }
            Kind::PartFinished(finished) => self.add(seq, Weight::of(finished, &[])),
            Kind::StepStarted(started) => self.add(seq, Weight::of(started, &[])),
            Kind::EpochStarted(started) => self.add(seq, Weight::of(started, &[])),
            Kind::SystemChanged(changed) => self.add(seq, Weight::of(changed, &[])),
            Kind::Forked(v1::Forked { text_bytes, file_bytes, .. })
            | Kind::Rewound(v1::Rewound { text_bytes, file_bytes, .. }) => {
                // The text is that of many messages, of which a summary keeps little.
                self.small_text = text_bytes.unsigned_abs();
                self.add(seq, Weight { text: 0, files: file_bytes.unsigned_abs() });
            }
            Kind::CompactionEnded(ended) if let Some(summary) = &ended.summary => {
                self.notable.retain(|(seq, _)| {
                    seq.0 >= summary.first_kept_seq || summary.kept_prompt_seqs.contains(&seq.0)
                });
                self.small_text = self.small_text.min(KEPT_TEXT_BYTES);
                self.add(seq, Weight::of(ended, &[]));
            }
            _ => {}
        }
    }

    pub fn add(&mut self, seq: Seq, weight: Weight) {
        if weight.files == 0 && weight.text < NOTABLE_TEXT_BYTES {
            self.small_text += weight.text;
            return;
        }
        self.notable.push((seq, weight));
        if self.notable.len() > MAX_NOTABLE {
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

    #[test]
    fn a_summary_drops_the_text_that_an_edit_kept() {
        let mut weight = ContextWeight::default();
        let rewound = v1::Rewound { text_bytes: 600_000, file_bytes: 1000, ..Default::default() };
        weight.follow(Seq(10), &Kind::Rewound(rewound));
        assert_eq!(weight.total(), Weight { text: 600_000, files: 1000 });

        let summary = Some(v1::SummaryMessage { first_kept_seq: 8, ..Default::default() });
        weight.follow(Seq(11), &Kind::CompactionEnded(v1::CompactionEnded { summary, ..Default::default() }));

        assert!(weight.total().text < 2 * KEPT_TEXT_BYTES);
    }

    #[test]
    fn any_number_of_files_is_weighed_in_bounded_space() {
        let weight = with_files(1..=500);
        assert_eq!((weight.total().files, weight.notable.len()), (500_000, MAX_NOTABLE));
    }
}
