//! What the operator lets tenants name, and the agents that they make of it.

use std::collections::BTreeMap;

use rewake_api::v1::{ModelRef, SkillFile};
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    agents::{Agent, ToolSource},
    mcp::McpServer,
    mistake::{Mistake, Place, Read, ensure},
    providers::Provider,
    skills::Skills,
    tools::{Permission, Tool},
};

/// The section whose keys hold for each tenant that does not have them in its own.
const EVERY_TENANT: &str = "*";

/// Patterns of what a tenant may name. Unset allows all.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantLimits {
    models: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    mcp: Option<Vec<String>>,
    pools: Option<Vec<String>>,
    subagents: Option<Vec<String>>,
}

type Patterns = fn(&TenantLimits) -> &Option<Vec<String>>;

#[derive(Clone, Debug, Default)]
pub struct Tenants(pub(crate) BTreeMap<String, TenantLimits>);

/// What a tenant's agent is checked against.
pub(crate) struct Grounds<'a> {
    pub providers: &'a BTreeMap<String, Provider>,
    pub tools: &'a BTreeMap<String, Tool>,
    /// Those that runners are connected to.
    pub servers: BTreeMap<String, McpServer>,
    pub agents: &'a BTreeMap<String, std::sync::Arc<Agent>>,
}

impl Tenants {
    fn allow(&self, tenant: &str, patterns: Patterns, name: &str) -> bool {
        let patterns =
            [tenant, EVERY_TENANT].into_iter().find_map(|section| patterns(self.0.get(section)?).as_ref());
        patterns.is_none_or(|patterns| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name)))
    }

    pub fn check_model(&self, tenant: &str, model: &ModelRef) -> Result<(), String> {
        let name = format!("{}/{}", model.provider, model.model);
        let is_allowed = self.allow(tenant, |it| &it.models, &name);
        is_allowed
            .then_some(())
            .ok_or_else(|| format!("the operator does not let this tenant name the model {name:?}"))
    }

    /// Whether some section gives this very server to tenants.
    pub(crate) fn name_server(&self, name: &str) -> bool {
        self.0.values().flat_map(|limits| limits.mcp.iter().flatten()).any(|named| named == name)
    }

    pub(crate) fn read_agent(
        &self,
        tenant: &str,
        name: &str,
        written: &Value,
        files: &[SkillFile],
        mut grounds: Grounds<'_>,
    ) -> Read<Agent> {
        ensure(
            !grounds.agents.contains_key(name),
            "expected another name: the operator has an agent with this one",
        )?;
        // What it may not name is unknown to it, so no message gives that away.
        let tools = grounds.tools.iter().filter(|(name, _)| self.allow(tenant, |it| &it.tools, name));
        let tools: BTreeMap<_, _> = tools.map(|(name, tool)| (name.clone(), tool.clone())).collect();
        grounds.servers.retain(|name, _| self.allow(tenant, |it| &it.mcp, name));
        let mut agent = Agent::read(name, written, grounds.providers, &tools, &grounds.servers)?;
        agent.bounds = Some(grounds.agents.values().cloned().collect());

        self.check_model(tenant, &agent.model).map_err(Mistake::new).at("model")?;
        for (index, model) in agent.fallback_models.iter().enumerate() {
            self.check_model(tenant, model).map_err(Mistake::new).at_item(index).at("fallback_models")?;
        }
        let forbidden = |name| format!("the operator does not let this tenant name {name:?}");
        for (index, pool) in agent.pools.iter().enumerate() {
            ensure(self.allow(tenant, |it| &it.pools, pool), forbidden(pool)).at_item(index).at("pools")?;
        }
        for (index, other) in agent.subagents.iter().enumerate() {
            let is_allowed =
                !grounds.agents.contains_key(other) || self.allow(tenant, |it| &it.subagents, other);
            ensure(is_allowed, forbidden(other)).at_item(index).at("subagents")?;
        }
        // A pattern is only held to the operator's permission. A rule for one tool that cannot hold is a mistake.
        for (name, wanted) in agent.permissions.iter().filter(|(name, _)| agent.tools.contains(name)) {
            let own = tools.get(name).map_or(Permission::Allow, |tool| tool.permission);
            let holds = agent.permission(&[name], own, ToolSource::Http) == *wanted;
            ensure(holds, "expected a permission that is no looser than the operator's")
                .at(name)
                .at("permissions")?;
        }
        agent.with_skills(Skills::uploaded(files).map_err(Mistake::new).at("skills")?)
    }
}
