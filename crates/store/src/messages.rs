//! Reading the transcript. A message is folded from the stretch of the log that its index row points to.

use std::sync::Arc;

use rewake_api::v1::{self, ErrorReason};
use rewake_session::{MessageId, Seq, SessionKey, Transcript};

use crate::{Page, PageRequest, Result, Snapshot, Store, page::PageBuilder};

/// Messages that are folded at a time. Each may be large, so this bounds the memory of a call.
const MESSAGES_PER_FOLD: usize = 8;
/// Messages that are further apart may have many replaced ones between them.
const EVENTS_WORTH_FOLDING: u64 = 64;

impl Store {
    /// The message as it was at `session`'s position.
    pub async fn get_message(&self, session: &Snapshot, id: &MessageId) -> Result<v1::Message> {
        let key = &session.key;
        let seq = sqlx::query_scalar!(
            "SELECT min(seq + 0) FROM messages WHERE tenant = $1 AND id = $3 AND session_id = $2",
            key.tenant.as_str(),
            key.id.as_str(),
            id.as_str(),
        );
        let message = match self.database().run(async |db| Ok(seq.fetch_one(db).await?)).await? {
            Some(seq) => self.fold_messages(key, Seq(seq), Seq(seq), session.state.seq).await?.pop(),
            None => None,
        };
        let unknown = || ErrorReason::MessageNotFound.because(format!("the session has no message {id:?}"));
        Ok(message.ok_or_else(unknown)?)
    }

    pub async fn list_messages(
        &self,
        session: &Snapshot,
        newest_first: bool,
        request: &PageRequest,
    ) -> Result<Page<v1::Message>> {
        let mut page = PageBuilder::new(request);
        let positions = self.message_positions(session, newest_first, request).await?;
        let stretches = positions.chunk_by(|one, next| one.abs_diff(*next) <= EVENTS_WORTH_FOLDING);
        for chunk in stretches.flat_map(|stretch| stretch.chunks(MESSAGES_PER_FOLD)) {
            let (one_end, other_end) = (Seq(chunk[0]), Seq(chunk[chunk.len() - 1]));
            let (first, last) = (one_end.min(other_end), one_end.max(other_end));
            let mut messages = self.fold_messages(&session.key, first, last, session.state.seq).await?;
            messages.retain(|message| chunk.contains(&message.seq));
            if newest_first {
                messages.reverse();
            }
            if !page.fill(messages.into_iter().map(|message| (message.seq, message))) {
                break;
            }
        }
        Ok(page.finish())
    }

    async fn message_positions(
        &self,
        session: &Snapshot,
        newest_first: bool,
        request: &PageRequest,
    ) -> Result<Vec<i64>> {
        let (tenant, id, end) = (session.key.tenant.as_str(), session.key.id.as_str(), session.state.seq.0);
        let positions = if newest_first {
            sqlx::query_scalar!(
                "SELECT seq FROM messages WHERE tenant = $1 AND session_id = $2 AND seq < $3 AND seq <= $4
                   AND coalesce(rewound_seq > $4, true)
                 ORDER BY seq DESC LIMIT $5",
                tenant,
                id,
                request.after.unwrap_or(i64::MAX),
                end,
                request.row_limit(),
            )
        } else {
            sqlx::query_scalar!(
                "SELECT seq FROM messages WHERE tenant = $1 AND session_id = $2 AND seq > $3 AND seq <= $4
                   AND coalesce(rewound_seq > $4, true)
                 ORDER BY seq LIMIT $5",
                tenant,
                id,
                request.after.unwrap_or_default(),
                end,
                request.row_limit(),
            )
        };
        self.database().run(async |db| Ok(positions.fetch_all(db).await?)).await
    }

    /// The messages that begin in `first..=last`, reading no further than `end`.
    async fn fold_messages(
        &self,
        key: &SessionKey,
        first: Seq,
        last: Seq,
        end: Seq,
    ) -> Result<Vec<v1::Message>> {
        /// Most steps end within this many events, so little is read past the last message.
        const EVENTS_PER_READ: i64 = 64;
        let mut transcript = Transcript::after(first.previous());
        let has_last = |transcript: &Transcript| {
            let mut wanted = transcript.messages().iter().filter(|message| message.seq <= last.0);
            transcript.seq() >= last && wanted.all(|message| !message.is_open())
        };
        while transcript.seq() < end && !has_last(&transcript) {
            let through = end.min(Seq(transcript.seq().max(last).0 + EVENTS_PER_READ));
            self.fold_next(key, &mut transcript, through).await?;
        }
        let wanted = transcript.messages().iter().filter(|message| message.seq <= last.0);
        Ok(wanted.cloned().map(Arc::unwrap_or_clone).collect())
    }
}
