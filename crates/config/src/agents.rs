//! An agent's keys, and the checks of what they name.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use rewake_api::{
    QUESTION_TOOL, SKILL_TOOL, TASK_TOOL, is_portable_name,
    limits::{COMPLETION_PARTS, SYSTEM_BYTES},
    v1::ModelRef,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    mcp::McpServer,
    mistake::{Mistake, Place, Read, ensure, list, unknown},
    models::check_model_name,
    providers::{Provider, model_settings},
    reader::read,
    revision::digest,
    skills::Skills,
    tools::{Permission, Tool},
    values::{DAY_MS, Period, Whole, check_name, text},
};

/// A model with its instructions and tools.
#[derive(Clone, Debug, Deserialize)]
#[serde(default = "Agent::unread", deny_unknown_fields)]
pub struct Agent {
    #[serde(deserialize_with = "model")]
    pub model: ModelRef,
    /// Empty once it is read: `model` has it.
    variant: String,
    /// Asked in this order while the one before is down, out of quota or refuses the key.
    #[serde(deserialize_with = "models")]
    pub fallback_models: Vec<ModelRef>,
    pub description: String,
    /// The system prompt, with the list of skills at its end.
    pub system: String,
    pub tools: Vec<String>,
    /// The MCP servers whose tools it has too.
    pub mcp: Vec<String>,
    /// The same for pools of workers.
    pub pools: Vec<String>,
    #[serde(rename = "skills")]
    pub(crate) skill_folders: Vec<String>,
    #[serde(skip)]
    pub skills: Skills,
    /// The agents that it can give tasks to.
    pub subagents: Vec<String>,
    /// Children of one session that are at work at the same time.
    #[serde(with = "Whole::<1, { COMPLETION_PARTS as u64 }>")]
    pub max_children: usize,
    /// Levels of children below one of its sessions.
    #[serde(with = "Whole::<1, 8>")]
    pub max_depth: u32,
    /// For a tenant's agent: the operator's, whose permissions it cannot loosen.
    #[serde(skip)]
    pub(crate) bounds: Option<Vec<Arc<Agent>>>,
    /// Patterns of tool names, which override the tools' own permissions.
    #[serde(deserialize_with = "rules")]
    pub permissions: Vec<(String, Permission)>,
    /// Patterns of the tools whose approvals the session's end user may give.
    end_user_approves: Vec<String>,
    /// How long a request waits for its reply. For ever if unset.
    #[serde(with = "Period::<1, { 3650 * DAY_MS }>")]
    pub request_timeout: Option<Duration>,
    /// Steps between one input and its answer.
    #[serde(with = "Whole::<1, 100_000>")]
    pub max_steps: u32,
    /// Calls of one step that run at the same time.
    #[serde(with = "Whole::<1, { COMPLETION_PARTS as u64 }>")]
    pub max_parallel_tools: usize,
    /// Fail the turn when a crash leaves a step's outcome unknown, instead of continuing it.
    pub halt_after_crash: bool,
    /// Further tries at an answer that did not match its output schema.
    #[serde(with = "Whole::<0, 100>")]
    pub max_output_retries: u32,
    /// Summarise older history when the context no longer fits.
    pub auto_compact: bool,
    /// Differs when the agent's settings, its tools' or its skills differ.
    #[serde(skip)]
    pub revision: String,
}

pub(crate) const USUAL_CHILDREN: usize = 16;
pub(crate) const USUAL_DEPTH: u32 = 3;

