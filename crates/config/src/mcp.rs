//! The keys of an MCP server.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::{
    headers::{Header, Headers},
    mistake::{Mistake, Place, Read, ensure},
    reader::read,
    tools::{OutputBytes, Permission, default_output_bytes, default_timeout, tool_headers},
    values::{AnyPeriod, DAY_MS, Period, VariableName, check_name, http_url},
};

/// Stands between a server's name and its tool's. No server's name holds it, so the first one splits them.
pub const MCP_SEPARATOR: &str = "__";
/// Leaves room for a tool's own name.
const SERVER_NAME_BYTES: usize = 24;
const STDIO_KEYS: [&str; 4] = ["command", "args", "env", "pass_env"];
const HTTP_KEYS: [&str; 2] = ["url", "headers"];
/// Headers that the protocol itself sets.
const RESERVED_HEADERS: [&str; 4] = ["accept", "last-event-id", "mcp-protocol-version", "mcp-session-id"];

/// A source of tools. The settings that an HTTP tool has too mean the same, for each of its tools.
#[derive(Clone, Debug)]
pub struct McpServer {
    pub transport: McpTransport,
    pub permission: Permission,
    pub allow_always: bool,
    /// The server's own names for the tools whose calls may be sent again after a crash.
    pub idempotent: Vec<String>,
    pub timeout: Duration,
    pub max_output_bytes: usize,
    /// For how long after a runner's start its steps wait for the first list of tools.
    pub startup_wait: Duration,
}

#[derive(Clone, Debug)]
pub enum McpTransport {
    Stdio(McpProgram),
    Http { url: Url, headers: BTreeMap<String, Header> },
}

#[derive(Clone, Debug)]
pub struct McpProgram {
    pub command: String,
    pub args: Vec<String>,
    /// Each value is text or a secret, as a header's is.
    pub env: BTreeMap<String, Header>,
    /// The runner's variables that the program gets too. They are no secrets.
    pub pass_env: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ServerKeys {
    command: Option<String>,
    args: Vec<String>,
    env: Headers,
    pass_env: Vec<VariableName>,
    #[serde(deserialize_with = "http_url")]
    url: Option<Url>,
    headers: Headers,
    permission: Permission,
    allow_always: bool,
    idempotent: Vec<String>,
    #[serde(with = "AnyPeriod")]
    timeout: Option<Duration>,
    #[serde(with = "OutputBytes")]
    max_output_bytes: Option<usize>,
    #[serde(with = "Period::<0, DAY_MS>")]
    startup_wait: Option<Duration>,
}

impl McpServer {
    pub(crate) fn read(name: &str, written: &Value) -> Read<Self> {
        check_server_name(name)?;
        let keys: ServerKeys = read(written)?;
        let refuse = |keys: &[&str], other: &str| {
            let message = format!("expected no such key beside {other}");
            keys.iter().try_for_each(|key| ensure(written.get(key).is_none(), &message).at(key))
        };
        let transport = match (keys.url, keys.command) {
            (Some(url), _) => {
                refuse(&STDIO_KEYS, "url")?;
                McpTransport::Http { url, headers: tool_headers(keys.headers, &RESERVED_HEADERS)? }
            }
            (None, Some(command)) => {
                refuse(&HTTP_KEYS, "command")?;
                let pass_env = keys.pass_env.into_iter().map(|name| name.0).collect();
                McpTransport::Stdio(
                    McpProgram { command, args: keys.args, env: keys.env, pass_env }.checked()?,
                )
            }
            (None, None) => return Err(Mistake::new("expected the key command or the key url")),
        };
        Ok(Self {
            transport,
            permission: keys.permission,
            allow_always: keys.allow_always,
            idempotent: keys.idempotent,
            timeout: keys.timeout.unwrap_or_else(default_timeout),
            max_output_bytes: keys.max_output_bytes.unwrap_or_else(default_output_bytes),
            startup_wait: keys.startup_wait.unwrap_or(Duration::from_secs(10)),
        })
    }
}

impl McpProgram {
    fn checked(self) -> Read<Self> {
        let check = |text: &str| ensure(!text.contains('\0'), "expected a string without U+0000");
        check(&self.command).at("command")?;
        self.args.iter().enumerate().try_for_each(|(index, arg)| check(arg).at_item(index)).at("args")?;
        for (name, value) in &self.env {
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            let named = ensure(is_name, "expected the name of an environment variable");
            named.and(value.check_text(check)).at(name).at("env")?;
        }
        Ok(self)
    }
}

fn check_server_name(name: &str) -> Read<()> {
    check_name(name)?;
    let fits = name.len() <= SERVER_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !name.contains(MCP_SEPARATOR)
        && !name.ends_with('_');
    let expected = format!(
        "expected a name of at most {SERVER_NAME_BYTES} bytes that starts with a letter, \
        has no \"{MCP_SEPARATOR}\" and does not end with \"_\""
    );
    ensure(fits, expected)
}
