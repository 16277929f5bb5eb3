//! Reading agents, transcripts and logs.

use rewake_api::{check_id, v1};
use rewake_service::paging::List;
use rewake_session::MessageId;
use tonic::Status;

use crate::{Admission, rpc::Caller, validate};

const MESSAGES: List = List("messages");
const MESSAGES_BACKWARDS: List = List("messages-backwards");
const EVENTS: List = List("events");

impl Admission {
    pub async fn list_agents(
        &self,
        _: &Caller,
        _: v1::ListAgentsRequest,
    ) -> Result<v1::ListAgentsResponse, Status> {
        let agents = self.config.agents.iter().map(|(name, agent)| v1::Agent {
            name: name.clone(),
            description: agent.description.clone(),
            model: Some(agent.model.clone()),
            tools: agent.tools.clone(),
        });
        Ok(v1::ListAgentsResponse { agents: agents.collect() })
    }

    pub async fn get_message(
        &self,
        caller: &Caller,
        request: v1::GetMessageRequest,
    ) -> Result<v1::Message, Status> {
        let id = MessageId::new(check_id("message_id", &request.message_id)?);
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        Ok(self.store.get_message(&session, &id).await?)
    }

    pub async fn list_messages(
        &self,
        caller: &Caller,
        request: v1::ListMessagesRequest,
    ) -> Result<v1::ListMessagesResponse, Status> {
        let list = if request.newest_first { MESSAGES_BACKWARDS } else { MESSAGES };
        let page = list.request(request.page_size, &request.page_token)?;
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        let page = self.store.list_messages(&session, request.newest_first, &page).await?;
        Ok(v1::ListMessagesResponse { messages: page.items, next_page_token: list.token(page.next) })
    }

    pub async fn list_events(
        &self,
        caller: &Caller,
        request: v1::ListEventsRequest,
    ) -> Result<v1::ListEventsResponse, Status> {
        let mut page = EVENTS.request(request.page_size, &request.page_token)?;
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        page.after = page.after.max(Some(validate::cursor(request.after_seq, session.state.seq)?.0));
        let page = self.store.list_events(&session.key, session.state.seq, &page).await?;
        Ok(v1::ListEventsResponse { events: page.items, next_page_token: EVENTS.token(page.next) })
    }
}
