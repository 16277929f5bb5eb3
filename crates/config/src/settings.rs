//! The validated settings that the services use.

use std::{collections::BTreeMap, time::Duration};

use rewake_api::v1::ModelRef;
use url::Url;
use wildmatch::WildMatch;

use crate::{
    AdmissionSettings, AuthSettings, DatabaseSettings, Header, McpServer, Model, ModelSettings,
    RecoverySettings, RunnerSettings, TlsSettings,
};

/// Everything in the configuration file. Each name that one part uses is defined in another.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub providers: BTreeMap<String, Provider>,
    pub agents: BTreeMap<String, Agent>,
    pub tools: BTreeMap<String, Tool>,
    pub mcp: BTreeMap<String, McpServer>,
    pub admission: AdmissionSettings,
    pub runner: RunnerSettings,
    pub recovery: RecoverySettings,
    pub database: DatabaseSettings,
    pub auth: AuthSettings,
    pub tls: Option<TlsSettings>,
    /// Differs when providers, agents, tools or MCP servers differ.
    pub digest: String,
}

impl Config {
    /// One provider and one agent without tools, both named "default".
    pub fn for_model(api: Api, base_url: Url, model: &str, api_key_env: Option<String>) -> Self {
        let digest = crate::revision::digest(serde_json::json!([base_url.as_str(), model]));
        let provider = Provider { api_key_env, ..Provider::new(api, base_url) };
        let model = ModelRef { provider: "default".into(), model: model.into(), variant: String::new() };
        Self {
            providers: [("default".into(), provider)].into(),
            agents: [("default".into(), Agent { revision: digest.clone(), ..Agent::new(model) })].into(),
            digest,
            ..Self::default()
        }
    }
}

/// A server that answers model requests.
#[derive(Clone, Debug)]
pub struct Provider {
    pub api: Api,
    pub base_url: Url,
    /// The environment variable that holds the key, where one is needed.
    pub api_key_env: Option<String>,
    /// How long a request may go without progress.
    pub idle_timeout: Duration,
    pub retry: Retry,
    /// For models that have no settings of their own.
    pub defaults: ModelSettings,
    pub models: BTreeMap<String, Model>,
}

impl Provider {
    pub(crate) fn new(api: Api, base_url: Url) -> Self {
        Self {
            api,
            base_url,
            api_key_env: None,
            idle_timeout: Duration::from_secs(5 * 60),
            retry: Retry::default(),
            defaults: ModelSettings::default(),
            models: BTreeMap::new(),
        }
    }
}

/// A provider's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
}

/// How failed model requests are sent again.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// Requests per step, the first included.
    pub max_attempts: u32,
    /// The wait before the second attempt. It doubles with each further one.
    pub first_delay: Duration,
    pub max_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { max_attempts: 6, first_delay: Duration::from_millis(500), max_delay: Duration::from_secs(30) }
    }
}

/// A model with its instructions and tools.
#[derive(Clone, Debug)]
pub struct Agent {
    pub description: String,
    pub model: ModelRef,
    /// The system prompt.
    pub system: String,
    pub tools: Vec<String>,
    /// The MCP servers whose tools it has too.
    pub mcp: Vec<String>,
    /// Patterns of tool names, which override the tools' own permissions.
    pub permissions: Vec<(String, Permission)>,
    /// How long a request waits for its reply. For ever if unset.
    pub request_timeout: Option<Duration>,
    /// Steps between one input and its answer.
    pub max_steps: u32,
    /// Calls of one step that run at the same time.
    pub max_parallel_tools: usize,
    /// Fail the turn when a crash leaves a step's outcome unknown, instead of continuing it.
    pub halt_after_crash: bool,
    /// Further tries at an answer that did not match its output schema.
    pub max_output_retries: u32,
    /// Summarise older history when the context no longer fits.
    pub auto_compact: bool,
    /// Differs when the agent's settings or those of its tools differ.
    pub revision: String,
}

impl Agent {
    pub(crate) fn new(model: ModelRef) -> Self {
        Self {
            description: String::new(),
            model,
            system: String::new(),
            tools: Vec::new(),
            mcp: Vec::new(),
            permissions: Vec::new(),
            request_timeout: None,
            max_steps: 100,
            max_parallel_tools: 8,
            halt_after_crash: false,
            max_output_retries: 2,
            auto_compact: true,
            revision: String::new(),
        }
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

/// A tool that is called with an HTTP POST.
#[derive(Clone, Debug)]
pub struct Tool {
    pub url: Url,
    /// By lower-case name.
    pub headers: BTreeMap<String, Header>,
    pub description: String,
    /// A valid JSON Schema.
    pub input_schema: serde_json::Value,
    pub permission: Permission,
    /// Whether one approval may cover the rest of a session.
    pub allow_always: bool,
    /// Whether a call may be sent again, with the same `Idempotency-Key`, after a crash.
    pub idempotent: bool,
    pub timeout: Duration,
    pub max_output_bytes: usize,
}

/// Whether a tool's calls run, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    Allow,
    Ask,
    Deny,
}
