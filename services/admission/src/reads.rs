//! Reading transcripts, contexts, files, usage and logs.

use rewake_access::{Caller, validate};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason},
};
use rewake_common::paging::List;
use rewake_session::{MessageId, Transcript};
use rewake_store::{Page, UsageFilter};

use crate::Admission;

const MESSAGES: List = List("messages");
const MESSAGES_BACKWARDS: List = List("messages-backwards");
const CONTEXT: List = List("context");
const USAGE: List = List("usage");
const EVENTS: List = List("events");
const GROUPS: List = List("groups");

impl Admission {
    pub async fn get_message(
        &self,
        caller: &Caller,
        request: v1::GetMessageRequest,
    ) -> Result<v1::Message, v1::Error> {
        let id = MessageId::new(check_id("message_id", &request.message_id)?);
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        Ok(self.store.get_message(&session, &id).await?)
    }

    pub async fn list_messages(
        &self,
        caller: &Caller,
        request: v1::ListMessagesRequest,
    ) -> Result<v1::ListMessagesResponse, v1::Error> {
        let list = if request.newest_first { MESSAGES_BACKWARDS } else { MESSAGES };
        let page = list.request(request.page_size, &request.page_token)?;
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        let page = self.store.list_messages(&session, request.newest_first, &page).await?;
        Ok(v1::ListMessagesResponse {
            messages: page.items,
            next_page_token: list.token(page.next),
            last_seq: session.state.seq.0,
        })
    }

    pub async fn get_context(
        &self,
        caller: &Caller,
        request: v1::GetContextRequest,
    ) -> Result<v1::GetContextResponse, v1::Error> {
        let page = CONTEXT.request::<(i64, i64)>(request.page_size, &request.page_token)?;
        validate::optional_id("message_id", &request.message_id)?;
        let mut session = self.store.load(&caller.session(&request.session_id)?).await?;
        if !request.message_id.is_empty() {
            session = self.store.before_step(&session, &MessageId::new(&request.message_id)).await?;
        }
        let (state, mut context) = (&session.state, Transcript::default());
        self.store.catch_up(&session, &mut context, state.seq).await?;
        // A page is named by its position and by the context's first message, which a compaction replaces.
        let first = context.messages().first().map_or(0, |message| message.seq);
        if page.after.is_some_and(|(was_first, _)| was_first != first) {
            return Err(validate::invalid("page_token is from before a compaction; start again"));
        }
        let agent = self.catalog.agent(&caller.tenant, &state.agent).await?.ok();
        let model = state.model.as_ref().or(agent.as_ref().map(|agent| &agent.model));
        let window = model.and_then(|model| self.config.model(model).ok()?.context_window);
        let mut response = v1::GetContextResponse {
            estimated_tokens: i64::try_from(context.estimated_tokens(0)).unwrap_or(i64::MAX),
            context_window: window.map(i64::from),
            ..Default::default()
        };
        if page.after.is_none() {
            response.system = context.system().to_string();
            response.instructions =
                state.instructions.and_then(|seq| context.instructions(seq)).unwrap_or_default().into();
            response.client_tools = self.store.client_tools(&session.key, state.client_tools).await?;
        }
        let numbered = (1..)
            .map(|number| (first, number))
            .zip(context.messages().iter().filter(|message| message.id != request.message_id))
            .skip_while(|(number, _)| Some(*number) <= page.after);
        let Page { items, next } =
            Page::of(&page, numbered.map(|(number, message)| (number, v1::Message::clone(message))));
        (response.messages, response.next_page_token) = (items, CONTEXT.token(next));
        // The largest message and the largest system prompt do not fit in one response.
        if page.after.is_none() && prost::Message::encoded_len(&response) > 2 * rewake_api::limits::PAGE_BYTES
        {
            (response.messages, response.next_page_token) = (Vec::new(), CONTEXT.token(Some((first, 0))));
        }
        Ok(response)
    }

    pub async fn read_attachment(
        &self,
        caller: &Caller,
        request: v1::ReadAttachmentRequest,
    ) -> Result<v1::ReadAttachmentResponse, v1::Error> {
        let (id, offset) = (check_id("attachment_id", &request.attachment_id)?, request.offset);
        if offset < 0 {
            return Err(validate::invalid("offset must not be negative"));
        }
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        let read =
            self.store.read_attachment(&session.key, id, offset.try_into().unwrap_or(u32::MAX)).await?;
        if offset > read.size_bytes {
            let message = format!("offset is {offset}, and the attachment has {} bytes", read.size_bytes);
            return Err(ErrorReason::CursorOutOfRange.because(message));
        }
        Ok(read)
    }

    pub async fn list_usage(
        &self,
        caller: &Caller,
        request: v1::ListUsageRequest,
    ) -> Result<v1::ListUsageResponse, v1::Error> {
        let v1::ListUsageRequest { session_id, subject, start_time, end_time, include_children, .. } =
            request;
        let filter = self
            .usage_filter(
                caller,
                v1::SumUsageRequest {
                    session_id,
                    subject,
                    start_time,
                    end_time,
                    include_children,
                    ..Default::default()
                },
            )
            .await?;
        let page = USAGE.request(request.page_size, &request.page_token)?;
        let page = self.store.list_usage(&caller.tenant, &filter, &page).await?;
        Ok(v1::ListUsageResponse { records: page.items, next_page_token: USAGE.token(page.next) })
    }

    pub async fn sum_usage(
        &self,
        caller: &Caller,
        request: v1::SumUsageRequest,
    ) -> Result<v1::SumUsageResponse, v1::Error> {
        let grouping = validate::known("group_by", request.group_by)?;
        let page = GROUPS.request(i32::MAX, &request.page_token)?;
        let filter = self.usage_filter(caller, request).await?;
        let (sums, next) = self.store.sum_usage(&caller.tenant, &filter, grouping, &page).await?;
        Ok(v1::SumUsageResponse { next_page_token: GROUPS.token(next), ..sums })
    }

    async fn usage_filter(
        &self,
        caller: &Caller,
        request: v1::SumUsageRequest,
    ) -> Result<UsageFilter, v1::Error> {
        validate::optional_id("session_id", &request.session_id)?;
        validate::optional_id("subject", request.subject.as_deref().unwrap_or_default())?;
        if request.include_children && !request.session_id.is_empty() {
            self.refuse_child(caller, "session_id", &request.session_id).await?;
        }
        Ok(UsageFilter {
            session_id: Some(request.session_id).filter(|id| !id.is_empty()),
            with_children: request.include_children,
            subject: request.subject,
            start: validate::time("start_time", request.start_time)?,
            end: validate::time("end_time", request.end_time)?,
        })
    }

    pub async fn list_events(
        &self,
        caller: &Caller,
        request: v1::ListEventsRequest,
    ) -> Result<v1::ListEventsResponse, v1::Error> {
        let mut page = EVENTS.request(request.page_size, &request.page_token)?;
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        page.after = page.after.max(Some(validate::cursor(request.after_seq, session.state.seq)?.0));
        let page = self.store.list_events(&session.key, session.state.seq, &page).await?;
        Ok(v1::ListEventsResponse { events: page.items, next_page_token: EVENTS.token(page.next) })
    }
}
