//! Calls that outlast a restart of the service.

use std::{
    env,
    error::Error,
    iter,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use parking_lot::Mutex;
use rewake_api::{
    reason_of,
    v1::{ErrorReason, admission_client::AdmissionClient, recovery_client::RecoveryClient},
};
use tonic::{
    Code, Response, Status,
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use super::credentials::{
    Certificates, Credentials, HEADING, KEY_VARIABLE, Metadata, TENANT_VARIABLE, named_tenant,
};
use crate::{exit::Exit, output::note, visible::shell_word};

/// A service that has never answered is more likely a wrong URL than a restart.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// Likewise for a rate limit that has let no call through yet.
const FIRST_RATE_PATIENCE: Duration = Duration::from_secs(15);
pub(super) const PATIENCE: Duration = Duration::from_secs(5 * 60);
pub(super) const FIRST_DELAY: Duration = Duration::from_millis(50);
pub(super) const MAX_DELAY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Pings find a peer that froze or vanished without closing the connection.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const CLIENT_CERTIFICATE: &str = "If it asks for a client certificate, check --cert-file and --key-file";
const ADMISSION_URL: &str = "http://127.0.0.1:7400";
const RECOVERY_URL: &str = "http://127.0.0.1:7402";

pub type Admission = AdmissionClient<InterceptedService<Channel, Metadata>>;

#[derive(clap::Args)]
pub struct Target {
    /// Where Admission listens
    #[arg(long, env = "REWAKE_URL", default_value = ADMISSION_URL, hide_env_values = true)]
    url: String,
    /// The tenant to act in. Another than the key's own takes the scope any-tenant [env: REWAKE_TENANT]
    #[arg(long, value_name = "NAME", help_heading = HEADING, value_parser = NonEmptyStringValueParser::new())]
    pub tenant: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Target {
    pub fn connection(&self) -> Result<Connection> {
        let connection = Connection::open(&self.url, ADMISSION, &self.credentials.certificates)?;
        let metadata = self.credentials.metadata(named_tenant(self.tenant.as_deref()).as_deref())?;
        Ok(Connection { metadata, flags: self.flags(), ..connection })
    }

    /// What another command in the same environment needs to reach the same service.
    fn flags(&self) -> String {
        let is_default = self.url == ADMISSION_URL && env::var_os(ADMISSION.variable).is_none();
        let url = (!is_default).then_some((ADMISSION.flag, ADMISSION.variable, self.url.as_str()));
        let tenant = self.tenant.as_deref().map(|tenant| ("--tenant", TENANT_VARIABLE, tenant));
        (url.into_iter().chain(tenant).chain(self.credentials.certificates.files()))
            .filter(|(_, variable, value)| env::var(variable).as_deref() != Ok(value))
            .map(|(flag, _, value)| format!(" {flag} {}", shell_word(value)))
            .collect()
    }
}

#[derive(clap::Args)]
pub struct RecoveryTarget {
    /// Where Recovery listens
    #[arg(long, value_name = "URL", env = "REWAKE_RECOVERY_URL", hide_env_values = true)]
    #[arg(default_value = RECOVERY_URL)]
    recovery_url: String,
    #[command(flatten)]
    credentials: Credentials,
}

impl RecoveryTarget {
    pub fn connection(&self) -> Result<Connection> {
        let connection = Connection::open(&self.recovery_url, RECOVERY, &self.credentials.certificates)?;
        Ok(Connection { metadata: self.credentials.metadata(None)?, ..connection })
    }
}

/// Both services, for a program that has no key of its own.
#[derive(clap::Args)]
pub struct Services {
    /// Where Admission listens
    #[arg(long, env = "REWAKE_URL", default_value = ADMISSION_URL, hide_env_values = true)]
    url: String,
    /// Where Recovery listens
    #[arg(long, value_name = "URL", env = "REWAKE_RECOVERY_URL", hide_env_values = true)]
    #[arg(default_value = RECOVERY_URL)]
    recovery_url: String,
    #[command(flatten)]
    certificates: Certificates,
}

impl Services {
    pub fn at(url: String, recovery_url: String) -> Self {
        Self { url, recovery_url, certificates: Certificates::default() }
    }

    pub fn admission(&self) -> Result<Connection> {
        Connection::open(&self.url, ADMISSION, &self.certificates)
    }

    pub fn recovery(&self) -> Result<Connection> {
        Connection::open(&self.recovery_url, RECOVERY, &self.certificates)
    }
}

/// How errors name a service and the settings that point at it.
#[derive(Clone, Copy)]
struct Peer {
    name: &'static str,
    flag: &'static str,
    variable: &'static str,
}

const ADMISSION: Peer = Peer { name: "Admission", flag: "--url", variable: "REWAKE_URL" };
const RECOVERY: Peer = Peer { name: "Recovery", flag: "--recovery-url", variable: "REWAKE_RECOVERY_URL" };

pub struct Connection {
    peer: Peer,
    url: String,
    channel: Channel,
    metadata: Metadata,
    flags: String,
    has_answered: AtomicBool,
    outage: Mutex<Option<Outage>>,
}

#[derive(Clone, Copy)]
struct Outage {
    start: Instant,
    delay: Duration,
}

impl Connection {
    /// Connects to Admission on the first call, with no credentials.
    pub fn to(url: &str) -> Result<Self> {
        Self::open(url, ADMISSION, &Certificates::default())
    }

    fn open(url: &str, peer: Peer, certificates: &Certificates) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let is_plain = |endpoint: &Endpoint| {
            let uri = endpoint.uri();
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.path() == "/" && !url.contains('@')
        };
        let Some(endpoint) = Endpoint::from_shared(url.clone()).ok().filter(is_plain) else {
            let Peer { flag, variable, .. } = peer;
            let expected = format!("{flag} and {variable} expect http://HOST:PORT or https://HOST:PORT");
            return Err(Exit::Usage.because(expected));
        };
        let channel = certificates
            .protect(endpoint)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .connect_lazy();
        Ok(Self {
            peer,
            url,
            channel,
            metadata: Metadata::default(),
            flags: String::new(),
            has_answered: AtomicBool::new(false),
            outage: Mutex::new(None),
        })
    }

    /// The flags for a command that is suggested to the user, each after a space.
    pub fn flags(&self) -> &str {
        &self.flags
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn admission(&self) -> Admission {
        AdmissionClient::with_interceptor(self.channel(), self.metadata.clone())
    }

    pub fn recovery(&self) -> RecoveryClient<InterceptedService<Channel, Metadata>> {
        RecoveryClient::with_interceptor(self.channel(), self.metadata.clone())
    }

    /// Makes a call, and makes it again while the service is away or busy. So it must be safe to repeat.
    pub async fn call<T>(&self, call: impl AsyncFn() -> Result<Response<T>, Status>) -> Result<T> {
        loop {
            let sent = Instant::now();
            match call().await {
                Ok(response) => {
                    self.answered();
                    return Ok(response.into_inner());
                }
                Err(status) => {
                    // A long call, such as Wait, that stood for a while shows that the last outage ended.
                    if sent.elapsed() > 3 * PING_INTERVAL {
                        *self.outage.lock() = None;
                    }
                    self.pause_after(status).await?;
                }
            }
        }
    }

    /// Whether the last attempt to reach the service failed.
    pub fn is_down(&self) -> bool {
        self.outage.lock().is_some()
    }

    pub(super) fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    pub(super) fn answered(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
        *self.outage.lock() = None;
    }

    /// Waits until it is time to try again, or fails if that would not help.
    pub(super) async fn pause_after(&self, status: Status) -> Result<()> {
        let Peer { name, flag, variable } = self.peer;
        let is_from_rewake = reason_of(&status).is_some();
        if let Some(advice) = tls_advice(&status).filter(|_| !self.has_answered()) {
            bail!("no secure connection to {}: {}. {advice}", self.url, root_cause(&status));
        }
        match status.code() {
            Code::Unauthenticated if !self.metadata.has_key() => bail!(
                "{} needs an API key (UNAUTHENTICATED): set {KEY_VARIABLE} to one from `rewake keys create`",
                self.url
            ),
            Code::Unauthenticated => bail!("{}: check {KEY_VARIABLE}", Refusal(status)),
            Code::PermissionDenied => {
                bail!("{}: `rewake keys list` shows the scopes of each key", Refusal(status))
            }
            Code::ResourceExhausted if reason_of(&status) == Some(ErrorReason::RateLimited) => {
                let refusal = Refusal(status);
                let has_time = self.back_off(FIRST_RATE_PATIENCE, format!("is busy: {refusal}")).await;
                return Exit::Unreachable.unless(has_time, format!("{} kept refusing: {refusal}", self.url));
            }
            _ if is_transient(&status) => {}
            Code::Unimplemented => {
                bail!("{} does not serve this call: check that {flag} or {variable} names {name}", self.url)
            }
            _ => return Err(Refusal(status).into()),
        }
        self.has_answered.fetch_or(is_from_rewake, Ordering::Relaxed);
        let cause = root_cause(&status);
        if self.back_off(FIRST_PATIENCE, format!("is unavailable ({cause})")).await {
            return Ok(());
        }
        Err(Exit::Unreachable.because(format!(
            "cannot reach Rewake at {}: {cause}. Check that `rewake dev` or `rewake {}` is running, \
             and the address in {flag} or {variable}. {}",
            self.url,
            name.to_lowercase(),
            if self.url.starts_with("https://") {
                CLIENT_CERTIFICATE
            } else {
                "One with [tls] needs https://"
            }
        )))
    }

    /// Waits before the next try. False if the outage has lasted too long for one.
    async fn back_off(&self, first_patience: Duration, trouble: String) -> bool {
        let outage = self.outage.lock().unwrap_or_else(|| {
            note(format_args!("{} {trouble}; trying again", self.url));
            Outage { start: Instant::now(), delay: FIRST_DELAY }
        });
        if outage.start.elapsed() > if self.has_answered() { PATIENCE } else { first_patience } {
            return false;
        }
        *self.outage.lock() = Some(Outage { delay: MAX_DELAY.min(outage.delay * 2), ..outage });
        tokio::time::sleep(outage.delay.mul_f64(rand::random_range(0.5..1.0))).await;
        true
    }
}

/// The service's own answer to a call that it will not serve.
#[derive(Debug, thiserror::Error)]
#[error("{} ({})", .0.message(), reason_of(.0).map_or(.0.code().description(), |reason| reason.name()))]
pub struct Refusal(pub Status);

impl Refusal {
    pub fn reason_of(error: &anyhow::Error) -> Option<ErrorReason> {
        error.downcast_ref().and_then(|Self(status)| reason_of(status))
    }
}

/// Whether the same call may succeed a moment later.
pub(super) fn is_transient(status: &Status) -> bool {
    match status.code() {
        Code::Unavailable => true,
        Code::Unknown | Code::Cancelled | Code::Internal | Code::DeadlineExceeded => {
            reason_of(status).is_none()
        }
        _ => reason_of(status) == Some(ErrorReason::RateLimited),
    }
}

/// For the faults of TLS that do not pass by themselves. The transport keeps only their text.
fn tls_advice(status: &Status) -> Option<&'static str> {
    let cause = reason_of(status).is_none().then(|| root_cause(status))?;
    [
        ("invalid peer certificate", "Check the host's name, and name the authority with --ca-file"),
        ("received fatal alert", CLIENT_CERTIFICATE),
        ("received corrupt message", "One without [tls] needs http://"),
    ]
    .into_iter()
    .find_map(|(fault, advice)| cause.contains(fault).then_some(advice))
}

fn root_cause(status: &Status) -> String {
    let causes = iter::successors(status.source(), |&cause| cause.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}
