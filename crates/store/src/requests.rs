//! Reading requests, and the client-side tools that make some of them.

use std::collections::BTreeSet;

use prost_types::Timestamp;
use rewake_api::v1::{self, Event, RequestKind, RequestState, event::Kind, part};
use rewake_session::{RequestId, Seq, SessionKey, TenantId};
use sqlx::PgConnection;

use crate::{
    Error, Page, PageRequest, Result, Store,
    columns::{epoch_seconds, request_kind_name, request_state_name, request_state_named},
    page::{PageBuilder, TimeCursor, time_cursor},
};

#[derive(Clone, Debug, Default)]
pub struct RequestFilter {
    pub session_id: Option<String>,
    /// Those of all the sessions in the tree that this one is the top of.
    pub root_id: Option<String>,
    pub subject: Option<String>,
    pub ids: Option<Vec<String>>,
    pub state: Option<RequestState>,
    pub kind: Option<RequestKind>,
    pub tool: Option<String>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

pub struct StoredRequest {
    pub request: v1::Request,
    /// Empty unless it has had a reply.
    pub reply_digest: Vec<u8>,
}

struct Found {
    ordinal: i64,
    created: f64,
    session_id: String,
    seq: i64,
    call_seq: i64,
    state: String,
    claimed: bool,
    reply_digest: Vec<u8>,
}

impl Store {
    /// The tools in the event at `seq`, if there is one.
    pub async fn client_tools(&self, key: &SessionKey, seq: Option<Seq>) -> Result<Vec<v1::ClientTool>> {
        let Some(seq) = seq else { return Ok(Vec::new()) };
        let Some(Kind::ClientToolsSet(set)) = self.event_at(key, seq).await?.kind else {
            return Err(Error::Damaged(format!("event {seq} of {key} has no tools")));
        };
        Ok(set.client_tools)
    }

    /// The top of a tree has the requests of all below it too.
    pub async fn find_request(&self, key: &SessionKey, id: &RequestId) -> Result<Option<StoredRequest>> {
        let row = sqlx::query_as!(
            Found,
            r#"SELECT ordinal, date_part('epoch', created_at) AS "created!", session_id, seq, call_seq, state,
                      reply_digest, (SELECT claim_id FROM open_calls
                                     WHERE tenant = requests.tenant AND request_id = requests.id) IS NOT NULL AS "claimed!"
               FROM requests WHERE tenant = $1 AND id = $2 AND $3 IN (session_id, root_id)"#,
            key.tenant.as_str(),
            id.as_str(),
            key.id.as_str(),
        );
        let row = self.database().run(async |db| Ok(row.fetch_optional(db).await?)).await?;
        let Some(row) = row else { return Ok(None) };
        Ok(Some(StoredRequest {
            request: self.with_calls(&key.tenant, std::slice::from_ref(&row)).await?.swap_remove(0),
            reply_digest: row.reply_digest,
        }))
    }

