//! The keys of the file's top level, and of providers, agents and tools.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use rewake_api::{
    QUESTION_TOOL, is_portable_name,
    limits::{COMPLETION_PARTS, NAME_BYTES, STEP_RESULT_BYTES, SYSTEM_BYTES},
    v1::ModelRef,
};
use serde_json::{Value, json};

use crate::{
    Header, MCP_SEPARATOR, McpServer,
    field::{Field, Read, Table, boolean, duration, http_url, integer, one_of, string},
    lookup::{list, model_settings, unknown},
    mcp, models, revision, security, services,
    settings::*,
};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const ANY_PERIOD: RangeInclusive<Duration> = Duration::from_millis(1)..=DAY;
const APIS: &[(&str, Api)] = &[
    ("openai-chat", Api::OpenAiChat),
    ("openai-responses", Api::OpenAiResponses),
    ("anthropic", Api::Anthropic),
];
pub const PERMISSIONS: &[(&str, Permission)] =
    &[("allow", Permission::Allow), ("ask", Permission::Ask), ("deny", Permission::Deny)];

pub fn config(field: Field) -> Read<Config> {
    let written = revision::Written::of(&field);
    let table = field.table(&[
        "providers",
        "agents",
        "tools",
        "mcp",
        "admission",
        "runner",
        "recovery",
        "database",
        "auth",
        "tls",
    ])?;
    let providers = table.or("providers", BTreeMap::new(), |all| all.named(provider))?;
    let mcp = table.or("mcp", BTreeMap::new(), |all| all.named(mcp::server))?;
    let tools = table.or("tools", BTreeMap::new(), |all| all.named(|one| tool(one, &mcp)))?;
    let config = Config {
        agents: table
            .or("agents", BTreeMap::new(), |all| all.named(|one| agent(one, &providers, &tools, &mcp)))?,
        providers,
        tools,
        mcp,
        admission: table.optional("admission", services::admission)?.unwrap_or_default(),
        runner: table.optional("runner", services::runner)?.unwrap_or_default(),
        recovery: table.optional("recovery", services::recovery)?.unwrap_or_default(),
        database: table.optional("database", services::database)?.unwrap_or_default(),
        auth: table.optional("auth", security::auth)?.unwrap_or_default(),
        tls: table.optional("tls", security::tls)?,
        digest: String::new(),
    };
    Ok(written?.stamp(config))
}

pub fn check_name(field: &Field) -> Read<()> {
    if is_portable_name(field.key) {
        return Ok(());
    }
    Err(field.mistake(format!("expected a name of 1 to {NAME_BYTES} ASCII letters, digits, \"_\" and \"-\"")))
}

fn provider(field: Field) -> Read<Provider> {
    check_name(&field)?;
    let own_keys = ["api", "base_url", "api_key_env", "idle_timeout", "retry", "models"];
    let table = field.table(&[&own_keys, models::KEYS].concat())?;
    let defaults = models::settings(&table, &Default::default())?;
    let api = table.required("api", one_of(APIS))?;
    let default = Provider::new(api, table.required("base_url", http_url)?);
    Ok(Provider {
        api_key_env: table.optional("api_key_env", variable_name)?,
        idle_timeout: table.or("idle_timeout", default.idle_timeout, duration(ANY_PERIOD))?,
        retry: table.or("retry", default.retry, retry)?,
        models: table.or("models", BTreeMap::new(), |all| all.named(|one| models::model(one, &defaults)))?,
        defaults,
        ..default
    })
}

/// Lower case is refused because many keys would pass for a name, and errors print the name.
pub fn variable_name(field: Field) -> Read<String> {
    const EXPECTED: &str = "the name of an environment variable in capitals, such as \"OPENAI_API_KEY\"";
    let name = field.text(EXPECTED)?;
    let allowed = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
    if name.starts_with(|first: char| !first.is_ascii_digit()) && name.bytes().all(allowed) {
        return Ok(name.into());
    }
    Err(field.mistake(format!("expected {EXPECTED}; the key itself goes in that variable")))
}

