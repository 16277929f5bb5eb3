//! Forking a session. The database copies the start of the parent's log, and one more event makes it the fork's.

use rewake_api::v1::{self, ErrorReason, event::Kind};
use rewake_session::{Change, Decision, Meaning, MessageId, Origin, Seq, SessionKey, Span, State};
use sqlx::PgConnection;

use crate::{
    Error, Result, Snapshot, Store, columns::status_name, commit::stamp, encoding, log, state_cache,
};

/// How much of a log is copied.
struct Cut {
    seq: Seq,
    message_id: String,
}

impl Store {
    /// Creates the fork unless its id exists, and returns the session with that id.
    pub async fn fork_session(
        &self,
        parent: &Snapshot,
        last_message: Option<&MessageId>,
        key: &SessionKey,
        origin: &Origin,
    ) -> Result<v1::Session> {
        let cut = self.find_cut(parent, last_message).await?;
        let instructions = match parent.state.instructions {
            Some(seq) => self.event_at(&parent.key, seq).await?.kind,
            None => None,
        };
        let mut change =
            Change::new(&State { seq: cut.seq, format: parent.state.format, ..State::default() }, stamp());
        change.attribute_to(origin);
        let forked = self.describe_fork(parent, &cut).await?;
        change.fork(
            forked,
            if let Some(Kind::InstructionsSet(set)) = &instructions { &set.instructions } else { "" },
        );
        change.set_client_tools(&self.client_tools(&parent.key, parent.state.client_tools).await?, &[]);
        let decision = change.finish();
        let fork = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            copy(&mut transaction, &parent.key, cut.seq, key, &decision).await?;
            Ok(transaction.commit().await?)
        };
        crash_point!(Before, "Forked");
        self.database().run(fork).await?;
        crash_point!(After, "Forked");
        match self.get_taken(key).await {
            Err(error) if error.reason() == ErrorReason::SessionNotFound => {
                Err(Error::no_session(&parent.key))
            }
            found => found,
        }
    }

    async fn find_cut(&self, parent: &Snapshot, last_message: Option<&MessageId>) -> Result<Cut> {
        let end = parent.state.seq;
        let Some(id) = last_message else {
            let newest =
                self.list_messages(parent, true, &crate::PageRequest { after: None, size: 1 }).await?;
            let message_id = newest.items.into_iter().next().map(|message| message.id).unwrap_or_default();
            return Ok(Cut { seq: end, message_id });
        };
        let message = self.get_message(parent, id).await?;
        let mut seq = Seq(message.seq);
        while message.as_assistant().is_some() && seq < end {
            for event in self.read_events(&parent.key, seq, end).await? {
                if Meaning::of(&event).ends == Some(Span::Step) {
                    return Ok(Cut { seq: Seq(event.seq), message_id: message.id });
                }
                seq = Seq(event.seq);
            }
        }
        Ok(Cut { seq, message_id: message.id })
    }

    async fn describe_fork(&self, parent: &Snapshot, cut: &Cut) -> Result<v1::Forked> {
        let v1::Session { subject, labels, context, title, .. } = self.get_session(&parent.key).await?;
        let outline = self.outline(&parent.key, cut.seq, cut.seq).await?;
        let (agent, model) = (parent.state.agent.clone(), parent.state.model.clone());
        let weight = self.weigh(&parent.key, &outline, cut.seq).await?;
        Ok(v1::Forked {
            parent_session_id: parent.key.id.to_string(),
            message_id: cut.message_id.clone(),
            session: Some(v1::SessionCreated { subject, labels, context, agent, model, caller: None, title }),
            first_kept_seq: outline.first_kept_seq,
            has_epoch: outline.has_epoch,
            gaps: outline.tidy_gaps(),
            text_bytes: weight.text as i64,
            file_bytes: weight.files as i64,
        })
    }
}

/// Does nothing if the fork's id is taken or the parent is gone.
async fn copy(
    db: &mut PgConnection,
    parent: &SessionKey,
    cut: Seq,
    key: &SessionKey,
    fork: &Decision,
) -> Result<()> {
    let whole_commits_end = sqlx::query_scalar!(
        r#"WITH created AS (
               INSERT INTO sessions (tenant, id, title, agent, subject, labels, context, parent_id, seq, status, cached_state, format)
               SELECT tenant, $3, title, agent, subject, labels, context, id, $5, $6, $7, $8
               FROM sessions WHERE tenant = $1 AND id = $2 AND status <> 'deleted' FOR SHARE
               ON CONFLICT DO NOTHING RETURNING id
           ), copied_log AS (
               INSERT INTO log (tenant, session_id, last_seq, commit_id, events)
               SELECT tenant, created.id, last_seq, 0, events FROM created, log
               WHERE tenant = $1 AND session_id = $2 AND last_seq <= $4 RETURNING last_seq
           ), copied_messages AS (
               INSERT INTO messages (tenant, session_id, seq, id, role, rewound_seq)
               SELECT tenant, created.id, seq, messages.id, role, CASE WHEN rewound_seq <= $4 THEN rewound_seq END
               FROM created, messages
               WHERE tenant = $1 AND session_id = $2 AND seq <= $4
           ), copied_attachments AS (
               INSERT INTO attachments (tenant, session_id, id, seq, data)
               SELECT tenant, created.id, attachments.id, seq, data FROM created, attachments
               WHERE tenant = $1 AND session_id = $2 AND seq <= $4
           )
           SELECT (SELECT coalesce(max(last_seq), 0) FROM copied_log) AS "end!" FROM created"#,
        parent.tenant.as_str(),
        parent.id.as_str(),
        key.id.as_str(),
        cut.0,
        fork.state.seq.0,
        status_name(fork.state.status()),
        state_cache::encode(&fork.state),
        fork.state.format.0,
    );
    let Some(copied) = whole_commits_end.fetch_optional(&mut *db).await?.map(Seq) else { return Ok(()) };
    let mut events = if copied < cut { log::read_known(db, parent, copied, cut).await? } else { Vec::new() };
    events.extend_from_slice(&fork.events);
    let append = sqlx::query!(
        "INSERT INTO log (tenant, session_id, last_seq, commit_id, events) VALUES ($1, $2, $3, 0, $4)",
        key.tenant.as_str(),
        key.id.as_str(),
        fork.state.seq.0,
        encoding::encode(&events),
    );
    Ok(append.execute(db).await.map(drop)?)
}
