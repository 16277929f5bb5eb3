//! Who calls, and how the connection is protected.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rewake_api::check_id;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::Interceptor,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};

use crate::{exit::Exit, input};

/// There is no flag for the key, since other users can read a command line.
pub const KEY_VARIABLE: &str = "REWAKE_API_KEY";
pub const TENANT_VARIABLE: &str = "REWAKE_TENANT";
pub const HEADING: &str = "Credentials (the API key is read from REWAKE_API_KEY)";
const TLS_HEADING: &str = "For an https:// URL";

#[derive(clap::Args)]
pub struct Credentials {
    /// Whom you act for. It is recorded with each change
    #[arg(long, value_name = "NAME", env = "REWAKE_ACTOR", help_heading = HEADING)]
    actor: Option<String>,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Default, clap::Args)]
pub struct Certificates {
    /// The authority that signed the service's certificate, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", env = "REWAKE_CA_FILE", help_heading = TLS_HEADING)]
    ca_file: Option<PathBuf>,
    /// Your certificate, as PEM, for a service that asks for one
    #[arg(long, value_name = "FILE", env = "REWAKE_CERT_FILE", help_heading = TLS_HEADING)]
    #[arg(requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// That certificate's private key, as PEM
    #[arg(long, value_name = "FILE", env = "REWAKE_KEY_FILE", help_heading = TLS_HEADING)]
    #[arg(requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl Credentials {
    pub fn metadata(&self, tenant: Option<&str>) -> Result<Metadata> {
        let actor = self.actor.as_deref().filter(|actor| !actor.is_empty());
        Ok(Metadata {
            authorization: authorization()?,
            actor: actor.map(|actor| encoded("--actor", actor)).transpose()?,
            tenant: tenant.map(|tenant| encoded("--tenant", tenant)).transpose()?,
        })
    }
}

impl Certificates {
    /// Turns TLS on for an https:// endpoint.
    pub fn protect(&self, endpoint: Endpoint) -> Result<Endpoint> {
        if endpoint.uri().scheme_str() != Some("https") {
            // Whoever names a certificate does not expect the key to travel in the clear.
            Exit::Usage.unless(
                self.ca_file.is_none() && self.cert_file.is_none(),
                "--ca-file, --cert-file and --key-file need an https:// URL",
            )?;
            return Ok(endpoint);
        }
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let mut tls = ClientTlsConfig::new().domain_name(host);
        tls = match &self.ca_file {
            Some(path) => tls.ca_certificate(Certificate::from_pem(input::pem("--ca-file", path)?)),
            None => tls.with_native_roots(),
        };
        if let (Some(cert), Some(key)) = (&self.cert_file, &self.key_file) {
            let (cert, key) = (input::pem("--cert-file", cert)?, input::pem("--key-file", key)?);
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        endpoint.tls_config(tls).context("cannot set up TLS: check --ca-file, --cert-file and --key-file")
    }

    /// The files, each with its flag and its variable.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
        [
            ("--ca-file", "REWAKE_CA_FILE", &self.ca_file),
            ("--cert-file", "REWAKE_CERT_FILE", &self.cert_file),
            ("--key-file", "REWAKE_KEY_FILE", &self.key_file),
        ]
        .into_iter()
        .filter_map(|(flag, variable, path)| Some((flag, variable, path.as_ref()?.to_str()?)))
    }
}

/// The flag, or else the variable. An empty variable is an unset one, while an empty flag is a mistake.
pub fn named_tenant(flag: Option<&str>) -> Option<String> {
    let variable = || env::var_os(TENANT_VARIABLE).filter(|tenant| !tenant.is_empty());
    flag.map(String::from).or_else(|| Some(variable()?.to_string_lossy().into()))
}

fn encoded(flag: &str, name: &str) -> Result<AsciiMetadataValue> {
    let name = check_id(flag, name).map_err(|error| Exit::Usage.because(error))?;
    Ok(utf8_percent_encode(name, NON_ALPHANUMERIC).to_string().parse()?)
}

fn authorization() -> Result<Option<AsciiMetadataValue>> {
    let key = env::var_os(KEY_VARIABLE).unwrap_or_default();
    let key = key.to_string_lossy();
    // A key that comes from a file often ends with a newline.
    let key = key.trim();
    if key.is_empty() {
        return Ok(None);
    }
    Exit::Usage.unless(
        key.bytes().all(|byte| byte.is_ascii_graphic()),
        format!("{KEY_VARIABLE} has a character that no key has"),
    )?;
    let mut value: AsciiMetadataValue = format!("Bearer {key}").parse()?;
    value.set_sensitive(true);
    Ok(Some(value))
}

/// What goes with every call.
#[derive(Clone, Default)]
pub struct Metadata {
    authorization: Option<AsciiMetadataValue>,
    actor: Option<AsciiMetadataValue>,
    tenant: Option<AsciiMetadataValue>,
}

impl Metadata {
    pub fn has_key(&self) -> bool {
        self.authorization.is_some()
    }
}

impl Interceptor for Metadata {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let Self { authorization, actor, tenant } = &*self;
        for (name, value) in
            [("authorization", authorization), ("rewake-actor", actor), ("rewake-tenant", tenant)]
        {
            if let Some(value) = value {
                request.metadata_mut().insert(name, value.clone());
            }
        }
        Ok(request)
    }
}