fn retry(field: Field) -> Read<Retry> {
    let table = field.table(&["max_attempts", "first_delay", "max_delay"])?;
    let default = Retry::default();
    // Where only one delay is given, the other's default gives way to it.
    let first_delay = table.optional("first_delay", duration(ANY_PERIOD))?;
    let least = first_delay.unwrap_or(*ANY_PERIOD.start());
    let max_delay = table.or("max_delay", default.max_delay.max(least), duration(least..=DAY))?;
    Ok(Retry {
        max_attempts: table.or("max_attempts", default.max_attempts, integer(1..=1000))?,
        first_delay: first_delay.unwrap_or(default.first_delay.min(max_delay)),
        max_delay,
    })
}

fn agent(
    field: Field,
    providers: &BTreeMap<String, Provider>,
    tools: &BTreeMap<String, Tool>,
    servers: &BTreeMap<String, McpServer>,
) -> Read<Agent> {
    check_name(&field)?;
    let table = field.table(&[
        "model",
        "variant",
        "description",
        "system",
        "tools",
        "mcp",
        "permissions",
        "request_timeout",
        "max_steps",
        "max_parallel_tools",
        "halt_after_crash",
        "max_output_retries",
        "auto_compact",
    ])?;
    let model = table.required("model", |field| model(field, providers))?;
    let default = Agent::new(table.or("variant", model.clone(), |field| variant(field, model, providers))?);
    Ok(Agent {
        description: table.or("description", default.description, string)?,
        system: table.or("system", default.system, system)?,
        tools: table.or("tools", default.tools, |field| tool_names(field, tools))?,
        mcp: table.or("mcp", default.mcp, |field| server_names(field, servers))?,
        permissions: table.or("permissions", default.permissions, permissions)?,
        request_timeout: table
            .optional("request_timeout", duration(Duration::from_millis(1)..=DAY * 3650))?,
        max_steps: table.or("max_steps", default.max_steps, integer(1..=100_000))?,
        max_parallel_tools: table.or(
            "max_parallel_tools",
            default.max_parallel_tools,
            integer(1..=COMPLETION_PARTS),
        )?,
        halt_after_crash: table.or("halt_after_crash", default.halt_after_crash, boolean)?,
        max_output_retries: table.or("max_output_retries", default.max_output_retries, integer(0..=100))?,
        auto_compact: table.or("auto_compact", default.auto_compact, boolean)?,
        ..default
    })
}

fn model(field: Field, providers: &BTreeMap<String, Provider>) -> Read<ModelRef> {
    let model: ModelRef = field.text("\"provider/model\"")?.parse().map_err(|error| field.mistake(error))?;
    if !providers.contains_key(&model.provider) {
        return Err(field.mistake(unknown("provider", &model.provider, providers)));
    }
    models::check_model_name(&field, &model.model)?;
    Ok(model)
}

fn variant(field: Field, model: ModelRef, providers: &BTreeMap<String, Provider>) -> Read<ModelRef> {
    let model = ModelRef { variant: field.text("a variant's name")?.into(), ..model }.normalised();
    model_settings(providers, &model).map_err(|problem| field.mistake(problem))?;
    Ok(model)
}

fn system(field: Field) -> Read<String> {
    match field.text("a string")? {
        text if text.len() <= SYSTEM_BYTES => Ok(text.into()),
        text => Err(field.mistake(format!("expected at most {SYSTEM_BYTES} bytes, found {}", text.len()))),
    }
}

fn tool_names(field: Field, tools: &BTreeMap<String, Tool>) -> Read<Vec<String>> {
    let mut names = Vec::new();
    for item in field.items()? {
        let name = item.text("a tool's name")?.to_owned();
        if !tools.contains_key(&name) && name != QUESTION_TOOL {
            return Err(item.mistake(unknown("tool", &name, tools)));
        }
        if names.contains(&name) {
            return Err(item.mistake(format!("expected each tool once, found {name:?} again")));
        }
        names.push(name);
    }
    Ok(names)
}

