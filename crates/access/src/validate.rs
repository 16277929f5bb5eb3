//! Checks of request fields. Each error names its field.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::Timestamp;
use rewake_api::{
    QUESTION_TOOL, SKILL_TOOL, TASK_TOOL, check_id, is_portable_name,
    limits::{NAME_BYTES, SCHEMA_BYTES, SYSTEM_BYTES},
    v1::{self, Error, ErrorReason},
};
use rewake_config::{AdmissionSettings, Agent, Config, MCP_SEPARATOR, Schema};
use rewake_session::{Seq, TenantId};
use serde_json::Value;

const MAX_MENTIONS: usize = 1000;
const MAX_SKILLS: usize = 16;
const SKILLS_BYTES: usize = 512 * 1024;
const MAX_CLIENT_TOOLS: usize = 128;
const CLIENT_TOOLS_BYTES: usize = 512 * 1024;
const LINE_BYTES: usize = 256;
const MAP_ENTRIES: usize = 64;
/// All keys and values of one map. The context travels in tools' request headers.
const MAP_BYTES: usize = 4096;

pub fn invalid(message: impl Into<String>) -> Error {
    ErrorReason::InvalidArgument.because(message)
}

pub fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<(), Error> {
    if size > limit {
        return Err(
            ErrorReason::TooLarge.because(format!("{field} has {size} {unit}, and the limit is {limit}"))
        );
    }
    Ok(())
}

/// Adds to an error the name of the setting that is its limit.
pub fn set_by(setting: &str) -> impl Fn(Error) -> Error {
    move |error| error.reason().because(format!("{error} ({setting})"))
}

pub fn optional_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() { Ok(()) } else { check_id(field, id).map(drop) }
}

pub fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E, Error> {
    E::try_from(value).map_err(|_| invalid(format!("{field} has the unknown value {value}")))
}

/// For a filter, where the unspecified value lets everything through.
pub fn known_or_any<E: TryFrom<i32>>(field: &str, value: i32) -> Result<Option<E>, Error> {
    (value != 0).then(|| known(field, value)).transpose()
}

pub fn text_map(field: &str, map: &BTreeMap<String, String>) -> Result<(), Error> {
    at_most(field, map.len(), MAP_ENTRIES, "entries")?;
    at_most(field, map.iter().map(|(key, value)| key.len() + value.len()).sum(), MAP_BYTES, "bytes")?;
    for (key, value) in map {
        check_id(&format!("a key of {field}"), key)?;
        if value.contains('\0') {
            return Err(invalid(format!("{field}[{key:?}] must not contain U+0000")));
        }
    }
    Ok(())
}

pub fn model(
    config: &Config,
    tenant: &TenantId,
    model: Option<v1::ModelRef>,
) -> Result<Option<v1::ModelRef>, Error> {
    let Some(model) = model else { return Ok(None) };
    check_id("model.provider", &model.provider)?;
    check_id("model.model", &model.model)?;
    optional_id("model.variant", &model.variant)?;
    let model = model.normalised();
    config.model(&model)?;
    config
        .tenants
        .check_model(tenant.as_str(), &model)
        .map_err(|why| ErrorReason::UnknownModel.because(why))?;
    Ok(Some(model))
}

pub fn one_line(field: &str, text: &str) -> Result<(), Error> {
    at_most(field, text.len(), LINE_BYTES, "bytes")?;
    let is_one_line = !text.contains(char::is_control);
    is_one_line
        .then_some(())
        .ok_or_else(|| invalid(format!("{field} must be one line, with no control character")))
}

pub fn instructions(instructions: &str) -> Result<(), Error> {
    at_most("instructions", instructions.len(), SYSTEM_BYTES, "bytes")
}

/// Checks a prompt whose files have given up their content.
pub fn prompt(prompt: &v1::Prompt, limits: &AdmissionSettings) -> Result<(), Error> {
    if prompt.text.is_empty() && prompt.files.is_empty() && prompt.skills.is_empty() {
        return Err(invalid("prompt needs text or a file, or a skill to load"));
    }
    at_most("prompt", prompt.encoded_len(), limits.max_prompt_bytes, "bytes")
        .map_err(set_by("max_prompt_bytes"))?;
    at_most("prompt.agent_mentions", prompt.agent_mentions.len(), MAX_MENTIONS, "entries")?;
    at_most("prompt.skills", prompt.skills.len(), MAX_SKILLS, "entries")?;
    if !prompt.output_schema.is_empty() {
        schema("prompt.output_schema", &prompt.output_schema, limits)?;
    }
    Ok(())
}

/// The skills that a prompt names, each once.
pub fn skills(agent: &Agent, names: &[String]) -> Result<Vec<v1::LoadedSkill>, Error> {
    let mut loaded = Vec::new();
    for (index, name) in names.iter().enumerate().filter(|(index, name)| !names[..*index].contains(name)) {
        let field = format!("prompt.skills[{index}]");
        let skill = agent.skills.load(check_id(&field, name)?);
        // It names no other skill, since an end user may read it.
        loaded.push(skill.map_err(|_| invalid(format!("{field}: there is no skill {name:?}")))?);
    }
    at_most("prompt.skills", loaded.iter().map(Message::encoded_len).sum(), SKILLS_BYTES, "bytes of text")?;
    Ok(loaded)
}

fn schema(field: &str, text: &str, limits: &AdmissionSettings) -> Result<Value, Error> {
    at_most(field, text.len(), SCHEMA_BYTES, "bytes")?;
    let value =
        serde_json::from_str(text).map_err(|error| invalid(format!("{field} is not JSON: {error}")))?;
    at_most(field, depth(&value), limits.max_json_depth, "levels of nesting")
        .map_err(set_by("max_json_depth"))?;
    Schema::parse(text).map_err(|problem| invalid(format!("{field} {problem}")))?;
    Ok(value)
}

