//! What a session's context was made of at an earlier message, for a fork or an edit to start from.

use rewake_api::{
    RECOVERY_PREFIX, TASK_PREFIX,
    v1::{self, ErrorReason, Gap, event::Kind},
};
use rewake_session::{Cut, InputId, MessageId, Outline, Seq, SessionKey, State};

use crate::{PageRequest, Result, Snapshot, Store};

/// Rewake's own messages between a prompt and its answer, such as those after crashes, are far fewer.
const MESSAGES_SEARCHED: i64 = 200;

impl Store {
    /// Of the messages through `last`, as the transcript had them at `as_of`.
    pub(crate) async fn outline(&self, key: &SessionKey, last: Seq, as_of: Seq) -> Result<Outline> {
        let groups = sqlx::query!(
            r#"SELECT CASE WHEN rewound_seq <= $4 THEN rewound_seq END AS rewind, min(seq) AS "first!",
                      max(seq) FILTER (WHERE role = 'summary') AS summary, bool_or(role <> 'user') AS "has_epoch!"
               FROM messages WHERE tenant = $1 AND session_id = $2 AND seq <= $3 GROUP BY 1"#,
            key.tenant.as_str(),
            key.id.as_str(),
            last.0,
            as_of.0,
        );
        let mut outline = Outline::default();
        for group in self.database().run(async |db| Ok(groups.fetch_all(db).await?)).await? {
            if let Some(through_seq) = group.rewind {
                outline.gaps.push(Gap { from_seq: group.first, through_seq });
                continue;
            }
            outline.has_epoch = group.has_epoch;
            if let Some(seq) = group.summary
                && let Some(Kind::CompactionEnded(ended)) = self.event_at(key, Seq(seq)).await?.kind
            {
                outline.first_kept_seq = ended.summary.unwrap_or_default().first_kept_seq;
            }
        }
        Ok(outline)
    }

    /// As much of a session as it takes to fold the context that one of its steps was given.
    pub async fn before_step(&self, session: &Snapshot, id: &MessageId) -> Result<Snapshot> {
        let step = self.get_message(session, id).await?;
        let Some(assistant) = step.as_assistant() else {
            return Err(ErrorReason::InvalidArgument
                .because("message_id must name an assistant message")
                .into());
        };
        let mut end = Seq(step.seq).previous();
        // A step that overflowed was sent again after a summary.
        let next = self
            .list_messages(session, false, &PageRequest { after: Some(step.seq), size: 1 })
            .await?
            .items
            .pop();
        if let Some(summary) = next.filter(|next| matches!(next.kind, Some(v1::message::Kind::Summary(_))))
            && let Some(Kind::CompactionStarted(started)) =
                self.last_compaction(&session.key, Seq(summary.seq)).await?
            && started.cause() == v1::CompactionCause::Overflow
        {
            end = Seq(summary.seq);
        }
        let state = State {
            seq: end,
            context: self.outline(&session.key, end, end).await?.into(),
            agent: assistant.agent.clone(),
            model: assistant.model.clone(),
            ..State::default()
        };
        Ok(Snapshot { key: session.key.clone(), state })
    }

    /// The start of the compaction that ends at `end`, if it is among the few events before.
    async fn last_compaction(&self, key: &SessionKey, end: Seq) -> Result<Option<Kind>> {
        let events = self.read_events(key, Seq((end.0 - 32).max(0)), end).await?;
        Ok(events
            .into_iter()
            .filter_map(|event| event.kind)
            .rfind(|kind| matches!(kind, Kind::CompactionStarted(_))))
    }

    /// The prompt that a message stands for, and where replacing it cuts the transcript.
    pub async fn find_replaced(&self, session: &Snapshot, id: &MessageId) -> Result<(v1::Prompt, Cut)> {
        let (key, end) = (&session.key, session.state.seq);
        let (prompt, from) = match self.get_message(session, id).await {
            Ok(named) => {
                let message = self.prompt_before(session, named).await?;
                (message.prompt().cloned(), Some(Seq(message.seq)))
            }
            Err(unknown) if unknown.reason() == ErrorReason::MessageNotFound => {
                let input = self.find_input(key, &InputId::new(id.as_str())).await?;
                let input = input
                    .filter(|it| key.id == it.session_id && it.source() == v1::Source::User)
                    .ok_or(unknown)?;
                (input.prompt, self.next_prompt(key, Seq(input.admitted_seq)).await?)
            }
            Err(error) => return Err(error),
        };
        if let Some(from) = from {
            self.require_live_history(key, from).await?;
        }
        let last = from.map(Seq::previous).unwrap_or_default();
        let outline = self.outline(key, last, end).await?;
        let weight = self.weigh(key, &outline, last).await?;
        Ok((
            prompt.unwrap_or_default(),
            Cut { from, outline, weight, after_rewind: session.state.context.last_rewind() },
        ))
    }

    async fn prompt_before(&self, session: &Snapshot, named: v1::Message) -> Result<v1::Message> {
        let ids = sqlx::query_scalar!(
            "SELECT id FROM messages
             WHERE tenant = $1 AND session_id = $2 AND seq <= $3 AND role = 'user' AND coalesce(rewound_seq > $3, true)
             ORDER BY seq DESC LIMIT $4",
            session.key.tenant.as_str(),
            session.key.id.as_str(),
            named.seq,
            MESSAGES_SEARCHED,
        );
        for id in self.database().run(async |db| Ok(ids.fetch_all(db).await?)).await? {
            let message = self.get_message(session, &MessageId::new(id)).await?;
            if matches!(&message.kind, Some(v1::message::Kind::User(user)) if user.source() == v1::Source::User)
            {
                return Ok(message);
            }
        }
        Err(ErrorReason::InvalidArgument
            .because("replaces_message_id names a message with no prompt before it")
            .into())
    }

    /// The first message of a user's prompt that was admitted after this event.
    async fn next_prompt(&self, key: &SessionKey, after: Seq) -> Result<Option<Seq>> {
        let next = sqlx::query_scalar!(
            "SELECT min(promoted_seq) FROM inputs
             WHERE tenant = $1 AND session_id = $2 AND admitted_seq > $3 AND NOT starts_with(id, $4) AND NOT starts_with(id, $5)",
            key.tenant.as_str(),
            key.id.as_str(),
            after.0,
            RECOVERY_PREFIX,
            TASK_PREFIX,
        );
        self.database().run(async |db| Ok(next.fetch_one(db).await?.map(Seq))).await
    }

    /// A message that was replaced can be replaced again, unless what it followed is gone too.
    async fn require_live_history(&self, key: &SessionKey, from: Seq) -> Result<()> {
        let before = sqlx::query_scalar!(
            "SELECT rewound_seq FROM messages
             WHERE tenant = $1 AND session_id = $2 AND seq < $3 AND role <> 'system' AND coalesce(rewound_seq > $3, true)
             ORDER BY seq DESC LIMIT 1",
            key.tenant.as_str(),
            key.id.as_str(),
            from.0,
        );
        match self.database().run(async |db| Ok(before.fetch_optional(db).await?)).await?.flatten() {
            Some(_) => Err(ErrorReason::PromptConflict
                .because("an earlier message has been replaced since; read the transcript again")
                .into()),
            None => Ok(()),
        }
    }
}
