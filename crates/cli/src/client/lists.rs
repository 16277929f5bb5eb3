//! Reading the API's lists, page by page.

use anyhow::Result;
use rewake_api::v1;

use super::Connection;

/// The request for a page of a list.
pub trait List: Sized {
    type Item;

    /// Also returns the request for the next page, if there is one.
    fn read(self, connection: &Connection) -> impl Future<Output = Result<(Vec<Self::Item>, Option<Self>)>>;
}

macro_rules! lists {
    ($($service:ident.$method:ident($request:ident).$items:ident: $item:ty;)*) => {$(
        impl List for v1::$request {
            type Item = $item;

            async fn read(mut self, connection: &Connection) -> Result<(Vec<$item>, Option<Self>)> {
                let page = connection.call(async || connection.$service().$method(self.clone()).await).await?;
                self.page_token = page.next_page_token;
                Ok((page.$items, (!self.page_token.is_empty()).then_some(self)))
            }
        }
    )*};
}

lists! {
    admission.list_agent_revisions(ListAgentRevisionsRequest).revisions: v1::AgentRevision;
    admission.list_agents(ListAgentsRequest).agents: v1::Agent;
    admission.list_budgets(ListBudgetsRequest).budgets: v1::Budget;
    admission.list_inputs(ListInputsRequest).inputs: v1::Input;
    admission.list_messages(ListMessagesRequest).messages: v1::Message;
    admission.list_requests(ListRequestsRequest).requests: v1::Request;
    admission.list_schedules(ListSchedulesRequest).schedules: v1::Schedule;
    admission.list_sessions(ListSessionsRequest).sessions: v1::Session;
    admission.list_tenants(ListTenantsRequest).tenants: String;
    admission.list_usage(ListUsageRequest).records: v1::UsageRecord;
    recovery.list_deliveries(ListDeliveriesRequest).deliveries: v1::WebhookDelivery;
    recovery.list_quarantined(ListQuarantinedRequest).sessions: v1::QuarantinedSession;
}

pub struct Pages<'a, L> {
    connection: &'a Connection,
    next: Option<L>,
}

impl<L: List> Pages<'_, L> {
    /// An empty list has one empty page.
    pub async fn next(&mut self) -> Result<Option<Vec<L::Item>>> {
        let Some(request) = self.next.take() else { return Ok(None) };
        let (items, next) = request.read(self.connection).await?;
        self.next = next;
        Ok(Some(items))
    }
}

impl Connection {
    pub fn pages<L: List>(&self, first: L) -> Pages<'_, L> {
        Pages { connection: self, next: Some(first) }
    }

    pub async fn for_each_page<L: List>(
        &self,
        first: L,
        mut visit: impl AsyncFnMut(Vec<L::Item>) -> Result<()>,
    ) -> Result<()> {
        let mut pages = self.pages(first);
        while let Some(items) = pages.next().await? {
            visit(items).await?;
        }
        Ok(())
    }

    pub async fn for_each<L: List>(
        &self,
        first: L,
        mut visit: impl FnMut(L::Item) -> Result<()>,
    ) -> Result<()> {
        let mut pages = self.pages(first);
        while let Some(items) = pages.next().await? {
            items.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }
}
