//! The whole configuration, and finding what a name in it refers to.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use rewake_api::v1::{Error, ErrorReason, ModelRef, SkillFile};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use crate::{
    agents::Agent,
    mcp::{MCP_SEPARATOR, McpServer},
    mistake::{Mistake, Place, Read, ensure, unknown},
    models::ModelSettings,
    providers::{Api, Provider, model_settings},
    reader::{named, read},
    retention::Retention,
    revision::{Written, digest},
    security::{AuthSettings, TlsSettings},
    services::{AdmissionSettings, DatabaseSettings, RecoverySettings, RunnerSettings},
    skills::Skills,
    tenants::{Grounds, TenantLimits, Tenants},
    tools::Tool,
    webhooks::Webhook,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sections {
    providers: Map<String, Value>,
    agents: Map<String, Value>,
    tools: Map<String, Value>,
    mcp: Map<String, Value>,
    webhooks: Map<String, Value>,
    tenants: BTreeMap<String, TenantLimits>,
    retention: Retention,
    admission: AdmissionSettings,
    runner: RunnerSettings,
    recovery: RecoverySettings,
    database: DatabaseSettings,
    auth: AuthSettings,
    tls: Option<TlsSettings>,
}

/// Everything in the configuration file. Each name that one part uses is defined in another.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub providers: BTreeMap<String, Provider>,
    pub agents: BTreeMap<String, Arc<Agent>>,
    pub tools: BTreeMap<String, Tool>,
    pub mcp: BTreeMap<String, McpServer>,
    pub webhooks: BTreeMap<String, Webhook>,
    pub tenants: Tenants,
    pub retention: Retention,
    pub admission: AdmissionSettings,
    pub runner: RunnerSettings,
    pub recovery: RecoverySettings,
    pub database: DatabaseSettings,
    pub auth: AuthSettings,
    pub tls: Option<TlsSettings>,
    /// Differs when providers, agents, skills, tools or MCP servers differ.
    pub digest: String,
    /// What revisions are worked out from.
    pub written: Written,
}

impl Config {
    /// One provider and one agent without tools, both named "default".
    pub fn for_model(api: Api, base_url: Url, model: &str, api_key_env: Option<String>) -> Self {
        let digest = digest(serde_json::json!([base_url.as_str(), model]));
        let provider = Provider { api_key_env, ..Provider::new(api, base_url) };
        let model = ModelRef { provider: "default".into(), model: model.into(), variant: String::new() };
        let mut agent = Agent::new(model);
        agent.revision = digest.clone();
        Self {
            providers: [("default".into(), provider)].into(),
            agents: [("default".into(), agent.into())].into(),
            digest,
            ..Self::default()
        }
    }

    /// Paths are relative to `base`.
    pub(crate) fn read(document: &Value, base: &Path) -> Read<Self> {
        let sections: Sections = read(document)?;
        let providers = named(&sections.providers, Provider::read).at("providers")?;
        let mcp = named(&sections.mcp, McpServer::read).at("mcp")?;
        let tools = named(&sections.tools, |name, tool| match name.split_once(MCP_SEPARATOR) {
            Some((server, _)) if mcp.contains_key(server) => {
                Err(Mistake::new(format!("expected another name: this one is for a tool of mcp.{server}")))
            }
            _ => Tool::read(name, tool),
        });
        let mut config = Self {
            providers,
            agents: BTreeMap::new(),
            tools: tools.at("tools")?,
            mcp,
            webhooks: named(&sections.webhooks, Webhook::read).at("webhooks")?,
            tenants: Tenants(sections.tenants),
            retention: sections.retention.checked().at("retention")?,
            admission: sections.admission,
            runner: sections.runner.with_tenant_limit(&document["runner"]).at("runner")?,
            recovery: sections.recovery,
            database: sections.database,
            auth: sections.auth.checked().at("auth")?,
            tls: sections.tls,
            digest: digest(["providers", "agents", "tools", "mcp"].map(|key| document[key].clone()).into()),
            written: Written { tools: sections.tools, mcp: sections.mcp },
        };
        let agents = named(&sections.agents, |name, written| {
            let agent = config.read_agent(name, written)?;
            for (index, other) in agent.subagents.iter().enumerate() {
                let known = crate::mistake::list(sections.agents.keys());
                let message = format!("unknown agent {other:?}; expected one of {known}");
                ensure(sections.agents.contains_key(other), message).at_item(index).at("subagents")?;
            }
            let skills = Skills::read(base, &agent.skill_folders).at("skills")?;
            agent.with_skills(skills).map(Arc::new)
        });
        config.agents = agents.at("agents")?;
        for agent in config.agents.values().filter(|agent| !agent.skills.is_empty()) {
            config.digest = digest([config.digest.as_str(), &agent.revision].into());
        }
        Ok(config)
    }

    /// Reads the keys of `[agents.NAME]` from anywhere, and checks them against this configuration. The agent
    /// has no skills yet, and the revision that it would have in the file without them.
    pub fn read_agent(&self, name: &str, written: &Value) -> Result<Agent, Mistake> {
        let mut agent = Agent::read(name, written, &self.providers, &self.tools, &self.mcp)?;
        agent.revision = self.written.revision(written, &agent.tools, &agent.mcp);
        Ok(agent)
    }

    pub(crate) fn read_tenants_agent(
        &self,
        tenant: &str,
        name: &str,
        written: &Value,
        files: &[SkillFile],
    ) -> Read<Agent> {
        let servers = self.mcp.iter().filter(|(name, _)| self.uses_server(name));
        let servers = servers.map(|(name, server)| (name.clone(), server.clone())).collect();
        let grounds =
            Grounds { providers: &self.providers, tools: &self.tools, servers, agents: &self.agents };
        self.tenants.read_agent(tenant, name, written, files, grounds)
    }

    /// Whether runners connect to this MCP server.
    pub fn uses_server(&self, name: &str) -> bool {
        self.agents.values().any(|agent| agent.mcp.iter().any(|listed| listed == name))
            || self.tenants.name_server(name)
    }

    /// The operator's agent with this name.
    pub fn agent(&self, name: &str) -> Result<&Arc<Agent>, Error> {
        self.agents
            .get(name)
            .ok_or_else(|| ErrorReason::UnknownAgent.because(unknown("agent", name, &self.agents)))
    }

    /// The settings of a model's variant. Any model name will do: only the provider knows which it has.
    pub fn model(&self, model: &ModelRef) -> Result<&ModelSettings, Error> {
        model_settings(&self.providers, model).map_err(|problem| ErrorReason::UnknownModel.because(problem))
    }
}