    /// Oldest first.
    pub async fn list_requests(
        &self,
        tenant: &TenantId,
        filter: &RequestFilter,
        request: &PageRequest<TimeCursor>,
    ) -> Result<Page<v1::Request, TimeCursor>> {
        let (after_time, after_ordinal) = request.after_time(filter.start);
        let rows = sqlx::query_as!(
            Found,
            r#"SELECT ordinal, date_part('epoch', created_at) AS "created!", session_id, seq, call_seq, state,
                      reply_digest, (SELECT claim_id FROM open_calls
                                     WHERE tenant = requests.tenant AND request_id = requests.id) IS NOT NULL AS "claimed!"
               FROM requests
               WHERE tenant = $1 AND created_at >= to_timestamp($2) AND (created_at > to_timestamp($2) OR ordinal > $7)
                 AND ($3::text IS NULL OR session_id = $3)
                 AND ($4::text IS NULL OR state = $4)
                 AND ($5::text IS NULL OR kind = $5)
                 AND ($6::text IS NULL OR tool = $6)
                 AND ($8::float8 IS NULL OR created_at < to_timestamp($8))
                 AND ($10::text[] IS NULL OR id = ANY ($10))
                 AND ($11::text IS NULL OR coalesce(root_id, session_id) = $11)
                 AND ($12::text IS NULL OR session_id = ANY (ARRAY (SELECT id FROM sessions
                                                                    WHERE tenant = $1 AND subject = $12 AND subject <> '')))
               ORDER BY created_at, ordinal LIMIT $9"#,
            tenant.as_str(),
            after_time,
            filter.session_id,
            filter.state.map(request_state_name),
            filter.kind.map(request_kind_name),
            filter.tool,
            after_ordinal,
            filter.end.map(epoch_seconds),
            request.row_limit(),
            filter.ids.as_deref(),
            filter.root_id,
            filter.subject,
        );
        let rows = self.database().run_list(async |db: &mut PgConnection| rows.fetch_all(db).await).await?;
        let mut page = PageBuilder::new(request);
        // One step at a time, since a few large ones may fill the page.
        for step in rows.chunk_by(|one, next| one.session_id == next.session_id && next.call_seq < one.seq) {
            let has_room = match self.with_calls(tenant, step).await {
                Ok(requests) => page.fill(step.iter().map(Found::cursor).zip(requests)),
                // One session that is damaged, or was deleted just now, must not hide the others' requests.
                Err(error @ (Error::Damaged(_) | Error::Refused(_))) => {
                    tracing::warn!(%error, "requests were left out of a list");
                    page.skip_to(step[step.len() - 1].cursor());
                    true
                }
                Err(error) => return Err(error),
            };
            if !has_room {
                return Ok(page.finish());
            }
        }
        if rows.len() > request.size {
            page.more_follow();
        }
        Ok(page.finish())
    }

    /// Most requests are opened in the commit that has their calls, so one read finds those of a step.
    async fn with_calls(&self, tenant: &TenantId, step: &[Found]) -> Result<Vec<v1::Request>> {
        let key = SessionKey::new(tenant.as_str(), &step[0].session_id);
        let mut wanted: BTreeSet<i64> = step.iter().flat_map(|row| [row.call_seq, row.seq]).collect();
        let mut events = Vec::new();
        while let Some((&first, &last)) = wanted.first().zip(wanted.last()) {
            let read = self.read_events(&key, Seq(first).previous(), Seq(last)).await?;
            events.extend(read.into_iter().filter(|event| wanted.remove(&event.seq)));
        }
        step.iter().map(|row| row.describe(&key, &events)).collect()
    }
}

impl Found {
    fn cursor(&self) -> TimeCursor {
        time_cursor(self.created, self.ordinal)
    }

    fn describe(&self, key: &SessionKey, events: &[Event]) -> Result<v1::Request> {
        let at = |seq| events.iter().find(|event| event.seq == seq);
        let (
            Some(Event { kind: Some(Kind::PartFinished(v1::PartFinished { part: Some(part), .. })), .. }),
            Some(Event { kind: Some(Kind::RequestOpened(opened)), create_time, .. }),
        ) = (at(self.call_seq), at(self.seq))
        else {
            return Err(Error::Damaged(format!("event {} of {key} is not a request", self.seq)));
        };
        let arguments = if let Some(part::Kind::ToolCall(call)) = &part.kind { &call.arguments } else { "" };
        Ok(v1::Request {
            id: opened.request_id.clone(),
            session_id: self.session_id.clone(),
            message_id: opened.message_id.clone(),
            call_id: opened.call_id.clone(),
            kind: opened.kind,
            state: request_state_named(&self.state).into(),
            tool: opened.tool.clone(),
            arguments: arguments.into(),
            question: (opened.kind() == RequestKind::Question)
                .then(|| v1::Question::from_arguments(arguments)),
            allows_always: opened.allows_always,
            create_time: *create_time,
            expire_time: opened.expire_time,
            pool: opened.pool.clone(),
            claimed: self.claimed,
            end_user_approves: opened.end_user_approves,
        })
    }
}
