//! The keys of an MCP server.

use std::{collections::BTreeMap, time::Duration};

use url::Url;

use crate::{
    Header, Permission,
    field::{Field, Read, Table, boolean, duration, http_url, one_of, string},
    sections::{ANY_PERIOD, DAY, PERMISSIONS, check_name, max_output_bytes, tool_headers, variable_name},
};

/// Stands between a server's name and its tool's. No server's name holds it, so the first one splits them.
pub const MCP_SEPARATOR: &str = "__";
/// Leaves room for a tool's own name.
const SERVER_NAME_BYTES: usize = 24;
const STDIO_KEYS: [&str; 4] = ["command", "args", "env", "pass_env"];
const HTTP_KEYS: [&str; 2] = ["url", "headers"];
const COMMON_KEYS: [&str; 6] =
    ["permission", "allow_always", "idempotent", "timeout", "max_output_bytes", "startup_wait"];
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

pub fn server(field: Field) -> Read<McpServer> {
    check_name(&field)?;
    let name = field.key;
    if name.len() > SERVER_NAME_BYTES
        || !name.starts_with(|first: char| first.is_ascii_alphabetic())
        || name.contains(MCP_SEPARATOR)
        || name.ends_with('_')
    {
        return Err(field.mistake(format!(
            "expected a name of at most {SERVER_NAME_BYTES} bytes that starts with a letter, \
            has no \"{MCP_SEPARATOR}\" and does not end with \"_\""
        )));
    }
    let neither = field.mistake("expected the key command or the key url");
    let table = field.table(&[&STDIO_KEYS[..], &HTTP_KEYS, &COMMON_KEYS].concat())?;
    Ok(McpServer {
        transport: transport(&table)?.ok_or(neither)?,
        permission: table.or("permission", Permission::Ask, one_of(PERMISSIONS))?,
        allow_always: table.or("allow_always", false, boolean)?,
        idempotent: table.or("idempotent", Vec::new(), |all| all.items()?.map(string).collect())?,
        timeout: table.or("timeout", Duration::from_secs(60), duration(ANY_PERIOD))?,
        max_output_bytes: max_output_bytes(&table)?,
        startup_wait: table.or("startup_wait", Duration::from_secs(10), duration(Duration::ZERO..=DAY))?,
    })
}

fn transport(table: &Table) -> Read<Option<McpTransport>> {
    let refuse = |keys: &[&'static str], other: &str| {
        let mistake = |field: Field| Err(field.mistake(format!("expected no such key beside {other}")));
        keys.iter().try_for_each(|key| table.or(key, (), mistake))
    };
    if let Some(url) = table.optional("url", http_url)? {
        refuse(&STDIO_KEYS, "url")?;
        let headers = table.or("headers", BTreeMap::new(), |all| tool_headers(all, &RESERVED_HEADERS))?;
        return Ok(Some(McpTransport::Http { url, headers }));
    }
    let Some(command) = table.optional("command", argument)? else { return Ok(None) };
    refuse(&HTTP_KEYS, "command")?;
    Ok(Some(McpTransport::Stdio(McpProgram {
        command,
        args: table.or("args", Vec::new(), |all| all.items()?.map(argument).collect())?,
        env: table.or("env", BTreeMap::new(), |all| all.named(variable))?,
        pass_env: table.or("pass_env", Vec::new(), |all| all.items()?.map(variable_name).collect())?,
    })))
}

fn argument(field: Field) -> Read<String> {
    match field.text("a string")? {
        text if text.contains('\0') => Err(field.mistake("expected a string without U+0000")),
        text => Ok(text.into()),
    }
}

fn variable(field: Field) -> Read<Header> {
    if field.key.is_empty() || field.key.contains(['=', '\0']) {
        return Err(field.mistake("expected the name of an environment variable"));
    }
    if !field.json()?.is_object() {
        return argument(field).map(Header::Text);
    }
    let table = field.table(&["env", "prefix"])?;
    let variable = table.required("env", variable_name)?;
    Ok(Header::Env { variable, prefix: table.or("prefix", String::new(), argument)? })
}
