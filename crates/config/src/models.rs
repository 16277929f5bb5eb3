//! How models are asked. A provider, each of its models and each variant take the same keys, and each of
//! them starts from the one before.

use std::collections::BTreeMap;

pub use rewake_api::Media;
use rewake_api::limits::ID_BYTES;
use serde_json::{Map, Value};

use crate::{
    field::{Field, Read, Table, boolean, integer, number, one_of, string},
    sections::{check_name, variable_name},
};

pub const KEYS: &[&str] = &[
    "context_window",
    "max_output_tokens",
    "temperature",
    "top_p",
    "reasoning_effort",
    "reasoning_budget",
    "accepts",
    "prompt_caching",
    "headers",
    "body",
];
/// Headers that frame the request, which the HTTP client sets.
const RESERVED_HEADERS: [&str; 5] =
    ["connection", "content-length", "content-type", "host", "transfer-encoding"];
const MAX_TOKENS: u32 = 100_000_000;

#[derive(Clone, Debug)]
pub struct Model {
    pub settings: ModelSettings,
    pub variants: BTreeMap<String, ModelSettings>,
}

/// What is unset is left to the provider.
#[derive(Clone, Debug)]
pub struct ModelSettings {
    pub context_window: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    /// In the provider's own words, such as "low" or "high".
    pub reasoning_effort: Option<String>,
    /// Tokens that the model may reason with.
    pub reasoning_budget: Option<u32>,
    /// The kinds of file that the model takes beside text.
    pub accepts: Vec<Media>,
    /// Ask for caching, where the provider needs to be asked.
    pub prompt_caching: bool,
    /// By lower-case name.
    pub headers: BTreeMap<String, Header>,
    /// Fields that are laid over the request's JSON body.
    pub body: Map<String, Value>,
}

/// The value of a request header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Header {
    Text(String),
    /// A secret: `prefix`, then the value of the environment variable.
    Env {
        variable: String,
        prefix: String,
    },
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            context_window: None,
            max_output_tokens: None,
            temperature: None,
            top_p: None,
            reasoning_effort: None,
            reasoning_budget: None,
            accepts: vec![Media::Image, Media::Pdf],
            prompt_caching: true,
            headers: BTreeMap::new(),
            body: Map::new(),
        }
    }
}

pub fn check_model_name(field: &Field, name: &str) -> Read<()> {
    if name.is_empty() || name.len() > ID_BYTES || name.contains(char::is_control) {
        let expected =
            format!("expected a model name of at most {ID_BYTES} bytes, with no control character");
        return Err(field.mistake(expected));
    }
    Ok(())
}

pub fn model(field: Field, provider: &ModelSettings) -> Read<Model> {
    check_model_name(&field, field.key)?;
    let table = field.table(&[KEYS, &["variants"]].concat())?;
    let own = settings(&table, provider)?;
    let variant = |field: Field| {
        check_name(&field)?;
        if field.key == "default" {
            return Err(field.mistake("expected another name: the model's own settings are its default"));
        }
        settings(&field.table(KEYS)?, &own)
    };
    Ok(Model { variants: table.or("variants", BTreeMap::new(), |all| all.named(variant))?, settings: own })
}

pub fn settings(table: &Table, base: &ModelSettings) -> Read<ModelSettings> {
    let base = base.clone();
    let kinds = |field: Field| {
        field.items()?.map(|it| one_of(&[("image", Media::Image), ("pdf", Media::Pdf)])(it)).collect()
    };
    let context_window = table.optional("context_window", integer(256..=MAX_TOKENS))?.or(base.context_window);
    let most_output = context_window.map_or(MAX_TOKENS, |window| window - 1);
    Ok(ModelSettings {
        context_window,
        max_output_tokens: table
            .optional("max_output_tokens", integer(1..=most_output))?
            .or(base.max_output_tokens),
        temperature: table.optional("temperature", number(0.0..=2.0))?.or(base.temperature),
        top_p: table.optional("top_p", number(0.0..=1.0))?.or(base.top_p),
        reasoning_effort: table.optional("reasoning_effort", string)?.or(base.reasoning_effort),
        reasoning_budget: table
            .optional("reasoning_budget", integer(1..=MAX_TOKENS))?
            .or(base.reasoning_budget),
        accepts: table.or("accepts", base.accepts, kinds)?,
        prompt_caching: table.or("prompt_caching", base.prompt_caching, boolean)?,
        headers: base.headers.into_iter().chain(table.or("headers", BTreeMap::new(), headers)?).collect(),
        body: base.body.into_iter().chain(table.or("body", Map::new(), body)?).collect(),
    })
}

fn body(field: Field) -> Read<Map<String, Value>> {
    match field.json()? {
        Value::Object(fields) if !fields.contains_key("stream") => Ok(fields),
        Value::Object(_) => {
            Err(field.descend("/stream").mistake("expected no such field: replies always stream"))
        }
        _ => Err(field.mistake("expected a table")),
    }
}

pub fn headers(field: Field) -> Read<BTreeMap<String, Header>> {
    Ok(field.named(header)?.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect())
}

fn header(field: Field) -> Read<Header> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if field.key.is_empty() || !field.key.bytes().all(is_token) {
        return Err(field.mistake("expected the name of an HTTP header"));
    }
    if RESERVED_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(field.key)) {
        return Err(field.mistake("expected another header: this one is set for each request"));
    }
    if field.json()?.is_object() {
        let table = field.table(&["env", "prefix"])?;
        let (variable, prefix) =
            (table.required("env", variable_name)?, table.or("prefix", String::new(), header_text)?);
        return Ok(Header::Env { variable, prefix });
    }
    header_text(field).map(Header::Text)
}

fn header_text(field: Field) -> Read<String> {
    let text = field.text("a string, or { env = \"NAME\" } for a secret")?;
    if !text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(field.mistake("expected printable ASCII"));
    }
    Ok(text.into())
}
