//! Who may call, and how connections are protected.

use std::path::PathBuf;

use url::Url;

use crate::field::{Field, Read, boolean, string};

#[derive(Clone, Debug, Default)]
pub struct AuthSettings {
    /// Whether calls need an API key, and runners their token.
    pub required: bool,
}

/// PEM files. A service shows its certificate to those who call it, and to the runners that it calls.
#[derive(Clone, Debug)]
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

pub fn auth(field: Field) -> Read<AuthSettings> {
    Ok(AuthSettings { required: field.table(&["required"])?.required("required", boolean)? })
}

pub fn tls(field: Field) -> Read<TlsSettings> {
    let table = field.table(&["cert_file", "key_file", "ca_file", "client_ca_file", "runner_name"])?;
    let path = |field: Field| field.text("a file's path").map(PathBuf::from);
    Ok(TlsSettings {
        cert_file: table.required("cert_file", path)?,
        key_file: table.required("key_file", path)?,
        ca_file: table.optional("ca_file", path)?,
        client_ca_file: table.optional("client_ca_file", path)?,
        runner_name: table.optional("runner_name", string)?,
    })
}

pub fn origins(field: Field) -> Read<Vec<String>> {
    const EXPECTED: &str = "an origin such as \"https://app.example.com\", with no path and no wildcard";
    let origin = |item: Field| {
        let is_plain =
            |url: &Url| url.origin().is_tuple() && url.path() == "/" && !url.as_str().contains('*');
        let url = Url::parse(item.text(EXPECTED)?).ok().filter(is_plain);
        url.map(|url| url.origin().ascii_serialization())
            .ok_or_else(|| item.mistake(format!("expected {EXPECTED}")))
    };
    field.items()?.map(origin).collect()
}
