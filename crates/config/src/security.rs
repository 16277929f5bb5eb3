//! Who may call, and how connections are protected.

use std::{collections::BTreeMap, path::PathBuf};

use rewake_api::check_id;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use crate::{
    mistake::{Mistake, Place, Read, ensure},
    values::{check_name, http_url, parsed},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthSettings {
    /// Whether calls need an API key, and runners their token.
    pub required: bool,
    /// The identity providers whose tokens end users may show.
    #[serde(default)]
    pub issuers: BTreeMap<String, Issuer>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub issuer: String,
    pub audience: String,
    #[serde(deserialize_with = "http_url")]
    pub jwks_url: Url,
    pub tenant: String,
    #[serde(default = "usual_claim")]
    pub subject_claim: String,
    /// Keeps its users apart from those of the tenant's other issuers.
    #[serde(default)]
    pub subject_prefix: String,
    #[serde(default = "default_agent")]
    pub agents: Vec<String>,
}

fn usual_claim() -> String {
    "sub".into()
}

fn default_agent() -> Vec<String> {
    vec!["default".into()]
}

impl AuthSettings {
    pub(crate) fn checked(self) -> Read<Self> {
        ensure(self.required || self.issuers.is_empty(), "expected true, or the issuers would guard nothing")
            .at("required")?;
        for (index, (name, issuer)) in self.issuers.iter().enumerate() {
            check_name(name).and(issuer.check(self.issuers.values().take(index))).at(name).at("issuers")?;
        }
        Ok(self)
    }
}

impl Issuer {
    fn check<'a>(&self, earlier: impl Iterator<Item = &'a Self>) -> Read<()> {
        let is_loopback = match self.jwks_url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let expected = "expected https://, since whoever can change these keys can be any user";
        ensure(self.jwks_url.scheme() == "https" || is_loopback, expected).at("jwks_url")?;
        check_id("it", &self.tenant).map_err(|error| Mistake::new(error.message)).at("tenant")?;
        ensure(!self.agents.is_empty(), "expected at least one agent").at("agents")?;
        for (key, value) in
            [("issuer", &self.issuer), ("audience", &self.audience), ("subject_claim", &self.subject_claim)]
        {
            ensure(!value.is_empty(), "expected some text").at(key)?;
        }
        for other in earlier {
            let is_same = (&other.issuer, &other.audience) == (&self.issuer, &self.audience);
            ensure(!is_same, "expected another issuer or audience: an earlier section has both")?;
            let (ours, theirs) = (&self.subject_prefix, &other.subject_prefix);
            let may_collide = other.issuer != self.issuer
                && other.tenant == self.tenant
                && (ours.starts_with(theirs) || theirs.starts_with(ours));
            ensure(
                !may_collide,
                "expected each issuer of one tenant to have a subject_prefix that starts no other's",
            )?;
        }
        Ok(())
    }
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
