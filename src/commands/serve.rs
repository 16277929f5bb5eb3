//! `rewake admission`, `rewake runner` and `rewake recovery`.

use std::{io, path::PathBuf, process, sync::Arc, thread};

use anyhow::{Context, Result, ensure};
use rewake_common::{ServeError, Setup, init_logging, on_termination, telemetry};
use rewake_config::Config;
use rewake_store::Store;
use url::Url;

use crate::server::{ADMISSION_ADDRESS, Exposure, RECOVERY_ADDRESS, RUNNER_ADDRESS, raise_open_file_limit};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file. Give every service the same one
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// Port 0 takes any free port [default: 127.0.0.1:7400 for admission, :7401 for runner, :7402 for recovery]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    exposure: Exposure,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP and with no credentials
    #[arg(long, value_name = "HOST:PORT", env = "REWAKE_METRICS_LISTEN")]
    metrics_listen: Option<String>,
    /// Exit when stdin closes, so that the process cannot outlive its parent
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

#[derive(clap::Args)]
pub struct RunnerArgs {
    #[command(flatten)]
    service: Args,
    /// Where the other services reach this runner [default: the address that it listens on]
    #[arg(long, value_name = "URL", value_parser = advertised_url)]
    advertise: Option<String>,
}

pub async fn admission(args: Args) -> Result<()> {
    serve(args, "rewake-admission", ADMISSION_ADDRESS, rewake_admission::serve).await
}

pub async fn runner(args: RunnerArgs) -> Result<()> {
    serve(args.service, "rewake-runner", RUNNER_ADDRESS, async |setup| {
        rewake_runner::serve(setup, args.advertise).await
    })
    .await
}

pub async fn recovery(args: Args) -> Result<()> {
    serve(args, "rewake-recovery", RECOVERY_ADDRESS, rewake_recovery::serve).await
}

async fn serve(
    args: Args,
    name: &str,
    default_address: &str,
    service: impl AsyncFnOnce(Setup) -> Result<(), ServeError>,
) -> Result<()> {
    init_logging();
    raise_open_file_limit();
    if args.exit_with_stdin {
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0)
        });
    }
    let config = Arc::new(Config::load(&args.config)?);
    let shutdown = on_termination().context("cannot listen for signals")?;
    let listener = args.exposure.listen(args.listen.as_deref().unwrap_or(default_address), &config).await?;
    if let Some(address) = &args.metrics_listen {
        telemetry::serve_metrics(address).await?;
    }
    let Some(store) = shutdown.run_until_cancelled(Store::connect(&args.database_url, &config)).await else {
        return Ok(());
    };
    let serving = service(Setup { config, store: store?, listener, shutdown });
    Ok(telemetry::with_traces(name, serving).await??)
}

fn advertised_url(text: &str) -> Result<String> {
    let is_plain =
        |url: Url| matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.username().is_empty();
    ensure!(Url::parse(text).is_ok_and(is_plain), "expected http://HOST:PORT or https://HOST:PORT");
    Ok(text.into())
}
