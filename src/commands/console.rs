//! `rewake console`, and the console that `dev` and `demo` include.

use anyhow::{Context, Result};
use rewake_cli::client::Services;
use rewake_common::{init_logging, on_termination};
use rewake_console::{Console, LOCAL_NAME};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::server::{ANY_PORT, CONSOLE_ADDRESS, Exposure, is_loopback, listen, raise_open_file_limit};

#[derive(clap::Args)]
pub struct Args {
    /// Where it serves plain HTTP. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", default_value = CONSOLE_ADDRESS)]
    listen: String,
    /// Where people reach it, such as https://rewake.example.com. It answers to no other name but localhost and those under it
    #[arg(long, value_name = "URL", value_parser = public_url)]
    public_url: Option<Url>,
    #[command(flatten)]
    exposure: Exposure,
    #[command(flatten)]
    services: Services,
}

pub async fn run(args: Args) -> Result<()> {
    init_logging();
    raise_open_file_limit();
    let shutdown = on_termination().context("cannot listen for signals")?;
    let console = on_loopback(&args.services, shutdown)?;
    let listener = listen(&args.listen).await?;
    let address = listener.local_addr()?;
    // A public URL means that a proxy lets others in, even to a loopback address.
    let is_private = args.public_url.is_none() && is_loopback(&address);
    let may_be_open = is_private || args.exposure.allow_anyone_without_a_key;
    tracing::info!("Console is listening on http://{address}");
    if is_private {
        tracing::info!("Where keys are required, sign in at http://{LOCAL_NAME}:{}", address.port());
    }
    Ok(Console { public_url: args.public_url, may_be_open, ..console }.serve(listener).await?)
}

/// A console that only this machine will reach, and so may serve services that require no key.
pub fn on_loopback(services: &Services, shutdown: CancellationToken) -> Result<Console> {
    let (admission, recovery) = (services.admission()?.channel(), services.recovery()?.channel());
    Ok(Console { admission, recovery, public_url: None, may_be_open: true, shutdown })
}

/// Another console at the usual address must not keep `dev` or `demo` from starting.
pub async fn listen_where_free() -> Result<TcpListener> {
    match listen(CONSOLE_ADDRESS).await {
        Ok(listener) => Ok(listener),
        Err(_) => listen(ANY_PORT).await,
    }
}

fn public_url(text: &str) -> Result<Url> {
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.as_str() == url.origin().ascii_serialization() + "/"
    };
    Url::parse(text)
        .ok()
        .filter(is_origin)
        .context("expected https://HOST[:PORT] or http://HOST[:PORT], with no path")
}
