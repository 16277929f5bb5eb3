//! Reads the certificates that the configuration names.

use std::path::Path;

use rewake_config::TlsSettings;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, Server, ServerTlsConfig};

use crate::ServeError;

fn read(key: &str, path: &Path) -> Result<String, ServeError> {
    let unusable = |why: &dyn std::fmt::Display| {
        ServeError::Setup(format!("cannot use tls.{key} {}: {why}", path.display()))
    };
    let bytes = std::fs::read(path).map_err(|error| unusable(&error))?;
    let (pem, _) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    if pem.contains("-----BEGIN") { Ok(pem.into()) } else { Err(unusable(&"it is not PEM")) }
}

fn identity(tls: &TlsSettings) -> Result<Identity, ServeError> {
    Ok(Identity::from_pem(read("cert_file", &tls.cert_file)?, read("key_file", &tls.key_file)?))
}

/// Reads the files as a service does when it starts.
pub fn check_tls(tls: &TlsSettings) -> Result<(), ServeError> {
    server(tls).and(for_calls_to_runners(tls)).map(drop)
}

pub(crate) fn server(tls: &TlsSettings) -> Result<Server, ServeError> {
    let mismatch = |error| ServeError::Setup(format!("cannot use the files in [tls]: {error:?}"));
    Server::builder().tls_config(for_server(tls)?).map_err(mismatch)
}

fn for_server(tls: &TlsSettings) -> Result<ServerTlsConfig, ServeError> {
    let config = ServerTlsConfig::new().identity(identity(tls)?).timeout(std::time::Duration::from_secs(10));
    Ok(match &tls.client_ca_file {
        Some(path) => config.client_ca_root(Certificate::from_pem(read("client_ca_file", path)?)),
        None => config,
    })
}

pub(crate) fn for_calls_to_runners(tls: &TlsSettings) -> Result<ClientTlsConfig, ServeError> {
    let config = ClientTlsConfig::new().identity(identity(tls)?);
    let config = match &tls.ca_file {
        Some(path) => config.ca_certificate(Certificate::from_pem(read("ca_file", path)?)),
        None => config.with_native_roots(),
    };
    Ok(match &tls.runner_name {
        Some(name) => config.domain_name(name),
        None => config,
    })
}
