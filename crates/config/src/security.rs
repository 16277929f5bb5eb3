//! Who may call, and how connections are protected.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};
use url::Url;

use crate::values::parsed;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthSettings {
    /// Whether calls need an API key, and runners their token.
    pub required: bool,
}

/// PEM files. A service shows its certificate to those who call it, and to the runners that it calls.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Who signed the runners' certificates, if not one of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// If set, callers must show a certificate that this authority signed.
    pub client_ca_file: Option<PathBuf>,
    /// The name in the runners' certificates, if it is not the host that they advertise.
    pub runner_name: Option<String>,
}

struct Origin(String);

impl<'a> Deserialize<'a> for Origin {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "an origin such as \"https://app.example.com\", with no path and no wildcard";
        let is_plain =
            |url: &Url| url.origin().is_tuple() && url.path() == "/" && !url.as_str().contains('*');
        let url = parsed(from, EXPECTED, |text| Url::parse(text).ok().filter(is_plain))?;
        Ok(Self(url.origin().ascii_serialization()))
    }
}

pub fn origins<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::deserialize(from)?.into_iter().map(|Origin(origin)| origin).collect())
}