fn server_names(field: Field, servers: &BTreeMap<String, McpServer>) -> Read<Vec<String>> {
    let mut names = Vec::new();
    for item in field.items()? {
        let name = item.text("an MCP server's name")?.to_owned();
        if !servers.contains_key(&name) {
            let known = list(servers.keys());
            return Err(
                item.mistake(format!("unknown MCP server {name:?}; the [mcp.NAME] sections are [{known}]"))
            );
        }
        if names.contains(&name) {
            return Err(item.mistake(format!("expected each server once, found {name:?} again")));
        }
        names.push(name);
    }
    Ok(names)
}

fn permissions(field: Field) -> Read<Vec<(String, Permission)>> {
    let rule = |field: Field| {
        if !is_portable_name(&field.key.replace('*', "_")) {
            return Err(field.mistake("expected a tool's name, in which \"*\" stands for any text"));
        }
        one_of(PERMISSIONS)(field)
    };
    Ok(field.named(rule)?.into_iter().collect())
}

fn tool(field: Field, servers: &BTreeMap<String, McpServer>) -> Read<Tool> {
    check_name(&field)?;
    if field.key == QUESTION_TOOL {
        return Err(field.mistake("expected another name: this tool is built in"));
    }
    if let Some((server, _)) = field.key.split_once(MCP_SEPARATOR).filter(|it| servers.contains_key(it.0)) {
        return Err(field.mistake(format!("expected another name: this one is for a tool of mcp.{server}")));
    }
    let table = field.table(&[
        "url",
        "headers",
        "description",
        "input_schema",
        "permission",
        "allow_always",
        "idempotent",
        "timeout",
        "max_output_bytes",
    ])?;
    Ok(Tool {
        url: table.required("url", http_url)?,
        headers: table.or("headers", BTreeMap::new(), |all| tool_headers(all, &["idempotency-key"]))?,
        description: table.or("description", String::new(), string)?,
        input_schema: table.or("input_schema", json!({ "type": "object" }), input_schema)?,
        permission: table.or("permission", Permission::Ask, one_of(PERMISSIONS))?,
        allow_always: table.or("allow_always", false, boolean)?,
        idempotent: table.or("idempotent", false, boolean)?,
        timeout: table.or("timeout", Duration::from_secs(60), duration(ANY_PERIOD))?,
        max_output_bytes: max_output_bytes(&table)?,
    })
}

pub fn max_output_bytes(table: &Table) -> Read<usize> {
    table.or("max_output_bytes", 65_536, integer(64..=STEP_RESULT_BYTES))
}

pub fn tool_headers(field: Field, reserved: &[&str]) -> Read<BTreeMap<String, Header>> {
    field.named(|header| {
        let name = header.key.to_ascii_lowercase();
        if name == "traceparent" || name.starts_with("rewake-") || reserved.contains(&name.as_str()) {
            return Err(header.mistake("expected another header: this one is set for each request"));
        }
        Ok(())
    })?;
    models::headers(field)
}

fn input_schema(field: Field) -> Read<Value> {
    let Value::Object(mut keywords) = field.json()? else {
        return Err(field.mistake("expected a JSON Schema as a table, such as { type = \"object\" }"));
    };
    if keywords.entry("type").or_insert("object".into()) != "object" {
        return Err(field.descend("/type").mistake("expected \"object\": models send named arguments"));
    }
    let schema = Value::Object(keywords);
    if let Err(error) = jsonschema::options().offline().build(&schema) {
        let place = field.descend(error.instance_path().as_str());
        return Err(place.mistake(format!("expected a valid JSON Schema: {error}")));
    }
    Ok(schema)
}
