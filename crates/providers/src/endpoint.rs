//! One configured provider: where it is, its secrets, and how its failures are worded.

use std::{collections::HashMap, iter, time::Duration};

use reqwest::{
    Client, Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use rewake_api::v1::{ErrorReason, Usage};
use rewake_config::{Api, Header, ModelSettings, Provider};
use rewake_outbound::{Clients, Secrets};

use crate::{
    dialect::Vendor,
    failure::{Failure, Fault},
    format::Format,
    formats,
};

pub(crate) struct Endpoint {
    pub format: &'static dyn Format,
    pub api: Api,
    pub vendor: Vendor,
    pub url: Url,
    pub client: Client,
    pub idle_timeout: Duration,
    pub secrets: Secrets,
    name: String,
    key_variable: Option<String>,
    /// The values of the variables that the provider's settings name, where they have one.
    environment: HashMap<String, String>,
}

impl Endpoint {
    /// The error completes a sentence that begins with the provider's name.
    pub fn new(
        name: &str,
        provider: &Provider,
        clients: &mut Clients,
        value_of: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let format = formats::of(provider.api);
        let mut url = provider.base_url.clone();
        url.set_path(&format.path(provider.base_url.path().trim_end_matches('/')));

        let models =
            provider.models.values().flat_map(|it| iter::once(&it.settings).chain(it.variants.values()));
        let variables = models.chain([&provider.defaults]).flat_map(secret_variables);
        let environment: HashMap<_, _> = variables
            .chain(provider.api_key_env.as_deref())
            .filter_map(|variable| Some((variable.to_owned(), value_of(variable)?.trim().to_owned())))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let in_url =
            url.query_pairs().map(|(_, value)| value.into_owned()).chain(url.password().map(String::from));
        let mut secrets = Secrets::default();
        environment.values().cloned().chain(in_url).for_each(|secret| secrets.add(&secret));
        Ok(Self {
            format,
            api: provider.api,
            vendor: Vendor::at(&url),
            client: clients.get(&url)?,
            url,
            idle_timeout: provider.idle_timeout,
            name: name.into(),
            key_variable: provider.api_key_env.clone(),
            environment,
            secrets,
        })
    }

    pub fn headers(&self, settings: &ModelSettings) -> Result<HeaderMap, Fault> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        for (name, value) in self.format.fixed_headers() {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if let Some(variable) = &self.key_variable {
            let (name, value) = self.format.key_header(self.secret(variable)?);
            headers.insert(name, sensitive(value, variable)?);
        }
        for (name, header) in &settings.headers {
            let invalid = || Fault::new(ErrorReason::Internal, format!("the header {name:?} cannot be sent"));
            let value = match header {
                Header::Text(text) => HeaderValue::try_from(text).map_err(|_| invalid())?,
                Header::Env { variable, prefix } => {
                    sensitive(format!("{prefix}{}", self.secret(variable)?), variable)?
                }
            };
            headers
                .try_insert(HeaderName::try_from(name).map_err(|_| invalid())?, value)
                .map_err(|_| invalid())?;
        }
        Ok(headers)
    }

    fn secret(&self, variable: &str) -> Result<&str, Fault> {
        self.environment.get(variable).map(String::as_str).ok_or_else(|| unusable(variable))
    }

    /// The URL without the places where credentials can be.
    pub fn public_url(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    /// Tells where the key came from that the provider refused.
    pub fn advise(&self, mut fault: Fault, settings: &ModelSettings) -> Fault {
        if fault.reason == ErrorReason::ModelUnauthorized {
            let variables: Vec<_> =
                self.key_variable.as_deref().into_iter().chain(secret_variables(settings)).collect();
            fault.detail += &if variables.is_empty() {
                " (no key was sent: set api_key_env)".into()
            } else {
                format!(" (check the environment variable {} where the runner runs)", variables.join(" and "))
            };
        }
        fault
    }

    pub fn failure(&self, fault: Fault, usage: Option<Usage>, request_id: &str) -> Failure {
        Failure {
            error: fault.reason.because(format!(
                "provider {:?}: {}",
                self.name,
                self.secrets.hide(fault.detail)
            )),
            retry: fault.retry,
            blame: fault.blame,
            usage,
            request_id: self.secrets.hide(request_id.into()),
        }
    }
}

fn secret_variables(settings: &ModelSettings) -> impl Iterator<Item = &str> {
    settings.headers.values().filter_map(|header| match header {
        Header::Env { variable, .. } => Some(variable.as_str()),
        Header::Text(_) => None,
    })
}

fn sensitive(value: String, variable: &str) -> Result<HeaderValue, Fault> {
    let mut value = HeaderValue::try_from(value).map_err(|_| unusable(variable))?;
    value.set_sensitive(true);
    Ok(value)
}

fn unusable(variable: &str) -> Fault {
    let detail = format!(
        "the key is unset, empty or malformed (check the environment variable {variable} where the runner runs)"
    );
    Fault::new(ErrorReason::ModelUnauthorized, detail)
}
