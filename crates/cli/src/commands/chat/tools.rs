//! Serves the workspace's tools to the chat's own session.
//!
//! The service asks for no approval of a client-side tool, so the chat does. It claims a call only once that is given.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use rewake_api::v1::{
    GetContextRequest, ListAgentsRequest, Request, RequestKind, Session, SetClientToolsRequest, event::Kind,
};
use rewake_workspace::{Call, TOOLS, Tool, Workspace};
use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
};

use crate::{
    client::{Claimant, Connection, Refusal},
    workspace,
};

/// With no workspace, it serves nothing.
pub struct LocalTools {
    workspace: Option<Workspace>,
    claimant: Claimant,
    /// The tools that run without asking.
    allowed: HashSet<String>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<Result<(), Refusal>>,
    /// By request, until it is closed or offered again.
    started: HashMap<String, AbortHandle>,
}

impl LocalTools {
    pub fn new(
        connection: &Connection,
        workspace: Option<Workspace>,
        max_calls: usize,
        allows_all: bool,
    ) -> Self {
        let allowed = TOOLS.iter().filter(|tool| allows_all || tool.is_read_only);
        Self {
            workspace,
            claimant: Claimant::new(connection, "rewake-chat"),
            allowed: allowed.map(|tool| tool.name.into()).collect(),
            slots: Arc::new(Semaphore::new(max_calls)),
            tasks: JoinSet::new(),
            started: HashMap::new(),
        }
    }

    pub fn workspace(&self) -> Option<&Workspace> {
        self.workspace.as_ref()
    }

    /// Adds the tools to those that other clients have declared.
    pub async fn declare(&self, connection: &Connection, session: &Session) -> Result<()> {
        if self.workspace.is_none() {
            return Ok(());
        }
        refuse_clash(connection, &session.agent).await?;
        let session_id = session.id.as_str();
        let request = GetContextRequest { session_id: session_id.into(), page_size: 1, ..Default::default() };
        let context =
            connection.call(async || connection.admission().get_context(request.clone()).await).await?;
        let others = context.client_tools.into_iter().filter(|tool| Tool::named(&tool.name).is_none());
        let client_tools = others.chain(TOOLS.iter().map(workspace::definition)).collect();
        let request = SetClientToolsRequest { session_id: session_id.into(), client_tools };
        connection
            .call(async || connection.admission().set_client_tools(request.clone()).await)
            .await
            .map(drop)
    }

    pub fn serves_tool(&self, kind: RequestKind, tool: &str) -> bool {
        self.workspace.is_some() && kind == RequestKind::ClientTool && Tool::named(tool).is_some()
    }

    pub fn serves(&self, request: &Request) -> bool {
        self.serves_tool(request.kind(), &request.tool)
    }

    pub fn has_started(&self, request: &Request) -> bool {
        self.started.contains_key(&request.id)
    }

    pub fn could_start(&self, request: &Request) -> bool {
        self.serves(request) && !request.claimed && !self.has_started(request)
    }

    /// Its diff would be out of date as soon as it was shown.
    pub fn follows_a_change(&self, request: &Request, open: &[Request]) -> bool {
        let changes_a_file = |request: &Request| {
            let call = Call::parse(&request.tool, &request.arguments);
            self.serves(request) && matches!(call, Ok(Call::WriteFile { .. } | Call::EditFile { .. }))
        };
        changes_a_file(request) && open.iter().any(|other| self.has_started(other) && changes_a_file(other))
    }

    /// A call with wrong arguments does nothing but fail.
    pub fn allows(&self, request: &Request) -> bool {
        self.allowed.contains(&request.tool) || Call::parse(&request.tool, &request.arguments).is_err()
    }

    pub fn always_allow(&mut self, request: &Request) {
        self.allowed.insert(request.tool.clone());
    }

    pub fn start(&mut self, request: &Request) {
        let Some(workspace) = self.workspace.clone() else { return };
        let (claimant, slots, call) = (self.claimant.clone(), self.slots.clone(), request.clone());
        let idempotent = Tool::named(&call.tool).is_some_and(|tool| tool.is_read_only);
        let task = self.tasks.spawn(async move {
            let _slot = slots.acquire().await;
            claimant.run(&call.session_id, &call.id, idempotent, |_| workspace::run(&workspace, &call)).await
        });
        self.started.insert(request.id.clone(), task);
    }

    pub fn observe(&mut self, event: &Kind) {
        if let Kind::RequestClosed(closed) = event {
            self.started.remove(&closed.request_id).inspect(|task| task.abort());
        } else if let Kind::ClaimLapsed(lapsed) = event
            && lapsed.offered_again
        {
            self.started.remove(&lapsed.request_id);
        }
    }

    pub fn is_running(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// `None` if no call runs.
    pub async fn next_end(&mut self) -> Option<Result<(), Refusal>> {
        Some(self.tasks.join_next().await?.unwrap_or(Ok(())))
    }
}

/// With two tools of one name, the session's every turn would fail, also after the chat has left.
async fn refuse_clash(connection: &Connection, agent: &str) -> Result<()> {
    let listed = connection
        .call(async || connection.admission().list_agents(ListAgentsRequest::default()).await)
        .await?;
    let Some(agent) = listed.agents.iter().find(|listed| listed.name == agent) else { return Ok(()) };
    let mut names = agent.tools.iter().chain(agent.pools.iter().flat_map(|pool| &pool.tools));
    if let Some(name) = names.find(|name| Tool::named(name).is_some()) {
        bail!(
            "agent {} has a tool `{name}` already: leave out --workspace, or choose another agent",
            agent.name
        );
    }
    Ok(())
}
