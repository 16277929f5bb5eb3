//! Editing a prompt: what came after it leaves the context, and stays in the log.

use rewake_api::v1::{self, Error, ErrorReason, Gap, event::Kind};

use crate::{Change, ContextState, Seq, Weight};

/// The state has each of the context's gaps, and a runner needs a read for each.
const MAX_GAPS: usize = 1000;

/// What the context is made of, up to some place in the log.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// That of its newest summary, or 0.
    pub first_kept_seq: i64,
    pub has_epoch: bool,
    pub gaps: Vec<Gap>,
}

impl Outline {
    /// Its gaps in order, joined where they touch, and without those that the summary covers.
    pub fn tidy_gaps(mut self) -> Vec<Gap> {
        self.gaps.retain(|gap| gap.through_seq >= self.first_kept_seq);
        self.gaps.sort_by_key(|gap| gap.from_seq);
        self.gaps.dedup_by(|next, earlier| {
            let touches = next.from_seq <= earlier.through_seq + 1;
            if touches {
                earlier.through_seq = earlier.through_seq.max(next.through_seq);
            }
            touches
        });
        self.gaps
    }
}

impl From<Outline> for ContextState {
    fn from(outline: Outline) -> Self {
        Self::outlined(outline.first_kept_seq, outline.has_epoch, &outline.tidy_gaps())
    }
}

/// Where an edit cuts the transcript.
#[derive(Clone, Debug)]
pub struct Cut {
    /// The first message that goes. `None` if the edited prompt never became one, and none has come since.
    pub from: Option<Seq>,
    /// Of what stays.
    pub outline: Outline,
    pub weight: Weight,
    /// The session's last rewind when that was worked out.
    pub after_rewind: Seq,
}

impl ContextState {
    /// The event of the last rewind that the context is affected by, or 0.
    pub fn last_rewind(&self) -> Seq {
        Seq(self.gaps.last().map_or(0, |gap| gap.through_seq))
    }

    /// Where the next stretch of the context after `seq` begins, and where it ends at the latest.
    pub fn stretch_after(&self, seq: Seq) -> (Seq, Seq) {
        let skipped = self.gaps.iter().find(|gap| (gap.from_seq..=gap.through_seq).contains(&seq.next().0));
        let after = skipped.map_or(seq.0, |gap| gap.through_seq);
        let next_gap = self.gaps.iter().find(|gap| gap.from_seq > after);
        (Seq(after), Seq(next_gap.map_or(i64::MAX, |gap| gap.from_seq - 1)))
    }
}

impl Change {
    /// Stops whatever waits, and drops the messages from the cut on. An input must follow in the same commit.
    pub fn rewind(&mut self, cut: &Cut) -> Result<(), Error> {
        self.refuse_if_quarantined()?;
        if self.state.caller.is_some() {
            return Err(ErrorReason::InvalidArgument.because("a subagent's messages cannot be replaced"));
        }
        if self.state.execution.is_some() || self.state.context.last_rewind() != cut.after_rewind {
            return Err(ErrorReason::SessionBusy
                .because("the session is running: stop it before replacing a message"));
        }
        self.interrupt();
        for input in self.state.pending.clone() {
            self.cancel_input(&input.id);
        }
        let Some(Seq(from_seq)) = cut.from else { return Ok(()) };
        let mut outline = cut.outline.clone();
        outline.gaps.push(Gap { from_seq, through_seq: self.state.seq.next().0 });
        let (first_kept_seq, has_epoch, gaps) =
            (outline.first_kept_seq, outline.has_epoch, outline.tidy_gaps());
        if gaps.len() > MAX_GAPS {
            let message = format!("the context has had {MAX_GAPS} messages replaced, which is the most");
            return Err(ErrorReason::LimitReached.because(message));
        }
        let (text_bytes, file_bytes) = (cut.weight.text as i64, cut.weight.files as i64);
        self.record(Kind::Rewound(v1::Rewound {
            from_seq,
            first_kept_seq,
            has_epoch,
            gaps,
            text_bytes,
            file_bytes,
        }));
        Ok(())
    }
}
