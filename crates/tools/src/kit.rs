//! The tools of one step, whatever their source, and what each permits.

use std::{fmt, sync::Arc};

use rewake_api::{
    QUESTION_TOOL, ToolDefinition,
    limits::ID_BYTES,
    truncate,
    v1::{ClientTool, Error, ErrorReason, RequestKind},
};
use rewake_config::{Agent, MCP_SEPARATOR, McpServer, Permission, Schema, Tool, ToolSource};
use serde_json::{Value, json};

use crate::arguments;

/// A call that may go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// Whether it may be sent again after a crash.
    pub idempotent: bool,
    /// The request that it makes first, or instead.
    pub asks: Option<RequestKind>,
    /// Whether an approval may cover the rest of the session.
    pub allows_always: bool,
}

/// Where a tool comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Configuration,
    Skills,
    Subagents,
    Pool(String),
    Session,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configuration => formatter.write_str("the agent's configuration"),
            Self::Skills => formatter.write_str("the agent's skills"),
            Self::Subagents => formatter.write_str("the agent's subagents"),
            Self::Pool(name) => write!(formatter, "the pool {name:?}"),
            Self::Session => formatter.write_str("the session's client-side tools"),
        }
    }
}

pub(crate) struct Entry {
    source: Source,
    pub definition: ToolDefinition,
    /// `None` for a client's or a pool's, which is compiled only for a call: a session may have many, and costly ones.
    schema: Option<Schema>,
    /// An MCP tool's name without the digest that makes a changed name unique. Rules match this too.
    mcp_name: Option<String>,
    /// What holds where the agent has no rule for the tool.
    own_permission: Permission,
    when_allowed: Checked,
}

impl Entry {
    pub fn new(
        name: &str,
        description: &str,
        input_schema: Value,
        schema: Option<Schema>,
        when_allowed: Checked,
    ) -> Self {
        Self {
            definition: ToolDefinition {
                name: name.into(),
                description: description.into(),
                input_schema: input_schema.into(),
            },
            source: Source::Configuration,
            own_permission: Permission::Allow,
            schema,
            mcp_name: None,
            when_allowed,
        }
    }

    pub fn of(self, source: Source) -> Self {
        Self { source, ..self }
    }

    pub fn http(name: &str, tool: &Tool) -> Result<Self, String> {
        let checked = Checked { idempotent: tool.idempotent, asks: None, allows_always: tool.allow_always };
        let schema = Schema::trusted(&tool.input_schema)?;
        let entry = Self::new(name, &tool.description, tool.input_schema.clone(), Some(schema), checked);
        Ok(Self { own_permission: tool.permission, ..entry })
    }

    pub fn mcp(
        name: &str,
        own_name: &str,
        plain_name: String,
        description: &str,
        input_schema: Value,
        server: &McpServer,
    ) -> Result<Self, String> {
        // Only the operator decides this: a server's own hint is no promise.
        let idempotent = server.idempotent.iter().any(|listed| listed == own_name);
        let checked = Checked { idempotent, asks: None, allows_always: server.allow_always };
        let schema = Schema::trusted(&input_schema)?;
        Ok(Self {
            own_permission: server.permission,
            mcp_name: Some(plain_name),
            ..Self::new(name, description, input_schema, Some(schema), checked)
        })
    }

    pub fn client(tool: &ClientTool) -> Result<Self, String> {
        let input_schema = serde_json::from_str(&tool.input_schema).map_err(|error| error.to_string())?;
        let checked = Checked { asks: Some(RequestKind::ClientTool), ..Checked::default() };
        Ok(Self::new(&tool.name, &tool.description, input_schema, None, checked).of(Source::Session))
    }

    pub fn pooled(pool: &str, tool: &ClientTool) -> Result<Self, String> {
        let entry = Self::client(tool)?.of(Source::Pool(pool.into()));
        Ok(Self { own_permission: Permission::Ask, when_allowed: Checked::default(), ..entry })
    }

    pub fn question() -> Self {
        let choice = json!({ "type": "string", "minLength": 1, "maxLength": 1000 });
        let input_schema = json!({
            "type": "object",
            "properties": {
                "question": { "type": "string", "minLength": 1, "maxLength": 20_000 },
                "choices": { "type": "array", "items": choice, "maxItems": 50 },
                "free_text": { "type": "boolean", "description": "Also take an answer that is none of the choices." },
            },
            "required": ["question"],
        });
        let schema = Schema::trusted(&input_schema).expect("the built-in schema is valid");
        let description = "Asks the user a question, with or without choices, and returns their answer.";
        let checked = Checked { asks: Some(RequestKind::Question), ..Checked::default() };
        Self::new(QUESTION_TOOL, description, input_schema, Some(schema), checked)
    }

