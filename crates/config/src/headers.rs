//! Request headers, whose values are text or secrets.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::{
    mistake::{Place, Read, ensure},
    values::VariableName,
};

/// Headers that frame the request, which the HTTP client sets.
const FRAMING: [&str; 5] = ["connection", "content-length", "content-type", "host", "transfer-encoding"];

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

pub type Headers = BTreeMap<String, Header>;

impl Header {
    /// Checks the part that is written out.
    pub(crate) fn check_text(&self, check: impl Fn(&str) -> Read<()>) -> Read<()> {
        match self {
            Self::Text(text) => check(text),
            Self::Env { prefix, .. } => check(prefix).at("prefix"),
        }
    }
}

/// Gives the headers by lower-case name.
pub fn checked(headers: Headers, is_reserved: impl Fn(&str) -> bool) -> Read<Headers> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let is_printable = |byte: u8| byte == b' ' || byte.is_ascii_graphic();
    let check = |name: String, value: Header| {
        ensure(!name.is_empty() && name.bytes().all(is_token), "expected the name of an HTTP header")?;
        let is_free = !FRAMING.contains(&&*name) && !is_reserved(&name);
        ensure(is_free, "expected another header: this one is set for each request")?;
        value.check_text(|text| ensure(text.bytes().all(is_printable), "expected printable ASCII"))?;
        Ok((name, value))
    };
    headers.into_iter().map(|(name, value)| check(name.to_ascii_lowercase(), value).at(&name)).collect()
}

impl<'a> Deserialize<'a> for Header {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrSecret)
    }
}

/// An untagged enum would lose the reason why neither form fits.
struct TextOrSecret;

impl<'a> Visitor<'a> for TextOrSecret {
    type Value = Header;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string, or { env = \"NAME\" } for a secret")
    }

    fn visit_str<E>(self, text: &str) -> Result<Header, E> {
        Ok(Header::Text(text.into()))
    }

    fn visit_map<M: MapAccess<'a>>(self, keys: M) -> Result<Header, M::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Secret {
            env: VariableName,
            #[serde(default)]
            prefix: String,
        }
        let Secret { env, prefix } = Secret::deserialize(MapAccessDeserializer::new(keys))?;
        Ok(Header::Env { variable: env.0, prefix })
    }
}