/// The parser refuses more than 128 levels, which bounds this recursion.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Returns the tools as they are stored, each with a schema.
pub fn client_tools(config: &Config, tools: Vec<v1::ClientTool>) -> Result<Vec<v1::ClientTool>, Error> {
    let is_taken = |name: &str| config.tools.contains_key(name);
    declared_tools(config, "client_tools", tools, |field, name, is_repeat| {
        match is_repeat || is_taken(name) {
            true => Err(invalid(format!("{field}.name is the name of another tool"))),
            false => Ok(()),
        }
    })
}

/// The same for a worker's. No agent that lists its pool may have a tool of the same name.
pub fn worker(config: &Config, worker: v1::Worker) -> Result<v1::Worker, Error> {
    let v1::Worker { pool, tools } = worker;
    portable_name("worker.pool", &pool)?;
    if tools.is_empty() {
        return Err(invalid("worker.tools must have a tool"));
    }
    let has = |agent: &Agent, name: &str| {
        let server = name.split_once(MCP_SEPARATOR).map(|(server, _)| server);
        agent.tools.iter().any(|tool| tool == name)
            || agent.mcp.iter().any(|listed| Some(listed.as_str()) == server)
            || (name == SKILL_TOOL && !agent.skills.is_empty())
            || (name == TASK_TOOL && !agent.subagents.is_empty())
    };
    let tools = declared_tools(config, "worker.tools", tools, |_, name, is_repeat| {
        let clash =
            match config.agents.iter().find(|(_, agent)| agent.pools.contains(&pool) && has(agent, name)) {
                Some((agent, _)) => {
                    format!("the agent {agent:?} lists the pool {pool:?}, and has a tool {name:?} of its own")
                }
                None if is_repeat => {
                    format!("{name:?} is the name of a built-in tool, or of two of the worker's")
                }
                None => return Ok(()),
            };
        Err(ErrorReason::ToolNameClash.because(clash))
    })?;
    Ok(v1::Worker { pool, tools })
}

pub fn portable_name(field: &str, name: &str) -> Result<(), Error> {
    let expected = || invalid(format!("{field} must be 1 to {NAME_BYTES} ASCII letters, digits, _ and -"));
    is_portable_name(name).then_some(()).ok_or_else(expected)
}

/// `check_name` gets each tool's field and name, and whether that name has come before or is built in.
fn declared_tools(
    config: &Config,
    list: &str,
    mut tools: Vec<v1::ClientTool>,
    check_name: impl Fn(&str, &str, bool) -> Result<(), Error>,
) -> Result<Vec<v1::ClientTool>, Error> {
    at_most(list, tools.len(), MAX_CLIENT_TOOLS, "entries")?;
    at_most(list, tools.iter().map(Message::encoded_len).sum(), CLIENT_TOOLS_BYTES, "bytes")?;
    let mut names = std::collections::HashSet::from([QUESTION_TOOL]);
    for (index, v1::ClientTool { name, input_schema, .. }) in tools.iter_mut().enumerate() {
        let (field, name) = (format!("{list}[{index}]"), name.as_str());
        portable_name(&format!("{field}.name"), name)?;
        check_name(&field, name, !names.insert(name))?;
        if input_schema.is_empty() {
            *input_schema = r#"{"type":"object"}"#.into();
        }
        if schema(&format!("{field}.input_schema"), input_schema, &config.admission)?["type"] != "object" {
            return Err(invalid(format!("{field}.input_schema must have the type \"object\"")));
        }
    }
    Ok(tools)
}

/// What names a budget: its scope, id and period.
pub fn budget_key(budget: Option<v1::Budget>) -> Result<v1::Budget, Error> {
    let budget = budget.ok_or_else(|| invalid("budget is required"))?;
    known::<v1::BudgetPeriod>("budget.period", budget.period)?;
    match known("budget.scope", budget.scope)? {
        v1::BudgetScope::Unspecified => return Err(invalid("budget.scope is required")),
        v1::BudgetScope::Session | v1::BudgetScope::Subject => drop(check_id("budget.id", &budget.id)?),
        _ if !budget.id.is_empty() => return Err(invalid("budget.id must be empty for this scope")),
        v1::BudgetScope::EachSubject | v1::BudgetScope::Tenant => {}
    }
    Ok(budget)
}

pub fn budget_limits(budget: &v1::Budget) -> Result<(), Error> {
    let is_number =
        |digits: &str| (1..=18).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_digit());
    if !budget.cost.is_empty() && !budget.cost.splitn(2, '.').all(is_number) {
        return Err(invalid(
            "budget.cost must be a decimal such as \"12.50\", with no sign, comma or currency",
        ));
    }
    match budget.tokens {
        Some(..0) => Err(invalid("budget.tokens must not be negative")),
        None if budget.cost.is_empty() => Err(invalid("budget needs tokens or cost")),
        _ => Ok(()),
    }
}

/// A position in a log that reaches `end`.
pub fn cursor(after_seq: i64, end: Seq) -> Result<Seq, Error> {
    if after_seq < 0 {
        return Err(invalid("after_seq must not be negative"));
    }
    if after_seq > end.0 {
        let message = format!("after_seq is {after_seq}, and the session's last event is {end}");
        return Err(ErrorReason::CursorOutOfRange.because(message));
    }
    Ok(Seq(after_seq))
}

pub fn time(field: &str, time: Option<Timestamp>) -> Result<Option<Timestamp>, Error> {
    /// The years 1 to 9999, which a protobuf timestamp may hold.
    const SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    match time {
        Some(time) if !SECONDS.contains(&time.seconds) => {
            Err(invalid(format!("{field} is not a valid time")))
        }
        time => Ok(time),
    }
}