    pub fn permission(&self, agent: &Agent) -> Permission {
        let name = &self.definition.name;
        let source = match (&self.source, self.mcp_name.as_ref().and_then(|it| it.split_once(MCP_SEPARATOR)))
        {
            (Source::Pool(pool), _) => ToolSource::Pool(pool),
            (Source::Configuration, Some((server, _))) => ToolSource::Mcp(server),
            (Source::Configuration, None) => ToolSource::Http,
            (Source::Skills | Source::Subagents | Source::Session, _) => ToolSource::Other,
        };
        agent.permission(&[name, self.mcp_name.as_ref().unwrap_or(name)], self.own_permission, source)
    }
}

pub struct Kit(Vec<(Arc<Entry>, Permission)>);

impl Kit {
    /// Two tools of one name are an error. Only a server's tool takes the place of a session's, since a server may list
    /// a new one at any time.
    pub(crate) fn new(agent: &Agent, entries: impl Iterator<Item = Arc<Entry>>) -> Result<Self, Error> {
        let mut kit = Self(Vec::new());
        for entry in entries {
            let name = &entry.definition.name;
            match (kit.find(name).map(|(first, _)| &first.source), &entry.source) {
                (None, _) => {
                    let permission = entry.permission(agent);
                    kit.0.push((entry, permission));
                }
                (Some(Source::Configuration), Source::Configuration | Source::Session) => {}
                (Some(first), second) => {
                    let message =
                        format!("Both {first} and {second} have a tool named {name:?}. Rename one of them.");
                    return Err(ErrorReason::ToolNameClash.because(message));
                }
            }
        }
        Ok(kit)
    }

    /// Whether this is the built-in tool that starts subagents.
    pub fn delegates(&self, name: &str) -> bool {
        self.find(name).is_some_and(|(entry, _)| entry.source == Source::Subagents)
    }

    /// The pool whose tool this is, if it is a pool's.
    pub fn pool_of(&self, name: &str) -> Option<&str> {
        if let Source::Pool(pool) = &self.find(name)?.0.source { Some(pool) } else { None }
    }

    /// All but the denied ones.
    pub fn offered(&self) -> impl Iterator<Item = &ToolDefinition> {
        self.0
            .iter()
            .filter(|(_, permission)| *permission != Permission::Deny)
            .map(|(entry, _)| &entry.definition)
    }

    pub fn offered_bytes(&self) -> usize {
        self.offered().map(ToolDefinition::bytes).sum()
    }

    /// Decides whether a call may go ahead. The error is written for the model.
    pub fn check(&self, name: &str, arguments: &str) -> Result<Checked, Error> {
        let (entry, permission) = self.find(name).ok_or_else(|| self.unknown(name))?;
        if *permission == Permission::Deny {
            return Err(ErrorReason::ToolDenied
                .because(format!("The tool {name:?} is not allowed. The call was not sent.")));
        }
        match &entry.schema {
            Some(schema) => arguments::check(arguments, schema)?,
            None => {
                let unusable =
                    |problem| ErrorReason::ToolFailed.because(format!("The tool's schema {problem}."));
                let schema =
                    Schema::parse(&entry.definition.input_schema.value().to_string()).map_err(unusable)?;
                arguments::check(arguments, &schema)?;
            }
        }
        if entry.mcp_name.is_some() {
            arguments::check_numbers_are_exact(arguments)?;
        }
        // A call that goes to a person or a client anyway needs no approval besides.
        let approval = (*permission == Permission::Ask).then_some(RequestKind::Approval);
        Ok(Checked { asks: entry.when_allowed.asks.or(approval), ..entry.when_allowed })
    }

    fn find(&self, name: &str) -> Option<&(Arc<Entry>, Permission)> {
        self.0.iter().find(|(entry, _)| entry.definition.name == name)
    }

    fn unknown(&self, name: &str) -> Error {
        let names: Vec<_> = self.offered().map(|tool| tool.name.as_str()).collect();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        let name = truncate::fit(name.into(), ID_BYTES);
        ErrorReason::ToolUnknown
            .because(format!("There is no tool named {name:?}. Available tools: {known}."))
    }
}