/// Where a tool comes from, which tells which of the operator's agents have it too.
#[derive(Clone, Copy, Debug)]
pub enum ToolSource<'a> {
    Http,
    Mcp(&'a str),
    Pool(&'a str),
    /// Built in, or the session's own.
    Other,
}

impl Agent {
    pub(crate) fn new(model: ModelRef) -> Self {
        Self {
            description: String::new(),
            model,
            variant: String::new(),
            fallback_models: Vec::new(),
            system: String::new(),
            tools: Vec::new(),
            mcp: Vec::new(),
            pools: Vec::new(),
            skill_folders: Vec::new(),
            skills: Skills::default(),
            subagents: Vec::new(),
            max_children: USUAL_CHILDREN,
            max_depth: USUAL_DEPTH,
            bounds: None,
            permissions: Vec::new(),
            end_user_approves: Vec::new(),
            request_timeout: None,
            max_steps: 100,
            max_parallel_tools: 8,
            halt_after_crash: false,
            max_output_retries: 2,
            auto_compact: true,
            revision: String::new(),
        }
    }

    fn unread() -> Self {
        Self::new(ModelRef::default())
    }

    /// Leaves the revision empty.
    pub(crate) fn read(
        name: &str,
        written: &Value,
        providers: &BTreeMap<String, Provider>,
        tools: &BTreeMap<String, Tool>,
        servers: &BTreeMap<String, McpServer>,
    ) -> Read<Self> {
        check_name(name)?;
        let mut agent: Self = read(written)?;
        ensure(written.get("model").is_some(), "expected the key model")?;
        model_settings(providers, &agent.model).map_err(Mistake::new).at("model")?;
        check_model_name(&agent.model.model).at("model")?;
        agent.model = ModelRef { variant: mem::take(&mut agent.variant), ..agent.model }.normalised();
        model_settings(providers, &agent.model).map_err(Mistake::new).at("variant")?;
        for (index, model) in agent.fallback_models.iter().enumerate() {
            let is_known = model_settings(providers, model).map_err(Mistake::new);
            is_known.and(check_model_name(&model.model)).at_item(index).at("fallback_models")?;
        }

        let bytes = agent.system.len();
        ensure(bytes <= SYSTEM_BYTES, format!("expected at most {SYSTEM_BYTES} bytes, found {bytes}"))
            .at("system")?;
        each_once("tool", &agent.tools, |name| {
            ensure(name == QUESTION_TOOL || tools.contains_key(name), unknown("tool", name, tools))
        })
        .at("tools")?;
        each_once("server", &agent.mcp, |name| {
            let known = list(servers.keys());
            let message = format!("unknown MCP server {name:?}; the [mcp.NAME] sections are [{known}]");
            ensure(servers.contains_key(name), message)
        })
        .at("mcp")?;
        each_once("pool", &agent.pools, check_name).at("pools")?;
        each_once("agent", &agent.subagents, check_name).at("subagents")?;
        let clash =
            format!("expected no tool named {TASK_TOOL:?}: an agent with subagents has that one built in");
        ensure(agent.subagents.is_empty() || !agent.tools.iter().any(|tool| tool == TASK_TOOL), clash)
            .at("tools")?;
        for (pattern, _) in &agent.permissions {
            check_pattern(pattern).at(pattern).at("permissions")?;
        }
        each_once("pattern", &agent.end_user_approves, check_pattern).at("end_user_approves")?;
        Ok(agent)
    }

    pub(crate) fn with_skills(mut self, skills: Skills) -> Read<Self> {
        if skills.is_empty() {
            return Ok(self);
        }
        let clash =
            format!("expected no tool named {SKILL_TOOL:?}: an agent with skills has that one built in");
        ensure(!self.tools.iter().any(|tool| tool == SKILL_TOOL), clash).at("tools")?;
        self.skills = skills;
        self.revision = digest([mem::take(&mut self.revision), self.skills.digest()].into());
        if self.permission_for(&[SKILL_TOOL]) != Some(Permission::Deny) {
            self.system += if self.system.is_empty() { "" } else { "\n\n" };
            self.system += &self.skills.catalogue();
        }
        let too_long =
            format!("expected at most {SYSTEM_BYTES} bytes of system text, names and descriptions");
        ensure(self.system.len() <= SYSTEM_BYTES, too_long).at("skills")?;
        Ok(self)
    }

    /// What holds for a tool with these names, whose own permission is `own`.
    ///
    /// A tenant's agent gets no more than the tool's own permission, nor than the most lenient of the operator's agents
    /// that have the tool. A pool is the tenant's own, so only such agents bind it.
    pub fn permission(&self, names: &[&str], own: Permission, source: ToolSource<'_>) -> Permission {
        let ruled = |agent: &Self| agent.permission_for(names).unwrap_or(own);
        let Some(bounds) = &self.bounds else { return ruled(self) };
        let has_it = |agent: &&Arc<Self>| match source {
            ToolSource::Http => agent.tools.iter().any(|tool| tool == names[0]),
            ToolSource::Mcp(server) => agent.mcp.iter().any(|listed| listed == server),
            ToolSource::Pool(pool) => agent.pools.iter().any(|listed| listed == pool),
            ToolSource::Other => false,
        };
        let of_operator = bounds.iter().filter(has_it).map(|agent| ruled(agent)).min();
        let of_tool = (!matches!(source, ToolSource::Pool(_))).then_some(own);
        of_operator.into_iter().chain(of_tool).fold(ruled(self), Permission::max)
    }

    pub fn end_user_approves(&self, tool: &str) -> bool {
        self.end_user_approves.iter().any(|pattern| WildMatch::new(pattern).matches(tool))
    }

    /// The permission of the most specific pattern that matches any name of a tool, and the strictest of those that tie.
    pub fn permission_for(&self, names: &[&str]) -> Option<Permission> {
        let matching = self
            .permissions
            .iter()
            .filter(|(pattern, _)| names.iter().any(|name| WildMatch::new(pattern).matches(name)));
        let literal_bytes = |pattern: &str| pattern.bytes().filter(|byte| *byte != b'*').count();
        let rank = |(pattern, permission): &(String, Permission)| {
            (names.contains(&pattern.as_str()), literal_bytes(pattern), *permission)
        };
        matching.map(rank).max().map(|(.., permission)| permission)
    }
}

fn check_pattern(pattern: &str) -> Read<()> {
    let expected = "expected a tool's name, in which \"*\" stands for any text";
    ensure(is_portable_name(&pattern.replace('*', "_")), expected)
}

fn model<'a, D: Deserializer<'a>>(from: D) -> Result<ModelRef, D::Error> {
    text(from, "\"provider/model\"")?.parse().map_err(Error::custom)
}

fn models<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<ModelRef>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Model(#[serde(deserialize_with = "model")] ModelRef);
    Ok(Vec::<Model>::deserialize(from)?.into_iter().map(|model| model.0).collect())
}

fn rules<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<(String, Permission)>, D::Error> {
    Ok(BTreeMap::deserialize(from)?.into_iter().collect())
}

fn each_once(kind: &str, names: &[String], check: impl Fn(&str) -> Read<()>) -> Read<()> {
    names.iter().enumerate().try_for_each(|(index, name)| {
        let once = ensure(
            !names[..index].contains(name),
            format!("expected each {kind} once, found {name:?} again"),
        );
        check(name).and(once).at_item(index)
    })
}
