//! `rewake dev`: everything in one process.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use rewake_config::Config;
use rewake_postgres::Postgres;
use rewake_service::{ServeError, Setup, init_logging, on_termination};
use rewake_store::Store;
use tokio::{net::TcpListener, signal::ctrl_c, time::timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    output::note,
    server::{ADMISSION_ADDRESS, ANY_PORT, RECOVERY_ADDRESS, listen, open_store},
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const KEY_VARIABLE: &str = "OPENAI_API_KEY";
const OPENAI_URL: &str = "https://api.openai.com/v1";
const NO_MODEL: &str = "no model is configured. Choose one of:
  OPENAI_API_KEY=... rewake dev --model NAME
  rewake dev --base-url http://127.0.0.1:8080/v1 --model NAME   (any OpenAI-compatible server)
  rewake dev --config FILE";

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file. It takes the place of --model and --base-url
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The model's name at the server
    #[arg(long, value_name = "NAME", env = "OPENAI_MODEL")]
    model: Option<String>,
    /// An OpenAI-compatible server, which is sent OPENAI_API_KEY if that is set [default: OpenAI's]
    #[arg(long, value_name = "URL", env = "OPENAI_BASE_URL", hide_env_values = true)]
    base_url: Option<String>,
    /// Use this database and start none
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Where the private Postgres keeps its data
    #[arg(long, value_name = "DIR", default_value = ".rewake")]
    data_dir: PathBuf,
    /// Where Admission listens. Recovery takes 127.0.0.1:7402 beside the default, and else any free port
    #[arg(long, value_name = "HOST:PORT", default_value = ADMISSION_ADDRESS)]
    listen: String,
}

pub async fn run(args: Args) -> Result<()> {
    init_logging();
    let config = Arc::new(args.config()?);
    let shutdown = on_termination().context("cannot listen for signals")?;
    let listener = listen(&args.listen).await?;
    let Some(opened) = shutdown.run_until_cancelled(args.open_database(&config)).await else {
        return Ok(());
    };
    let (store, postgres) = opened?;
    let served = tokio::select! {
        served = serve_all(config, store.clone(), listener, &shutdown) => served,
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
        let has_key = env::var_os(KEY_VARIABLE).is_some_and(|key| !key.is_empty());
        let base_url = given(&self.base_url).or(has_key.then_some(OPENAI_URL));
        let (Some(base_url), Some(model)) = (base_url, given(&self.model)) else { bail!(NO_MODEL) };
        let expected = "--base-url and OPENAI_BASE_URL expect an http:// or https:// URL";
        let base_url = Url::parse(base_url).context(expected)?;
        ensure!(matches!(base_url.scheme(), "http" | "https"), expected);
        Ok(Config::for_model(
            rewake_config::Api::OpenAiChat,
            base_url,
            model,
            has_key.then(|| KEY_VARIABLE.into()),
        ))
    }

    async fn open_database(&self, config: &Config) -> Result<(Store, Option<Postgres>)> {
        if let Some(url) = given(&self.database_url) {
            note("Using the database in --database-url or DATABASE_URL");
            return Ok((open_store(url, config).await?, None));
        }
        note(format_args!("Starting a private Postgres in {}", self.data_dir.display()));
        let postgres = Postgres::start(&self.data_dir).await?;
        Ok((open_store(&postgres.url("postgres"), config).await?, Some(postgres)))
    }
}

/// An empty environment variable counts as an unset one.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

async fn serve_all(
    config: Arc<Config>,
    store: Store,
    listener: TcpListener,
    shutdown: &CancellationToken,
) -> Result<()> {
    let address = listener.local_addr()?.to_string();
    // Only one `dev` can have Admission's default address, so only that one asks for Recovery's.
    let recovery_address = if address == ADMISSION_ADDRESS { RECOVERY_ADDRESS } else { ANY_PORT };
    let (runner_listener, recovery_listener) = (listen(ANY_PORT).await?, listen(recovery_address).await?);
    note(format_args!("Operators reach Recovery at http://{}", recovery_listener.local_addr()?));
    let url = if address == ADMISSION_ADDRESS { String::new() } else { format!(" --url http://{address}") };
    note(format_args!(
        "Rewake is ready at http://{address}\nTry: rewake prompt{url} --session first \"Hello\""
    ));
    let setup = |listener| Setup {
        config: config.clone(),
        store: store.clone(),
        listener,
        shutdown: shutdown.clone(),
    };
    let (admission, runner, recovery) = tokio::join!(
        then_cancel(rewake_admission::serve(setup(listener)), shutdown),
        then_cancel(rewake_runner::serve(setup(runner_listener), None), shutdown),
        then_cancel(rewake_recovery::serve(setup(recovery_listener)), shutdown),
    );
    Ok(admission.and(runner).and(recovery)?)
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
    note("Stopping once the steps under way have settled. Ctrl-C stops at once");
    Ok(ctrl_c().await?)
}
