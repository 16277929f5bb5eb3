//! Reading inputs and their outcomes.

use prost::Message;
use rewake_api::v1::{self, event::Kind};
use rewake_session::{InputId, Seq, SessionKey, TenantId};

use crate::{Error, Page, PageRequest, Result, Store, columns::input_state_named, page::PageBuilder};

struct StoredInput {
    id: String,
    session_id: String,
    admitted_seq: i64,
    promoted_seq: Option<i64>,
    state: String,
    error: Option<Vec<u8>>,
    answer_id: Option<String>,
}

impl Store {
    /// The input with this id, whichever session of this one's subject has it.
    pub async fn find_input(&self, key: &SessionKey, id: &InputId) -> Result<Option<v1::Input>> {
        let row = sqlx::query_as!(
            StoredInput,
            "SELECT id, session_id, admitted_seq, promoted_seq, state, error, answer_id
             FROM inputs WHERE tenant = $1 AND id = $2 AND subject = (SELECT subject FROM sessions WHERE tenant = $1 AND id = $3)",
            key.tenant.as_str(),
            id.as_str(),
            key.id.as_str(),
        );
        match self.database().run(async |db| Ok(row.fetch_optional(db).await?)).await? {
            Some(row) => self.with_prompt(&key.tenant, row).await.map(Some),
            None => Ok(None),
        }
    }

    /// Oldest first.
    pub async fn list_inputs(
        &self,
        key: &SessionKey,
        pending_only: bool,
        request: &PageRequest,
    ) -> Result<Page<v1::Input>> {
        let rows = sqlx::query_as!(
            StoredInput,
            "SELECT id, session_id, admitted_seq, promoted_seq, state, error, answer_id
             FROM inputs
             WHERE tenant = $1 AND session_id = $2 AND admitted_seq > $3
               AND (NOT $4 OR state IN ('held', 'armed', 'disarmed'))
             ORDER BY admitted_seq LIMIT $5",
            key.tenant.as_str(),
            key.id.as_str(),
            request.after.unwrap_or_default(),
            pending_only,
            request.row_limit(),
        );
        let mut page = PageBuilder::new(request);
        // One prompt at a time, since a few large ones may fill the page.
        for row in self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await? {
            if !page.fill([(row.admitted_seq, self.with_prompt(&key.tenant, row).await?)]) {
                break;
            }
        }
        Ok(page.finish())
    }

    async fn with_prompt(&self, tenant: &TenantId, row: StoredInput) -> Result<v1::Input> {
        let key = SessionKey::new(tenant.as_str(), &row.session_id);
        let event = self.event_at(&key, Seq(row.admitted_seq)).await?;
        let damaged = || Error::Damaged(format!("event {} of {key} is not input {:?}", event.seq, row.id));
        let Some(Kind::InputAdmitted(admitted)) = event.kind else { return Err(damaged()) };
        if admitted.input_id != row.id {
            return Err(damaged());
        }
        Ok(v1::Input {
            id: row.id,
            session_id: row.session_id,
            prompt: admitted.prompt,
            delivery: admitted.delivery,
            source: admitted.source,
            state: input_state_named(&row.state).into(),
            admitted_seq: row.admitted_seq,
            promoted_seq: row.promoted_seq.unwrap_or_default(),
            error: row.error.as_deref().map(v1::Error::decode).transpose()?,
            answer_message_id: row.answer_id.unwrap_or_default(),
            create_time: event.create_time,
            waiting_on_request_ids: admitted.waiting_on_request_ids,
        })
    }
}
