//! Listing agents, and changing the tenant's own.

use prost::Message;
use rewake_access::{Caller, validate};
use rewake_api::{
    limits::PAGE_BYTES,
    v1::{self, ErrorReason},
};
use rewake_common::paging::List;
use rewake_config::{Agent, keep_text};
use rewake_session::TenantId;
use rewake_store::{AgentContent, no_agent};

use crate::Admission;

const AGENTS: List = List("agents");
const REVISIONS: List = List("revisions");
const DEFINITION_BYTES: usize = 512 * 1024;

impl Admission {
    pub async fn list_agents(
        &self,
        caller: &Caller,
        request: v1::ListAgentsRequest,
    ) -> Result<v1::ListAgentsResponse, v1::Error> {
        let (page, mut response) =
            (AGENTS.request::<String>(0, &request.page_token)?, v1::ListAgentsResponse::default());
        for (name, agent) in self.config.agents.iter().filter(|_| page.after.is_none()) {
            response.agents.push(self.describe_agent(&caller.tenant, name, agent).await?);
        }
        let mut after = page.after.unwrap_or_default();
        for (name, revision) in self.store.agent_names(&caller.tenant, &after).await? {
            if response.agents.len() >= page.size || response.encoded_len() >= PAGE_BYTES {
                response.next_page_token = AGENTS.token(Some(after));
                break;
            }
            // By its number, since the operator may have taken the name since.
            let described = match self.catalog.agent(&caller.tenant, &format!("{name}@{revision}")).await? {
                Ok(agent) => self.describe_agent(&caller.tenant, &name, &agent).await?,
                Err(why) => v1::Agent { name: name.clone(), problem: why.message, ..Default::default() },
            };
            response.agents.push(v1::Agent { own: true, revision: revision.to_string(), ..described });
            after = name;
        }
        Ok(response)
    }

    /// The names of the agents that list a pool.
    pub async fn agents_listing(
        &self,
        tenant: &TenantId,
        pool: &String,
    ) -> rewake_store::Result<Vec<String>> {
        let own = self.store.agent_names(tenant, "").await?.into_iter().map(|(name, _)| name);
        let mut listing = Vec::new();
        for name in self.config.agents.keys().cloned().chain(own).collect::<Vec<_>>() {
            if self.catalog.agent(tenant, &name).await?.is_ok_and(|agent| agent.pools.contains(pool)) {
                listing.push(name);
            }
        }
        Ok(listing)
    }

    async fn describe_agent(
        &self,
        tenant: &TenantId,
        name: &str,
        agent: &Agent,
    ) -> Result<v1::Agent, v1::Error> {
        let pools = self.store.pools(tenant, &agent.pools).await?.into_iter().map(|pool| v1::Pool {
            name: pool.name,
            tools: pool.tools.into_iter().map(|tool| tool.name).collect(),
            workers: pool.workers as i32,
        });
        Ok(v1::Agent {
            name: name.into(),
            description: agent.description.clone(),
            model: Some(agent.model.clone()),
            tools: agent.tools.clone(),
            revision: agent.revision.clone(),
            mcp_servers: agent.mcp.clone(),
            pools: pools.collect(),
            skills: agent.skills.listed().collect(),
            subagents: agent.subagents.clone(),
            ..Default::default()
        })
    }

    pub async fn put_agent(
        &self,
        caller: &Caller,
        request: v1::PutAgentRequest,
    ) -> Result<v1::AgentRevision, v1::Error> {
        let v1::PutAgentRequest { name, definition, mut skill_files, restore_revision, expected_revision } =
            request;
        validate::portable_name("name", &name)?;
        validate::at_most("definition", definition.len(), DEFINITION_BYTES, "bytes")?;
        keep_text(&mut skill_files);
        // In one order, so that the same folder is the same content however it was listed.
        skill_files.sort_by(|one, other| one.path.cmp(&other.path));
        let mut content = AgentContent { definition, skill_files };
        if restore_revision != 0 {
            if !content.skill_files.is_empty() {
                return Err(validate::invalid("restore_revision goes with no skill_files"));
            }
            let earlier = self.store.find_agent(&caller.tenant, &name, Some(restore_revision)).await?;
            let earlier = earlier.and_then(|earlier| earlier.content).ok_or_else(|| no_agent(&name))?;
            content.skill_files = earlier.skill_files;
            if content.definition.is_empty() {
                content.definition = earlier.definition;
            }
        }
        let agent =
            self.config.parse_agent(caller.tenant.as_str(), &name, &content.definition, &content.skill_files);
        for other in agent.map_err(|mistake| validate::invalid(mistake.to_string()))?.subagents {
            if other != name
                && let Err(why) = self.catalog.agent(&caller.tenant, &other).await?
            {
                return Err(ErrorReason::UnknownAgent.because(format!("{name}: subagents: {why}")));
            }
        }
        self.revise(caller, &name, Some(content), expected_revision).await
    }

    pub async fn delete_agent(
        &self,
        caller: &Caller,
        request: v1::DeleteAgentRequest,
    ) -> Result<v1::AgentRevision, v1::Error> {
        validate::portable_name("name", &request.name)?;
        self.revise(caller, &request.name, None, request.expected_revision).await
    }

    async fn revise(
        &self,
        caller: &Caller,
        name: &str,
        content: Option<AgentContent>,
        expected: Option<i64>,
    ) -> Result<v1::AgentRevision, v1::Error> {
        let stored = self
            .store
            .revise_agent(&caller.tenant, name, content, expected, caller.origin.author.as_ref())
            .await?;
        self.catalog.await_all_pods(&caller.tenant).await?;
        Ok(stored.describe())
    }

    pub async fn get_agent(
        &self,
        caller: &Caller,
        request: v1::GetAgentRequest,
    ) -> Result<v1::AgentRevision, v1::Error> {
        validate::portable_name("name", &request.name)?;
        let revision = (request.revision != 0).then_some(request.revision);
        let found = self.store.find_agent(&caller.tenant, &request.name, revision).await?;
        let found = found.filter(|stored| revision.is_some() || stored.content.is_some());
        Ok(found.ok_or_else(|| no_agent(&request.name))?.describe())
    }

    pub async fn list_agent_revisions(
        &self,
        caller: &Caller,
        request: v1::ListAgentRevisionsRequest,
    ) -> Result<v1::ListAgentRevisionsResponse, v1::Error> {
        validate::portable_name("name", &request.name)?;
        let page = REVISIONS.request(request.page_size, &request.page_token)?;
        let page = self.store.list_revisions(&caller.tenant, &request.name, &page).await?;
        Ok(v1::ListAgentRevisionsResponse {
            revisions: page.items,
            next_page_token: REVISIONS.token(page.next),
        })
    }
}
