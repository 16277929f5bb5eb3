//! `rewake dev`: everything in one process.

use std::{
    env, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use rewake_cli::{Exit, client::Services, output::note};
use rewake_common::{ServeError, Setup, init_logging, on_termination, telemetry};
use rewake_config::{Api, Config};
use rewake_console::LOCAL_NAME;
use rewake_private_postgres::Postgres;
use rewake_store::Store;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::console;
use crate::server::{
    ADMISSION_ADDRESS, ANY_PORT, Exposure, RECOVERY_ADDRESS, listen, open_store, raise_open_file_limit,
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const NO_MODEL: &str = "no model is configured. Choose one of:
  OPENAI_API_KEY=... rewake dev --model NAME
  ANTHROPIC_API_KEY=... rewake dev --model NAME
  rewake dev --base-url http://127.0.0.1:8080/v1 --model NAME   (any OpenAI-compatible server)
  rewake dev --config FILE";

/// The variables that a vendor's own tools read. One vendor's never apply to another's API.
struct Vendor {
    key_variable: &'static str,
    model_variable: &'static str,
    url_variable: &'static str,
    url: &'static str,
}

const OPENAI: Vendor = Vendor {
    key_variable: "OPENAI_API_KEY",
    model_variable: "OPENAI_MODEL",
    url_variable: "OPENAI_BASE_URL",
    url: "https://api.openai.com/v1",
};
const ANTHROPIC: Vendor = Vendor {
    key_variable: "ANTHROPIC_API_KEY",
    model_variable: "ANTHROPIC_MODEL",
    url_variable: "ANTHROPIC_BASE_URL",
    url: "https://api.anthropic.com/v1",
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum ApiName {
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
}

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file. It takes the place of --api, --model, --base-url and their variables
    #[arg(long, value_name = "FILE", conflicts_with_all = ["api", "model", "base_url"])]
    config: Option<PathBuf>,
    /// The server's wire format [default: openai-responses at OpenAI's own host, anthropic if only its key
    /// is set, else openai-chat]
    #[arg(long)]
    api: Option<ApiName>,
    /// The model's name at the server [env: OPENAI_MODEL or ANTHROPIC_MODEL]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The server, which is sent OPENAI_API_KEY or ANTHROPIC_API_KEY if that is set
    /// [env: OPENAI_BASE_URL or ANTHROPIC_BASE_URL] [default: the vendor's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Use this database and start none
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Where the private Postgres keeps its data
    #[arg(long, value_name = "DIR", default_value = ".rewake")]
    data_dir: PathBuf,
    /// Where Admission listens. Beside the default, Recovery takes port 7402 and the console 7403, and else any
    #[arg(long, value_name = "HOST:PORT", default_value = ADMISSION_ADDRESS)]
    listen: String,
    #[command(flatten)]
    exposure: Exposure,
}

pub async fn run(args: Args) -> Result<()> {
    init_logging();
    raise_open_file_limit();
    let config = Arc::new(args.config()?);
    config.webhooks.iter().try_for_each(|(name, webhook)| rewake_recovery::check_webhook(name, webhook))?;
    let shutdown = on_termination().context("cannot listen for signals")?;
    let listener = args.exposure.listen(&args.listen, &config).await?;
    let Some(opened) = shutdown.run_until_cancelled(args.open_database(&config)).await else {
        return Ok(());
    };
    let (store, postgres) = opened?;
    let serving = telemetry::with_traces(
        "rewake",
        serve_all(config, store.clone(), listener, &args.exposure, &shutdown),
    );
    let served = tokio::select! {
        served = serving => served.unwrap_or_else(|error| Err(error.into())),
        interrupted = second_ctrl_c(&shutdown) => interrupted,
    };
    if let Some(postgres) = postgres {
        // Connections that Postgres has to end itself are logged as faults.
        let _ = timeout(CLOSE_TIMEOUT, store.close()).await;
        postgres.stop().await?;
    }
    served
}

impl Args {
    fn config(&self) -> Result<Config> {
        if let Some(path) = &self.config {
            return Ok(Config::load(path)?);
        }
        let api = self.api();
        let vendor = if api == Api::Anthropic { ANTHROPIC } else { OPENAI };
        let key_variable = variable(vendor.key_variable).map(|_| vendor.key_variable.to_owned());
        let setting = |flag, name| given(flag).map(String::from).or_else(|| variable(name));
        let base_url = setting(&self.base_url, vendor.url_variable);
        let base_url = base_url.or(key_variable.is_some().then(|| vendor.url.into()));
        let (Some(base_url), Some(model)) = (base_url, setting(&self.model, vendor.model_variable)) else {
            return Err(Exit::Usage.because(NO_MODEL));
        };
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https");
        let Some(mut base_url) = Url::parse(&base_url).ok().filter(is_http) else {
            let expected =
                format!("--base-url and {} expect an http:// or https:// URL", vendor.url_variable);
            return Err(Exit::Usage.because(expected));
        };
        // Anthropic's own tools take the URL without the version.
        if api == Api::Anthropic && base_url.path() == "/" {
            base_url.set_path("/v1");
        }
        let api = if self.api.is_none() { preferred_at(&base_url, api) } else { api };
        Ok(Config::for_model(api, base_url, &model, key_variable))
    }

    /// A server that --base-url names is sent Anthropic's key only if --api says so.
    fn api(&self) -> Api {
        let names_openai = given(&self.base_url).is_some()
            || variable(OPENAI.url_variable).is_some()
            || variable(OPENAI.key_variable).is_some();
        let names_anthropic =
            variable(ANTHROPIC.key_variable).is_some() || variable(ANTHROPIC.url_variable).is_some();
        match self.api {
            Some(ApiName::Anthropic) => Api::Anthropic,
            Some(ApiName::OpenaiResponses) => Api::OpenAiResponses,
            None if names_anthropic && !names_openai => Api::Anthropic,
            Some(ApiName::OpenaiChat) | None => Api::OpenAiChat,
        }
    }

    async fn open_database(&self, config: &Config) -> Result<(Store, Option<Postgres>)> {
        if let Some(url) = given(&self.database_url) {
            note("Using the database in --database-url or DATABASE_URL");
            return Ok((open_store(url, config).await?, None));
        }
        note(format_args!("Starting a private Postgres in {}", self.data_dir.display()));
        let postgres = Postgres::start(&self.data_dir).await?;
        let store = open_store(&postgres.url("postgres"), config).await?;
        if config.auth.required {
            issue_key(&store).await?;
        }
        Ok((store, Some(postgres)))
    }
}

/// `rewake keys` cannot reach a private Postgres, so each start prints a key and ends the one before.
async fn issue_key(store: &Store) -> Result<()> {
    for earlier in store.list_keys(None).await? {
        store.revoke_key(&earlier.id).await?;
    }
    let (_, secret) = store.create_key(&Default::default(), "dev", &rewake_api::Scope::ALL, None).await?;
    note(format_args!("This run's key, with every scope: REWAKE_API_KEY={secret}"));
    Ok(())
}

/// Over chat, OpenAI's newest models refuse tools while they reason.
fn preferred_at(url: &Url, api: Api) -> Api {
    let at_openai = url.domain().is_some_and(|host| host.ends_with(".openai.com"));
    if at_openai && api == Api::OpenAiChat { Api::OpenAiResponses } else { api }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// An empty environment variable counts as an unset one.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

async fn serve_all(
    config: Arc<Config>,
    store: Store,
    listener: TcpListener,
    exposure: &Exposure,
    shutdown: &CancellationToken,
) -> Result<()> {
    let address = listener.local_addr()?.to_string();
    // Only one `dev` can have Admission's default address, so only that one asks for Recovery's.
    let recovery_address = if address == ADMISSION_ADDRESS { RECOVERY_ADDRESS } else { ANY_PORT };
    let runner_listener = exposure.listen(ANY_PORT, &config).await?;
    let recovery_listener = exposure.listen(recovery_address, &config).await?;
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    note(format_args!("Operators reach Recovery at {scheme}://{}", recovery_listener.local_addr()?));
    let console =
        start_console(&config, listener.local_addr()?, recovery_listener.local_addr()?, shutdown).await?;
    let is_default = address == ADMISSION_ADDRESS && config.tls.is_none();
    let url = if is_default { String::new() } else { format!(" --url {scheme}://{address}") };
    note(format_args!(
        "Rewake is ready at {scheme}://{address}\nTry: rewake prompt{url} --session first \"Hello\""
    ));
    let setup = |listener| Setup {
        config: config.clone(),
        store: store.clone(),
        listener,
        shutdown: shutdown.clone(),
    };
    let (admission, runner, recovery, console) = tokio::join!(
        then_cancel(rewake_admission::serve(setup(listener)), shutdown),
        then_cancel(rewake_runner::serve(setup(runner_listener), None), shutdown),
        then_cancel(rewake_recovery::serve(setup(recovery_listener)), shutdown),
        console,
    );
    admission.and(runner).and(recovery)?;
    Ok(console?)
}

/// Says where the console is, and returns what serves it.
async fn start_console(
    config: &Config,
    admission: SocketAddr,
    recovery: SocketAddr,
    shutdown: &CancellationToken,
) -> Result<impl Future<Output = io::Result<()>> + use<>> {
    let is_default = admission.to_string() == ADMISSION_ADDRESS;
    let (admission, mut serving) = (from_this_machine(admission), None);
    if config.tls.is_some() {
        // It speaks plain HTTP, and would be a way around a client certificate.
        note(format_args!(
            "With [tls], start the console yourself: \
             rewake console --url https://{admission} --recovery-url https://{recovery}"
        ));
    } else {
        let listener = if is_default { console::listen_where_free().await } else { listen(ANY_PORT).await }?;
        let address = listener.local_addr()?;
        let host = if config.auth.required { LOCAL_NAME.into() } else { address.ip().to_string() };
        note(format_args!("The console is at http://{host}:{}", address.port()));
        let services = Services::at(format!("http://{admission}"), format!("http://{recovery}"));
        serving = Some(console::on_loopback(&services, shutdown.clone())?.serve(listener));
    }
    Ok(async { OptionFuture::from(serving).await.unwrap_or(Ok(())) })
}

fn from_this_machine(listening: SocketAddr) -> SocketAddr {
    match listening {
        _ if !listening.ip().is_unspecified() => listening,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listening.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listening.port()).into(),
    }
}

/// One service that fails takes the others with it.
async fn then_cancel(
    service: impl Future<Output = Result<(), ServeError>>,
    shutdown: &CancellationToken,
) -> Result<(), ServeError> {
    let _cancel_at_end = shutdown.drop_guard_ref();
    service.await
}

async fn second_ctrl_c(shutdown: &CancellationToken) -> Result<()> {
    shutdown.cancelled().await;
    // Before the note, or a Ctrl-C that answers it at once would be missed.
    let mut interrupts = signal(SignalKind::interrupt())?;
    note("Stopping once the steps under way have settled. Ctrl-C stops at once");
    interrupts.recv().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_openais_own_host_is_spoken_to_in_responses() {
        let at = |url: &str| preferred_at(&url.parse().unwrap(), Api::OpenAiChat);
        assert_eq!([at(OPENAI.url), at("http://127.0.0.1/v1")], [Api::OpenAiResponses, Api::OpenAiChat]);
    }
}
