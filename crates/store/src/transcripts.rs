//! Folding a log's content into a transcript.

use rewake_api::v1::Event;
use rewake_session::{Seq, SessionKey, Transcript};

use crate::{Error, Result, Snapshot, Store};

impl Store {
    /// Folds the log into `context` as far as `through`, and gives it the session's first event and instructions.
    ///
    /// A context that is new, or from before the last summary or rewind, starts where that summary does.
    pub async fn catch_up(&self, session: &Snapshot, context: &mut Transcript, through: Seq) -> Result<()> {
        let Snapshot { key, state } = session;
        if context.seq() < state.context.after.max(state.context.last_rewind()).min(through) {
            *context = Transcript::after(state.context.after.min(through));
        }
        while context.seq() < through {
            let (after, end) = state.context.stretch_after(context.seq());
            context.skip_to(after);
            if after < through {
                self.fold_next(key, context, end.min(through)).await?;
            }
        }
        if let Some(seq) = state.instructions.filter(|seq| context.instructions(*seq).is_none()) {
            context.recall(&self.event_at(key, seq).await?);
        }
        if context.created().is_none() {
            context.recall(&self.event_at(key, Seq(1)).await?);
        }
        context.drop_summarised();
        Ok(())
    }

    pub(crate) async fn fold_next(
        &self,
        key: &SessionKey,
        transcript: &mut Transcript,
        through: Seq,
    ) -> Result<()> {
        let events = self.read_events(key, transcript.seq(), through).await?;
        self.fold(key, transcript, &events).await
    }

    /// Folds in the transcript's next events, with any earlier content that they refer to.
    pub async fn fold(&self, key: &SessionKey, transcript: &mut Transcript, events: &[Event]) -> Result<()> {
        let mut recalled = None;
        while let Some(seq) = transcript.missing(events) {
            if recalled.replace(seq) == Some(seq) {
                return Err(Error::Damaged(format!(
                    "event {seq} of {key} is not what a later one refers to"
                )));
            }
            transcript.recall(&self.event_at(key, seq).await?);
        }
        Ok(events.iter().try_for_each(|event| transcript.apply(event))?)
    }
}
