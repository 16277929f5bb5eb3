//! What the operator lets tenants name, and the agents that they make of it.

use std::collections::BTreeMap;

use rewake_api::{
    limits::COMPLETION_PARTS,
    v1::{ModelRef, SkillFile},
};
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    agents::{Agent, ToolSource, USUAL_CHILDREN, USUAL_DEPTH},
    mcp::McpServer,
    mistake::{Mistake, Place, Read, ensure},
    providers::Provider,
    skills::Skills,
    tools::{Permission, Tool},
    values::Whole,
};

/// The section whose keys hold for each tenant that does not have them in its own.
const EVERY_TENANT: &str = "*";

/// Patterns of what a tenant may name, where unset allows all, and the most that its agents may set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantLimits {
    models: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    mcp: Option<Vec<String>>,
    pools: Option<Vec<String>>,
    subagents: Option<Vec<String>>,
    #[serde(with = "Whole::<1, { COMPLETION_PARTS as u64 }>")]
    max_children: Option<usize>,
    #[serde(with = "Whole::<1, 8>")]
    max_depth: Option<u32>,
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
    fn setting<T>(&self, tenant: &str, key: fn(&TenantLimits) -> &Option<T>) -> Option<&T> {
        [tenant, EVERY_TENANT].into_iter().find_map(|section| key(self.0.get(section)?).as_ref())
    }

    fn allow(&self, tenant: &str, patterns: Patterns, name: &str) -> bool {
        self.setting(tenant, patterns)
            .is_none_or(|patterns| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name)))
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
        let children = *self.setting(tenant, |it| &it.max_children).unwrap_or(&USUAL_CHILDREN);
        let depth = *self.setting(tenant, |it| &it.max_depth).unwrap_or(&USUAL_DEPTH);
        for (key, is_over, most) in [
            ("max_children", agent.max_children > children, children),
            ("max_depth", agent.max_depth > depth, depth as usize),
        ] {
            ensure(!is_over || written.get(key).is_none(), format!("expected at most the operator's {most}"))
                .at(key)?;
        }
        (agent.max_children, agent.max_depth) =
            (agent.max_children.min(children), agent.max_depth.min(depth));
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
