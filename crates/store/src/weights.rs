//! Weighs the context that a fork or an edit keeps. It reads a page at a time, and holds only sizes.

use std::collections::HashMap;

use rewake_api::v1::event::Kind;
use rewake_session::{ContextState, ContextWeight, Outline, Seq, SessionKey, Weight};

use crate::{Error, Result, Store};

impl Store {
    /// Of the context that has this outline and ends at `last`.
    pub(crate) async fn weigh(&self, key: &SessionKey, outline: &Outline, last: Seq) -> Result<Weight> {
        let context = ContextState::from(outline.clone());
        let (mut weight, mut prompts) = (ContextWeight::default(), HashMap::new());
        let mut seq = context.after;
        loop {
            let (after, end) = context.stretch_after(seq);
            if after >= last {
                return Ok(weight.total());
            }
            for event in self.read_events(key, after, end.min(last)).await? {
                seq = Seq(event.seq);
                match &event.kind {
                    Some(Kind::InputAdmitted(admitted)) => {
                        prompts.insert(event.seq, Weight::of_prompt(admitted));
                    }
                    Some(Kind::InputPromoted(promoted)) => match prompts.remove(&promoted.admitted_seq) {
                        Some(prompt) => weight.add(seq, prompt),
                        None => weight.add(seq, self.weigh_promoted(key, seq).await?),
                    },
                    Some(kind @ Kind::CompactionEnded(ended)) => {
                        let newest =
                            ended.summary.iter().filter(|it| it.first_kept_seq == outline.first_kept_seq);
                        for kept in newest.flat_map(|summary| &summary.kept_prompt_seqs) {
                            if Seq(*kept) <= context.after {
                                weight.add(Seq(*kept), self.weigh_promoted(key, Seq(*kept)).await?);
                            }
                        }
                        weight.follow(seq, kind);
                    }
                    // What a fork weighed is in the events before it.
                    Some(Kind::Forked(_)) | None => {}
                    Some(kind) => weight.follow(seq, kind),
                }
            }
        }
    }

    async fn weigh_promoted(&self, key: &SessionKey, promotion: Seq) -> Result<Weight> {
        if let Some(Kind::InputPromoted(promoted)) = self.event_at(key, promotion).await?.kind
            && let Some(Kind::InputAdmitted(admitted)) =
                self.event_at(key, Seq(promoted.admitted_seq)).await?.kind
        {
            return Ok(Weight::of_prompt(&admitted));
        }
        Err(Error::Damaged(format!("event {promotion} of {key} promotes no prompt")))
    }
}
